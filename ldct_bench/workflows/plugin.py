"""`ldct-bench plugin`: `check` tries the contract on tiny scans and explains each breach; `new` writes a start."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from string import Template

import numpy as np

from ldct_bench import registry
from ldct_bench.core.errors import MethodError, UsageError
from ldct_bench.core.files import require_new_file
from ldct_bench.core.held_files import temporary_folder
from ldct_bench.core.import_scopes import plugin_file
from ldct_bench.core.names import canonical
from ldct_bench.core.scan import Image, Pair, Scan
from ldct_bench.denoisers.denoiser import Context, Denoiser
from ldct_bench.denoisers.outputs import why_impossible
from ldct_bench.evaluation.added_metrics import probed_card
from ldct_bench.execution.job.fitting import store_and_load
from ldct_bench.imaging.toy_scans import hard_scans, phantom
from ldct_bench.metrics.metric import Metric
from ldct_bench.registry.choices import Choice
from ldct_bench.registry.loading import load_plugin
from ldct_bench.store.weights import WeightsRecord
from ldct_bench.workflows.configs.config import RunConfig, path_argument
from ldct_bench.workflows.configs.keywords import FilePath
from ldct_bench.workflows.pipeline.methods import settings_of

SHAPES = ((3, 64, 64), (1, 97, 130))
STEPS = 40
"""Enough for a network to leave the identity, as which most start."""


def _pairs(seed: int, kind: type[Denoiser], *, references: bool) -> list[Pair]:
    low, full = phantom(seed, (3, 128, 128))
    return [
        Pair(
            low_slice,
            reference if references else low_slice,
            around=low if kind.neighbours else None,
            centre=centre if kind.neighbours else 0,
            reference_around=(full if references else low) if kind.is_3d else None,
        )
        for centre, (low_slice, reference) in enumerate(zip(low.slices(), full.slices(), strict=True))
    ]


def _fitted(kind: type[Denoiser]) -> Denoiser:
    method = kind(settings_of(Choice(kind), RunConfig(steps=STEPS)), Context())
    method.check()
    method.fit(_pairs(0, kind, references=kind.needs_references), _pairs(1, kind, references=True)[:1])
    return method


def _wrong_scale(input_hu: Image, output: Image) -> str | None:
    air, tissue = (float(np.median(output[np.abs(input_hu - hu) < 100])) for hu in (-1000, 50))
    if abs(air + 1000) < 100 and abs(tissue - 50) < 100:
        return None
    return (
        f"wrong scale: air (-1000 HU) came back as {air:.4g}, and soft tissue (50 HU) as {tissue:.4g}. Undo any "
        "normalisation, offset or window before returning"
    )


def _on_one_scan(method: Denoiser, scan: Scan) -> Iterator[str]:
    copy = replace(scan, hu=scan.hu.copy())
    output = np.array(method.denoise(copy))
    if not np.array_equal(copy.hu, scan.hu):
        yield "changed input: denoise wrote into scan.hu. Work on scan.hu.copy()"
    if output.shape != scan.hu.shape:
        yield f"wrong shape: {output.shape} came back for {scan.hu.shape}. Keep all three axes, and crop any padding"
    elif not np.isfinite(output).all():
        yield "NaN or infinity in the result. Look for a division by zero, or the root or logarithm of negative HU"
    else:
        # A network's scale is the engine's business, and a few steps need not bring its output near the input.
        if method.overrides("denoise") and (problem := _wrong_scale(scan.hu, output)):
            yield problem
        if not np.allclose(method.denoise(replace(scan, hu=scan.hu.copy())), output, atol=1e-2):
            yield "the result varies from call to call. Make a new generator from self.context.seed in each call"


def _on_hard_scans(method: Denoiser) -> Iterator[str]:
    for name, scan in hard_scans().items():
        if cause := why_impossible(np.asarray(method.denoise(replace(scan, hu=scan.hu.copy()))), scan.hu):
            yield f"impossible HU: on {name}, denoise returned {cause}. Bound what the method sees, or what it adds"


def _store(method: Denoiser) -> None:
    settings = method.settings.model_dump(mode="json")
    record = WeightsRecord(method=method.name, variant="", seed=0, settings=settings, seen=[])
    with temporary_folder() as folder:
        store_and_load(method, _pairs(2, type(method), references=True)[:1], folder / "weights.safetensors", record)


def check_method(kind: type[Denoiser]) -> list[str]:
    """List what is wrong with a method, after a few training steps."""
    problems: dict[str, str] = {}
    doing = "fit"
    try:
        method = _fitted(kind)
        for shape in SHAPES:
            doing = f"denoise at size {shape}"
            for problem in _on_one_scan(method, phantom(2, shape)[0]):
                problems.setdefault(problem[:10], problem)
        if not problems:
            doing = "denoise on dense bone, metal, a sharp kernel or air"
            if hard := list(_on_hard_scans(method)):
                return hard
            doing = "storing and restoring the fit"
            _store(method)
    except MethodError as error:
        problems["stored"] = str(error)
    except Exception as error:
        sized = doing == f"denoise at size {SHAPES[1]}"
        hint = ". If a network takes only some sizes, set its multiple_px or tile_px" if sized else ""
        problems["raised"] = f"{doing} raised {type(error).__name__}: {' '.join(str(error).split())}{hint}"
    return list(problems.values())


def _check_metric(kind: type[Metric]) -> list[str]:
    try:
        probed_card(kind.name)
    except UsageError as error:
        return [str(error)]
    return []


def check_plugin(file: FilePath) -> dict[str, list[str]]:
    """Check a plugin's methods and metrics against their contract, on tiny scans, as `ldct-bench plugin check` does.

    Returns:
        By name, what is wrong with each and how to mend it. An empty list means that it meets the contract.

    Example:
        >>> ldct_bench.check_plugin(ldct_bench.new_plugin("median", function=True))
        {'median': []}
    """
    load_plugin(path := path_argument(file, "file"))
    kinds = [kind for kind in registry.methods() if plugin_file(kind) == path.resolve()]
    metrics = [kind for kind in registry.metrics() if plugin_file(kind) == path.resolve()]
    if not kinds and not metrics:
        raise UsageError(f'{file} registers no method: put @register("name") above its Denoiser or Network')
    return {kind.name: check_method(kind) for kind in kinds} | {kind.name: _check_metric(kind) for kind in metrics}


def new_plugin(name: str, *, function: bool = False) -> Path:
    """Write NAME.py into the current folder, with a small network to start from, as `ldct-bench plugin new` does.

    Args:
        name: The new method's.
        function: Start from a method that learns nothing instead.

    Example:
        >>> ldct_bench.new_plugin("mine").name
        'mine.py'
    """
    if not isinstance(name, str):
        raise UsageError(f"name = {name!r}: give the new method's name as text")
    registry.check_name(name)
    if any(canonical(kind.name) == canonical(name) for kind in registry.methods()):
        raise UsageError(f"the name '{name}' is taken: choose another")
    path = Path(f"{name}.py")
    require_new_file(path)
    title = "".join(part.capitalize() for part in re.split("[-_]", name if name[0].isalpha() else f"the-{name}"))
    template = Path(__file__).parent / "templates" / ("function.txt" if function else "network.txt")
    text = Template(template.read_text(encoding="utf-8")).substitute(name=name, title=f"{title}Method", file=path)
    path.write_text(text, encoding="utf-8")
    return path
