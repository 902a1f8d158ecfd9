"""A bundle: the records and tables of a run folder, as one zip file. The manual's reference describes the format.

Unpacked, it is a run folder without pixels. It comes from somebody else, so only files of known names and of a
plausible size are unpacked, and their contents are checked before anything reads them.
"""

import json
import os
import re
import shutil
import stat
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import is_disk_full
from ldct_bench.core.held_files import remove, temporary_folder
from ldct_bench.core.version import __version__
from ldct_bench.store.bundle_checks import check_contents
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import Record
from ldct_bench.store.shared_fields import TABLES

BUNDLE_VERSION = 1
MANIFEST = "bundle.json"
MOST_FILES = 20_000
MOST_MANIFEST_BYTES, MOST_BYTES, MOST_WEIGHTS_BYTES = 2**16, 2**31, 2**35
MOST_GROWTH, GROWTH_ALLOWANCE_BYTES = 100, 2**24
"""Tables grow about sixfold as they are unpacked."""

_JOB = r"[\w%~-][\w%~+=,@.-]*\.fold\d+\.seed\d+"
_WEIGHTS = "weights.safetensors"
_MEMBER = re.compile(
    "|".join(map(re.escape, (MANIFEST, ".key", "ratings.csv", *TABLES)))
    + r"|(run|data|scoring|applied|physics|readers|stamps/tables|stamps/physics)\.json"
    + rf"|jobs/({_JOB})/(job\.json|{re.escape(_WEIGHTS)}|stamps/fit\.json|physics/[0-9a-f]{{8}}-[\d.e-]+\.npz)"
    + rf"|superseded/({_JOB})",
    re.ASCII,
)


class BundleRecord(Record):
    """bundle.json.

    Attributes:
        version: Of the ldct-bench that wrote it.
        command: Repeats the evaluation. It is for whoever unzips the file, and is never run or shown.
        test_set: A hash of the test pairs' pixels, whatever their names and order.
    """

    bundle_version: int = BUNDLE_VERSION
    version: str = __version__
    command: str
    test_set: str


def is_bundle_file(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def is_bundle(path: Path) -> bool:
    """Tell whether a path is meant as a bundle, packed or unpacked."""
    return is_bundle_file(path) or (path / MANIFEST).is_file()


def has_weights(run: RunFolder) -> bool:
    return any(run.path.glob(f"jobs/*/{_WEIGHTS}"))


def _members_in(folder: Path) -> dict[str, Path]:
    files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
    return {name: file for name, file in files.items() if _MEMBER.fullmatch(name)}


def pack(folder: Path, file: Path) -> None:
    """Zip a folder's files. No date, owner or permission of theirs goes in."""
    with ZipFile(file, "w") as archive:
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            member = ZipInfo(path.relative_to(folder).as_posix())
            member.compress_type = ZIP_STORED if path.name == _WEIGHTS else ZIP_DEFLATED
            member.file_size, member.external_attr = path.stat().st_size, (stat.S_IFREG | 0o644) << 16
            with path.open("rb") as source, archive.open(member, "w") as target:
                shutil.copyfileobj(source, target)


@contextmanager
def _refusing_damage(path: Path, folder: Path) -> Iterator[None]:
    """Turn whatever is wrong with a bundle into one line, which names it and not the folder that it is unpacked in."""
    try:
        yield
    except _RefusalError as error:
        raise UsageError(f"{path} {error}") from None
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        EOFError,
        RuntimeError,
        BadZipFile,
        zlib.error,
    ) as error:
        if is_disk_full(error):
            raise
        cause = str(error).replace(f"{folder}{os.sep}", "")
        cause = cause.rpartition(": ")[0] if isinstance(error, UsageError) else cause  # less a run folder's remedy
        raise UsageError(
            f"{path} is damaged, or is not what `share` writes ({ascii(cause[:200])[1:-1]}): ask for it again"
        ) from error


class _RefusalError(Exception):
    """Its message follows the bundle's name."""


