"""One job, in a process of its own: `python -m ldct_bench.jobs.worker JOB_FOLDER SOURCE DEVICE PARENT_PID`.

The method is handed training and validation pairs, and test inputs. It is never handed a test reference.
"""

import importlib
import json
import os
import pickle
import random
import statistics
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from ldct_bench.contract import registry
from ldct_bench.contract.denoiser import Context, Denoiser
from ldct_bench.contract.scan import Scan
from ldct_bench.data.images import read_hu
from ldct_bench.data.index import ROLES, Entry, Pairs, as_scan, dose_label, from_quarter, with_neighbours
from ldct_bench.jobs import hardware
from ldct_bench.jobs.fitted import checked_denoise, restore
from ldct_bench.store.files import replacing, write_array, write_text
from ldct_bench.store.folder import JobFolder, RunFolder, read_array
from ldct_bench.store.records import AppliedRecord, Costs, DataRecord, JobRecord
from ldct_bench.store.weights import WeightsRecord, marks, read_weights, write_weights
from ldct_bench.training.validation import by_dose, mean_psnr, spread

VALIDATION_SLICES = 8


class ProgressFile:
    """Tells the parent process, a few times a second, how far the job is."""

    def __init__(self, path: Path) -> None:
        self._path, self._last = path, ("", 0.0)

    def __call__(self, phase: str, done: int, total: int) -> None:
        if phase != self._last[0] or time.monotonic() > self._last[1] + 0.5:
            self._last = (phase, time.monotonic())
            write_text(self._path, json.dumps([phase, done, total]))


def _scans(entries: Sequence[Entry], numbers: Sequence[int], slicewise: bool) -> Iterator[list[int]]:
    """Runs of consecutive slices; a gap starts a new one."""
    run: list[int] = []
    for number in numbers:
        if run and (slicewise or run[-1] != number - 1 or not entries[number].follows):
            yield run
            run = []
        run.append(number)
    yield run


