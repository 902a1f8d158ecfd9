"""What folder and file names say about a scan: its dose, its subject and its split."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ldct_bench.data import arrays
from ldct_bench.data.index import Role
from ldct_bench.data.slices import Slice

Side = Literal["low", "full"]

LOW_WORDS = ("low", "noisy", "input", "inputs", "ldct", "ld", "quarter", "qd")
FULL_WORDS = ("full", "clean", "target", "targets", "ndct", "nd", "fd", "normal", "high", "reference", "gt")
ROLE_WORDS: dict[str, Role] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
_SIDE = re.compile(rf"(?<![a-z])({'|'.join(LOW_WORDS + FULL_WORDS)})([ _-]?dose)?(?![a-z])", re.IGNORECASE)


def without_side(name: str) -> str:
    """`p1_low` and `p1-full` are both `p1`."""
    return re.sub(r"([ _.-])[ _.-]+", r"\1", _SIDE.sub("", name)).strip(" _.-")


def series_name(one: Slice) -> str:
    """What an array's file name says beside its side and its slice number. DICOM names say nothing."""
    if one.ref.format == "dicom":
        return ""
    name = arrays.stem(one.path) if one.series_id == one.ref.path else Path(one.series_id).name
    return without_side(without_side(name).replace("#", ""))


def subject_of(folders: tuple[str, ...], name: str) -> str:
    """The outermost folder. Files that lie together are of the subject that their names begin with."""
    if folders:
        return folders[0]
    identifier = re.match(r"\D*\d+", name)
    return identifier[0] if identifier else name


@dataclass(frozen=True)
class Named:
    """`folders` is what remains of the path without the words for side and split."""

    side: Side | None
    word: str
    role: Role | None
    folders: tuple[str, ...]


def read_names(relative: Path) -> Named:
    """The side is that of the innermost folder that names one, or else the file's."""
    side: Side | None = None
    word = ""
    for part in (relative.name, *relative.parts[:-1]):
        words = [found[1].lower() for found in _SIDE.finditer(part)]
        if len({each in LOW_WORDS for each in words}) == 1:
            side, word = "low" if words[0] in LOW_WORDS else "full", words[0]
    rest = [name for part in relative.parts[:-1] if (name := without_side(part))]
    role = next((ROLE_WORDS[name.lower()] for name in rest if name.lower() in ROLE_WORDS), None)
    return Named(side, word, role, tuple(name for name in rest if name.lower() not in ROLE_WORDS))
