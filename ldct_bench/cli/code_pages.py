"""Output for a stream that is not UTF-8, such as a pipe or a file on Windows.

Whoever reads it may assume another code page than Python does, so our own signs are written in ASCII.
"""

import codecs
import io
import unicodedata
from contextlib import suppress

_IN_ASCII = {
    **dict.fromkeys("−–—", "-"),
    **dict.fromkeys("′‘’", "'"),
    **dict.fromkeys("“”", '"'),
    "×": "x",
    "·": "*",
    "±": "+/-",
    "≤": "<=",
    "≥": ">=",
    "≈": "~",
    "∞": "inf",
    "√": "sqrt",
    "…": "...",
    "²": "^2",
    "³": "^3",
    "½": "1/2",
    "¼": "1/4",
    "°": " deg",
    "†": "+",
    "→": "->",
    "←": "<-",
    "↑": "(up)",
    "↓": "(down)",
    "\N{NO-BREAK SPACE}": " ",
    "\N{NARROW NO-BREAK SPACE}": " ",
}


def _spelled(character: str, encoding: str) -> bytes:
    """Spell a sign in ASCII. Keep a letter that the code page has, name a Greek one, and escape any other."""
    with suppress(UnicodeEncodeError):
        return _IN_ASCII.get(character, character).encode(encoding)
    script, _, letter = unicodedata.name(character, "").partition(" LETTER ")
    if script.startswith("GREEK") and letter.isalpha():
        name = letter.replace("LAMDA", "LAMBDA")
        return (name.lower() if character.islower() else name.title()).encode()
    return character.encode("ascii", "backslashreplace")


def make_readable(stream: object) -> None:
    """Have a stream take any text without an error, and without a `?` in place of a sign."""
    if not isinstance(stream, io.TextIOWrapper) or stream.errors == (handler := f"ldct-bench-{id(stream)}"):
        return
    if (encoding := codecs.lookup(stream.encoding).name).startswith("utf"):
        stream.reconfigure(errors="backslashreplace")
        return

    def spell(error: UnicodeError) -> tuple[bytes, int]:
        assert isinstance(error, UnicodeEncodeError)
        return _spelled(error.object[error.start], encoding), error.start + 1

    codecs.register_error(handler, spell)
    stream.reconfigure(encoding="ascii", errors=handler)
