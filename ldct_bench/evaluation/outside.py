"""Images that were denoised elsewhere, taken in as jobs that are already done."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ldct_bench import registry
from ldct_bench.core.errors import LeakageError, UsageError
from ldct_bench.core.files import digest
from ldct_bench.core.names import canonical
from ldct_bench.core.scan import Image
from ldct_bench.data.index import Entry
from ldct_bench.data.inspection import fault_of
from ldct_bench.data.io import arrays, dicom
from ldct_bench.data.io.images import pixel_hash, read_hu
from ldct_bench.data.io.slices import Slice
from ldct_bench.data.naming import patient_of, read_names
from ldct_bench.data.pairing import SAME_POSITION_MM
from ldct_bench.data.patient_scans import Reconstruction
from ldct_bench.data.provenance import copies_reference, likeliest_dose, noise_likeness
from ldct_bench.data.same_scan import check_same_exposure, check_same_slab
from ldct_bench.data.survey import ArraySettings, survey_path
from ldct_bench.denoisers.outputs import why_impossible
from ldct_bench.execution.resume import Reuse
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.outputs import exact, write_output
from ldct_bench.store.records import Costs, DataRecord, JobRecord, MethodCard


def exchange_name(entry: Entry) -> str:
    """Return the file name under which a test slice is exported, and its denoised image is read back."""
    return f"{entry.subject}_{entry.series}_{entry.slice}" + (f"_dose{entry.dose:g}" if entry.dose else "")


def check_name(what: str, name: str) -> None:
    """Refuse a name that images made elsewhere cannot have."""
    if not re.fullmatch(r"[^:@]*[^:@\s][^:@]*", name):
        raise UsageError(f"{what} cannot be called {name!r}: choose a name without ':' or '@'")
    if any(canonical(name) == canonical(kind.name) for kind in registry.methods()):
        raise UsageError(f"{what} cannot be called {name!r}, which is a method's name: choose another")


def find_outputs(name: str, folder: Path, settings: ArraySettings) -> list[Slice]:
    check_name("--outputs", name)
    return [image for series in survey_path(folder, settings).series() for image in series if image.side != "full"]


def _candidates(data: DataRecord, data_folder: Path, slices: Sequence[Slice]) -> dict[int, list[Slice]]:
    """Return each test pair's slices: those with its anatomy, and its exported name, position or input's name."""
    by_name = defaultdict(list)
    for image in slices:
        by_name[arrays.stem(image.path).casefold()].append(image)
    positions = np.array([np.nan if image.position_mm is None else image.position_mm for image in slices])
    tolerances_mm = np.array([image.at_most_mm(SAME_POSITION_MM, 0.3) for image in slices])
    candidates = {}
    for number in data.tested:
        entry = data.index.entries[number]
        low, input_name = read_hu(entry.low, data_folder), arrays.stem(Path(entry.low.path)).casefold()
        name, at_mm = exchange_name(entry), np.nan if entry.position_mm is None else entry.position_mm
        placed = (
            by_name[name.casefold()]
            or [slices[int(n)] for n in np.flatnonzero(np.abs(positions - at_mm) <= tolerances_mm)]
            or [image for image in by_name[input_name] if image.ref.frame == entry.low.frame]
        )
        if len(data.datasets) > 1:  # the same patient may lie in two of them
            in_its_folder = [
                image for image in placed if entry.dataset.casefold() in map(str.casefold, image.path.parts)
            ]
            placed = in_its_folder or placed
        if len(placed) > 1 and entry.low.format == "dicom":  # patients share positions
            patient = patient_of(dicom.slice_at(data_folder / entry.low.path, entry.low.frame))
            placed = [image for image in placed if patient and patient_of(image) == patient] or placed
        candidates[number] = [
            image
            for image in placed
            if image.shape == entry.shape and fault_of(read_hu(image.ref), low) != "mismatched"
        ]
        if placed and not candidates[number]:
            raise UsageError(
                f"{placed[0]} does not look like test slice {name}: check its size, orientation and HU scale"
            )
    return candidates


def _doses_by_noise(
    entries: Sequence[Entry], data_folder: Path, candidates: Mapping[int, list[Slice]]
) -> dict[str, float | None]:
    """Return, by series, the dose that outputs were made from, where several doses compete for them."""
    rivals = defaultdict(list)
    for number, images in candidates.items():
        for image in images:
            rivals[entries[number].reference_id, image].append(entries[number])
    likeness: dict[str, dict[float | None, list[float]]] = defaultdict(lambda: defaultdict(list))
    for (_, image), pairs in rivals.items():
        if len(pairs) > 1:
            lows = [read_hu(pair.low, data_folder) for pair in pairs]
            reference = read_hu(pairs[0].reference, data_folder)
            for pair, score in zip(pairs, noise_likeness(read_hu(image.ref), reference, lows), strict=True):
                likeness[image.series_id][pair.dose].append(score)
    return {series_id: likeliest_dose(by_dose) for series_id, by_dose in likeness.items()}


def _nearest(images: list[Slice], low: Image) -> list[Slice]:
    """Return the images that lie near the input. The right patient's is far closer than any other."""
    if len(images) < 2:
        return images
    distances_hu = [float((read_hu(image.ref) - low).std()) for image in images]
    if not min(distances_hu) and len(set(map(patient_of, images))) < len(images):  # the input lies there too
        return images
    return [image for image, hu in zip(images, distances_hu, strict=True) if hu <= 2 * min(distances_hu)]


