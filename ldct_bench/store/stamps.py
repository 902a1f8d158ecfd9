"""The one rule for reusing or reading what a run folder holds.

Test images, weights, outputs, scores, tables and reports each have a stamp, which is written after their files. It
holds a hash of what they were made from, and lists each file with its own hash. They count only while both still hold.
Otherwise a command that can make them does so again, and any other refuses them.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest, file_hash, write_text
from ldct_bench.core.held_files import read_bytes


class Stamp(BaseModel):
    made_from: str
    files: dict[str, str]


@lru_cache(maxsize=32)
def _parsed(content: bytes) -> Stamp:
    """Parse a stamp once, although it is asked about each of the thousands of files that it may list."""
    return Stamp.model_validate_json(content)


@dataclass(frozen=True)
class Product:
    """Files within `folder` that are made together.

    Attributes:
        made_from: A hash of their inputs as those are now.
        remedy: What makes them again, for a refusal.
        predates_stamps: They are of an earlier format, and are taken as they are unless they have a stamp.
    """

    folder: Path
    name: str
    made_from: str
    remedy: str = ""
    predates_stamps: bool = False

    @property
    def _stamp_file(self) -> Path:
        return self.folder / "stamps" / f"{self.name}.json"

    @cached_property
    def _stamp(self) -> Stamp:
        try:
            return _parsed(read_bytes(self._stamp_file))
        except (FileNotFoundError, ValidationError):
            return Stamp(made_from="", files={})

    @property
    def _is_taken_on_trust(self) -> bool:
        return self.predates_stamps and not self._stamp_file.exists()

    @property
    def content(self) -> str:
        """A hash of the files as they were made, for the stamp of whatever is made from them."""
        return digest(self._stamp.files)

    def stamp(self, files: Iterable[Path]) -> None:
        hashes = {file.relative_to(self.folder).as_posix(): file_hash(file) for file in files}
        write_text(self._stamp_file, json.dumps({"made_from": self.made_from, "files": hashes}, indent=1))

    def lists(self, name: str) -> bool:
        """Tell whether a file of this name was made with the others."""
        return name in self._stamp.files

    def holds(self, file: Path) -> bool:
        """Tell whether a file is one of its own, also where it has no stamp."""
        return file.exists() if self._is_taken_on_trust else self.lists(file.relative_to(self.folder).as_posix())

    def is_current(self) -> bool:
        """Tell whether all its files are whole, and were made from the present inputs."""
        is_whole = (file_hash(self.folder / name) == then for name, then in self._stamp.files.items())
        return self._is_taken_on_trust or (self._stamp.made_from == self.made_from and all(is_whole))

    def checked(self, file: Path) -> Path:
        """Return one of its files for reading, or refuse it."""
        if self._is_taken_on_trust:
            return file
        if not self._stamp.made_from:
            raise UsageError(f"{file} is not yet made, or has lost its stamp: {self.remedy}")
        if not file.exists() or file_hash(file) != self._stamp.files.get(file.relative_to(self.folder).as_posix()):
            raise UsageError(f"{file} is missing, cut short or not the file that the run wrote: {self.remedy}")
        if self._stamp.made_from != self.made_from:
            raise UsageError(f"{file} is out of date, since what it was made from has changed: {self.remedy}")
        return file
