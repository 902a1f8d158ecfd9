"""Cutting a split down to a study's sizes. A slice is kept or dropped at all its doses alike."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ldct_bench.data.index import Index
from ldct_bench.data.splits import Split


def _drawn(index: Index, numbers: Sequence[int], most: int | None) -> tuple[int, ...]:
    """Return the pairs of at most `most` slices, drawn at random, and the same for every seed and method."""
    places = list(dict.fromkeys(index.entries[number].place for number in numbers))
    kept = {places[n] for n in np.random.default_rng(0).permutation(len(places))[:most]}
    return tuple(number for number in numbers if index.entries[number].place in kept)


def validating_on_training_subjects(index: Index, split: Split) -> Split:
    """Train on every subject that is not tested, and validate on a tenth of their slices, at least two."""
    if split.kind != "subjects":
        return split
    pool = sorted((*split.train, *split.validation))
    slices = len({index.entries[number].place for number in pool})
    validation = _drawn(index, pool, min(max(2, slices // 10), slices - 1))
    return Split("test subjects", tuple(sorted(set(pool) - set(validation))), validation, split.test)


def limited(index: Index, split: Split, train: int | None, validation: int | None, test: int | None) -> Split:
    """Return the split with at most so many slices in each part; None keeps all."""
    most = {"train": train, "validation": validation, "test": test}
    parts = {role: _drawn(index, getattr(split, role), count) for role, count in most.items()}
    return replace(split, train=parts["train"], validation=parts["validation"], test=parts["test"])
