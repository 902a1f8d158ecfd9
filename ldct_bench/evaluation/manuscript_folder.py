"""Writing a manuscript's files into a folder in which the author also works."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import write_bytes, write_text
from ldct_bench.core.held_files import remove

FILES = (
    *("table.tex", "table.csv", "figure.tex", "figure.pdf", "figure.png", "profile.csv"),
    *("methods.tex", "departures.tex", "references.bib"),
)
WRITTEN = ".written.json"
"""Lists the hashes of what `paper` wrote."""


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _names_for(name: str, folder: Path) -> list[Path]:
    """List `table.tex`, `table.new.tex`, `table.new.new.tex` and so on, up to the first that does not exist."""
    paths = [folder / name]
    while paths[-1].exists() or len(paths) == 1:
        paths.append(paths[-1].with_suffix(f".new{paths[-1].suffix}"))
    return paths


def write_files(folder: Path, files: Mapping[str, bytes]) -> dict[Path, Path]:
    """Write the files. Only what `paper` wrote, and nobody has edited since, is replaced or removed.

    Returns:
        For each file that is kept as the author has it, where its new version is.
    """
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file: give --out a folder")
    try:
        written = set(json.loads((folder / WRITTEN).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        written = set()
    hashes = set(map(_hash, files.values()))
    choices = {name: _names_for(name, folder) for name in FILES}
    present = {path: _hash(path.read_bytes()) for paths in choices.values() for path in paths if path.is_file()}
    unedited = {path for path, hashed in present.items() if hashed in written | hashes}
    targets = {name: next(path for path in choices[name] if path in unedited or not path.exists()) for name in files}
    # The list comes first, and keeps the old hashes, so that an interruption leaves no file that passes for edited.
    write_text(folder / WRITTEN, json.dumps(sorted(hashes | {present[path] for path in unedited})))
    for name, path in targets.items():
        write_bytes(path, files[name])
    for path in unedited - set(targets.values()):
        remove(path)
    return {folder / name: path for name, path in targets.items() if path != folder / name}
