"""Names that Windows forbids, and its limit on a path, by Microsoft's page on naming files, paths and namespaces."""

import os
import re
import sys
from functools import cache
from pathlib import Path

from ldct_bench.core import system
from ldct_bench.core.errors import UsageError

MOST_CHARACTERS = 259
"""Of a whole path, unless long paths are turned on."""
_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f]|[. ]\Z')
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\.|\Z)", re.IGNORECASE)
_WITHOUT_LIMIT = "\\\\?\\"


def portable(name: str) -> str:
    """Return a file name that every system takes. What Windows forbids is written as in a URL: `aux` is `%61ux`."""
    name = _FORBIDDEN.sub(lambda match: f"%{ord(match[0]):02X}", name)
    return f"%{ord(name[0]):02X}{name[1:]}" if _DEVICE.match(name) else name


def relative_name(path: Path, start: Path) -> str:
    """Return the way from `start` to `path`, with forward slashes. On another drive, that is the whole path."""
    try:
        return os.path.relpath(path, start).replace(os.path.sep, "/")
    except ValueError:
        return path.absolute().as_posix()


@cache
def allows_long_paths() -> bool:
    if sys.platform == "win32":
        import winreg

        try:
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"SYSTEM\CurrentControlSet\Control\FileSystem") as key:
                return bool(winreg.QueryValueEx(key, "LongPathsEnabled")[0])
        except OSError:
            return False
    return True


def refuse_too_long(path: Path, inner_characters: int = 0) -> None:
    """Refuse a path that Windows would report as missing.

    Args:
        inner_characters: How many are yet to be added to it, as by the names of a folder's files.
    """
    if allows_long_paths() or (text := str(path.absolute())).startswith(_WITHOUT_LIMIT):
        return
    length, most = len(text.encode("utf-16-le", "surrogatepass")) // 2, MOST_CHARACTERS - inner_characters
    if length > most:
        raise UsageError(
            f"{text} is too long for Windows: it has {length} characters, and may have {most}. "
            "Use a folder nearer the drive's root, or have an administrator turn on LongPathsEnabled"
        )


def refuse_unwritable(path: Path, inner_characters: int = 0) -> None:
    """On Windows, refuse a file or folder that it cannot make, or would take for a device or a hidden stream."""
    names = [name for name in path.parts if name not in (path.anchor, "..")]
    for name in names if system.IS_WINDOWS else ():
        if _DEVICE.match(name):
            raise UsageError(f"cannot write {path}: Windows keeps the name {name!r} for a device. Choose another")
        if forbidden := _FORBIDDEN.search(name):
            place = "at the end of" if forbidden[0] in ". " else "in"
            raise UsageError(f"cannot write {path}: Windows allows no {forbidden[0]!r} {place} a name. Choose another")
    refuse_too_long(path, inner_characters)
