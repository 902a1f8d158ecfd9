"""Error-constrained orthogonal matching pursuit (OMP), for many signals at once."""

import numpy as np
from scipy import sparse

from ldct_bench.contract.scan import Image


def omp(dictionary: Image, signals: Image, max_squared_error: float, max_atoms: int) -> sparse.csr_array:
    """Sparse codes Γ with ‖signal − Γ·dictionary‖² ≤ `max_squared_error`, or with `max_atoms` atoms.

    The chosen atoms are kept orthonormalised (D_I = RᵀQ), so each least-squares refit is one projection, and
    coefficients are solved for once, when a signal is done. A signal within the error takes no atom.

    Args:
        dictionary: Unit-norm atoms, (atoms, n).
        signals: (count, n).

    Returns:
        (count, atoms).
    """
    active = np.flatnonzero(np.einsum("in,in->i", signals, signals) > max_squared_error)
    residual = signals[active]
    support = np.empty((len(active), 0), dtype=np.intp)
    q = np.empty((len(active), 0, signals.shape[1]), dtype=signals.dtype)
    rows, atoms, values = [active[:0]], [active[:0]], [np.empty(0, dtype=signals.dtype)]

    def finish(done: np.ndarray) -> None:
        r = q[done] @ dictionary[support[done]].mT
        values.append(np.linalg.solve(r, q[done] @ signals[active[done], :, None]).ravel())
        rows.append(np.repeat(active[done], support.shape[1]))
        atoms.append(support[done].ravel())

    while len(active):
        correlations = residual @ dictionary.T
        best = np.abs(correlations, out=correlations).argmax(axis=1)
        direction = dictionary[best]
        direction -= np.einsum("ik,ikn->in", np.einsum("ikn,in->ik", q, direction), q)
        length = np.sqrt(np.einsum("in,in->i", direction, direction))
        if (spanned := length < 1e-3).any():
            finish(spanned)
            active, residual, support, q = (a[~spanned] for a in (active, residual, support, q))
            continue
        direction /= length[:, None]
        residual -= direction * np.einsum("in,in->i", direction, residual)[:, None]
        support, q = np.column_stack([support, best]), np.concatenate([q, direction[:, None]], axis=1)
        done = (np.einsum("in,in->i", residual, residual) <= max_squared_error) | (q.shape[1] == max_atoms)
        finish(done)
        active, residual, support, q = (a[~done] for a in (active, residual, support, q))

    entries = np.concatenate(values), (np.concatenate(rows), np.concatenate(atoms))
    return sparse.csr_array(entries, shape=(len(signals), len(dictionary)))
