"""`ldct-bench score`: two files, folders or arrays, matched slice by slice."""

import math
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ldct_bench.core.errors import UsageError
from ldct_bench.core.masks import WHOLE, SliceMasks
from ldct_bench.core.names import as_list, listed
from ldct_bench.core.progress import Display
from ldct_bench.core.scan import Image, Scan
from ldct_bench.core.threads import in_threads
from ldct_bench.data.io.arrays import stem
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.io.in_memory import read_stack
from ldct_bench.data.io.slices import PATIENT_NAME, ImageRef, Side, Slice, in_order
from ldct_bench.data.masks import LEAST_PIXELS, NO_GEOMETRY, find_named, masks_of_scan, too_small_note
from ldct_bench.data.naming import series_name
from ldct_bench.data.pairing import Pairing
from ldct_bench.data.survey import ArrayOptions, Survey, array_settings, survey_path
from ldct_bench.metrics import scores
from ldct_bench.metrics.optional import SFRC
from ldct_bench.metrics.radiomics import RADIOMICS
from ldct_bench.metrics.scores import METRICS
from ldct_bench.metrics.sfrc import CT_THRESHOLD
from ldct_bench.workflows.configs.config import path_argument
from ldct_bench.workflows.configs.keywords import FilePath, NameList

_FOLDERS_NAMING_A_SCAN = 3


def _by_name(survey: Survey, series: Sequence[list[Slice]]) -> dict[str, list[list[Slice]]]:
    """Group series by their folders and names, without the words for low and full dose."""
    series_by_name, names = defaultdict(list), survey.names(slices[0] for slices in series)
    for slices in series:
        series_by_name["/".join((*names[slices[0]].folders, series_name(slices[0])))].append(slices)
    return series_by_name


def _matched(reference: Survey, test: Survey) -> list[tuple[ImageRef, ImageRef]]:
    """Pair each slice under test with its reference."""
    fulls, lows = reference.series(), test.series()
    if len(reference.slices) == len(test.slices) == 1:
        return [(fulls[0][0].ref, lows[0][0].ref)]
    pairing = Pairing()
    if len(fulls) == len(lows) == 1:
        pairing.add(lows[0], fulls[0], "", "", None)
    else:
        full_named, low_named = _by_name(reference, fulls), _by_name(test, lows)
        for name in dict.fromkeys((*full_named, *low_named)):
            if crowded := next((group for group in (full_named[name], low_named[name]) if len(group) > 1), None):
                raise UsageError(f"{crowded[0][0]} and {crowded[1][0]} are two series in one place: score each alone")
            pairing.add(next(iter(low_named[name]), []), next(iter(full_named[name]), []), "", "", None)
    if pairing.unmatched:
        raise UsageError(
            f"{len(pairing.unmatched)} slices have no partner, the first being {pairing.unmatched[0]}: "
            "give two files or folders that hold the same slices"
        )
    test.notes |= dict.fromkeys(pairing.notes)
    return [(entry.reference, entry.low) for entry in pairing.entries]


def _side(path: FilePath, side: Side, settings: ArrayOptions) -> Survey:
    """Survey a path. Of a file that holds a pair, only this side is taken."""
    survey = survey_path(path_argument(path, "the scans to score"), settings)
    return replace(survey, slices=[image for image in survey.slices if image.side in (None, side)])


def _subject_source(masks: Path, image: Slice) -> Path | None:
    """Find the masks that are named as a scan's file is, or as the nearest of its folders."""
    places = (stem(image.path), *(folder.name for folder in image.path.absolute().parents[:_FOLDERS_NAMING_A_SCAN]))
    names = [name for place in places for name in (place, *PATIENT_NAME.findall(place)) if name]
    return next((source for name in names if (source := find_named(masks, name))), None)


