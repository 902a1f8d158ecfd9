"""A download's folder, in which a series appears only when it is whole."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from ldct_bench.core.downloads import cache_folder
from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import write_bytes
from ldct_bench.core.held_files import move, remove
from ldct_bench.core.names import counted
from ldct_bench.core.progress import Display
from ldct_bench.core.windows_paths import refuse_unwritable
from ldct_bench.data.io import dicom
from ldct_bench.data.io.images import reading
from ldct_bench.data.open_data.catalogue import OPEN_SETS, Series, chosen_series, names_an_open_set

if TYPE_CHECKING:
    from ldct_bench.data.open_data.bucket import Bucket, ListedObject

UNASKED_MB = 1000.0
"""More than this is downloaded only with the user's consent."""
DRAFTS = ".downloading"
"""It holds the series that are not yet whole. The readers pass over hidden folders."""
_IF_REVISED = (
    "The series may have been revised since this version's catalogue was made: upgrade ldct-bench. Until then, "
    "`ldct-bench download` with --patients and --out gets the others"
)


def size_label(size_mb: float) -> str:
    return f"{size_mb / 1000:,.1f} GB" if size_mb >= 1000 else f"{size_mb:.0f} MB"


def _files_in(folder: Path) -> list[Path]:
    return list(folder.glob("[!.]*.dcm"))


def _series_uid(path: Path) -> str:
    with reading(path):
        return str(dicom.read_file(path, pixels=False).get("SeriesInstanceUID", ""))


def _fetch_file(bucket: "Bucket", listed: "ListedObject", path: Path) -> None:
    if not (path.exists() and listed.matches(path.read_bytes())):
        write_bytes(path, bucket.read(listed))


