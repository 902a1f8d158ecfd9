"""What a job does with its method: fit, test, apply.

The method is handed training and validation pairs, and test inputs. It is never handed a test reference.
"""

import shutil
import statistics
import time
from dataclasses import replace
from functools import partial
from typing import Literal

from ldct_bench.contract.denoiser import Denoiser
from ldct_bench.contract.scan import Scan
from ldct_bench.data.images import read_hu
from ldct_bench.data.index import ROLES, Entry, Pairs, as_scan, dose_label, from_quarter, with_neighbours
from ldct_bench.jobs import hardware
from ldct_bench.jobs.fitted import checked_denoise
from ldct_bench.store.files import replacing, write_array
from ldct_bench.store.folder import JobFolder, RunFolder, read_array
from ldct_bench.store.records import AppliedRecord, Costs, DataRecord, JobRecord
from ldct_bench.store.weights import WeightsRecord, marks, read_weights, write_weights
from ldct_bench.training.seeding import seed_globals
from ldct_bench.training.validation import by_dose, mean_psnr, spread

VALIDATION_SLICES = 8
SLICES_AT_ONCE = 16
TIMED_AGAIN = 3
"""Scans that a job denoises although it has their outputs, so that its median time is one after warm-up."""


def test_scans(data: DataRecord, job: JobRecord, method: Denoiser) -> list[list[int]]:
    """The runs of consecutive test slices that the method is given at once. A gap starts a new one."""
    most = (SLICES_AT_ONCE if method.neighbours else 1) if method.slicewise else None
    scans: list[list[int]] = []
    for number in data.splits[job.fold].test:
        if not scans or len(scans[-1]) == most or scans[-1][-1] != number - 1 or not data.index.entries[number].follows:
            scans.append([])
        scans[-1].append(number)
    return scans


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


def fit(run: RunFolder, folder: JobFolder, job: JobRecord, method: Denoiser) -> float:
    """Returns the seconds that it took."""
    pairs = _training_pairs(run, run.read(DataRecord), job, method)
    if job.start_from:
        method.restore(read_weights(folder.start)[1])
    started = time.perf_counter()
    method.fit(*pairs)
    return time.perf_counter() - started


def store_fit(run: RunFolder, folder: JobFolder, job: JobRecord, method: Denoiser, train_seconds: float) -> None:
    """Write the weights, and into `job` the PSNR on a few whole validation slices."""
    data, state = run.read(DataRecord), None
    split = data.splits[job.fold]
    try:
        state = method.state()
    except NotImplementedError as error:
        job.unstored = str(error)
    validation = Pairs(data.index.entries, run.path, split.validation, method.neighbours)
    per_dose = max(1, VALIDATION_SLICES // len(set(validation.doses)))
    pairs = [pair for some in by_dose(validation, per_dose).values() for pair in some]
    method.context.progress("validating", 0, 1)
    seed_globals(job.seed, 3)
    precision = method.choose_precision(pairs)
    job.validation_psnr = {
        "input": mean_psnr(lambda scan: scan.hu, pairs),
        "output": mean_psnr(partial(checked_denoise, method), pairs),
    }
    earlier = folder.weights.read_bytes() if folder.weights.exists() and folder.saved_step() else None
    if state is not None:
        seen = marks(data, (*split.train, *split.validation))
        seen.update(read_weights(folder.start)[0].seen if job.start_from else ())
        about = job.model_dump(include={"method", "variant", "seed", "settings"})
        write_weights(folder.weights, state, WeightsRecord(**about, seen=sorted(seen), precision=precision))
    if not job.costs and (state is None or folder.weights.read_bytes() != earlier):  # they may be another fit's
        shutil.rmtree(folder.output(0).parent, ignore_errors=True)
    job.facts, job.curve = method.context.facts, method.context.curve
    steps = int(job.facts["steps"]) if "steps" in job.facts else None
    job.fit_costs = Costs(steps=steps, parameters=method.parameters(), train_seconds=train_seconds, precision=precision)


def test(run: RunFolder, folder: JobFolder, job: JobRecord, method: Denoiser) -> None:
    """Write the outputs that are not yet there and the method's figures, and fill the job's costs and card in."""
    assert job.fit_costs is not None
    data, context, costs = run.read(DataRecord), method.context, job.fit_costs.model_copy()
    entries, tested = data.index.entries, data.splits[job.fold].test
    job.costs, job.fit_costs = costs, None
    if not tested:
        return
    scans, done, seconds = test_scans(data, job, method), 0, list[float]()
    for numbers in scans:
        context.progress("denoising", done, len(tested))
        done += len(numbers)
        if folder.output(numbers[-1]).exists() and numbers not in scans[-TIMED_AGAIN:]:
            continue
        given = with_neighbours(entries, numbers[0], numbers[-1], method.neighbours)
        slices_hu = [read_array(run.input(n)) if n in numbers else read_hu(entries[n].low, run.path) for n in given]
        scan = as_scan([entries[n] for n in given], slices_hu, run.path)
        seed_globals(job.seed, 4, numbers[0])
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
    job.card.labels += [f"{job.ranks} ranks"] * (job.ranks > 1)
    job.exhibits = _store_exhibits(run, folder, method, {number: entries[number] for number in tested})


def apply(run: RunFolder, folder: JobFolder, job: JobRecord, method: Denoiser) -> None:
    """Denoise the scans that have no reference."""
    applied = run.read(AppliedRecord)
    for number, about in enumerate(applied.scans):
        method.context.progress("applying", number, len(applied.scans))
        scan = Scan(read_array(run.applied_input(number)), about.spacing_mm, about.positions_mm, None, about.kernel)
        seed_globals(job.seed, 5, number)
        write_array(folder.applied(number), checked_denoise(method, scan))
    job.applied = applied.fingerprint
