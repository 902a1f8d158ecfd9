"""Names as users type them."""

import re
from typing import Any


def canonical(name: str) -> str:
    """The form in which names are compared: `RED-CNN` and `redcnn` are the same."""
    return re.sub(r"[-_\s]", "", name).lower()


def listed(value: Any) -> Any:
    """`"a,b"`, `["a", "b"]` and `["a,b"]` all mean two names."""
    if isinstance(value, str | int | float):
        value = [value]
    if not isinstance(value, list | tuple):
        return value
    return tuple(name.strip() for item in value for name in str(item).split(",") if name.strip())


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
