"""A method's attributes as JSON and tensors, for checkpoints and weights. Nothing is pickled."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

_WHOLE = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_STORABLE = (*_WHOLE, torch.bfloat16, torch.float16, torch.float32, torch.float64)


def packed(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Return `value` as JSON, with its arrays moved into `tensors`.

    Raises:
        TypeError: It holds something else than modules, generators, arrays, numbers, text and containers of them.
    """
    if isinstance(value, Tensor | np.ndarray | np.generic):
        tensor = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
        if not _is_dense(tensor):
            raise TypeError(tensor.dtype)
        tensors[name := str(len(tensors))] = tensor
        return [value.device.type if isinstance(value, Tensor) else "numpy", name]
    if isinstance(value, nn.Module):
        return ["module", packed({k: v for k, v in value.state_dict().items() if _is_dense(v)}, tensors)]
    if isinstance(value, np.random.Generator):
        return ["numpy generator", packed(dict(value.bit_generator.state), tensors)]
    if isinstance(value, torch.Generator):
        return ["torch generator", packed(value.get_state(), tensors)]
    if isinstance(value, dict):
        return ["dict", [[packed(part, tensors) for part in item] for item in value.items()]]
    if type(value) in (list, tuple):
        return [type(value).__name__, [packed(item, tensors) for item in value]]
    if value is None or type(value) in (bool, int, float, str):
        return ["plain", value]
    raise TypeError(type(value).__name__)


def _is_dense(value: Any) -> bool:
    return (
        isinstance(value, Tensor) and value.layout == torch.strided and value.dtype in _STORABLE and not is_lazy(value)
    )


def unpacked(form: Any, tensors: dict[str, Tensor], device: str, current: Any = None) -> Any:
    """Return what `packed` was given. It is put into `current` where possible, since others may hold that too."""
    (kind, content), inner = form, partial(unpacked, tensors=tensors, device=device)
    if kind == "module":
        current.load_state_dict(current.state_dict() | inner(content))
    elif kind == "numpy generator":
        current = np.random.default_rng() if current is None else current
        current.bit_generator.state = inner(content)
    elif kind == "torch generator":
        current = (current or torch.Generator()).set_state(inner(content))
    elif kind == "dict":
        current, keys = current if isinstance(current, dict) else {}, [inner(key) for key, _ in content]
        entries = {key: inner(item[1], current=current.get(key)) for key, item in zip(keys, content, strict=True)}
        current.clear()
        dict.update(current, entries)
    elif kind in ("list", "tuple"):
        before = [*(current if isinstance(current, list | tuple) else ()), *[None] * len(content)]
        items = [inner(item, current=old) for item, old in zip(content, before, strict=False)]
        if kind == "tuple":
            return tuple(items)
        current = current if isinstance(current, list) else []
        current[:] = items
    elif kind in ("plain", "numpy"):
        return content if kind == "plain" else tensors[content].numpy()[()]
    else:
        stored = tensors[content].to("cpu" if kind == "cpu" else device)
        if not (isinstance(current, Tensor) and (current.shape, current.dtype) == (stored.shape, stored.dtype)):
            return stored
        if not torch.equal(current, stored):
            current.copy_(stored)
    return current


def holds_module(form: Any) -> bool:
    """Tell whether a packed value holds a module. Only its state is packed, so unpacking it needs the module."""
    return '["module"' in json.dumps(form)


def packed_attributes(attributes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the attributes that can be packed, and their tensors, which are not copied."""
    forms, tensors = {}, dict[str, Tensor]()
    for name, value in attributes.items():
        with suppress(TypeError):
            forms[name], tensors = packed(value, more := dict(tensors)), more
    return forms, tensors


@torch.no_grad()
def unpack_attributes(owner: object, forms: dict[str, Any], tensors: dict[str, Tensor], device: str) -> None:
    for name, form in forms.items():
        vars(owner)[name] = unpacked(form, tensors, device, getattr(owner, name, None))
