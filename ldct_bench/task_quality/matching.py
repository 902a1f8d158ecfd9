"""A scanner whose phantom scans have the pixels and the noise of a run's data, and the record of how well they do.

The texture comes from low dose minus reference, which holds no anatomy. The level cannot, since a pair's noise may be
shared or independent; it comes from the fine grain of uniform tissue in each image itself.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize

from ldct_bench.core.errors import UsageError
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import PADDING_HU, Image, Pair
from ldct_bench.data.index import Entry, Pairs, as_scan, distance_from_quarter
from ldct_bench.data.io.images import pixel_hash
from ldct_bench.imaging.nps import noise_texture, squares_within, tapered_rings
from ldct_bench.imaging.phantoms import COARSEST_PIXEL_MM, WATER
from ldct_bench.metrics.noise import blocks, soft_tissue, uniform_blocks
from ldct_bench.store.folder import read_array
from ldct_bench.store.physics import Match, NoiseLevel, ScannerRecord
from ldct_bench.store.results import Results
from ldct_bench.task_quality.scanner import KERNEL_POWERS, Scanner

SLICES_PER_DOSE = 12
FINE_FROM = 3
"""In cycles per block of 16 pixels. Below, anatomy rivals the noise."""


def _fine_power(blocks_hu: Image) -> float:
    rings = tapered_rings(blocks_hu)[:, FINE_FROM:]
    return float(np.median(rings @ (FINE_FROM + np.arange(rings.shape[1]))))


def _noise_squares(pairs: Sequence[Pair]) -> Image:
    for side_px, least in ((32, 40), (16, 1)):
        squares_by_pair = [
            squares_within((pair.low.hu - pair.reference.hu)[0], soft_tissue(pair.reference.hu[0]), side_px)
            for pair in pairs
        ]
        if len(squares := (all_squares := np.concatenate(squares_by_pair))[all_squares.std(axis=(1, 2)) > 0]) >= least:
            return np.asarray(squares)
    raise UsageError("these scans have no 16×16 pixels of noisy soft tissue that a phantom's noise could be matched to")


def _phantom_noise(record: ScannerRecord, dose: float, side_px: int) -> Image:
    scanner = Scanner(record)
    inside, scans = WATER.radii_mm(scanner.grid) < 95, int(np.clip(1.5e6 // np.prod(scanner.grid.shape), 4, 40))
    return np.concatenate([squares_within(scanner.noise_hu((), dose, (0, n)), inside, side_px) for n in range(scans)])


def _with_kernel(record: ScannerRecord, texture: Image) -> ScannerRecord:
    """Return the scanner with its kernel fitted to `texture`.

    The fit is by least squares on the logarithm, in which strong rings count more. Leakage between rings needs a few
    rounds.
    """
    relative, weights = np.linspace(0, 1, len(texture))[1:, None], np.sqrt(texture[1:])
    design = np.hstack([np.ones_like(relative), 2 * relative**KERNEL_POWERS]) * weights[:, None]
    for _ in range(4):
        ours = noise_texture(_phantom_noise(record, 1, 2 * len(texture) - 2))
        change = np.linalg.lstsq(design, np.log(texture / ours)[1:] * weights)[0][1:]
        record = record.model_copy(update={"kernel": (record.kernel + change).tolist()})
    return record


def _uniform_tissue_blocks(pairs: Sequence[Pair], *, low: bool) -> Image:
    blocks_by_pair = [
        blocks((pair.low if low else pair.reference).hu[0])[uniform_blocks(pair.reference.hu[0])] for pair in pairs
    ]
    if not sum(map(len, blocks_by_pair)):
        raise UsageError("these scans have no uniform soft tissue that a phantom's noise could be matched to")
    return np.concatenate(blocks_by_pair)


def match(pairs: Mapping[float | None, Sequence[Pair]], pixel_mm: float, source: str) -> Match:
    """Match a scanner to `pairs`, which are by dose. The texture is that of the dose nearest a quarter."""
    texture_pairs = pairs[texture_dose := min(pairs, key=distance_from_quarter)]
    texture, lowest_hu = (
        noise_texture(noise_squares := _noise_squares(texture_pairs)),
        min(pair.low.hu.min() for pair in texture_pairs),
    )
    floor_hu = PADDING_HU if lowest_hu >= PADDING_HU else None
    record = _with_kernel(
        ScannerRecord(pixel_mm=pixel_mm, floor_hu=floor_hu, kernel_name=texture_pairs[0].low.kernel), texture
    )

    tissue = {dose: _uniform_tissue_blocks(dose_pairs, low=True) for dose, dose_pairs in pairs.items()} | {
        1.0: _uniform_tissue_blocks(texture_pairs, low=False)
    }
    unit_hu = _phantom_noise(record, 1, 16)
    variances = {dose: _fine_power(tissue_hu) / _fine_power(unit_hu) for dose, tissue_hu in tissue.items()}
    # An unstated dose is taken for the one at which photon noise would be as strong.
    fractions = {dose: dose or min(0.99, variances[1.0] / variances[None]) for dose in tissue}
    # The reference counts less: its noise is the hardest to tell from anatomy, and no method is measured on it.
    weights = np.array([0.1 if dose == 1 else 1 for dose in tissue])
    terms = np.array([[1 / a / variances[dose], 1 / a**2 / variances[dose]] for dose, a in fractions.items()])
    quantum, electronic = optimize.nnls(terms * weights[:, None], weights)[0]
    record = record.model_copy(update={"quantum": quantum, "electronic": electronic})

    def median_sd(blocks_hu: Image) -> float:
        return float(np.median(blocks_hu.std(axis=(1, 2))))

    ours = _phantom_noise(record, fractions[texture_dose], noise_squares.shape[-1])
    levels = [
        NoiseLevel(
            dose=dose,
            fraction=a,
            data_hu=median_sd(tissue[dose]),
            phantom_hu=median_sd(unit_hu) * record.variance(a) ** 0.5,
        )
        for dose, a in fractions.items()
    ]
    return Match(
        scanner=record,
        source=source,
        levels=sorted(levels, key=lambda level: -level.fraction),
        data_texture=texture.tolist(),
        phantom_texture=noise_texture(ours).tolist(),
    )


def of_commonest_kind(results: Results, numbers: Sequence[int]) -> list[int]:
    """Keep the pairs of the commonest kind of test slice near a quarter dose.

    That matters where the data mixes body parts or kernels.
    """

    def kind(entry: Entry) -> tuple[str, str | None]:
        return entry.protocol, entry.kernel

    entries, tested = results.data.index.entries, results.first_fold_test
    dose = min((entries[number].dose for number in tested), key=distance_from_quarter)
    ((commonest, _),) = Counter(kind(entries[n]) for n in tested if entries[n].dose == dose).most_common(1)
    return [number for number in numbers if kind(entries[number]) == commonest] or list(numbers)


def _by_dose(results: Results, numbers: Sequence[int]) -> dict[float | None, list[int]]:
    entries, alike = results.data.index.entries, of_commonest_kind(results, numbers)
    doses = dict.fromkeys(entries[number].dose for number in alike)
    return {dose: evenly_spaced([n for n in alike if entries[n].dose == dose], SLICES_PER_DOSE) for dose in doses}


def stored_pair(results: Results, number: int) -> Pair:
    """Return a test pair, from the run folder alone."""
    entry, low_hu = results.data.index.entries[number], read_array(results.folder.input(number))
    low = as_scan([entry], [low_hu], results.path)
    return Pair(low, replace(low, hu=results.reference_hu(number), dose=1.0), entry.subject, entry.protocol)


def match_run(results: Results, pixel_mm: float | None) -> Match:
    """Match a scanner to the first fold's training pairs.

    It takes the test pairs if there are none, or their files are gone.
    """
    data, split = results.data, results.data.splits[0]
    chosen, source = _by_dose(results, split.train), "training"
    try:
        pairs = {dose: list(Pairs(data.index.entries, results.path, numbers)) for dose, numbers in chosen.items()}
        numbered_pairs = [zip(pairs[dose], numbers, strict=True) for dose, numbers in chosen.items()]
        intact = all(
            data.digests[n] in ("", pixel_hash(pair.reference.hu))
            for dose_pairs in numbered_pairs
            for pair, n in dose_pairs
        )
    except UsageError:
        intact = False
    if not (intact and chosen):
        chosen, source = _by_dose(results, results.first_fold_test), "test"
        pairs = {dose: [stored_pair(results, number) for number in numbers] for dose, numbers in chosen.items()}
    stated = [
        np.mean(pair.low.spacing_mm) for dose_pairs in pairs.values() for pair in dose_pairs if pair.low.spacing_mm
    ]
    if bool(stated) == bool(pixel_mm):
        fix = "leave --pixel-mm out, since they state it" if stated else "give it with --pixel-mm"
        raise UsageError(f"the phantom needs the scans' pixel size: {fix}")
    if not 0.1 <= (pixel_mm := pixel_mm or float(np.median(stated))) <= COARSEST_PIXEL_MM:
        raise UsageError(f"a phantom with inserts of 3 to 25 mm needs pixels of 0.1 to 6.5 mm, not {pixel_mm:g}")
    return match(pairs, pixel_mm, source)
