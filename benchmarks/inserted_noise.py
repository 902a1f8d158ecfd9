"""The noise that `simulate` inserts against Mayo's quarter minus full dose: `inserted_noise.py MAYO_FOLDER`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import Image
from ldct_bench.data.index import Pairs
from ldct_bench.imaging.noise_insertion import NoiseModel
from ldct_bench.metrics.noise import soft_tissue
from ldct_bench.registry.discovery import open_dataset


def _spread_and_frequency(differences: Sequence[Image], references: Sequence[Image]) -> Image:
    """In soft tissue: the mean SD, and the radial noise spectrum's mean frequency."""
    deviations, power = [], np.zeros((32, 32))
    for difference, reference in zip(differences, references, strict=True):
        tissue = soft_tissue(reference)
        deviations.append(difference[tissue].std())
        squares, inside = (
            sliding_window_view(a, (32, 32))[::16, ::16].reshape(-1, 32, 32) for a in (difference, tissue)
        )
        squares = squares[inside.all(axis=(1, 2))]
        power += (np.abs(np.fft.fft2(squares - squares.mean(axis=(1, 2), keepdims=True))) ** 2).sum(axis=0)
    ring = np.hypot(*np.meshgrid(*[np.fft.fftfreq(32, 1 / 32)] * 2)).round()
    return np.array([np.mean(deviations), np.average(range(17), weights=[power[ring == n].mean() for n in range(17)])])


def ratios(folder: Path, kernel: str, slices: int = 12) -> dict[str, Image]:
    """Per patient, ours over Mayo's, of the SD and of the mean frequency. The model sees full-dose slices alone."""
    index, found = open_dataset(folder, "quick", {"kernel": kernel, "thickness_mm": 3})[1], {}
    for subject in index.subjects:
        pairs = evenly_spaced(Pairs([entry for entry in index.entries if entry.subject == subject]), slices)
        fulls, rng = [pair.reference.hu[0] for pair in pairs], np.random.default_rng(1)
        model = NoiseModel.measure(evenly_spaced(fulls, 6), pairs[0].low.spacing_mm or (1, 1), 0)
        assert model is not None
        ours = [next(model.lower(hu, [0.25], rng)) - hu for hu in fulls]
        theirs = [(pair.low.hu - pair.reference.hu)[0] for pair in pairs]
        found[subject] = _spread_and_frequency(ours, fulls) / _spread_and_frequency(theirs, fulls)
    return found


if __name__ == "__main__":
    print("| Kernel | Patient | SD | Mean frequency |\n|---|---|--:|--:|")
    for name in ("B30", "D45"):
        for patient, (deviation, frequency) in ratios(Path(sys.argv[1]), name).items():
            print(f"| {name} | {patient} | {deviation:.2f} | {frequency:.2f} |")
