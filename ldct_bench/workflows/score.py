"""`ldct-bench score`: two files, folders or arrays, matched slice by slice."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ldct_bench.core.errors import UsageError
from ldct_bench.core.names import listed
from ldct_bench.core.progress import Display
from ldct_bench.core.scan import PADDING_HU, Image
from ldct_bench.core.threads import in_threads
from ldct_bench.data.io import arrays, hounsfield
from ldct_bench.data.io.images import array_hu, read_hu
from ldct_bench.data.io.slices import ImageRef, Side, Slice
from ldct_bench.data.naming import series_name
from ldct_bench.data.pairing import Pairing
from ldct_bench.data.survey import ArrayOptions, ArraySettings, Survey, array_settings, survey_path
from ldct_bench.metrics import scores
from ldct_bench.metrics.scores import METRICS


def _by_name(survey: Survey, series: Sequence[list[Slice]]) -> dict[str, list[list[Slice]]]:
    """Series under their folders and names, without the words for low and full dose."""
    series_by_name, names = defaultdict(list), survey.names(slices[0] for slices in series)
    for slices in series:
        series_by_name["/".join((*names[slices[0]].folders, series_name(slices[0])))].append(slices)
    return series_by_name


def _matched(reference: Survey, test: Survey) -> list[tuple[ImageRef, ImageRef]]:
    fulls, lows = reference.series(), test.series()
    if len(reference.slices) == len(test.slices) == 1:
        return [(fulls[0][0].ref, lows[0][0].ref)]
    pairing = Pairing()
    if len(fulls) == len(lows) == 1:
        pairing.add(lows[0], fulls[0], "", "", None)
    else:
        full_named, low_named = _by_name(reference, fulls), _by_name(test, lows)
        for name in dict.fromkeys((*full_named, *low_named)):
            if crowded := next((found for found in (full_named[name], low_named[name]) if len(found) > 1), None):
                raise UsageError(f"{crowded[0][0]} and {crowded[1][0]} are two series in one place: score each alone")
            pairing.add(next(iter(low_named[name]), []), next(iter(full_named[name]), []), "", "", None)
    if pairing.unmatched:
        raise UsageError(
            f"{len(pairing.unmatched)} slices have no partner, the first being {pairing.unmatched[0]}: "
            "give two files or folders that hold the same slices"
        )
    test.notes |= dict.fromkeys(pairing.notes)
    return [(entry.reference, entry.low) for entry in pairing.entries]


def _side(path: Path | str, side: Side, settings: ArrayOptions) -> Survey:
    """Survey a path. Of a file that holds a pair, only this side is taken."""
    survey = survey_path(Path(path), settings)
    return replace(survey, slices=[image for image in survey.slices if image.side in (None, side)])


def _means(
    pair_hu: Callable[[int], tuple[Image, Image]], count: int, protocol: str, metrics: Iterable[str], quiet: bool
) -> dict[str, float]:
    """Average over the slices, and count those that a mean leaves out. `pair_hu` gives a reference and its test."""
    names = list(dict.fromkeys(name.lower() for name in metrics))

    def score_slice(number: int) -> dict[str, float]:
        return scores.score(*pair_hu(number), protocol=protocol, metrics=names)

    if set(names) <= set(METRICS):
        with warnings.catch_warnings():  # the readers silence warnings as they go, which threads would leave in force
            rows = in_threads(score_slice, range(count), lambda *_: None)
    else:  # the others may use torch, which has threads of its own
        rows = list(map(score_slice, range(count)))
    means = scores.mean_scores(rows)
    left_out = Counter(name for row in rows for name in names if math.isfinite(means[name]) > math.isfinite(row[name]))
    if left_out:
        counts = ", ".join(f"{name} {count}" for name, count in left_out.items())
        Display(quiet).warn(
            [f"of {len(rows)} slices, means leave out those with no finite score, such as air: {counts}"]
        )
    return means


def _stack_hu(array: ArrayLike, name: str, settings: ArraySettings) -> Image:
    """Return an array as (slices, rows, columns) of HU in float64, after the checks that a .npy file of it gets."""
    ref = ImageRef(name, "npy")
    try:
        values = np.asarray(array)
        slices = arrays.cut(ref, values.shape, settings.slice_axis) if values.size else []
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"cannot score {name}: {error}") from None
    if not slices or values.dtype.kind not in "biuf":
        raise UsageError(f"cannot score {name}: give a slice or a stack of real numbers, or files to `score_files`")
    stack = arrays.as_stack(values, slices[0].ref.slice_axis)
    scale = hounsfield.scale_to_hu(stack[hounsfield.judged_slices(len(stack))].ravel(), settings.hu_scale, name)
    padding = array_hu(stack, replace(ref, hu_scale=scale))[1]
    return np.where(padding, PADDING_HU, stack.astype(np.float64) * scale[0] + scale[1])


def score(
    reference: ArrayLike,
    test: ArrayLike,
    *,
    protocol: str = "abdomen",
    metrics: str | Iterable[str] = METRICS,
    hu_scale: tuple[float, float] | None = None,
    slice_axis: int | None = None,
    quiet: bool = False,
) -> dict[str, float]:
    """Score an array against its reference, slice by slice, as `ldct-bench score` does files.

    Args:
        reference: Normal dose, (rows, columns) or (slices, rows, columns).
        test: The image under test, of the same shape.
        protocol: The rule for clipping and peak; `abdomen` is [−160, 240] HU.
        metrics: Which to compute: of the seven, `rmse`, `lpips` and `dists`.
        hu_scale: Slope and intercept for an array that is not HU. `(1, 0)` vouches for one that only looks so,
            such as a crop of liver.
        slice_axis: The axis along which both arrays stack their slices.
        quiet: Do not say how many slices a mean leaves out.

    Returns:
        Each metric's mean over the slices on which it is finite. NaN where it is undefined on every slice.

    Raises:
        UsageError: An array cannot be HU, or its slices seem to lie last.

    Example:
        >>> round(score(np.zeros((8, 8)), np.full((8, 8), 4.0), hu_scale=(1, 0))["psnr"], 6)
        40.0
    """
    settings = array_settings({"hu_scale": hu_scale, "slice_axis": slice_axis})
    reference_hu, test_hu = _stack_hu(reference, "the reference", settings), _stack_hu(test, "the test image", settings)
    if reference_hu.shape != test_hu.shape:
        raise UsageError(
            f"cannot score {test_hu.shape} against {reference_hu.shape}: give slices or stacks of one shape"
        )
    return _means(
        lambda number: (reference_hu[number], test_hu[number]), len(test_hu), protocol, listed(metrics), quiet
    )


def score_files(
    reference: Path | str,
    test: Path | str,
    protocol: str = "abdomen",
    settings: ArrayOptions = None,
    metrics: str | Sequence[str] = (),
    *,
    quiet: bool = False,
) -> dict[str, float]:
    """Return the mean of the seven metrics, and of `metrics`.

    DICOM and NIfTI slices are matched by position, and arrays by name and number. `settings` has the keys
    `hu_scale`, `slice_axis` and `array`.
    """
    references, tests = _side(reference, "full", settings), _side(test, "low", settings)
    pairs = _matched(references, tests)
    Display(quiet).warn(list(references.notes | tests.notes))

    def pair_hu(number: int) -> tuple[Image, Image]:
        reference_ref, test_ref = pairs[number]
        return read_hu(reference_ref), read_hu(test_ref)

    return _means(pair_hu, len(pairs), protocol, (*METRICS, *listed(metrics)), quiet)
