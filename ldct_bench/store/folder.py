"""Where everything lies in a run folder. The manual's reference describes the format."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import numpy as np
from filelock import FileLock, Timeout

from ldct_bench.core.array_files import load_npy
from ldct_bench.core.errors import BusyError, UsageError
from ldct_bench.core.files import digest, write_text
from ldct_bench.core.held_files import read_bytes
from ldct_bench.core.scan import Image
from ldct_bench.core.system import quoted
from ldct_bench.core.windows_paths import portable, refuse_too_long
from ldct_bench.data.index import Entry
from ldct_bench.store.migrations import STAMPED_SINCE, job_folder_name, upgraded_job
from ldct_bench.store.outputs import read_contrast_kept, read_output
from ldct_bench.store.physics import PhysicsRecord
from ldct_bench.store.reader_key import ReaderKey
from ldct_bench.store.records import (
    FORMAT_VERSION,
    AppliedRecord,
    DataRecord,
    JobRecord,
    JobSpec,
    Record,
    RunRecord,
    ScoringRecord,
)
from ldct_bench.store.stamps import Product

R = TypeVar("R", bound=Record)
PHANTOM_FILE = "phantom.json"
"""The record of `physics --phantom`, whose folder is no run."""
RUN_CHARACTERS, JOB_CHARACTERS = 100, 72
"""How much the paths of a run's files, and of a job's, add to their folder's. TensorBoard's are the longest."""
_RUN_AGAIN = "restore it, or give the command that made this folder again"

_FILES: dict[type[Record], str] = {
    RunRecord: "run.json",
    DataRecord: "data.json",
    ScoringRecord: "scoring.json",
    AppliedRecord: "applied.json",
    ReaderKey: "readers.json",
    PhysicsRecord: "physics.json",
}


def read_record(kind: type[R], path: Path, upgraded: Callable[[Any], Any] = dict) -> R:
    """Read a JSON file. `upgraded` turns an earlier format into the present one."""
    try:
        return kind.model_validate(upgraded(json.loads(read_bytes(path))))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is missing or damaged: restore it, or run again into a new folder") from error


def read_array(path: Path) -> Image:
    try:
        array: Image = load_npy(path)
    except (OSError, ValueError, EOFError) as error:
        raise UsageError(f"{path} is missing or damaged: restore it, or run again into a new folder") from error
    return array


def is_of_family(folder: Path, family: str) -> bool:
    """Tell whether a job's folder is of a `JobSpec.family`. Windows and macOS do not tell names apart by case."""
    return portable(folder.name).rpartition(".fold")[0].lower() == portable(f"{family}.fold")[: -len(".fold")].lower()


@contextmanager
def _locked(folder: Path, wait_seconds: float) -> Iterator[None]:
    """Lock a folder within the block. The operating system frees the lock when its holder dies."""
    try:
        held = FileLock(folder / ".lock").acquire(wait_seconds)
    except Timeout:
        raise BusyError(folder) from None
    with held:
        yield


