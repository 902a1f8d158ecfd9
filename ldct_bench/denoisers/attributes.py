"""Which of a method's attributes its prediction uses, found by watching it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_THE_ENGINES = {"settings", "context", "module", "matmul_precision", "as_written"}


@contextmanager
def attributes_read(method: object) -> Iterator[set[str]]:
    """Yields a set that gathers the names asked of `method`, apart from those that the engine itself looks after."""
    kind: Any = type(method)
    names, own, look_up = set[str](), vars(kind).get("__getattribute__"), kind.__getattribute__

    def watching(self: object, name: str) -> Any:
        if self is method and name not in _THE_ENGINES:
            names.add(name)
        return look_up(self, name)

    kind.__getattribute__ = watching
    try:
        yield names
    finally:
        if own:
            kind.__getattribute__ = own
        else:
            del kind.__getattribute__
