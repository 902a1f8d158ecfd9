"""`--masks` for a run: finding each test scan's label maps, and keeping what lies on its test slices."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ldct_bench.core.errors import UsageError
from ldct_bench.core.masks import SliceMasks
from ldct_bench.core.progress import Display
from ldct_bench.data.index import Entry
from ldct_bench.data.masks import LEAST_PIXELS, find_named, masks_of_scan, too_small_note
from ldct_bench.data.slice_names import original_subject_names
from ldct_bench.store.pseudonyms import Pseudonyms
from ldct_bench.store.records import DataRecord


@dataclass(frozen=True)
class _TestScan:
    """One series of a test subject.

    Attributes:
        entries: All its pairs, in the order of their slices.
        tested: The numbers of its test pairs, by slice.
        names: What its subject may be called: the name in the data, and then the pseudonym.
        has_siblings: The subject has other series.
    """

    entries: list[Entry]
    tested: dict[int, list[int]]
    names: list[str]
    has_siblings: bool


class MatchedMasks(NamedTuple):
    """The masks' names from the largest down, and the hash of those of each test pair."""

    names: list[str]
    hashes: dict[int, str]


def _test_scans(data: DataRecord, pseudonyms: Pseudonyms) -> Iterator[_TestScan]:
    numbers_by_scan, tested = defaultdict(list), set(data.tested)
    for number, entry in enumerate(data.index.entries):
        numbers_by_scan[entry.reference_id[:3]].append(number)
    original_names, series_counts = original_subject_names(pseudonyms), Counter(key[:2] for key in numbers_by_scan)
    taken = {(dataset, name.casefold()) for (dataset, _), name in original_names.items()}
    for (dataset, subject, _), numbers in numbers_by_scan.items():
        by_slice = defaultdict(list)
        for number in (number for number in numbers if number in tested):
            by_slice[data.index.entries[number].slice].append(number)
        names = [original_names.get((dataset, subject), subject)]
        if names != [subject] and (dataset, subject.casefold()) not in taken:  # it may be another subject's real name
            names.append(subject)
        if by_slice:
            entries = sorted((data.index.entries[number] for number in numbers), key=lambda entry: entry.slice)
            yield _TestScan(entries, by_slice, names, series_counts[dataset, subject] > 1)


def _source(path: Path, scan: _TestScan) -> Path | None:
    """Find the file or folder of a scan's masks."""
    entry = scan.entries[0]
    of_dataset = find_named(path, entry.dataset) if entry.dataset else None
    folder = of_dataset if of_dataset and of_dataset.is_dir() else path
    sources = [source for name in scan.names if (source := find_named(folder, name))]
    if len(sources) > 1:
        raise UsageError(f"both {sources[0]} and {sources[1]} hold masks of {scan.names[0]}: keep one")
    return sources[0] if sources else None


def _sources(path: Path, scans: list[_TestScan]) -> list[Path | None]:
    """Find each scan's masks. Two scans on one grid need not show the same anatomy, so none serve two."""
    sources = [_source(path, scan) for scan in scans]
    datasets, series_sources = dict[Path, str](), list[Path | None]()
    for scan, source in zip(scans, sources, strict=True):
        entry = scan.entries[0]
        if source and datasets.setdefault(source, entry.dataset) != entry.dataset:
            raise UsageError(
                f"{source} names a subject of both {datasets[source]} and {entry.dataset}: give each data set a folder "
                f"of masks, such as {path / entry.dataset}"
            )
        is_by_series = source and scan.has_siblings
        series_sources.append(
            (find_named(source, entry.series) if source and source.is_dir() else None) if is_by_series else source
        )
    used = {source for source, of_series in zip(sources, series_sources, strict=True) if of_series}
    for scan, source in zip(scans, sources, strict=True):
        if source and source not in used:
            example = source.parent / scan.names[0] / scan.entries[0].series
            raise UsageError(
                f"{source} does not say which series of {scan.names[0]} it is for: name the series, as in "
                f"{example}.nii.gz or {example / 'liver.nii.gz'}"
            )
    return series_sources


def match_masks(
    path: Path,
    data: DataRecord,
    pseudonyms: Pseudonyms,
    data_folder: Path,
    store: Callable[[SliceMasks], str],
    display: Display,
) -> MatchedMasks:
    """Lay the masks in the folder `path` over the test slices, one scan at a time.

    Args:
        data_folder: Where the scans' relative paths start.
        store: Keeps a slice's masks, and returns their hash.
    """
    scans = list(_test_scans(data, pseudonyms))
    name = scans[0].names[0]
    layout = f"give a folder that holds {name}.nii.gz with labels, or {name}/liver.nii.gz for each organ"
    if not path.is_dir():
        raise UsageError(f"{path} is no folder of masks: {layout}")
    if not any(sources := _sources(path, scans)):
        raise UsageError(f"{path} holds no masks of a test subject: {layout}")
    areas_px, hashes, too_small, bare = Counter[str](), dict[int, str](), set[str](), list[str]()
    for count, (scan, source) in enumerate(zip(scans, sources, strict=True), start=1):
        slices = list[SliceMasks]()
        if source:
            matched = masks_of_scan(
                source,
                [data.index.entries[numbers[0]].reference for numbers in scan.tested.values()],
                [scan.entries[0].reference, scan.entries[-1].reference],
                folder=data_folder,
                subject_names=scan.names,
                progress=partial(display.step, f"reading masks, scan {count} of {len(scans)}"),
            )
            slices, too_small = matched.slices, too_small | set(matched.too_small)
        for numbers, masks in zip(scan.tested.values(), slices, strict=False):
            if masks:
                hashes |= dict.fromkeys(numbers, store(masks))
                areas_px.update({name: len(rows) for name, (rows, _) in masks.items()})
        if not any(slices):
            bare.append(f"{scan.names[0]} (series {scan.entries[0].series})" if scan.has_siblings else scan.names[0])
    if not hashes:
        raise UsageError(f"no mask in {path} has {LEAST_PIXELS} pixels on a test slice: give masks of those slices")
    display.warn([f"no mask lies on the test slices of {', '.join(bare)}"] if bare else [])
    display.warn(too_small_note(too_small - areas_px.keys()))
    return MatchedMasks(sorted(areas_px, key=lambda name: (-areas_px[name], name)), dict(sorted(hashes.items())))
