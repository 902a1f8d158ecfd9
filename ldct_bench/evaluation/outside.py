"""Images that were denoised elsewhere, taken in as jobs that are already done."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest
from ldct_bench.core.names import canonical
from ldct_bench.data.index import Entry
from ldct_bench.data.inspection import fault_of
from ldct_bench.data.io import arrays
from ldct_bench.data.io.images import pixel_hash, read_hu
from ldct_bench.data.io.slices import Slice
from ldct_bench.data.naming import patient_of
from ldct_bench.data.pairing import SAME_POSITION_MM
from ldct_bench.data.survey import ArraySettings, survey_path
from ldct_bench.denoisers.outputs import why_impossible
from ldct_bench.execution.resume import enqueue
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.outputs import exact, write_output
from ldct_bench.store.records import Costs, DataRecord, JobRecord, MethodCard


def exchange_name(entry: Entry) -> str:
    """A test slice's file name, on the way out and on the way back."""
    return f"{entry.subject}_{entry.series}_{entry.slice}" + (f"_dose{entry.dose:g}" if entry.dose else "")


def find_outputs(name: str, folder: Path, settings: ArraySettings) -> list[Slice]:
    if not re.fullmatch(r"[^:@]*[^:@\s][^:@]*", name):
        raise UsageError(f"--outputs cannot be called {name!r}: choose a name without ':' or '@'")
    if any(canonical(name) == canonical(kind.name) for kind in registry.methods()):
        raise UsageError(f"--outputs cannot be called {name!r}, which is a method's name: choose another")
    return [one for series in survey_path(folder, settings).series() for one in series]


def match_outputs(data: DataRecord, data_folder: Path, folder: Path, slices: Sequence[Slice]) -> dict[int, Slice]:
    """For each test pair, the slice that shows its anatomy and has its exported name, position or input's name."""
    by_name = defaultdict(list)
    for one in slices:
        by_name[arrays.stem(one.path).casefold()].append(one)
    positions = np.array([np.nan if one.position_mm is None else one.position_mm for one in slices])
    tolerances_mm = np.array([one.at_most_mm(SAME_POSITION_MM, 0.3) for one in slices])
    found: dict[int, Slice] = {}
    for number in data.tested:
        entry = data.index.entries[number]
        low = read_hu(entry.low, data_folder)
        name, at_mm = exchange_name(entry), np.nan if entry.position_mm is None else entry.position_mm
        candidates = (
            by_name[name.casefold()]
            or [slices[int(n)] for n in np.flatnonzero(np.abs(positions - at_mm) <= tolerances_mm)]
            or [
                one for one in by_name[arrays.stem(Path(entry.low.path)).casefold()] if one.ref.frame == entry.low.frame
            ]
        )
        if len(data.datasets) > 1:  # the same patient may lie in two of them
            own = [one for one in candidates if entry.dataset.casefold() in map(str.casefold, one.path.parts)]
            candidates = own or candidates
        fitting = [
            one for one in candidates if one.shape == entry.shape and fault_of(read_hu(one.ref), low) != "mismatched"
        ]
        if candidates and not fitting:
            raise UsageError(
                f"{candidates[0]} does not look like test slice {name}: check its size, orientation and HU scale"
            )
        if len(fitting) > 1:  # patients share positions; the right one is far closer than any other
            distance_hu = [float((read_hu(one.ref) - low).std()) for one in fitting]
            if min(distance_hu) or len(set(map(patient_of, fitting))) == len(fitting):  # else, the input lies there too
                fitting = [one for one, hu in zip(fitting, distance_hu, strict=True) if hu <= 2 * min(distance_hu)]
        if len(fitting) != 1 or fitting[0] in found.values():
            raise UsageError(
                f"{folder} has {'no image' if not fitting else 'no single image'} for test slice {name}: give one per "
                "test slice and dose, named as its input or as by `ldct-bench data --export`, or as DICOM at the "
                "same position"
            )
        if cause := why_impossible(read_hu(fitting[0].ref), low):
            raise UsageError(f"{fitting[0]}, for test slice {name}, holds {cause}: fix it, or leave the method out")
        found[number] = fitting[0]
    return found


def store_outputs(run: RunFolder, data: DataRecord, name: str, matched: dict[int, Slice], fingerprint: str) -> None:
    pixels = digest([pixel_hash(read_hu(one.ref)) for one in matched.values()])
    departure = "Made by another program. Its training data, tuning and cost are unknown here."
    card = MethodCard(title=name, labels=["made elsewhere"], departures=[departure])
    for fold, split in enumerate(data.splits):
        job = JobRecord(
            method=name,
            fold=fold,
            settings={},
            source_hash=pixels,
            data_fingerprint=fingerprint,
            card=card,
        )
        if enqueue(run, [(job, None)], applied=""):
            for number in split.test:
                write_output(run.job(job).output(number), exact(read_hu(matched[number].ref)))
            run.job(job).write(job.model_copy(update={"status": "done", "costs": Costs(), "outputs_checked": True}))
