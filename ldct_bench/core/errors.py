"""The errors that end a command with one line, and the wording that their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """Something the user can fix. The message is one line that names the cause and the fix."""


class BusyError(UsageError):
    def __init__(self, folder: object) -> None:
        super().__init__(f"another process is working in {folder}: wait for it, or use another --out")


class LeakageError(UsageError):
    """A subject would be both seen in a fit and tested."""


class MethodError(Exception):
    """A method broke the contract. The message is one line that names the cause."""


def first_line(error: BaseException) -> str:
    """Return an error's kind and the first line of its message, which may be empty."""
    return f"{type(error).__name__}: {error}".splitlines()[0].removesuffix(": ")


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """Return the error for a name that is none of `known`, with the nearest one suggested."""
    choices = list(known)
    near = get_close_matches(name, choices, n=1)
    hint = f"did you mean '{near[0]}'? Choose" if near else "choose"
    return UsageError(f"unknown {kind} {name!r}: {hint} from {', '.join(choices) or '(none)'}")
