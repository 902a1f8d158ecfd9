"""The sign-flip test of one method against each other, corrected for all the pairs that the methods form."""

from itertools import product

import numpy as np
import pandas as pd

EXACT_UP_TO, _RANDOM_FLIPS = 13, 9_999


def _signs(subjects: int) -> np.ndarray:
    """Return a row of signs for each way to flip the subjects, or for a seeded sample of them and for no flip."""
    if subjects <= EXACT_UP_TO:
        return np.array(list(product((1.0, -1.0), repeat=subjects)))
    return np.vstack([np.ones(subjects), np.random.default_rng(0).choice((1.0, -1.0), (_RANDOM_FLIPS, subjects))])


def p_among_all_pairs(by_subject: pd.DataFrame, method: str) -> dict[str, float]:
    """Return the two-sided p of `method` against each method, by Westfall and Young's single-step maximum of |t|.

    It holds although the scores chose `method`. Unlike Bonferroni's correction, it can reject with few subjects.

    Args:
        by_subject: Finite scores: a row per subject and a column per method.
    """
    scores, signs = by_subject.to_numpy(), _signs(len(by_subject))

    def sizes(column: int) -> np.ndarray:
        """Give, for each flip and rival, the differences' sum over their norm. It rises with |t|."""
        differences = scores[:, [column]] - scores
        norms = np.linalg.norm(differences, axis=0)
        return np.asarray(np.abs(signs @ differences) / np.where(norms > 0, norms, 1))

    largest = np.max([sizes(column).max(axis=1) for column in range(scores.shape[1])], axis=0)
    observed = sizes(list(by_subject.columns).index(method))[0]
    return {key: float((largest >= size - 1e-9).mean()) for key, size in zip(by_subject.columns, observed, strict=True)}
