"""`ldct-bench plugin check`: the contract on tiny scans, with each breach explained."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ldct_bench.contract import registry
from ldct_bench.contract.denoiser import Context, Denoiser
from ldct_bench.contract.scan import Image, Pair, Scan
from ldct_bench.errors import UsageError
from ldct_bench.jobs.config import RunConfig
from ldct_bench.jobs.plan import Choice, settings_of

SHAPES = ((3, 64, 64), (1, 97, 130))
STEPS = 5


def phantom(seed: int, shape: tuple[int, int, int]) -> tuple[Scan, Scan]:
    """Low and full dose of a soft-tissue body in air, with a bone."""
    rng = np.random.default_rng(seed)
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape[1:]), indexing="ij")
    clean = np.select([np.hypot(x - 0.3, y) < 0.15, np.hypot(x, y) < 0.8], [800.0, 50.0], -1000.0)
    full = clean + rng.normal(0, 8, shape)
    positions = tuple(2.0 * number for number in range(shape[0]))
    return Scan(full + rng.normal(0, 15, shape), (0.8, 0.8), positions, 0.25), Scan(full, (0.8, 0.8), positions, 1.0)


def _pairs(seed: int, kind: type[Denoiser], *, references: bool) -> list[Pair]:
    low, full = phantom(seed, (3, 128, 128))
    return [
        Pair(
            one,
            reference if references else one,
            around=low if kind.neighbours else None,
            centre=centre * bool(kind.neighbours),
        )
        for centre, (one, reference) in enumerate(zip(low.slices(), full.slices(), strict=True))
    ]


def _fitted(kind: type[Denoiser]) -> Denoiser:
    method = kind(settings_of(Choice(kind), RunConfig(steps=STEPS)), Context())
    method.check()
    method.fit(_pairs(0, kind, references=kind.needs_references), _pairs(1, kind, references=True)[:1])
    return method


def _wrong_scale(given: Image, output: Image) -> str | None:
    air, tissue = (float(np.median(output[np.abs(given - hu) < 100])) for hu in (-1000, 50))
    if abs(air + 1000) < 100 and abs(tissue - 50) < 100:
        return None
    return (
        f"wrong scale: air (-1000 HU) came back as {air:.4g}, and soft tissue (50 HU) as {tissue:.4g}. Undo any "
        "normalisation, offset or window before returning"
    )


def _on_one_scan(method: Denoiser, scan: Scan) -> Iterator[str]:
    given = replace(scan, hu=scan.hu.copy())
    output = np.array(method.denoise(given))
    if not np.array_equal(given.hu, scan.hu):
        yield "changed input: denoise wrote into scan.hu. Work on scan.hu.copy()"
    if output.shape != scan.hu.shape:
        yield f"wrong shape: {output.shape} came back for {scan.hu.shape}. Keep all three axes, and crop any padding"
    elif not np.isfinite(output).all():
        yield "NaN or infinity in the result. Look for a division by zero, or the root or logarithm of negative HU"
    else:
        # A network's scale is the engine's business, and five steps need not bring its output near the input.
        if type(method).denoise.__qualname__ != "Network.denoise" and (problem := _wrong_scale(scan.hu, output)):
            yield problem
        if not np.allclose(method.denoise(replace(scan, hu=scan.hu.copy())), output, atol=1e-2):
            yield "the result varies from call to call. Make a new generator from self.context.seed in each call"


def check_method(kind: type[Denoiser]) -> list[str]:
    """What is wrong with a method, after a few training steps; empty if nothing is."""
    problems: dict[str, str] = {}
    doing = "fit"
    try:
        method = _fitted(kind)
        for shape in SHAPES:
            doing = f"denoise at size {shape}"
            for problem in _on_one_scan(method, scan := phantom(2, shape)[0]):
                problems.setdefault(problem[:10], problem)
        if not problems:
            doing, restored = "storing and restoring the fit", kind(method.settings, Context())
            restored.restore(method.state())
            if not np.allclose(restored.denoise(scan), method.denoise(scan), atol=1e-2):
                return ["the result varies after a restore. Have state() return all that fit() found"]
    except Exception as error:
        sized = doing == f"denoise at size {SHAPES[1]}"
        hint = ". If a network takes only some sizes, set its multiple_px or tile_px" if sized else ""
        problems["raised"] = f"{doing} raised {type(error).__name__}: {' '.join(str(error).split())}{hint}"
    return list(problems.values())


def check_plugin(file: str | os.PathLike[str]) -> dict[str, list[str]]:
    """The problems of every method that a file registers."""
    module = registry.load_plugin(Path(file))
    kinds = [kind for kind in registry.methods() if kind.__module__ == module.__name__]
    if not kinds:
        raise UsageError(f'{file} registers no method: put @register("name") above its Denoiser or Network')
    return {kind.name: check_method(kind) for kind in kinds}
