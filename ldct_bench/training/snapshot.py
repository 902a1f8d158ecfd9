"""All that a step of training can change, as the tensors and plain values of a checkpoint."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ldct_bench.training.checkpoints import Checkpoint

if TYPE_CHECKING:
    from ldct_bench.contract.network import Network

_WHOLE = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_STORABLE = (*_WHOLE, torch.bfloat16, torch.float16, torch.float32, torch.float64)


@dataclass
class Standing:
    """The loop's own. `losses` are those since the last validation."""

    step: int = 0
    seconds: float = 0.0
    best_psnr: float = -np.inf
    kept_step: int = 0
    kept_weights: dict[str, Tensor] | None = None
    losses: list[float] = field(default_factory=list)


def _packed(value: Any, tensors: dict[str, Tensor]) -> Any:
    """`value` as JSON, with its arrays moved into `tensors`.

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
        return ["module", _packed({k: v for k, v in value.state_dict().items() if _is_dense(v)}, tensors)]
    if isinstance(value, np.random.Generator):
        return ["numpy generator", _packed(dict(value.bit_generator.state), tensors)]
    if isinstance(value, torch.Generator):
        return ["torch generator", _packed(value.get_state(), tensors)]
    if isinstance(value, dict):
        return ["dict", [[_packed(part, tensors) for part in item] for item in value.items()]]
    if type(value) in (list, tuple):
        return [type(value).__name__, [_packed(item, tensors) for item in value]]
    if value is None or type(value) in (bool, int, float, str):
        return ["plain", value]
    raise TypeError(type(value).__name__)


def _is_dense(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and value.dtype in _STORABLE


def _restored(packed: Any, tensors: dict[str, Tensor], device: str, current: Any = None) -> Any:
    """What `_packed` was given. It is put into `current` where that can be done, since others may hold that too."""
    (kind, content), inner = packed, partial(_restored, tensors=tensors, device=device)
    if kind == "module":
        current.load_state_dict(current.state_dict() | inner(content))
    elif kind == "numpy generator":
        current = np.random.default_rng() if current is None else current
        current.bit_generator.state = inner(content)
    elif kind == "torch generator":
        current = (current or torch.Generator()).set_state(inner(content))
    elif kind == "dict":
        current, keys = current if isinstance(current, dict) else {}, [inner(key) for key, _ in content]
        found = {key: inner(item[1], current=current.get(key)) for key, item in zip(keys, content, strict=True)}
        current.clear()
        dict.update(current, found)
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


def _weights(optimizers: Sequence[Optimizer]) -> list[Tensor]:
    return [weight for optimizer in optimizers for group in optimizer.param_groups for weight in group["params"]]


def take(network: "Network", optimizers: Sequence[Optimizer], standing: Standing) -> Checkpoint | None:
    """With those of the network's attributes that can be packed. None if its trained weights cannot."""
    tensors, attributes = dict[str, Tensor](), {}
    for name, value in vars(network).items():
        with suppress(TypeError):
            attributes[name], tensors = _packed(value, more := dict(tensors)), more
    covered = {tensor.data_ptr() for tensor in tensors.values()}
    rest = {
        "optimizers": [optimizer.state_dict() for optimizer in optimizers],
        "weights": {n: weight for n, weight in enumerate(_weights(optimizers)) if weight.data_ptr() not in covered},
        "standing": vars(standing),
        "curve": network.context.curve,
        "facts": network.context.facts,
    }
    try:
        values = {"attributes": attributes, "rest": _packed(rest, tensors), "seconds": standing.seconds}
    except TypeError:  # complex or sparse ones
        return None
    return Checkpoint(standing.step, tensors, values)


def fits(network: "Network", checkpoint: Checkpoint) -> bool:
    """A module's state can only be put into a module, which a network that has taken no step may not yet have."""
    modules = [name for name, packed in checkpoint.values["attributes"].items() if '["module"' in json.dumps(packed)]
    return all(getattr(network, name, None) not in (None, [], {}) for name in modules)


@torch.no_grad()
def put_back(checkpoint: Checkpoint, network: "Network", optimizers: Sequence[Optimizer]) -> Standing:
    context = network.context
    for name, packed in checkpoint.values["attributes"].items():
        vars(network)[name] = _restored(packed, checkpoint.tensors, context.device, getattr(network, name, None))
    rest = _restored(checkpoint.values["rest"], checkpoint.tensors, context.device)
    for place, stored in rest["weights"].items():
        _weights(optimizers)[place].copy_(stored)
    for optimizer, state in zip(optimizers, rest["optimizers"], strict=True):
        optimizer.load_state_dict(state)
        # Fused Adam walks a weight and its moments in memory order, so they need one layout.
        for weight, moments in optimizer.state.items():
            for key, moment in moments.items():
                if isinstance(moment, Tensor) and moment.ndim and moment.shape == weight.shape:
                    moments[key] = torch.empty_like(weight, dtype=moment.dtype).copy_(moment)
    context.curve[:] = rest["curve"]
    context.facts.update(rest["facts"])
    return Standing(**rest["standing"])
