"""Finding the scale and the ending under which a network reproduces an example.

An ending is what the network's own program did after the module: a final activation, or adding the input back.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from ldct_bench.core.errors import UsageError
from ldct_bench.core.progress import Display
from ldct_bench.core.settings import overlay
from ldct_bench.denoisers.plain_module import PlainModule
from ldct_bench.denoisers.predictor import Predictor
from ldct_bench.denoisers.stated_scale import StatedScale, states_scale
from ldct_bench.workflows.weights.customary import COMMONEST, CUSTOMARY, scales_of, suits
from ldct_bench.workflows.weights.example import TOLERANCE_HU, Distance, Example
from ldct_bench.workflows.weights.imported import Imported

Reader = Callable[[Mapping[str, Any]], Imported]
"""Reads the user's model under these settings."""

_EXACT_HU = 0.01
_TRIED_WHOLE = 6
"""How many of the scales that do best on a crop are tried on the whole slice."""
_PLAIN_ENDINGS: tuple[dict[str, Any], ...] = tuple(
    {"residual": residual, "final_activation": activation}
    for residual, activation in (
        *product((False, True, "subtract"), ("none", "relu")),
        (False, "sigmoid"),
        (False, "tanh"),
    )
)


@dataclass(frozen=True)
class Match:
    """A way to run the network, and how near the example it comes. Without a `scale`, that is the one it has."""

    scale: StatedScale | None
    ending: Mapping[str, Any]
    distance: Distance

    @property
    def settings(self) -> dict[str, Any]:
        return overlay(self.scale.as_settings() if self.scale else {}, self.ending)


class _Remembering(nn.Module):
    """Runs a module once for each input, so that trying a further ending costs nothing."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self._outputs = module, dict[bytes, Any]()

    def forward(self, *inputs: Tensor | float) -> Any:
        key = hashlib.sha256(b"".join(torch.as_tensor(value).numpy().tobytes() for value in inputs)).digest()
        if key not in self._outputs:
            self._outputs[key] = self.module(*inputs)
        return self._outputs[key]


class _Search:
    def __init__(self, example: Example, network: Predictor, read: Reader, display: Display) -> None:
        self._example, self.network, self._read, self._display = example, network.with_settings(), read, display
        if isinstance(network, PlainModule):
            self.network.module = _Remembering(network.module)

    def endings(self, fixed: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return those that leave the `fixed` settings as they are, with the network's present one first."""
        settings, endings = dict(self.network.settings), list(_PLAIN_ENDINGS)
        if not isinstance(self.network, PlainModule):
            keys = [key for key in getattr(self.network, "checkpoint_choices", ()) if type(settings[key]) is bool]
            endings = [dict(zip(keys, values, strict=True)) for values in product((False, True), repeat=len(keys))]
        present = {key: settings[key] for key in endings[0]}
        allowed = [ending for ending in endings if all(ending[key] == present[key] for key in ending.keys() & fixed)]
        return [present, *(ending for ending in allowed if ending != present)]

    def _ending_in(self, ending: Mapping[str, Any]) -> Predictor:
        if isinstance(self.network, PlainModule) or ending.items() <= dict(self.network.settings).items():
            return self.network.with_settings(ending)
        return self._read(ending).network  # a built-in network's ending is part of its module

    def _matches(self, scales: Sequence[StatedScale | None], ending: Mapping[str, Any]) -> Iterator[Match]:
        ended = self._ending_in(ending)
        networks = {scale: ended.with_settings(scale.as_settings() if scale else {}) for scale in scales}
        if len(scales) > _TRIED_WHOLE:
            rough = {}
            for done, scale in enumerate(scales):
                self._display.step("trying customary scales", done, len(scales))
                rough[scale] = self._example.rough_distance(networks[scale]).order
            scales = sorted(rough, key=rough.__getitem__)[:_TRIED_WHOLE]
        return (Match(scale, ending, self._example.distance(networks[scale])) for scale in scales)

    def nearest(self, scales: Sequence[StatedScale | None], endings: Sequence[Mapping[str, Any]]) -> list[Match]:
        """Return what was tried on the whole slice, the nearest first. It stops at the first ending that reproduces."""
        matches: list[Match] = []
        for ending in endings:
            matches = sorted([*matches, *self._matches(scales, ending)], key=lambda match: match.distance.order)
            if matches[0].distance.reproduces:
                if matches[0].distance.everywhere_hu <= TOLERANCE_HU:
                    break
                scales = [matches[0].scale]  # a final activation may be what clipped the example
        return matches

    def nearest_customary(self, endings: Sequence[Mapping[str, Any]]) -> list[Match]:
        """Try the commonest scales, and all unless one is exact. A clipped output shows a further window to try."""
        low_hu, high_hu = map(round, self._example.window_hu)
        shown = scales_of((low_hu, high_hu))
        first, every = (
            [scale for scale in dict.fromkeys((*scales, *shown)) if suits(scale, self.network)]
            for scales in (COMMONEST, CUSTOMARY)
        )
        matches = self.nearest(first, endings[:1])
        return matches if matches[0].distance.everywhere_hu <= _EXACT_HU else self.nearest(every, endings)

    def flags(self, match: Match) -> str:
        """Return what to type for it."""
        flags, settings = [match.scale.flags()] if match.scale else [], dict(self.network.settings)
        for key, value in match.ending.items():
            if key == getattr(self.network, "final_activation_setting", "") and value != settings[key]:
                flags.append("--final-relu" if value else "--no-final-relu")
            elif value != settings[key]:
                flags.append(
                    f"--set {key}={json.dumps(value)}" if isinstance(value, bool) else f"--set \"{key}='{value}'\""
                )
        return " ".join(flags)


