"""Which system this is, how its libraries read a path, and how its shell reads a command."""

import glob
import locale
import os
import re
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress

IS_WINDOWS = sys.platform == "win32"
"""Read it as `system.IS_WINDOWS`, so that tests on any system can try Windows' rules."""


def take_paths_as_utf8() -> None:
    """Have Windows' C library take paths in UTF-8, as ITK and indexed_gzip pass them. Python's own are unaffected.

    Otherwise ITK finds no file whose path has a letter beyond ASCII, and indexed_gzip crashes on one.
    """
    if IS_WINDOWS:
        with suppress(locale.Error):  # before Windows 10's version 1803
            locale.setlocale(locale.LC_CTYPE, ".UTF-8")


def quoted(word: object) -> str:
    """Quote an argument for the user's shell. On Windows that is PowerShell, and where possible cmd too."""
    text = str(word)
    if not IS_WINDOWS:
        return shlex.quote(text)
    if re.fullmatch(r"[\w.:/\\][\w.:/\\=+,-]*|--[\w=,-]+|-\w", text):
        return text
    if not re.search('[$%`"“”„]', text):
        return f'"{text}"'
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", text) + "'"  # PowerShell takes all five for quotes


def command_line(program: object, *arguments: object) -> str:
    """Write a command that the user can paste into their shell."""
    line = " ".join(map(quoted, (program, *arguments)))
    return f"& {line}" if IS_WINDOWS and line[0] in "\"'" else line  # or PowerShell would just print its name


def expanded(arguments: Iterable[str]) -> list[str]:
    """Expand `~` and wildcards, which Windows' shells leave to the program. One that matches no file stays."""
    words = []
    for word in arguments:
        word = os.path.expanduser(word) if re.match(r"~[/\\]", word) else word  # noqa: PTH111 (it keeps the spelling)
        matches = sorted(glob.glob(word.replace("[", "[[]"))) if re.search(r"[*?]", word) else []  # noqa: PTH207
        words += matches or [word]
    return words
