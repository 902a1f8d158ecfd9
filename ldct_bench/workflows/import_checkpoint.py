"""`ldct-bench import`: another program's checkpoint as a weights file."""

import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ldct_bench.core.errors import UsageError
from ldct_bench.core.names import counted, listed
from ldct_bench.core.progress import Display
from ldct_bench.core.scan import Pair
from ldct_bench.core.settings import overlay
from ldct_bench.core.spreadsheet import within_limits
from ldct_bench.data.identity import stated_names
from ldct_bench.data.index import Pairs
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.denoisers.outputs import why_impossible
from ldct_bench.metrics.scores import score
from ldct_bench.registry.choices import choose
from ldct_bench.registry.discovery import open_dataset
from ldct_bench.registry.loading import load_plugin
from ldct_bench.store.model_state import contents
from ldct_bench.store.records import method_key
from ldct_bench.store.weights import write_weights
from ldct_bench.workflows.weights.importing import convert
from ldct_bench.workflows.weights.passing_on import header_to_pass_on

PER_SLICE = "per-slice"
SCALE_IN_DOUBT = "scale in doubt"
_SAME_DB = 0.01


def _scaling(hu_range: str | Sequence[float], clip: bool) -> dict[str, Any]:
    if isinstance(hu_range, str) and hu_range.lower() == PER_SLICE:
        if clip:
            raise UsageError(f"--clip needs a range of HU, and {PER_SLICE} is none: leave one out")
        return {"per_slice": True, "by_dose": False}
    try:
        low, high = (float(hu.replace("−", "-")) for hu in listed(hu_range))
    except (ValueError, TypeError):
        low = high = math.nan
    if not (math.isfinite(high - low) and low < high):
        raise UsageError(
            f"cannot use the HU range {hu_range!r}: give the HU that the network saw as 0 and as 1, in rising order, "
            "such as --hu-range=-1024,3072"
        )
    return {"offset_hu": low, "scale_hu": high - low, "clip": clip, "by_dose": False}


def _simulated_pair() -> Pair:
    fewest = {"doses": [0.25], "train_subjects": 1, "validation_subjects": 1, "test_subjects": 1}
    dataset, index, _ = open_dataset(None, "quick", fewest)
    with tempfile.TemporaryDirectory() as scratch:
        index = dataset.generate(replace(index, entries=index.entries[:1]), Path(scratch), lambda *_: None, False)
        return Pairs(index.entries, Path(scratch))[0]


def _try_out(network: Denoiser, display: Display) -> bool:
    """Denoise a simulated slice, say what came of it, and return whether it is no worse than the input."""
    pair = _simulated_pair()
    try:
        output_hu = np.asarray(network.denoise(pair.low))
    except Exception as error:  # of a user's code, or of a setting
        fix = "check its settings"
        if network.definition:
            fix = (
                "a defined module takes one tensor, (batch, 1, rows, columns), and returns one like it. Wrap it in a "
                "module that does, or set multiple_px if it takes only some sizes"
            )
        failure = f"{type(error).__name__}: {error}".splitlines()[0]
        raise UsageError(f"{network.name} fails on a slice ({failure}): {fix}") from error
    suspect = f"That is what a wrong --hu-range looks like, and every table will say '{SCALE_IN_DOUBT}'"
    if cause := why_impossible(output_hu, pair.low.hu):
        display.say(f"warning: on a simulated slice it gives {cause}. {suspect}.")
        return False
    before, after = (score(pair.reference.hu, hu, metrics=["psnr"])["psnr"] for hu in (pair.low.hu, output_hu))
    display.say(f"A simulated slice at quarter dose goes from {before:.2f} to {after:.2f} dB.")
    if is_worse := after < before - _SAME_DB:
        display.say(f"warning: that is worse than the input. {suspect}.")
    if (air_hu := float(np.median(output_hu[pair.reference.hu < -950]))) > -900:
        display.say(f"warning: air comes out at {air_hu:.0f} HU, so scores under a wide window will be poor.")
    return not is_worse


def import_checkpoint(
    checkpoint: str | os.PathLike[str],
    weights: str | os.PathLike[str],
    *,
    method: str,
    hu_range: str | Sequence[float],
    trained_on: str | Sequence[str] = (),
    final_relu: bool | None = None,
    clip: bool = False,
    key: str = "",
    settings: Mapping[str, Any] | None = None,
    plugins: Sequence[str | os.PathLike[str]] | str | os.PathLike[str] = (),
    quiet: bool = False,
) -> Path:
    """Write another program's checkpoint as a weights file. Nothing in the checkpoint is executed.

    Args:
        method: The network that it is of: built in, or of one of `plugins`.
        hu_range: The HU that it saw as 0 and as 1, or `"per-slice"` for each slice's mean and variance.
        trained_on: The subjects that it was trained or validated on. Without them, tables say that they are unknown.
        final_relu: Whether it ends in an activation, where keys cannot tell.
        clip: It saw HU clipped to `hu_range`.
        key: Which of several state dicts, such as `ema` or `state_dict.generator`.
        settings: The method's own, where shapes do not tell them.

    Returns:
        The weights file.
    """
    settings = within_limits(dict(settings or {}), "settings")
    target, stated = Path(weights), overlay({"scaling": _scaling(hu_range, clip)}, settings)
    if target.exists():
        raise UsageError(f"{target} exists, and nothing is overwritten: name a new file")
    for plugin in [plugins] if isinstance(plugins, str | os.PathLike) else plugins:
        load_plugin(Path(plugin))
    choice = choose(method)
    if final_relu is not None:
        if not (setting := getattr(choice.kind, "final_activation_setting", "")):
            raise UsageError(f"{choice.key} has no final activation to choose: leave --final-relu out")
        stated[setting] = final_relu
    imported, subjects = convert(Path(checkpoint), choice, stated, key), stated_names(listed(trained_on))

    provenance = "The weights of {} were imported from another program's checkpoint."
    if subjects:
        provenance += " Its training subjects are as the user stated them."
    header = imported.header(subjects, "imported", provenance)
    display = Display(quiet)
    display.say(f"Read as {method_key(header.method, header.variant)}.")
    for line in imported.choices:
        display.say(line)
    if subjects:
        display.say(f"It will be refused on {counted(len(subjects), 'subject')}: {', '.join(subjects)}.")
    else:
        display.say("Its training subjects are unknown, and every table will say so. To name them: --trained-on.")
    if not _try_out(imported.network, display) and header.summary:
        header.summary.card.labels.append(SCALE_IN_DOUBT)
        header.summary.card.departures.append(
            "It made a simulated slice worse, so its intensity scale may be misstated."
        )
    arrays, header = contents(imported.network, header)
    write_weights(target, arrays, header_to_pass_on(header, display))
    return target
