"""Batch-OMP as whole-tensor operations, for a GPU. It takes the steps of `pursuit._pursue`, on all signals at once."""

import numpy as np
import torch

from ldct_bench import Image


def pursue(dictionary: Image, signals: Image, excess: Image, most: int, device: str) -> tuple[np.ndarray, Image]:
    """Each signal's atoms, with −1 in unused places, and their weights: both (signals, most)."""
    atoms, given, error = (torch.tensor(array, device=device) for array in (dictionary, signals, excess))
    gram, left, count = atoms @ atoms.T, given @ atoms.T, len(given)
    support = torch.full((count, most), -1, device=device)
    gamma, overlaps = given.new_zeros(count, most), given.new_zeros(count, most, len(atoms))
    going = torch.arange(count, device=device)
    for step in range(most):
        best, earlier = left[going].abs().argmax(dim=1, keepdim=True), overlaps[going, :step]
        row = gram[best[:, 0]] - (earlier.take_along_dim(best[:, None], dim=2) * earlier).sum(dim=1)
        fresh = row.gather(1, best)[:, 0] >= 1e-5
        going, best, row = going[fresh], best[fresh], row[fresh]
        length = row.gather(1, best).sqrt()
        along = left[going].gather(1, best) / length
        overlaps[going, step], support[going, step], gamma[going, step] = row / length, best[:, 0], along[:, 0]
        left[going] -= along * row / length
        error[going] -= along[:, 0] ** 2
        if not len(going := going[error[going] > 0]):
            break
    unused = support < 0
    r = overlaps.take_along_dim(support.clamp(min=0)[:, None], dim=2) * ~unused[:, None] + unused.to(gamma).diag_embed()
    weights = torch.linalg.solve_triangular(r, gamma[..., None], upper=True)[..., 0]
    return support.cpu().numpy(), weights.cpu().numpy()
