"""The rows of measures.csv and shifts.csv: what each output does to lesions, noise, texture and HU."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from ldct_bench.core.scan import Image
from ldct_bench.imaging.removal import Removal
from ldct_bench.imaging.tissues import TISSUES_HU, Tissues
from ldct_bench.metrics.noise import global_noise_level_hu
from ldct_bench.store.folder import RunFolder, read_array
from ldct_bench.store.records import DataRecord, JobRecord

LESION, NOISE, REFERENCE_NOISE = "lesion_contrast", "noise_level", "reference_noise_level"
TEXTURE, FLICKER = "texture_shift", "flicker"
REMOVED, REMOVED_AT_EDGES = "removed_hu", "removed_at_edges_hu"
BIASES = {f"hu_bias_{tissue.replace(' ', '_')}": tissue for tissue in TISSUES_HU}
SOFT_TISSUE_BIAS = "hu_bias_soft_tissue"

MeasureRow = tuple[str, str, str, float]
"""The table, region, name and value."""


class SliceMeasurer:
    """Measures the outputs of some jobs. Every output gets every row, with NaN where a measure is undefined.

    Scans without a reference are measured beside their input. Flicker then has no meaning, and what was removed has.
    """

    def __init__(self, run: RunFolder, data: DataRecord, jobs: Sequence[JobRecord]) -> None:
        self._run, self._entries = run, data.index.entries
        self.has_reference = data.index.has_reference
        self._tested = {job.name: set(data.tested_by(job)) for job in jobs}

    def against(self, reference_hu: Image, first_pair: int) -> Callable[[JobRecord, int, Image], Iterator[MeasureRow]]:
        """Return a function of a job, a pair's number and its output, for all the pairs that share this reference."""
        run, entries = self._run, self._entries
        tissues, spacing_mm = Tissues(reference_hu), entries[first_pair].usual_spacing_mm
        reference_noise_hu = global_noise_level_hu(reference_hu, spacing_mm)
        removal = None if self.has_reference else Removal(reference_hu)
        tissues_in = cache(lambda file: Tissues(read_array(file)))

        def flicker_hu(job: JobRecord, number: int, hu: Image) -> float:
            if not entries[number].follows or number - 1 not in self._tested[job.name]:
                return math.nan
            previous = tissues_in(run.reference(entries[number - 1]))
            return tissues.flicker_hu(hu, previous, run.output_hu(job, number - 1))

        def rows(job: JobRecord, number: int, hu: Image) -> Iterator[MeasureRow]:
            values = {
                LESION: run.contrast_kept(job, number),
                NOISE: global_noise_level_hu(hu, spacing_mm),
                TEXTURE: tissues.texture_shift(hu),
                **{name: tissues.bias_hu(hu, tissue) for name, tissue in BIASES.items()},
            }
            if removal:
                values |= {
                    REMOVED: removal.in_uniform_tissue(hu).removed_hu,
                    REMOVED_AT_EDGES: removal.at_edges_hu(hu),
                }
            else:
                values |= {REFERENCE_NOISE: reference_noise_hu, FLICKER: flicker_hu(job, number, hu)}
            yield from (("measures", "whole", name, value) for name, value in values.items())
            errors_hu = (hu - reference_hu)[tissues.soft]
            yield "shifts", "soft tissue", "hu_shift", errors_hu.mean(dtype=np.float64) if errors_hu.size else math.nan

        return rows