def _refuse_newer(manifest: bytes) -> None:
    if (version := int(json.loads(manifest)["bundle_version"])) > BUNDLE_VERSION:
        raise _RefusalError(f"is a bundle of format {version}, newer than {BUNDLE_VERSION}: upgrade ldct-bench")
    BundleRecord.model_validate_json(manifest)


def _refuse_absurd(members: Sequence[ZipInfo], packed_bytes: int, unpacked_before: int = 0) -> int:
    """Judge by the sizes that a zip file states, and return their sum. `zipfile` reads no more than is stated."""
    if len(members) > MOST_FILES:
        raise _RefusalError(f"holds {len(members):,} files, and a bundle has {MOST_FILES:,} at most")
    if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
        raise ValueError("it is packed by another method than deflate")  # which `zipfile` would unpack without bound
    weights_bytes = sum(member.file_size for member in members if member.filename.endswith(_WEIGHTS))
    total_bytes = unpacked_before + sum(member.file_size for member in members)
    is_too_large = total_bytes - weights_bytes > MOST_BYTES or weights_bytes > MOST_WEIGHTS_BYTES
    if is_too_large or total_bytes > MOST_GROWTH * packed_bytes + GROWTH_ALLOWANCE_BYTES:
        raise _RefusalError(f"would unpack from {packed_bytes:,} to {total_bytes:,} bytes, which no bundle does")
    return total_bytes


def _refuse_absurd_arrays(folder: Path) -> None:
    """Judge the .npz files, which are zip files themselves."""
    files, unpacked_bytes = list(folder.glob("jobs/*/physics/*.npz")), 0
    packed_bytes = sum(file.stat().st_size for file in files)
    for file in files:
        with ZipFile(file) as arrays:
            unpacked_bytes = _refuse_absurd(arrays.infolist(), packed_bytes, unpacked_bytes)


def _unpack(file: Path, folder: Path, *, with_weights: bool) -> None:
    with ZipFile(file) as archive:
        _refuse_absurd(members := archive.infolist(), file.stat().st_size)
        if MANIFEST not in archive.namelist():
            raise _RefusalError(f"is no bundle, since it lacks {MANIFEST}: unzip it, or make one with `share`")
        with archive.open(MANIFEST) as manifest:
            _refuse_newer(manifest.read(MOST_MANIFEST_BYTES))
        for member in members:
            if not _MEMBER.fullmatch(member.filename) or stat.S_ISLNK(member.external_attr >> 16):
                raise ValueError(f"it holds {member.filename!r}, which is a link or no file of a bundle")
        for member in members:
            (path := folder / member.filename).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, path.open("xb") as target:
                if with_weights or path.name != _WEIGHTS:
                    shutil.copyfileobj(source, target)


def opened(path: Path, scratch: Path, *, with_weights: bool = False) -> RunFolder:
    """Return a bundle as a run folder, once it is checked. A zip file is unpacked into a new folder in `scratch`.

    Args:
        with_weights: Unpack them too. Otherwise their files are left empty.
    """
    folder = Path(tempfile.mkdtemp(dir=scratch)) if is_bundle_file(path) else path.absolute()
    with _refusing_damage(path, folder):
        if is_bundle_file(path):
            _unpack(path, folder, with_weights=with_weights)
        else:
            _refuse_newer((folder / MANIFEST).read_bytes())
        _refuse_absurd_arrays(folder)
        check_contents(run := RunFolder.existing(folder))
    return run


def unpacked_beside(file: Path) -> Path:
    """Unpack `NAME.zip` into `NAME-unpacked`. There it replaces an earlier bundle's files, and no others."""
    folder = file.with_name(f"{file.stem}-unpacked")
    if folder.exists() and not (folder / MANIFEST).is_file():
        raise UsageError(f"{folder} exists and is no unpacked bundle: move it away, or rename {file.name}")
    with temporary_folder() as scratch:
        members = _members_in(opened(file, scratch, with_weights=True).path)
        for name, earlier in _members_in(folder).items():
            if name != MANIFEST:
                remove(earlier)
        for name in sorted(members, key=lambda name: name != MANIFEST):  # which claims the folder
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(members[name], folder / name)
    return folder