@dataclass(frozen=True)
class Proof:
    """The settings under which the example is reproduced, and the `lines` that tell the user of the search."""

    settings: dict[str, Any]
    lines: list[str]


def _refusal(search: _Search, nearest: Match, *, was_stated: bool) -> UsageError:
    failure = f"the example is not reproduced: it is {nearest.distance.in_window_hu:.3g} HU RMS off"
    failure += f", where {TOLERANCE_HU:g} is allowed"
    if was_stated:
        endings = search.endings({})
        nearest = search.nearest([None], endings)[0]
        if not nearest.distance.reproduces:
            nearest = search.nearest_customary(endings)[0]
        if nearest.distance.reproduces:
            return UsageError(
                f"{failure}. It would be, to {nearest.distance.in_window_hu:.2f} HU, with {search.flags(nearest)}"
            )
    return UsageError(
        f"{failure}, and no customary scale or final activation reproduces it. The nearest is {search.flags(nearest)}, "
        f"at {nearest.distance.in_window_hu:.3g} HU. State the scale of your training code, and check that these "
        "weights made the output from this very input, in evaluation mode, and that both are in HU and face one way"
    )


def reproduce(example: Example, network: Predictor, read: Reader, fixed: Mapping[str, Any], display: Display) -> Proof:
    """Search among what the user has left open.

    Args:
        network: As `read` gives it with no further settings.
        fixed: The settings that the user has stated, with `scaling` if the scale is.

    Raises:
        UsageError: Nothing that is open reproduces the example. The message says what else would.
    """
    search, has_scale = _Search(example, network, read, display), states_scale(fixed)
    endings = search.endings(fixed)
    best, *others = search.nearest([None], endings) if has_scale else search.nearest_customary(endings)
    if not best.distance.reproduces:
        raise _refusal(search, best, was_stated=has_scale or len(endings) < len(search.endings({})))
    lines = [f"From the example: {flags}."] if (flags := search.flags(best)) else []
    if alike := [m.scale.flags() for m in others if m.distance.reproduces and m.scale and m.scale != best.scale]:
        lines.append(f"It cannot rule out {'; '.join(dict.fromkeys(alike))}. If yours is one of those, state it.")
    return Proof(best.settings, lines)
