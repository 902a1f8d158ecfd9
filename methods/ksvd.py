"""K-SVD: sparse coding of overlapping patches, over a dictionary learned from each noisy slice.

M. Elad, M. Aharon, "Image denoising via sparse and redundant representations over learned dictionaries",
IEEE TIP 15(12):3736–3745, 2006, with the approximate atom update and the atom replacement of R. Rubinstein,
M. Zibulevsky, M. Elad, Technion report CS-2008-08. Departures are listed in `KSVD.departures`.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from ldct_bench import Citation, Image, Scan, Tuned, TunedSettings, register

from .layers.pursuit import omp, update_atom

SIDE_PX = 8
SPAN_HU = 400.0  # plays the part of 0..255 in λ = 30/σ
ROWS_PER_CHUNK = 16


class KSVDSettings(TunedSettings):
    iterations: NonNegativeInt = 10
    training_patches: PositiveInt = 40_000
    error_gain: PositiveFloat = 1.15
    max_atoms: PositiveInt = 32


def overcomplete_dct() -> Image:
    """Return the initial dictionary: (256 atoms, 64 pixels)."""
    waves = np.cos(np.pi * np.outer(np.arange(2 * SIDE_PX), np.arange(SIDE_PX)) / (2 * SIDE_PX))
    waves[1:] -= waves[1:].mean(axis=1, keepdims=True)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    return np.kron(waves, waves).astype(np.float32)


def sweep(dictionary: Image, patches: Image, error: float, max_atoms: int, rng: np.random.Generator) -> None:
    """Run one K-SVD iteration, in place: code the patches, update each atom, replace the useless ones."""
    codes = omp(dictionary, patches, error, max_atoms).tocsc()
    residual = patches - codes @ dictionary
    spare = np.einsum("in,in->i", patches, patches) > 1e-6  # air and padding make no atom

    def replace(atom: int, candidates: np.ndarray, misfit: Image) -> None:
        usable = spare[candidates]
        if usable.any():
            worst = candidates[np.where(usable, misfit[candidates], -1).argmax()]
            dictionary[atom], spare[worst] = patches[worst] / np.linalg.norm(patches[worst]), False

    misfit, users_per_atom = np.einsum("in,in->i", residual, residual), np.diff(codes.indptr)
    for atom in rng.permutation(len(dictionary)):
        if not users_per_atom[atom]:
            replace(atom, rng.integers(len(patches), size=5000), misfit)
            continue
        column = slice(*codes.indptr[atom : atom + 2])
        update_atom(dictionary[atom], codes.indices[column], codes.data[column], residual, misfit)

    everyone = np.arange(len(patches))
    for atom in np.flatnonzero(users_per_atom):  # the unused ones were replaced just now
        overlap = np.abs(np.delete(dictionary @ dictionary[atom], atom)).max()
        if users_per_atom[atom] < 4 or overlap > 0.99:
            replace(int(atom), everyone, misfit)


@register("ksvd")
class KSVD(Tuned):
    settings: KSVDSettings
    title = "K-SVD"
    citation = Citation(
        "elad2006ksvd",
        "M. Elad and M. Aharon",
        "Image denoising via sparse and redundant representations over learned dictionaries",
        "IEEE Transactions on Image Processing 15(12):3736–3745",
        2006,
    )
    rounding_share = 0.4
    single_threaded = True

    def denoise_slice(self, scan: Scan, sigma_hu: float) -> Image:
        hu, settings, rng = scan.hu[0], self.settings, np.random.default_rng(self.context.seed)
        noisy = np.pad(hu, [(0, max(0, SIDE_PX - side)) for side in hu.shape], mode="symmetric")
        windows = sliding_window_view(noisy, (SIDE_PX, SIDE_PX))
        rows, columns = windows.shape[:2]
        error = (SIDE_PX * settings.error_gain * sigma_hu) ** 2

        chosen = rng.choice(rows * columns, min(settings.training_patches, rows * columns), replace=False)
        training = windows[np.divmod(chosen, columns)].reshape(-1, SIDE_PX**2)
        training -= training.mean(axis=1, keepdims=True)
        dictionary = overcomplete_dct()
        for _ in range(settings.iterations):
            sweep(dictionary, training, error, settings.max_atoms, rng)

        fidelity = 30 * (SPAN_HU / 255) / sigma_hu  # λ
        total, weight = fidelity * noisy.astype(np.float64), np.full(noisy.shape, fidelity)
        for top in range(0, rows, ROWS_PER_CHUNK):
            patches = windows[top : top + ROWS_PER_CHUNK].reshape(-1, SIDE_PX**2)
            means = patches.mean(axis=1, keepdims=True)
            estimates = omp(dictionary, patches - means, error, settings.max_atoms) @ dictionary + means
            estimates = estimates.reshape(-1, columns, SIDE_PX, SIDE_PX)
            for row, column in np.ndindex(SIDE_PX, SIDE_PX):
                covered = np.s_[top + row : top + row + len(estimates), column : column + columns]
                total[covered] += estimates[:, :, row, column]
                weight[covered] += 1
        averaged: Image = total / weight
        return averaged[: hu.shape[0], : hu.shape[1]]

    def departures(self) -> list[str]:
        return [
            "Atoms are updated by one power iteration, not by an exact SVD, and useless atoms are replaced, "
            f"as in Rubinstein's KSVD-Box; {self.settings.training_patches:,} random patches train them.",
            "λ = 30/σ takes 400 HU for the range 0–255.",
            *super().departures(),
        ]
