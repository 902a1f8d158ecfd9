"""A run folder's records, tables and pixels, as reports read them."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterable
from copy import copy
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import NamedTuple, Self

import pandas as pd

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.files import digest
from ldct_bench.core.scan import Image
from ldct_bench.data.io.images import pixel_hash
from ldct_bench.denoisers.outputs import why_impossible
from ldct_bench.metrics.radiomics import RADIOMICS
from ldct_bench.store import bundle
from ldct_bench.store.folder import RunFolder, is_of_family, read_array
from ldct_bench.store.migrations import STAMPED_SINCE, holds_every_slice, upgraded_costs
from ldct_bench.store.physics import PhysicsRecord
from ldct_bench.store.records import AppliedRecord, DataRecord, JobRecord, RunRecord, ScoringRecord
from ldct_bench.store.stamps import Product
from ldct_bench.store.tables import read_table

KEY_FILE = ".key"


def _has_pixels(folder: RunFolder, jobs: Iterable[JobRecord]) -> bool:
    """Tell whether there are test images and outputs at all. Where only some are missing, the folder is damaged."""
    outputs = [folder.job(job).outputs for job in jobs if job.status == "done"]
    has_outputs = not outputs or any(any(path.glob("*.np[yz]")) for path in outputs)
    return has_outputs and any(folder.path.glob("images/*.npy"))


class PairHashes(NamedTuple):
    """The `pixel_hash` of each image of a pair."""

    low: str
    reference: str

    @classmethod
    def of(cls, joined: str) -> Self:
        return cls(joined[:16], joined[16:])


class Results:
    """A run folder's contents, or a bundle's. `ldct_bench.Results` adds the ranking, which a higher layer computes.

    Attributes:
        path: The run folder or the bundle. The `folder` of a zip file is a temporary one, which goes when Python exits.
        has_pixels: False for a bundle, and for a folder whose test images, or whose outputs, have all been deleted.
        whole: For one of `by_dataset`, the results of all data sets.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self.is_bundle = Path(path).absolute(), bundle.is_bundle(Path(path))
        if self.is_bundle:
            # Not as this object is collected: Python 3.11 fails a thread's `np.load` if a finalizer runs within it.
            atexit.register(shutil.rmtree, scratch := tempfile.mkdtemp(prefix="ldct-bench-"), ignore_errors=True)
            self.folder = bundle.opened(Path(path), Path(scratch))
        else:
            self.folder = RunFolder.existing(path)
        self.run = self.folder.read(RunRecord)
        self.data = self.folder.read(DataRecord)
        self.scoring = self.folder.read(ScoringRecord)
        self.applied = self.folder.read(AppliedRecord) if self.folder.has(AppliedRecord) else AppliedRecord()
        self.physics_record = self.folder.read(PhysicsRecord) if self.folder.has(PhysicsRecord) else None
        self.jobs = self.folder.jobs()
        self.has_pixels = not self.is_bundle and _has_pixels(self.folder, self.jobs)
        self.whole = self

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Results({str(self.path)!r})"

    def keyed_digest(self, *values: object) -> str:
        """Hash values for a file that is passed on. The key stays in the run folder, so nobody can confirm one.

        Until its first report by this version, a run's key is the hashes of its references' pixels.
        """
        file = self.folder.path / KEY_FILE
        return digest(file.read_text(encoding="utf-8") if file.exists() else self.data.digests, *values)

    @property
    def tag(self) -> str:
        """A code for LaTeX labels, which differs between runs, and stays when one is moved or reported on again."""
        return self.keyed_digest("tag")[:6]

    @cached_property
    def by_dataset(self) -> dict[str, Self]:
        """The results on each data set alone, by its name. Nothing is ever averaged or tested across them."""
        if len(self.data.datasets) < 2:
            return {self.data.index.selected or self.data.index.dataset: self}
        views = {}
        for dataset in self.data.datasets:
            views[dataset.name] = view = copy(self)
            for name in ("scores", "protocol_scores", "radiomic_features", "shifts", "measures"):
                vars(view).pop(name, None)
            view.data = self.data.only(dataset)
        return views

    def of_dataset(self, name: str | None = None) -> Self:
        """Return the results on one data set; by default the first."""
        views = {key.casefold(): view for key, view in self.by_dataset.items()}
        if not (view := views.get(str(name).casefold()) if name else next(iter(views.values()))):
            raise unknown("data set", str(name), self.by_dataset)
        return view

    @property
    def is_first_dataset(self) -> bool:
        """Whether this is the first of the whole run's `by_dataset`, or its only one."""
        return self is self.whole.of_dataset()

    @property
    def _tables(self) -> Product:
        return self.folder.tables_of(self.jobs, "tables", self.scoring.asked(*self.scoring.metrics))

    def _table(self, file: str) -> pd.DataFrame:
        return read_table(self._tables.checked(self.folder.path / file))

    def table_files(self, names: Iterable[str]) -> list[Path]:
        """Return those of these CSV files that scoring made, each checked."""
        _ = self.scores, self.protocol_scores, self.shifts  # which counts their rows, where they have no stamp
        files = [self.folder.path / name for name in names if name != "physics.csv"]
        return [self._tables.checked(file) for file in files if self._tables.holds(file)]

    def require_reference(self, what: str) -> None:
        """Refuse `what` if the scans have no reference."""
        if not self.data.index.has_reference:
            raise UsageError(
                f"{what} needs a normal-dose reference, and {self.path} has none: its report has what was measured"
            )

    def _per_slice(self, file: str) -> pd.DataFrame:
        table, done = self._table(file), [job for job in self.jobs if job.status == "done"]
        if any(job.format_version < STAMPED_SINCE for job in done) and not holds_every_slice(
            table, self.whole.data, done
        ):
            raise UsageError(f"{self.path / file} lacks rows: restore the folder, or run `ldct-bench report` on it")
        if "dataset" not in table:  # before format 3
            return table.assign(dataset=self.data.index.dataset)
        return table if self.whole is self else table[table["dataset"] == self.data.index.selected]

    @cached_property
    def first_fold_test(self) -> list[int]:
        """The test pairs that the first fit of no method has seen."""
        if not self.data.is_evaluation:
            return list(self.data.splits[0].test)
        shared, keys = set(self.data.tested), set()
        for job in sorted(self.jobs, key=lambda job: job.fold):
            if job.key not in keys and (tested := self.data.tested_by(job)):
                keys.add(job.key)
                shared.intersection_update(tested)
        if not shared:
            raise UsageError("these models' first folds share no test subject: evaluate them on other data")
        return sorted(shared)

    @property
    def failed(self) -> list[JobRecord]:
        """The jobs that failed, with their `cause`. One that failed only on `apply_to` keeps its scores."""
        return [job for job in self.jobs if job.cause]

    @cached_property
    def impossible(self) -> dict[str, str]:
        """The jobs that format 1 let finish although they wrote impossible HU, with the cause. None is ranked."""
        causes: dict[str, str] = {}
        for job in (job for job in self.jobs if job.status == "done" and not job.outputs_checked and self.has_pixels):
            for number in self.data.tested_by(job):
                if cause := why_impossible(self.output_hu(job, number), read_array(self.folder.input(number))):
                    causes[job.name] = f"on {self.data.index.entries[number].label}, denoise returned {cause}"
                    break
        return causes

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The scores, with one row per job, slice, dose, region, protocol and metric."""
        self.require_reference("a score")
        return self._per_slice("scores.csv")

    @cached_property
    def protocol_scores(self) -> pd.DataFrame:
        """Whole-slice PSNR under every protocol, in the columns of `scores`."""
        self.require_reference("PSNR")
        return self._per_slice("protocols.csv")

    @cached_property
    def shifts(self) -> pd.DataFrame:
        """Mean soft-tissue HU, output minus reference, in the columns of `scores`."""
        return self._per_slice("shifts.csv")

    @cached_property
    def measures(self) -> pd.DataFrame:
        """Lesion contrast kept, noise level, texture shift, HU bias and flicker, in the columns of `scores`.

        It is empty for a run that was scored before these were measured.
        """
        return self._per_slice("measures.csv") if self._tables.lists("measures.csv") else self.scores.iloc[:0]

    @cached_property
    def radiomic_features(self) -> pd.DataFrame:
        """A column per radiomic feature, and a row per region of each test slice, of the reference and of each job."""
        if not self.scoring.has_radiomics:
            raise UsageError(f"{self.path} has no radiomic features: run `ldct-bench report --metrics radiomics` on it")
        table = self._table(f"{RADIOMICS}.csv")
        return table if self.whole is self else table[table["dataset"] == self.data.index.selected]

    @cached_property
    def costs(self) -> pd.DataFrame:
        """Parameters, operations, time and memory, with one row per job."""
        return upgraded_costs(self._table("costs.csv"))

    @cached_property
    def applied_scores(self) -> pd.DataFrame:
        """Noise and HU shift in the uniform regions of the `--apply-to` scans."""
        return self._table("applied.csv")

    @property
    def physics_file(self) -> Path:
        if not self.physics_record:
            raise UsageError(f"{self.path} has no such measures: run `ldct-bench physics` on it")
        table = self.folder.tables_of(self.jobs, "physics", self.physics_record.measured)
        return table.checked(self.folder.path / "physics.csv")

    @cached_property
    def physics(self) -> pd.DataFrame:
        """What `ldct_bench.physics` has measured: one row per method, dose, measure and condition."""
        return read_table(self.physics_file)

    def was_superseded(self, job: JobRecord) -> bool:
        """Tell whether the job's method had been run here before, with other settings or code."""
        return any(is_of_family(path, job.family) for path in self.folder.path.glob("superseded/*"))

    @cached_property
    def test_hashes(self) -> dict[int, PairHashes]:
        """The hashes of all data sets' test pairs, by number: of their images, or as recorded if those are absent."""
        data, folder = self.whole.data, self.folder
        if self.has_pixels:
            files = {
                number: (folder.input(number), folder.reference(data.index.entries[number])) for number in data.tested
            }
            return {n: PairHashes(*(pixel_hash(read_array(file)) for file in pair)) for n, pair in files.items()}
        if not data.pair_hashes:
            raise UsageError(
                f"{self.path} has lost its pixels, and is of a version that kept no hashes of them, so its test slices "
                "cannot be told: restore its images and outputs"
            )
        return {number: PairHashes.of(data.pair_hashes[number]) for number in data.tested}

    @property
    def absent_pictures(self) -> str:
        """A sentence on the pictures that cannot be shown for want of pixels. It is empty if there are pixels."""
        if self.has_pixels:
            return ""
        absent = {
            "the test slices and what each method made of them, with their zooms, differences and views": True,
            "the scans without a reference": self.applied.scans,
            "the methods' own figures": any(job.exhibits for job in self.jobs),
            "the lesions and the water disc that `physics` drew": self.is_bundle and self.physics_record,
        }
        pictures = "; ".join(text for text, holds in absent.items() if holds)
        source = "This is a bundle, which holds no pixels" if self.is_bundle else "This run's pixels have been deleted"
        unchecked = any(job.status == "done" and not job.outputs_checked for job in self.jobs)
        return f"{source}, so these pictures are absent: {pictures}." + unchecked * (
            " Its outputs are of an early version, and can no longer be checked for impossible HU."
        )

    def _check_pair(self, number: int, tested: list[int], tester: str) -> None:
        """Refuse a number that is no test pair's. It is most likely a slice's number from the report."""
        if not self.has_pixels:
            raise UsageError(f"{self.path} holds no pixels: take the image from a run folder that has them")
        if not isinstance(number, Integral) or number not in tested:
            raise UsageError(
                f"{tester} has no test pair {number!r}. That number is a place in data.index.entries. For a slice as "
                "the report numbers it, call image(METHOD, SUBJECT, SLICE)"
            )

    def reference_hu(self, number: int) -> Image:
        """Read the reference of the test pair at this place in `data.index.entries`. `image` goes by name.

        Scans without a reference give their input, on which their regions were found.
        """
        self._check_pair(number, self.whole.data.tested, "this run")
        return read_array(self.folder.reference(self.data.index.entries[number]))

    def output_hu(self, job: JobRecord, number: int) -> Image:
        """Read what one of `jobs` made of the test pair at this place in `data.index.entries`. `image` goes by name."""
        if not isinstance(job, JobRecord):
            raise UsageError(f"{job!r} is not one of `jobs`: to name a method, call image(METHOD, SUBJECT, SLICE)")
        if job.status != "done":
            raise UsageError(f"{job.name} has no outputs: {job.cause or 'it has not finished'}")
        self._check_pair(number, self.whole.data.tested_by(job), job.name)
        return self.folder.output_hu(job, number)
