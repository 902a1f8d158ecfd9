"""What a method may bring from outside the split, and the check that none of it has seen the test subjects."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ldct_bench.data.images import pixel_hash, read_hu
from ldct_bench.data.index import Entry
from ldct_bench.data.naming import patient_of
from ldct_bench.data.pairing import Pairing
from ldct_bench.data.slices import Slice
from ldct_bench.data.survey import Survey
from ldct_bench.errors import UsageError
from ldct_bench.jobs.config import RunConfig
from ldct_bench.store.files import digest
from ldct_bench.store.records import DataRecord
from ldct_bench.store.weights import marks, read_weights


def unpaired_entries(series: Sequence[Sequence[Slice]]) -> tuple[list[Entry], str]:
    """Low-dose scans as entries that are their own references, and a fingerprint of their pixels."""
    pairing = Pairing()
    for count, slices in enumerate(series, start=1):
        pairing.add(slices, slices, f"unpaired-{count}", "1", None)
    return pairing.entries, digest([pixel_hash(read_hu(entry.low)) for entry in pairing.entries]) if series else ""


def refuse_seen_test_data(
    config: RunConfig, data: DataRecord, unpaired: Sequence[Sequence[Slice]], survey: Survey, folder: Path
) -> None:
    """Tuned settings, starting weights and unpaired scans must not come from test subjects, as far as that shows."""
    entries = [data.index.entries[number] for number in data.tested]
    subjects = {entry.subject for entry in entries}
    for key, record in config.tuned.items():
        if seen := sorted(subjects & set(record.subjects)):
            raise UsageError(f"{key} was tuned on {seen[0]}, which this run tests: keep the split of the tuning")
    for path in config.start_from:
        if marks(data, data.tested) & set(read_weights(path)[0].seen):
            raise UsageError(f"{path} was fitted on subjects that this run tests: test on others")
    if not unpaired:
        return
    theirs = [entry for entry in data.index.entries if entry.subject in subjects]
    refs = {ref for entry in theirs for ref in (entry.low, entry.reference)}
    pixels = {pixel_hash(hu) for ref in refs if np.ptp(hu := read_hu(ref, folder))}
    patients = {patient_of(one) for one in survey.slices if one.ref in refs} - {""}
    for one in (one for slices in unpaired for one in slices):
        if patient_of(one) in patients or pixel_hash(read_hu(one.ref)) in pixels:
            raise UsageError(f"{one.path} is of a test subject: keep it out of --unpaired")
