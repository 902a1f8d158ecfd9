"""The compiled inner loops of K-SVD: orthogonal matching pursuit (OMP), and the update of one atom."""

import numpy as np
from numba import njit
from scipy import sparse

from ldct_bench import Image

SIGNALS_AT_ONCE = 2048


@njit(cache=True, fastmath=True)
def _pursue(gram: Image, correlations: Image, excess: Image, support: np.ndarray, values: Image) -> None:
    """Fill each signal's row of `support` and `values` by Batch-OMP, until its `excess` error is used up.

    The chosen atoms are kept orthonormalised (D_I = QR), and no residual is formed. Row k of `overlaps` holds the
    correlations of Q's k-th column with every atom, so its entries at the support are row k of R.
    """
    atoms, most = len(gram), support.shape[1]
    overlaps = np.empty((most, atoms), dtype=gram.dtype)
    for signal in range(len(correlations)):
        left, chosen, gamma, error, count = correlations[signal], support[signal], values[signal], excess[signal], 0
        while error > 0 and count < most:
            best, largest = 0, abs(left[0])
            for atom in range(1, atoms):
                if abs(left[atom]) > largest:
                    best, largest = atom, abs(left[atom])
            row = overlaps[count]
            for atom in range(atoms):
                row[atom] = gram[best, atom]
            for earlier in range(count):
                share = overlaps[earlier, best]
                for atom in range(atoms):
                    row[atom] -= share * overlaps[earlier, atom]
            if row[best] < 1e-5:  # the atom lies in the span of the others
                break
            length = np.sqrt(row[best])
            along = left[best] / length
            for atom in range(atoms):
                row[atom] /= length
                left[atom] -= along * row[atom]
            chosen[count], gamma[count] = best, along
            error -= along * along
            count += 1
        for k in range(count - 1, -1, -1):  # solve Rγ = Qᵀx
            for later in range(k + 1, count):
                gamma[k] -= overlaps[k, chosen[later]] * gamma[later]
            gamma[k] /= overlaps[k, chosen[k]]


def omp(dictionary: Image, signals: Image, max_squared_error: float, max_atoms: int) -> sparse.csr_array:
    """Return sparse codes Γ with ‖signal − Γ·dictionary‖² ≤ `max_squared_error`, or with `max_atoms` atoms.

    A signal that is already within the error takes no atom.

    Args:
        dictionary: Unit-norm atoms, (atoms, n).
        signals: (count, n).

    Returns:
        (count, atoms).
    """
    excess = np.einsum("in,in->i", signals, signals).astype(np.float64) - max_squared_error
    active, gram = np.flatnonzero(excess > 0), dictionary @ dictionary.T
    support, values = np.full((len(active), max_atoms), -1, np.int32), np.zeros((len(active), max_atoms), gram.dtype)
    for part in (slice(start, start + SIGNALS_AT_ONCE) for start in range(0, len(active), SIGNALS_AT_ONCE)):
        _pursue(gram, signals[active[part]] @ dictionary.T, excess[active[part]], support[part], values[part])
    used, counts = support >= 0, np.zeros(len(signals) + 1, np.int32)
    counts[active + 1] = used.sum(axis=1)
    return sparse.csr_array((values[used], support[used], counts.cumsum()), shape=(len(signals), len(dictionary)))


@njit(cache=True, fastmath=True)
def update_atom(atom: Image, users: np.ndarray, weights: Image, residual: Image, misfit: Image) -> None:
    """Set d ← Eg/‖Eg‖ and g ← Eᵀd, where E is the users' residuals with the atom's own share added back.

    The atom, the residuals and their squared norms `misfit` change in place.
    """
    direction = np.zeros_like(atom)
    for k, user in enumerate(users):
        for n in range(len(atom)):
            residual[user, n] += weights[k] * atom[n]
            direction[n] += weights[k] * residual[user, n]
    length = np.sqrt(np.sum(direction * direction))
    if length > 0:
        atom[:] = direction / length
    for user in users:
        weight, left = 0.0, 0.0
        for n in range(len(atom)):
            weight += residual[user, n] * atom[n]
        for n in range(len(atom)):
            residual[user, n] -= weight * atom[n]
            left += residual[user, n] * residual[user, n]
        misfit[user] = left