@contextmanager
def _locked(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


class Download:
    """An open set's series, or some of them, in `out` or else in the cache, where the sets of a collection share them.

    Raises:
        UsageError: A name is unknown.
    """

    def __init__(
        self, name: str, out: Path | None = None, splits: Sequence[str] = (), patients: Sequence[str] = ()
    ) -> None:
        self.name, self.series = name, chosen_series(name, splits, patients)
        self.collection = OPEN_SETS[name].collection
        self.folder = (out or cache_folder() / "data" / self.collection.name).expanduser().absolute()
        for series in self.series:
            for folder in (self.folder / series.folder, self._draft(series)):
                refuse_unwritable(folder, len("/.1234567-0001.dcm"))
        if self.folder.exists() and not self.folder.is_dir():
            raise UsageError(f"{self.folder} is a file: name a folder to download into")

    def _draft(self, series: Series) -> Path:
        return self.folder / DRAFTS / series.uuid

    def _has(self, series: Series) -> bool:
        """Tell whether a series is there. Anything else in its place is refused, and never overwritten."""
        if not (target := self.folder / series.folder).exists():
            return False
        files = _files_in(target)
        if len(files) != series.files or _series_uid(files[0]) != series.series_uid:
            raise UsageError(
                f"{target} does not hold the {series.files} files of {series}: move or delete that folder, and the "
                "series is downloaded again"
            )
        return True

    @cached_property
    def missing(self) -> list[Series]:
        return [series for series in self.series if not self._has(series)]

    @cached_property
    def missing_mb(self) -> float:
        """What has yet to arrive, less the part that an interrupted command has left."""
        return sum(series.size_mb * (1 - len(_files_in(self._draft(series))) / series.files) for series in self.missing)

    def announce(self, display: Display) -> None:
        """State size, free disk, licence and citation, and refuse what would not fit."""
        work, patients = self.collection.attribution, {series.patient for series in self.series}
        free_mb = shutil.disk_usage(next(filter(Path.exists, (self.folder, *self.folder.parents)))).free / 1e6
        size = size_label(sum(series.size_mb for series in self.series))
        contents = f"{len(self.series)} series" if self.collection.is_phantom else counted(len(patients), "patient")
        display.say(f"{self.name}: {contents} of {self.collection.title}, {size}")
        display.say(f"To download: {size_label(self.missing_mb)}, into {self.folder} ({size_label(free_mb)} free)")
        display.say(f"The data is {work.licence}. If you use it, cite:")
        display.say(f"  {work.authors.replace(' and ', ', ')}: {work.title}. {work.venue}, {work.year}. doi:{work.doi}")
        if self.missing_mb > free_mb:
            raise UsageError(
                f"{self.name} needs {size_label(self.missing_mb)}, and the disk of {self.folder} has "
                f"{size_label(free_mb)} free: make room, or name another disk in LDCT_BENCH_CACHE or `download --out`"
            )

    def fetch(self, display: Display) -> None:
        """Download what is missing. Commands that share the folder take turns at each series."""
        if not self.missing:
            return
        from ldct_bench.data.open_data.bucket import Bucket

        total, arrived, has_waited = sum(series.files for series in self.missing), 0, False

        def on_wait() -> None:
            nonlocal has_waited
            if not has_waited:
                display.say(f"Another command is downloading into {self.folder}. This one takes turns with it.")
            has_waited = True

        def progress(count: int) -> None:
            display.step("downloading files", arrived + count, total)

        with closing(Bucket()) as bucket:
            (self.folder / DRAFTS).mkdir(parents=True, exist_ok=True)
            for series in self.missing:
                progress(0)
                with _locked(self._draft(series).with_suffix(".lock"), on_wait):
                    if not self._has(series):
                        self._fetch_series(bucket, series, progress)
                arrived += series.files

    def _fetch_series(self, bucket: "Bucket", series: Series, progress: Callable[[int], None]) -> None:
        """Fill a series' draft, check it, and move it into place. `progress` is told how many files have arrived."""
        from ldct_bench.data.open_data.bucket import CONNECTIONS

        listing = [listed for listed in bucket.listing(series.uuid) if listed.key.endswith(".dcm")]
        if len(listing) != series.files:
            raise UsageError(
                f"{bucket.endpoint} lists {len(listing)} files of {series}, which should have {series.files}. "
                f"{_IF_REVISED}"
            )
        # Files are named by their place in the listing, so that no key ever becomes a path.
        draft = self._draft(series)
        files = {draft / f"{number:04d}.dcm": listed for number, listed in enumerate(listing, start=1)}
        pool = ThreadPoolExecutor(CONNECTIONS)
        try:
            fetches = [pool.submit(_fetch_file, bucket, listed, path) for path, listed in files.items()]
            for count, fetch in enumerate(as_completed(fetches), start=1):
                fetch.result()
                progress(count)
        except BaseException:
            bucket.give_up()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        for path, listed in files.items():
            if _series_uid(path) != series.series_uid:
                remove(path)
                raise UsageError(f"{listed.key} at {bucket.endpoint} does not have the UID of {series}. {_IF_REVISED}")
        for leftover in set(draft.iterdir()) - set(files):
            remove(leftover)
        (target := self.folder / series.folder).parent.mkdir(parents=True, exist_ok=True)
        move(draft, target)


def downloaded_series(name: str, patients: Sequence[str], display: Display) -> tuple[Path, list[Path]]:
    """Return the cache's folder for `--data NAME`, and the folders in it of these patients' series, or of all.

    What is missing is downloaded first, unless that would need the user's consent.
    """
    if OPEN_SETS[name].collection.is_phantom:
        raise UsageError(
            f"{name} holds repeated scans of one phantom, and no pairs to train or score on: run `ldct-bench download "
            f"{name}` and then `ldct-bench physics --phantom {name}`, or write --data tcia-sample for patients"
        )
    wanted = Download(name, patients=patients)
    if wanted.missing:
        wanted.announce(display)
        if wanted.missing_mb > UNASKED_MB:
            only = f" --patients {','.join(patients)}" if patients else ""
            raise UsageError(
                f"--data {name} needs {size_label(wanted.missing_mb)} that are not downloaded yet: first run "
                f"`ldct-bench download {name}{only}`"
            )
        wanted.fetch(display)
    return wanted.folder, [series.folder for series in wanted.series]


def phantom_folder(scans: Path) -> Path:
    """Return the cache's folder if `scans` is no path but the name of an open phantom, which must be downloaded."""
    if scans.exists() or not (names_an_open_set(scans) and OPEN_SETS[str(scans)].collection.is_phantom):
        return scans
    if (wanted := Download(str(scans))).missing:
        size = size_label(wanted.missing_mb)
        raise UsageError(f"{scans} needs {size} that are not downloaded yet: first run `ldct-bench download {scans}`")
    return wanted.folder