def _masks_by_slice(path: Path, references: Survey, display: Display) -> dict[ImageRef, SliceMasks]:
    """Lay the masks over each series. For a single series, `path` may be its own file or folder of masks."""
    if not path.exists():
        raise UsageError(f"{path} does not exist: give a label map, or a folder of them")
    series = [in_order(slices) for slices in references.series()]
    sources = [_subject_source(path, slices[0]) if path.is_dir() else None for slices in series]
    if len(series) == 1:
        sources = [sources[0] or path]
    masks, too_small = dict[ImageRef, SliceMasks](), set[str]()
    for slices, source in zip(series, sources, strict=True):
        if not source or sources.count(source) > 1:
            raise UsageError(
                f"{path} has no masks for the series of {slices[0]} alone: name them as its file or folder is named, "
                "or score each series by itself"
            )
        refs = [image.ref for image in slices]
        matched = masks_of_scan(source, refs, [refs[0], refs[-1]], is_named_by_file=source == path)
        masks |= zip(refs, matched.slices, strict=True)
        too_small |= set(matched.too_small)
    if not any(masks.values()):
        raise UsageError(f"no mask in {path} has {LEAST_PIXELS} pixels on a slice: give masks of these slices")
    display.warn(too_small_note(too_small.difference(*masks.values())))
    return masks


def _means(
    pair_hu: Callable[[int], tuple[Image, Image]],
    masks: Sequence[SliceMasks],
    protocol: str,
    metrics: Iterable[str],
    sfrc_threshold: float | None,
    quiet: bool,
) -> dict[str, float]:
    """Average over the slices, and count those that a mean leaves out.

    `pair_hu` gives a reference and its test, and `masks` has an entry for each slice.
    """
    metrics = metrics if sfrc_threshold is None else (*metrics, SFRC.name)
    threshold = CT_THRESHOLD if sfrc_threshold is None else sfrc_threshold
    if not (names := list(dict.fromkeys(name.lower() for name in metrics))):
        raise UsageError("name at least one metric, or leave `metrics` out")
    if RADIOMICS in names:
        raise UsageError(
            "radiomics is a concordance over many regions, and no score of an image: give your images to "
            "`ldct-bench evaluate --outputs NAME=FOLDER --data SCANS --metrics radiomics`"
        )
    count = len(masks)

    def score_slice(number: int) -> dict[str, float]:
        reference_hu, test_hu = (hu.astype(np.float64) for hu in pair_hu(number))
        by_region = scores.score_slice(reference_hu, test_hu, masks[number], str(protocol), names, threshold)
        return {
            name if region == WHOLE else f"{region}/{name}": value
            for region, values in by_region.items()
            for name, value in values.items()
        }

    if set(names) <= set(METRICS):
        with warnings.catch_warnings():  # the readers silence warnings as they go, which threads would leave in force
            rows = in_threads(score_slice, range(count))
    else:  # the others may use torch, which has threads of its own
        rows = []
        with Display(quiet or count == 1) as display:
            for number in range(count):
                rows.append(score_slice(number))
                display.step("scoring", number + 1, count)
    means = scores.mean_scores(rows)
    left_out = Counter(name for row in rows for name in row if math.isfinite(means[name]) > math.isfinite(row[name]))
    if left_out:
        counts = ", ".join(f"{name} {count}" for name, count in left_out.items())
        Display(quiet).warn(
            [f"of {len(rows)} slices, means leave out those with no finite score, such as air: {counts}"]
        )
    return means


def _score_paths(
    reference: FilePath,
    test: FilePath,
    protocol: str,
    settings: ArrayOptions,
    metrics: Iterable[str],
    sfrc_threshold: float | None,
    masks: FilePath | None,
    quiet: bool,
) -> dict[str, float]:
    references, tests = _side(reference, "full", settings), _side(test, "low", settings)
    pairs = _matched(references, tests)
    Display(quiet).warn(list(references.notes | tests.notes))
    by_slice = {} if masks is None else _masks_by_slice(path_argument(masks, "masks"), references, Display(quiet))

    def pair_hu(number: int) -> tuple[Image, Image]:
        reference_ref, test_ref = pairs[number]
        return read_hu(reference_ref), read_hu(test_ref)

    return _means(pair_hu, [by_slice.get(ref, {}) for ref, _ in pairs], protocol, metrics, sfrc_threshold, quiet)


