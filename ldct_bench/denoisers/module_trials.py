"""Trying a plain module on zeros, to tell a user which setting it lacks."""

import json
from collections.abc import Iterator
from typing import Any, get_args

import torch

from ldct_bench.denoisers.intensity import UNSCALED_DOSE
from ldct_bench.denoisers.plain_module import InputShape, PlainModule

_TYPICAL_NOISE_HU = 25.0


def run_on_zeros(network: PlainModule, shape: tuple[int, ...]) -> None:
    """Raise whatever the module raises on a batch of this shape."""
    trial = network.with_settings()
    trial.noise_hu = _TYPICAL_NOISE_HU
    with trial._evaluating():
        trial.predict(torch.zeros(shape, device=trial.context.device), [UNSCALED_DOSE] * shape[0])


def _remedies(network: PlainModule) -> Iterator[dict[str, Any]]:
    """Yield changes to its settings, the smallest first."""
    missing = {"second_input": "dose"} if network.settings.second_input is None else {}
    shapes = [{"second_input_shape": shape} for shape in get_args(InputShape)]
    for inputs in ({}, *([missing] if missing else []), *(missing | shape for shape in shapes)):
        yield from (inputs | multiple for multiple in ({}, *({"multiple_px": 2**power} for power in range(1, 7))))


def advice(network: PlainModule, shape: tuple[int, ...]) -> str:
    """Say which settings let a failing module run on a batch of this shape, if any do."""
    for remedy in _remedies(network):
        try:
            run_on_zeros(network.with_settings(remedy), shape)
        except Exception:  # of a user's code
            continue
        if not remedy:
            return ""
        changes = " and ".join(f"{key} = {json.dumps(value)}" for key, value in remedy.items())
        meaning = ', or "noise" or a number if that is what it takes' if "second_input" in remedy else ""
        return f"It runs if you set {changes}{meaning}"
    return ""
