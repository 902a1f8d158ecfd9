"""From another program's state dict to our network: its keys, its sizes, and every choice that had to be made."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_parameter_registration_hook,
)

from ldct_bench import registry
from ldct_bench.core.errors import UsageError, first_line
from ldct_bench.core.import_scopes import scope_of
from ldct_bench.core.settings import overlay
from ldct_bench.core.system import quoted
from ldct_bench.denoisers.intensity import Scaling
from ldct_bench.denoisers.network import Network
from ldct_bench.denoisers.wrapped import SavedModule
from ldct_bench.registry.choices import Choice
from ldct_bench.store.checkpoints import read_state_dicts
from ldct_bench.workflows.weights.checkpoint_parts import Part, branches, parts_of, readings
from ldct_bench.workflows.weights.imported import Imported

_MOST_LISTED = 12
_MOST_BRANCHES = 4
_LARGEST_SIZE = 10_000
_MOST_TENSORS = 20_000
_SPARE_VALUES = 100_000_000
"""How far a network may outgrow a checkpoint and still be built, so that the error can list what does not fit."""


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def _refuse_outsized(kind: type[Network], settings: Mapping[str, Any]) -> None:
    """Refuse sizes that are too large to build.

    Some built-in networks loop over a size before they make a layer, so `_build` would stop them too late.
    """
    is_ours = registry.is_built_in(kind) or bool(kind.definition)
    for key, value in settings.items() if is_ours else ():
        sizes = value if isinstance(value, list | tuple) else [value]
        if key not in kind.recipe_settings and any(type(size) is int and size > _LARGEST_SIZE for size in sizes):
            raise UsageError(f"{key} = {value} is too large to build: {kind.name}'s sizes end at {_LARGEST_SIZE:,}")


def _build(network: Network, held_values: int) -> None:
    """Build its module, but stop before a layer is filled that makes it far larger than the checkpoint."""
    values_left, tensors_left = 2 * held_values + _SPARE_VALUES, _MOST_TENSORS

    def count(_module: object, _name: str, tensor: Tensor | None) -> None:
        nonlocal values_left, tensors_left
        if tensor is not None and not torch.nn.parameter.is_lazy(tensor):
            values_left, tensors_left = values_left - tensor.numel(), tensors_left - 1
        if min(values_left, tensors_left) < 0:
            raise UsageError(f"{network.name} would be far larger than the checkpoint: check its sizes and --set")

    try:
        with register_module_parameter_registration_hook(count), register_module_buffer_registration_hook(count):
            _ = network.module
    except UsageError:
        raise
    except Exception as error:  # of a user's code, or of an allocation that no memory holds
        cause = first_line(error)
        raise UsageError(f"{network.name} cannot be built ({cause}): check its sizes and --set") from error


def _our_name(key: str, names: Mapping[str, str | None]) -> str | None:
    """Translate a key, by its longest start that `names` knows."""
    parts = key.split(".")
    for length in range(len(parts), 0, -1):
        if (start := ".".join(parts[:length])) in names:
            ours = names[start]
            return None if ours is None else ".".join([ours, *parts[length:]])
    return key


class _Attempt:
    """One reading of one state dict, against the network that its shapes ask for."""

    def __init__(
        self, kind: type[Network], theirs: Mapping[str, Tensor], stated: Mapping[str, Any], held_values: int
    ) -> None:
        names = {key: _our_name(key, kind.checkpoint_keys) for key in theirs}
        self._their_names = {ours: key for key, ours in names.items() if ours}
        self.tensors = {ours: theirs[key] for ours, key in self._their_names.items()}
        self.unused = [key for key, ours in names.items() if ours is None]
        self._twice = [key for key, ours in names.items() if ours and self._their_names[ours] != key]
        try:
            with scope_of(kind):
                self.inferred = kind.checkpoint_settings(self.tensors, Scaling(**stated["scaling"]))
            kind.configure(self.inferred)
        except (LookupError, UsageError):  # `problems` then lists what is missing
            self.inferred = {}
        self.network = kind(kind.configure(self.inferred, stated))
        _build(self.network, held_values)
        # A batch norm that takes each slice's own statistics has no use for stored ones.
        for path, layer in self.network.module.named_modules():
            for key in (f"{path}.{name}" for name, buffer in layer._buffers.items() if buffer is None):
                if self.tensors.pop(key, None) is not None:
                    self.unused.append(self._their_names[key])

    def problems(self) -> dict[str, list[str]]:
        module = self.network.module
        wanted, buffers = module.state_dict(), dict(module.named_buffers())
        fixed = {key: buffers[key] for key in self.tensors if key in buffers and key not in wanted}
        for key, ours in fixed.items():  # such as EDCNN's Sobel kernels, which we do not store
            if not _same_values(self.tensors[key], ours):
                return {"unlike our fixed values": [self._their_names[key]]}
        shared = {key: (value, wanted[key]) for key, value in self.tensors.items() if key in wanted}
        keys_by_problem = {
            "missing": [key for key in wanted if key not in self.tensors and not key.endswith("num_batches_tracked")],
            "left over": [self._their_names[key] for key in self.tensors if key not in wanted and key not in fixed]
            + self._twice,
            "of another shape": [
                f"{self._their_names[key]} {tuple(theirs.shape)} for {tuple(ours.shape)}"
                for key, (theirs, ours) in shared.items()
                if not _same_shape(theirs, ours)
            ],
            "not finite": [
                self._their_names[key] for key, (theirs, _) in shared.items() if not theirs.isfinite().all()
            ],
        }
        return {what: keys for what, keys in keys_by_problem.items() if keys}

    def load(self) -> None:
        wanted = self.network.module.state_dict()
        reshaped = {key: value.reshape(wanted[key].shape) for key, value in self.tensors.items() if key in wanted}
        self.network.module.load_state_dict(wanted | reshaped)


def _same_shape(theirs: Tensor, ours: Tensor) -> bool:
    """Tell whether two shapes agree, though one may have more axes of length one.

    With as many axes, a swap of two would be a transposed layer.
    """
    return theirs.shape == ours.shape or (theirs.ndim != ours.ndim and theirs.squeeze().shape == ours.squeeze().shape)


def _same_values(theirs: Tensor, ours: Tensor) -> bool:
    """Tell whether two tensors agree, though `theirs` may have been through half precision."""
    roundings = (ours.to(dtype).float() for dtype in (torch.float32, torch.float16, torch.bfloat16))
    return theirs.shape == ours.shape and any(
        torch.allclose(theirs.float(), rounded, atol=1e-6) for rounded in roundings
    )


def _tensors_under(key: str, state_dicts: Mapping[str, dict[str, Tensor]], path: Path) -> dict[str, dict[str, Tensor]]:
    start = f"{key.rstrip('.')}."
    flat = {name + inner: tensor for name, tensors in state_dicts.items() for inner, tensor in tensors.items()}
    if not (chosen := {name.removeprefix(start): tensor for name, tensor in flat.items() if name.startswith(start)}):
        raise UsageError(f"{path} has no tensor under --key {key}: its names are like {_listed(list(flat)[:3])}")
    return {start: chosen}


def _choices(part: Part, attempt: _Attempt, stated: Mapping[str, Any]) -> list[str]:
    network, lines = attempt.network, []
    reasons = network.checkpoint_choices
    if sizes := {key: value for key, value in attempt.inferred.items() if key not in reasons}:
        shown = ", ".join(f"{key} = {getattr(network.settings, key)}" for key in sizes)
        lines.append(f"From the keys and shapes: {shown}.")
    for key, reason in reasons.items():
        flag = "--final-relu or --no-final-relu" if key == network.final_activation_setting else f"--set {key}=VALUE"
        why = "as you said, or as your example shows" if key in stated else f"{reason}. To overrule it: {flag}"
        lines.append(f"{key} = {getattr(network.settings, key)}: {why}.")
    if attempt.unused:
        layers = dict.fromkeys(key.rpartition(".")[0] or key for key in attempt.unused)
        lines.append(
            f"Left out, since the network never uses them: {len(attempt.unused)} tensors of {_listed(layers)}."
        )
    if part.left_out:
        lines.append(f"Left out, as counters or parts that only training uses: {_listed(part.left_out)}.")
    return lines


class _Search:
    """Tries parts of a checkpoint against a network, and remembers the nearest miss."""

    def __init__(self, kind: type[Network], settings: Mapping[str, Any], held_values: int) -> None:
        self._kind, self._settings, self._held_values = kind, settings, held_values
        self._least_distance = (math.inf, 0, 0)
        self.problems: dict[str, list[str]] = {}

    def fitting(self, tensors: Mapping[str, Tensor]) -> _Attempt | None:
        for reading in {tuple(reading): reading for reading in readings(tensors)}.values():
            attempt = _Attempt(self._kind, reading, self._settings, self._held_values)
            if not (problems := attempt.problems()):
                return attempt
            distance = (len(problems.get("missing", ())), -len(reading), sum(map(len, problems.values())))
            if distance < self._least_distance:
                self._least_distance, self.problems = distance, problems
        return None

    def refusal(self, state_dicts: Mapping[str, Mapping[str, Tensor]]) -> str:
        """Say what does not fit, and advise `--key` only where that would help."""
        faults = "; ".join(f"{what}: {_listed(keys)}" for what, keys in self.problems.items())
        for name, tensors in state_dicts.items():
            largest = sorted(branches(tensors).items(), key=lambda branch: -len(branch[1]))
            for branch, group in largest[:_MOST_BRANCHES]:
                if any(self.fitting(part.tensors) for part in parts_of("", group)):
                    key = quoted((name + branch)[:-1])
                    return f"({faults}): if the part that fits is the whole model, take it alone with --key {key}"
        return (
            f"({faults}): check --method and --set. For an architecture of your own, name its class in a [define] "
            "table, and give that file as --config"
        )


def convert(path: Path, choice: Choice, stated: Mapping[str, Any], key: str = "") -> Imported:
    """Load a checkpoint into the chosen network.

    `stated` are settings that the user gave, with `scaling`. `key` says which of several state dicts is meant.
    """
    kind = choice.kind
    if issubclass(kind, SavedModule):
        if path.resolve() != kind.file:
            raise UsageError(f"[define.{kind.name}] names {kind.file}, which holds its weights: import that file")
        return Imported(kind(kind.configure(kind.variant_settings(choice.variant), stated)), choice.variant)
    if not issubclass(kind, Network):
        raise UsageError(f"{choice.key} is no Network, so it has no weights to import: name a network as --method")
    state_dicts = read_state_dicts(path)
    if key:
        state_dicts = _tensors_under(key, state_dicts, path)
    settings = overlay(kind.variant_settings(choice.variant), stated)
    kind.configure(settings)  # names a setting that is wrong
    _refuse_outsized(kind, settings)
    held_values = sum(tensor.numel() for tensors in state_dicts.values() for tensor in tensors.values())
    search, fitting = _Search(kind, settings, held_values), dict[str, tuple[Part, _Attempt]]()
    for name, tensors in state_dicts.items():
        for part in parts_of(name, tensors):
            if name not in fitting and (attempt := search.fitting(part.tensors)):
                fitting[part.name] = (part, attempt)
    if not fitting:
        raise UsageError(f"{path} does not fit {choice.key} {search.refusal(state_dicts)}")
    (name, (part, attempt)), *others = fitting.items()
    attempt.load()
    choices = _choices(part, attempt, stated)
    if name:
        also = f" So does {_listed(other[:-1] for other, _ in others)}: choose with --key." if others else ""
        choices.insert(0, f"The state dict under {name[:-1]} fits.{also}")
    # Shapes may show a variant, as tied kernels do.
    shown = [v for v, values in kind.variants.items() if all(attempt.inferred.get(k, ()) == values[k] for k in values)]
    assumed = [
        f"No key tells {key}; it is {getattr(attempt.network.settings, key)} ({reason})."
        for key, reason in kind.checkpoint_choices.items()
    ]
    departures = ["Another program's weights run in our network.", *assumed]
    return Imported(attempt.network, choice.variant or next(iter(shown), ""), choices, departures)
