"""Names as users type them."""

import re
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any


def canonical(name: str) -> str:
    """Return the form in which names are compared: `RED-CNN` and `redcnn` are the same."""
    return re.sub(r"[-_\s]", "", name).lower()


def as_list(value: Any) -> list[Any]:
    """Return the items of a collection, or a list of the one value. A text is one value, and None is none."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def listed(value: Any) -> Any:
    """Read a list of names: `"a,b"`, `["a", "b"]`, `["a,b"]` and a NumPy array of both all mean two.

    What is no such list is returned as it is, for its validator to refuse.
    """
    if isinstance(value, Mapping | bytes) or not isinstance(value, Iterable | Real):
        return value
    return tuple(name.strip() for item in as_list(value) for name in str(item).split(",") if name.strip())


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as `1 slice` or `2 slices`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