def score(
    reference: ArrayLike | Scan | FilePath,
    test: ArrayLike | Scan | FilePath,
    *,
    protocol: str = "abdomen",
    metrics: str | Iterable[str] = tuple(METRICS),
    hu_scale: tuple[float, float] | None = None,
    slice_axis: int | None = None,
    array: NameList = (),
    sfrc_threshold: float | None = None,
    masks: FilePath | None = None,
    quiet: bool = False,
) -> dict[str, float]:
    """Score an image against its reference, slice by slice, as `ldct-bench score` does.

    Args:
        reference: Normal dose, as (rows, columns) or (slices, rows, columns); or the path of a file or folder.
        test: The image under test, in the same form.
        protocol: The rule for clipping and peak; `abdomen` is [−160, 240] HU.
        metrics: Which to compute: of the seven, `rmse`, `lpips`, `dists` and `sfrc`. By default, the seven.
        hu_scale: Slope and intercept for values that are not HU: HU = slope · value + intercept. `(1, 0)` vouches for
            HU that do not look it, such as a crop of liver.
        slice_axis: The axis along which both arrays stack their slices.
        array: Which array of a .mat, .npz or HDF5 file; or the low dose's and the reference's, if it holds a pair.
        sfrc_threshold: Score by sFRC at this share of Nyquist. Without it, `sfrc` takes 0.3168.
        masks: For two paths: a label map, a folder with one for each organ, or a folder of subjects' masks.
        quiet: Show no progress, and do not say how many slices a mean leaves out.

    Returns:
        Each metric's mean over the slices on which it is finite. NaN where it is undefined on every slice.
        The scores in a mask have keys such as `liver/psnr`.

    Raises:
        UsageError: An array cannot be HU, or its slices seem to lie last.

    Example:
        >>> scores = ldct_bench.score(reference_hu, reference_hu + 4, metrics="psnr", protocol="full-range")
        >>> round(scores["psnr"], 1)
        60.2
    """
    settings = array_settings({"hu_scale": hu_scale, "slice_axis": slice_axis, "array": array})
    names = listed(as_list(metrics))
    if isinstance(reference, str | os.PathLike) and isinstance(test, str | os.PathLike):
        return _score_paths(reference, test, protocol, settings, names, sfrc_threshold, masks, quiet)
    if isinstance(reference, str | os.PathLike) or isinstance(test, str | os.PathLike):
        raise UsageError("cannot score an array against a file: give two arrays, or two paths")
    if masks is not None:
        raise UsageError(f"masks need two paths. An array has {NO_GEOMETRY}")
    reference_hu = read_stack(reference, "the reference", settings).hu
    test_hu = read_stack(test, "the test image", settings).hu
    if reference_hu.shape != test_hu.shape:
        raise UsageError(
            f"cannot score {test_hu.shape} against {reference_hu.shape}: give slices or stacks of one shape"
        )
    return _means(
        lambda number: (reference_hu[number], test_hu[number]),
        [{}] * len(test_hu),
        protocol,
        names,
        sfrc_threshold,
        quiet,
    )


def score_files(
    reference: FilePath,
    test: FilePath,
    protocol: str = "abdomen",
    settings: ArrayOptions = None,
    metrics: NameList = (),
    *,
    sfrc_threshold: float | None = None,
    masks: FilePath | None = None,
    quiet: bool = False,
) -> dict[str, float]:
    """Score two files or folders by the seven metrics and by `metrics`, and return their means.

    DICOM and NIfTI slices are matched by position, and arrays by name and number.

    Args:
        settings: A table with the keys `hu_scale`, `slice_axis` and `array`, which `score` explains.
        masks: Label maps to score in too, as for `score`.

    Example:
        >>> list(ldct_bench.score_files("full.npy", "low.npy", metrics="rmse"))
        ['psnr', 'ssim', 'gmsd', 'fsim', 'vif', 'vifs', 'nrmse', 'rmse']
    """
    return _score_paths(
        reference, test, protocol, settings, (*METRICS, *listed(as_list(metrics))), sfrc_threshold, masks, quiet
    )