def _check_output(image: Slice, entry: Entry, low: Image, reference: Image) -> None:
    output, name = read_hu(image.ref), exchange_name(entry)
    if cause := why_impossible(output, low):
        raise UsageError(f"{image}, for test slice {name}, holds {cause}: fix it, or leave the method out")
    if copies_reference(output, reference, low):
        raise LeakageError(
            f"{image} is a copy of the reference of test slice {name}, which is a leak or a mix-up: give --outputs "
            "images that were made from the low dose alone"
        )


def match_outputs(data: DataRecord, data_folder: Path, folder: Path, slices: Sequence[Slice]) -> dict[int, Slice]:
    """Return each test pair's output. Doses that share a position are told apart by their noise, or else by name."""
    entries, candidates = data.index.entries, _candidates(data, data_folder, slices)
    by_noise = _doses_by_noise(entries, data_folder, candidates)
    inner_paths = {image.path: Path(os.path.relpath(image.path, folder)) for image in slices}
    names = read_names(inner_paths.values())
    numbers: dict[Slice, int] = {}
    for number, images in candidates.items():
        entry = entries[number]
        low = read_hu(entry.low, data_folder)
        possible = [image for image in images if by_noise.get(image.series_id) in (None, entry.dose)]
        of_its_dose = [
            image
            for image in possible
            if entry.dose and entry.dose == (by_noise.get(image.series_id) or names[inner_paths[image.path]].dose)
        ]
        if len(possible) > 1 and not of_its_dose and any(image.series_id in by_noise for image in possible):
            raise UsageError(
                f"nothing tells which dose {possible[0]} and {possible[1]} were made from: put each dose's outputs "
                "into a folder of its name, such as 25%"
            )
        nearest = _nearest(of_its_dose or possible, low)
        if len(nearest) != 1 or nearest[0] in numbers:
            raise UsageError(
                f"{folder} has {'no single image' if nearest else 'no image'} for test slice {exchange_name(entry)}: "
                "give one per test slice and dose, named as its input or as by `ldct-bench data --export`, or as "
                "DICOM at the same position"
            )
        _check_output(nearest[0], entry, low, read_hu(entry.reference, data_folder))
        if not data.index.has_reference and entry.low.format == nearest[0].ref.format == "dicom":
            input_slice = dicom.slice_at(data_folder / entry.low.path, entry.low.frame)
            check_same_slab(nearest[0], input_slice)
            check_same_exposure(nearest[0], input_slice)
        numbers[nearest[0]] = number
    return {number: image for image, number in numbers.items()}


def reconstructed_outputs(data: DataRecord, data_folder: Path, reconstruction: Reconstruction) -> dict[int, Slice]:
    """Return each test slice's image in one of the scanner's other reconstructions."""
    matched = {}
    for number in data.tested:
        entry = data.index.entries[number]
        matched[number], input_hu = reconstruction.slices[entry.low], read_hu(entry.low, data_folder)
        if fault_of(read_hu(matched[number].ref), input_hu) == "mismatched":
            raise UsageError(
                f"{matched[number]} shows other anatomy or HU than {entry.low.path}: leave that series out"
            )
    return matched


def card_of(name: str, reconstruction: Reconstruction | None) -> MethodCard:
    """Describe images that another program has made, or else the scanner as this reconstruction."""
    if not reconstruction:
        departure = "Made by another program. Its training data, tuning and cost are unknown here."
        return MethodCard(title=name, labels=["made elsewhere"], departures=[departure])
    labels = ["by the scanner", *["other kernel"] * reconstruction.has_other_kernel]
    provenance = "The images of {} came with the input, as other reconstructions of the same scans."
    return MethodCard(title=name, labels=labels, provenance=provenance)


def store_outputs(
    run: RunFolder, data: DataRecord, card: MethodCard, matched: dict[int, Slice], fingerprint: str
) -> None:
    pixels = digest([pixel_hash(read_hu(image.ref)) for image in matched.values()])
    for fold, split in enumerate(data.splits):
        job = JobRecord(
            method=card.title,
            fold=fold,
            settings={},
            source_hash=pixels,
            data_fingerprint=fingerprint,
            card=card,
        )
        if Reuse(run, [job]).enqueue([(job, None)]):
            for number in split.test:
                write_output(run.job(job).output(number), exact(read_hu(matched[number].ref)))
            run.outputs_of(job).stamp(map(run.job(job).output, split.test))
            run.job(job).write(job.model_copy(update={"status": "done", "costs": Costs(), "outputs_checked": True}))
