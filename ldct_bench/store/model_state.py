"""From a fitted method to what its weights file holds, and back."""

import sys
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any, NoReturn

from ldct_bench.core.errors import MethodError
from ldct_bench.denoisers.denoiser import Denoiser, State
from ldct_bench.store.private_paths import holds_placeholder, restored
from ldct_bench.store.weights import ATTRIBUTE_PREFIX, WeightsRecord


class NotStoredError(MethodError):
    """A prediction needs something that the weights file does not hold."""

    def __init__(self, names: Iterable[str]) -> None:
        named = ", ".join(f"'{name}'" for name in names) or "something outside its attributes"
        super().__init__(
            f"denoise uses {named}, which the stored weights do not bring back: define state() and restore() for it, "
            "or make it a module in a cached_property"
        )


class _LeftOut:
    """Stands where a module was that no prediction had used, so that an untrained one never takes its place."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NotStoredError([self._name])

    __call__ = __getitem__ = __iter__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


def _is_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def contents(method: Denoiser, used: Set[str]) -> tuple[State, dict[str, Any]]:
    """The file's arrays, and the header's `attributes` and `left_out`. `used` are those that a prediction read."""
    state, own = dict(method.state()), vars(method)
    idle = [name for name, value in own.items() if _is_module(value) and name not in {*used, "module"}]
    header: dict[str, Any] = {"left_out": [] if method.overrides("restore") else idle}
    if more := sorted(name for name in used if name in own and name not in state and own[name] is not None):
        from ldct_bench.denoisers.training.packing import packed_attributes

        header["attributes"], tensors = packed_attributes(method, more)
        for name, tensor in tensors.items():
            exact = tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor  # NumPy has no such type
            state[ATTRIBUTE_PREFIX + name] = exact.detach().cpu().numpy().copy()
    return state, header


def _rebuild(method: Any, name: str, form: Any) -> None:
    """A module that only training made is made again: by `optimizers`, or as the copy that a moving average is."""
    from torch.optim.swa_utils import AveragedModel

    if getattr(method, name, None) is None and hasattr(method, "optimizers"):
        with suppress(AttributeError):
            method.optimizers()
    if getattr(method, name, None) is None and form[0] == "module" and hasattr(method, "build"):
        keys = {key[1] for key, _ in form[1][1]}
        setattr(method, name, AveragedModel(method.module) if "n_averaged" in keys else deepcopy(method.module))


def fill(method: Denoiser, record: WeightsRecord, arrays: State, *, to_train: bool = False) -> None:
    """Put a file's contents into a new method."""
    method.restore({key: value for key, value in arrays.items() if not key.startswith(ATTRIBUTE_PREFIX)})
    if record.attributes:
        import torch

        from ldct_bench.denoisers.training.packing import holds_module, unpack_attributes

        stored = {key: value for key, value in arrays.items() if key.startswith(ATTRIBUTE_PREFIX)}
        tensors = {key.removeprefix(ATTRIBUTE_PREFIX): torch.tensor(value) for key, value in stored.items()}
        for name, form in restored(record.attributes).items():
            if form[0] == "plain" and holds_placeholder(form) and hasattr(method, name):
                continue  # another user's path gives way to the one that this user's code has set
            try:
                if holds_module(form):
                    _rebuild(method, name, form)
                unpack_attributes(method, {name: form}, tensors, method.context.device)
            except (AttributeError, RuntimeError) as error:
                raise NotStoredError([name]) from error
    if not to_train:
        vars(method).update({name: _LeftOut(name) for name in record.left_out})


def _plain_values(module: Any) -> dict[str, str]:
    """What a torch module holds outside its `state_dict`."""
    stored = module.state_dict()
    found = {name: str(buffer) for name, buffer in module.named_buffers() if name not in stored}
    for path, layer in module.named_modules():
        own = {name: value for name, value in vars(layer).items() if name[0] != "_" and name != "training"}
        found |= {f"{path}.{name}".lstrip("."): str(value) for name, value in own.items()}
    return found


def not_brought_back(fitted: Denoiser, loaded: Denoiser, used: Set[str], stored: Set[str]) -> list[str]:
    """The attributes that may be why `loaded` does not give what `fitted` gives."""
    names = []
    for name, value in vars(fitted).items():
        if _is_module(value) and name in {*used, "module"} and _is_module(other := getattr(loaded, name, None)):
            theirs = _plain_values(other)
            names += [f"{name}.{inner}" for inner, text in _plain_values(value).items() if theirs.get(inner) != text]
        elif name in used - stored and value is not None:
            names.append(name)
    return names


@contextmanager
def parameters_run(method: Denoiser) -> Iterator[dict[int, int]]:
    """Yields the size, by identity, of each parameter in the torch modules that are called within the block."""
    sizes: dict[int, int] = {}
    if "torch" not in sys.modules:
        yield sizes
        return

    def note(module: Any, _: object) -> None:
        sizes.update({id(weight): weight.numel() for weight in module.parameters()})

    with sys.modules["torch"].nn.modules.module.register_module_forward_pre_hook(note):
        yield sizes
    for module in filter(_is_module, vars(method).values()):  # one whose parts were called counts whole
        if any(id(weight) in sizes for weight in module.parameters()):
            note(module, None)