def _validate(method: Denoiser, validation: Pairs) -> dict[str, float]:
    """PSNR on a few whole validation slices. It also warms the method up for timing."""
    per_dose = max(1, VALIDATION_SLICES // len(set(validation.doses)))
    pairs = [pair for some in by_dose(validation, per_dose).values() for pair in some]
    method.context.progress("validating", 0, 1)
    return {
        "input": mean_psnr(lambda scan: scan.hu, pairs),
        "output": mean_psnr(partial(checked_denoise, method), pairs),
    }


def _size(method: Denoiser, variant: str) -> Literal["", "full", "compact", "enlarged"]:
    kind, ours = type(method), method.parameters()
    if not ours:
        return ""
    full = kind(kind.configure(kind.preset("standard"), kind.variants.get(variant, {}))).parameters()
    return "full" if ours == full else "compact" if ours < full else "enlarged"


def _store_exhibits(run: RunFolder, folder: JobFolder, method: Denoiser, tested: dict[int, Entry]) -> dict[str, str]:
    dose = min((entry.dose for entry in tested.values()), key=from_quarter)
    (number,) = spread([number for number, entry in tested.items() if entry.dose == dose], 1)
    entry, captions = tested[number], dict[str, str]()
    where = f" Subject {entry.subject}, slice {entry.slice}, {dose_label(dose)}: the middle one of the test slices."
    for exhibit in method.exhibits(as_scan([entry], [read_array(run.input(number))], run.path)):
        for suffix in (".pdf", ".png"):
            with replacing(folder.exhibit(len(captions), suffix)) as temporary:
                exhibit.figure.savefig(temporary, dpi=180)
        captions[exhibit.name] = exhibit.caption + where * exhibit.shows_scan
    return captions


def _training_pairs(run: RunFolder, data: DataRecord, job: JobRecord, method: Denoiser) -> tuple[Pairs, Pairs]:
    entries, split = list(data.index.entries), data.splits[job.fold]
    train, validation = (
        [number for number in part if job.train_dose in ("all", f"{entries[number].dose or 0:g}")]
        for part in (split.train, split.validation)
    )
    # Neighbours never come from another part of the split, not even from a leaking one.
    role = {number: name for name in ROLES for number in getattr(split, name)}
    entries = [
        replace(entry, follows=entry.follows and len({role.get(n), role.get(n - 1)} - {None}) < 2)
        for n, entry in enumerate(entries)
    ]
    validating = Pairs(entries, run.path, validation, method.neighbours)
    if not method.needs_references:
        train += range(len(entries), len(entries) + len(data.unpaired))
        entries = [replace(entry, reference=entry.low) for entry in (*entries, *data.unpaired)]
        if method.neighbours:
            train = [number for number in train if len(with_neighbours(entries, number, number, 1)) > 1]
        method.context.facts.update(training_slices=len(train), unpaired_slices=len(data.unpaired))
    return Pairs(entries, run.path, train, method.neighbours), validating


def fit(run: RunFolder, folder: JobFolder, job: JobRecord, method: Denoiser) -> Costs:
    """Write the weights, and the validation score into `job`."""
    data, seen = run.read(DataRecord), set[str]()
    split, pairs = data.splits[job.fold], _training_pairs(run, data, job, method)
    if job.start_from:
        earlier, state = read_weights(folder.start)
        method.restore(state)
        seen = set(earlier.seen)
    started = time.perf_counter()
    method.fit(*pairs)
    train_seconds = time.perf_counter() - started
    seen |= marks(data, (*split.train, *split.validation))
    about = job.model_dump(include={"method", "variant", "seed", "settings"})
    try:
        write_weights(folder.weights, method.state(), WeightsRecord(**about, seen=sorted(seen)))
    except NotImplementedError as error:
        job.unstored = str(error)
    job.validation_psnr = _validate(method, Pairs(data.index.entries, run.path, split.validation, method.neighbours))
    job.facts, job.curve = method.context.facts, method.context.curve
    steps = int(job.facts["steps"]) if "steps" in job.facts else None
    return Costs(steps=steps, parameters=method.parameters(), train_seconds=train_seconds, precision="float32")


def test(run: RunFolder, folder: JobFolder, job: JobRecord, method: Denoiser, costs: Costs) -> None:
    """Write the outputs and the method's figures, and fill `costs` and the job's card in."""
    data, context = run.read(DataRecord), method.context
    entries, tested = data.index.entries, data.splits[job.fold].test
    if not tested:
        return
    seconds: list[float] = []
    for numbers in _scans(entries, tested, method.slicewise and not method.neighbours):
        context.progress("denoising", len(seconds), len(tested))
        given = with_neighbours(entries, numbers[0], numbers[-1], method.neighbours)
        slices_hu = [read_array(run.input(n)) if n in numbers else read_hu(entries[n].low, run.path) for n in given]
        scan = as_scan([entries[n] for n in given], slices_hu, run.path)
        started = time.perf_counter()
        output = checked_denoise(method, scan)  # a NumPy result means that a GPU has finished
        seconds += [(time.perf_counter() - started) / len(given)] * len(numbers)
        for number in numbers:
            write_array(folder.output(number), output[number - given.start])

    gpu_mb = hardware.peak_gpu_mb(context.device)
    costs.seconds_per_slice, costs.peak_memory_mb = statistics.median(seconds), gpu_mb or hardware.peak_resident_mb()
    costs.device = hardware.device_name(context.device if gpu_mb else "cpu")
    # After the peak is taken: counting needs more memory than denoising, and so does a full-size module.
    macs = method.macs(next(scan.slices()))
    costs.gmacs = None if macs is None else macs / 1e9
    job.card.size, job.card.departures = _size(method, job.variant), method.departures()
    job.card.labels = method.labels() + ["tuned"] * bool(job.tuning_trials) + ["warm start"] * bool(job.start_from)
    job.exhibits = _store_exhibits(run, folder, method, {number: entries[number] for number in tested})


def apply(run: RunFolder, folder: JobFolder, job: JobRecord, method: Denoiser) -> None:
    """Denoise the scans that have no reference."""
    applied = run.read(AppliedRecord)
    for number, about in enumerate(applied.scans):
        method.context.progress("applying", number, len(applied.scans))
        scan = Scan(read_array(run.applied_input(number)), about.spacing_mm, about.positions_mm, None, about.kernel)
        write_array(folder.applied(number), checked_denoise(method, scan))
    job.applied = applied.fingerprint


def work(folder: JobFolder, source: str, device: str) -> None:
    run, job = RunFolder(folder.path.parent.parent), folder.read()
    if source.endswith(".py"):
        registry.load_plugin(Path(source))
    elif source.endswith(".pickle"):
        registry.register(job.method)(pickle.loads(Path(source).read_bytes()))
    else:
        importlib.import_module(source)
    # For plugins that draw from the global generators.
    random.seed(job.seed)
    np.random.seed(job.seed)  # noqa: NPY002
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(job.seed)

    if job.costs and not job.unstored:
        method = restore(folder.weights, device)
        method.context.progress = ProgressFile(folder.progress)
    else:
        kind = registry.method(job.method)
        method = kind(kind.configure(job.settings), Context(job.seed, device, ProgressFile(folder.progress)))
        costs = fit(run, folder, job, method)
        test(run, folder, job, method, costs)
        job.costs = costs
        folder.write(job)
    if run.has(AppliedRecord):
        apply(run, folder, job, method)
    folder.write(job.model_copy(update={"status": "done"}))


def _exit_when_orphaned(parent: int) -> None:
    """A killed run frees the folder's lock, so its job must not go on writing there."""
    while sys.platform == "win32" or os.getppid() == parent:  # Windows starts Python through a launcher
        time.sleep(0.1)
    os._exit(1)


def main(path: str, source: str, device: str, parent: str) -> int:
    folder = JobFolder(Path(path))
    threading.Thread(target=_exit_when_orphaned, args=(int(parent),), daemon=True).start()
    try:
        work(folder, source, device)
    except Exception as error:
        traceback.print_exc()
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        job = folder.read()
        # Failing on the scans without a reference takes nothing from its test scores.
        folder.write(job.model_copy(update={"status": "done" if job.costs else "failed", "cause": cause}))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
