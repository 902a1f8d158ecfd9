"""From a fitted method to what its weights file holds, and back."""

import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any, NoReturn

import numpy as np

from ldct_bench.core.errors import MethodError
from ldct_bench.core.scan import Scan
from ldct_bench.denoisers.denoiser import Denoiser, State
from ldct_bench.denoisers.intensity import UNSCALED_DOSE
from ldct_bench.denoisers.probe import Probe
from ldct_bench.store.private_paths import holds_placeholder, leaves, restored
from ldct_bench.store.weights import ProbeRecord, WeightsRecord

_ATTRIBUTE, _PROBE = "attribute/", "probe/"
"""What the names of a file's arrays begin with, unless they are the method's `state()`."""


class NotStoredError(MethodError):
    """A prediction needs something that the weights file does not hold."""

    def __init__(self, names: Iterable[str]) -> None:
        named = " or ".join(f"'{name}'" for name in names) or "something outside its attributes"
        super().__init__(
            f"denoise uses {named}, which the stored weights do not bring back: define state() and restore() for it, "
            "or make it a module in a cached_property"
        )


class _LeftOut:
    """Stands where a module was that is not brought back, so that an untrained one never takes its place."""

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


def _holds_image(value: object, shapes: Collection[tuple[int, ...]]) -> bool:
    return any(tuple(getattr(leaf, "shape", ()))[-2:] in shapes for leaf in leaves(value))


def contents(method: Denoiser, header: WeightsRecord, fitted_on: Scan | None = None) -> tuple[State, WeightsRecord]:
    """Return the arrays and the completed header of the method's file.

    Args:
        fitted_on: A slice like those of its fit. The probe takes its dose. An attribute in its shape, or in that of a
            training patch, may hold a patient's pixels, and is left out unless `state()` gives it.
    """
    dose = fitted_on.dose if fitted_on else UNSCALED_DOSE
    patch_px = header.settings["training"]["patch_px"] if method.uses_training_loop else 0
    probe, shapes = Probe.of(method, dose), [fitted_on.hu.shape[1:], (patch_px, patch_px)] if fitted_on else []
    arrays, attributes, forms = dict(method.state()), method.model_attributes(), dict[str, Any]()
    if others := {
        name: value for name, value in attributes.items() if name not in arrays and not _holds_image(value, shapes)
    }:
        from ldct_bench.denoisers.packing import packed_attributes

        forms, tensors = packed_attributes(others)
        for name, tensor in tensors.items():
            exact = tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor  # NumPy has no such type
            arrays[_ATTRIBUTE + name] = exact.detach().cpu().contiguous().numpy().copy()
    arrays |= {f"{_PROBE}input_hu": probe.input_hu, f"{_PROBE}output_hu": probe.output_hu}
    left_out = [
        name for name, value in vars(method).items() if _is_module(value) and name not in (*attributes, "module")
    ]
    added = {"attributes": forms, "left_out": left_out, "probe": ProbeRecord(dose=dose, spread_hu=probe.spread_hu)}
    return arrays, header.model_copy(update=added)


def stored_probe(header: WeightsRecord, arrays: State) -> Probe | None:
    """Return the file's probe, unless the weights are from before format 4."""
    if not header.probe:
        return None
    return Probe(arrays[f"{_PROBE}input_hu"], arrays[f"{_PROBE}output_hu"], header.probe.dose, header.probe.spread_hu)


def _rebuild(method: Any, name: str, form: Any) -> None:
    """Make a module again that only training made: by `optimizers`, or as the copy that a moving average is."""
    from torch.optim.swa_utils import AveragedModel

    if getattr(method, name, None) is None and hasattr(method, "optimizers"):
        with suppress(AttributeError):
            method.optimizers()
    if getattr(method, name, None) is None and form[0] == "module" and hasattr(method, "build"):
        keys = {key[1] for key, _ in form[1][1]}
        setattr(method, name, AveragedModel(method.module) if "n_averaged" in keys else deepcopy(method.module))


def fill(method: Denoiser, header: WeightsRecord, arrays: State, *, to_train: bool = False) -> None:
    """Put a file's contents into a new method."""
    method.restore({key: value for key, value in arrays.items() if not key.startswith((_ATTRIBUTE, _PROBE))})
    left_out = list(header.left_out)
    if header.attributes:
        import torch

        from ldct_bench.denoisers.packing import holds_module, unpack_attributes

        stored = {key: value for key, value in arrays.items() if key.startswith(_ATTRIBUTE)}
        tensors = {key.removeprefix(_ATTRIBUTE): torch.tensor(value) for key, value in stored.items()}
        for name, form in restored(header.attributes).items():
            if form[0] == "plain" and holds_placeholder(form) and hasattr(method, name):
                continue  # another user's path gives way to the one that this user's code has set
            try:
                if holds_module(form):
                    _rebuild(method, name, form)
                unpack_attributes(method, {name: form}, tensors, method.context.device)
            except (AttributeError, RuntimeError):  # a new object has no such module, and may never need it
                vars(method).pop(name, None)
                left_out.append(name)
    if not to_train:
        vars(method).update({name: _LeftOut(name) for name in left_out})


def _plain_values(module: Any) -> dict[str, str]:
    """Return what a torch module holds outside its `state_dict`."""
    stored = module.state_dict()
    values = {name: str(buffer) for name, buffer in module.named_buffers() if name not in stored}
    for path, layer in module.named_modules():
        attributes = {name: value for name, value in vars(layer).items() if name[0] != "_" and name != "training"}
        values |= {f"{path}.{name}".lstrip("."): str(value) for name, value in attributes.items()}
    return values


def unrestored_attributes(fitted: Denoiser, loaded: Denoiser, stored: Iterable[str]) -> list[str]:
    """Name the attributes that may be why `loaded` does not give what `fitted` gives."""
    names = sorted(fitted.model_attributes().keys() - set(stored))
    for name, module in vars(fitted).items():
        if _is_module(module) and _is_module(twin := vars(loaded).get(name)):
            values = _plain_values(twin)
            names += [f"{name}.{inner}" for inner, text in _plain_values(module).items() if values.get(inner) != text]
    return names


def initial_weights(method: Denoiser) -> str:
    """Sum up a new method's arrays, coarsely enough for any processor. That shows a checkpoint which it starts from."""
    values = leaves([getattr(method, "module", None), method.model_attributes()])
    arrays = leaves([value.state_dict() if _is_module(value) else value for value in values])
    sums = np.zeros(2)
    for array in arrays:
        if "float" in str(getattr(array, "dtype", "")) and not hasattr(array, "materialize"):  # as a lazy layer's has
            numbers = np.asarray(array.detach().cpu().double() if hasattr(array, "detach") else array, np.float64)
            sums += np.abs(numbers).sum(), numbers.clip(0).sum()
    return " ".join(f"{total:.5g}" for total in sums)


@contextmanager
def parameters_run(method: Denoiser) -> Iterator[dict[int, int]]:
    """Yield the size, by identity, of each parameter in the torch modules that are called within the block."""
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