@dataclass(frozen=True)
class JobFolder:
    """The files of one method, fold and seed."""

    path: Path

    @property
    def weights(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    @property
    def dependencies(self) -> Path:
        return self.path / "dependencies.json"

    @property
    def progress(self) -> Path:
        return self.path / "progress.json"

    @property
    def validation(self) -> Path:
        return self.path / "validation.json"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    def locked(self, wait_seconds: float) -> AbstractContextManager[None]:
        """Lock the folder, as the job's process does while it runs."""
        return _locked(self.path, wait_seconds)

    def is_running(self, wait_seconds: float = 0) -> bool:
        try:
            with self.locked(wait_seconds):
                return False
        except BusyError:
            return True
        except OSError:  # a folder that this user may only read
            return self.progress.exists()

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def saved_step(self) -> int:
        """Return the step of the latest checkpoint; zero if there is none."""
        latest = max(self.checkpoints.glob("phase*-step*.safetensors"), default=None)
        return int(latest.stem.partition("-step")[2]) if latest else 0

    @property
    def outputs(self) -> Path:
        return self.path / "outputs"

    @property
    def claims(self) -> Path:
        """Locks on the test slices that some process is denoising."""
        return self.path / "claims"

    def output(self, number: int) -> Path:
        return self.outputs / f"{number:05d}.npz"

    def applied(self, number: int) -> Path:
        return self.path / "applied" / f"{number:03d}.npy"

    def physics(self, stamp: str, dose: float) -> Path:
        return self.path / "physics" / f"{stamp}-{dose!r}.npz"

    def physics_files(self, stamp: str) -> dict[float, Path]:
        """Return the files of one way of measuring, by falling dose."""
        by_dose = {float(path.stem.partition("-")[2]): path for path in self.path.glob(f"physics/{stamp}-*.npz")}
        return dict(sorted(by_dose.items(), reverse=True))

    def exhibit(self, number: int, suffix: str) -> Path:
        return self.path / "figures" / f"{number}{suffix}"

    @property
    def start(self) -> Path:
        """The weights that training starts from, if any."""
        return self.path / "start.safetensors"

    def exists(self) -> bool:
        return (self.path / "job.json").exists()

    def read(self) -> JobRecord:
        return read_record(JobRecord, self.path / "job.json", upgraded_job)

    def write(self, record: JobRecord) -> None:
        write_text(self.path / "job.json", record.model_dump_json(indent=2))


@dataclass(frozen=True)
class RunFolder:
    """The files of a run or an evaluation."""

    path: Path

    @classmethod
    def existing(cls, path: str | os.PathLike[str]) -> "RunFolder":
        """Open a run folder, refusing what is none or is of a newer format."""
        refuse_too_long(Path(path), RUN_CHARACTERS)
        try:
            version = int(json.loads(read_bytes(Path(path) / "run.json"))["format_version"])
        except (OSError, ValueError, KeyError, TypeError):
            if (Path(path) / PHANTOM_FILE).is_file():
                raise UsageError(
                    f"{path} holds a phantom's results, and is no run: its report folder has the page, the LaTeX "
                    "source, and each table and figure, to pass on as they are"
                ) from None
            raise UsageError(f"{path} is not a run folder (no readable run.json): name one that `run` made") from None
        if version > FORMAT_VERSION:
            raise UsageError(f"{path} has format {version}, newer than {FORMAT_VERSION}: upgrade ldct-bench")
        return cls(Path(path).absolute())

    def locked(self) -> AbstractContextManager[None]:
        return _locked(self.path, 0)

    def has(self, kind: type[Record]) -> bool:
        return (self.path / _FILES[kind]).exists()

    def read(self, kind: type[R]) -> R:
        return read_record(kind, self.path / _FILES[kind])

    def write(self, record: Record) -> None:
        indent = 2 if isinstance(record, RunRecord) else None
        write_text(self.path / _FILES[type(record)], record.model_dump_json(indent=indent))

    def job(self, spec: JobSpec) -> JobFolder:
        return JobFolder(self.path / "jobs" / job_folder_name(self.path / "jobs", spec.name))

    def jobs(self, family: str = "") -> list[JobRecord]:
        """Read every job's record, or those of one `JobSpec.family`. Their order is the same on every system."""
        jobs = []
        for path in self.path.glob("jobs/*.fold*.seed*"):
            if (not family or is_of_family(path, family)) and (folder := JobFolder(path)).exists():
                jobs.append(job := folder.read())
                if self.job(job).path.name != path.name:  # a copy would count twice
                    raise UsageError(f"{path} holds the job {job.name}: move it out of the run folder")
        return sorted(jobs, key=lambda job: job.name)

    def weights_of(self, job: JobRecord) -> Product:
        """Return a job's weights as a product, which knows what it must have been made from."""
        made_from = digest(job.name, job.settings, job.source_hash, job.data_fingerprint, job.start_from)
        return Product(self.job(job).path, "fit", made_from, _RUN_AGAIN, job.format_version < STAMPED_SINCE)

    def outputs_of(self, job: JobRecord) -> Product:
        """Return a job's denoised test slices as a product of its weights."""
        weights = self.weights_of(job)
        return replace(weights, name="test", made_from=digest(weights.made_from, weights.content))

    def tables_of(self, jobs: Sequence[JobRecord], name: str, *inputs: object) -> Product:
        """Return CSV files that are made from the finished ones among `jobs`, and from `inputs`."""
        done = [job for job in jobs if job.status == "done"]
        tests = [
            (job.name, self.outputs_of(job).content, job.applied, job.costs and job.costs.seconds_per_slice)
            for job in done
        ]
        remedy = f"let its run end, or run `ldct-bench report {quoted(self.path)}`"
        predates_stamps = bool(done) and all(job.format_version < STAMPED_SINCE for job in done)
        return Product(self.path, name, digest(tests, inputs), remedy, predates_stamps)

    def weights(self, job: JobRecord) -> Path:
        """Return a job's weights for reading."""
        return self.weights_of(job).checked(self.job(job).weights)

    def output_hu(self, job: JobRecord, number: int) -> Image:
        return read_output(self.outputs_of(job).checked(self.job(job).output(number)))

    def contrast_kept(self, job: JobRecord, number: int) -> float:
        """Return the share of a lesion's contrast that a job kept in a test slice. NaN if it was given none there."""
        return read_contrast_kept(self.job(job).output(number)) if job.was_given_lesions else np.nan

    def input(self, number: int) -> Path:
        return self.path / "images" / f"input-{number:05d}.npy"

    def reference(self, entry: Entry) -> Path:
        of_dataset = f"{digest(entry.dataset)[:8]}-" if entry.dataset else ""
        return self.path / "images" / quote("reference-{}{}-{}-{}.npy".format(of_dataset, *entry.place), safe="")

    @property
    def masks(self) -> Path:
        return self.path / "images" / "masks"

    def applied_input(self, number: int) -> Path:
        return self.path / "images" / f"applied-{number:03d}.npy"

    @property
    def report(self) -> Path:
        return self.path / "report"
