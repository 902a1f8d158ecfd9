"""Where on a slice sFRC flags a method's output, and not its input."""

import numpy as np

from ldct_bench.data.index import Region
from ldct_bench.metrics.optional import AddedSFRC
from ldct_bench.metrics.sfrc import PATCH_PX
from ldct_bench.store.folder import read_array
from ldct_bench.store.records import JobRecord
from ldct_bench.store.results import Results


def added_patches(results: Results, job: JobRecord, number: int) -> list[Region]:
    """Return the boxes that `sfrc_added` counts in a job's output of one test pair; none if the run has no sFRC."""
    if not (threshold := results.scoring.sfrc_threshold):
        return []
    reference_hu, input_hu = results.reference_hu(number), read_array(results.folder.input(number))
    height, width = reference_hu.shape
    if min(height, width) < AddedSFRC.min_side_px:
        return []
    added = AddedSFRC(threshold).marker(reference_hu, input_hu)(results.output_hu(job, number))
    return [
        Region("sFRC added", row, column, min(PATCH_PX, height - row), min(PATCH_PX, width - column))
        for row, column in (PATCH_PX * np.argwhere(added)).tolist()
    ]
