"""Choosing a few of many slices."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def evenly_spaced(items: Sequence[T], most: int) -> list[T]:
    """Choose at most `most` items, from the middles of equal parts of the sequence.

    Example:
        >>> ldct_bench.evenly_spaced(range(10), 2)
        [2, 7]
    """
    count = min(most, len(items))
    return [items[(2 * part + 1) * len(items) // (2 * count)] for part in range(count)]
