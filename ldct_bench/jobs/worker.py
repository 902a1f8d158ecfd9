"""One job, in a process of its own: `python -m ldct_bench.jobs.worker JOB_FOLDER SOURCE DEVICE`.

The method is handed training and validation pairs, and test inputs. It is never handed a test reference.
"""

import importlib
import json
import random
import statistics
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from ldct_bench.contract import registry
from ldct_bench.contract.denoiser import Context, Denoiser
from ldct_bench.contract.scan import Scan
from ldct_bench.data.index import Entry, Pairs, as_scan, dose_label, from_quarter
from ldct_bench.jobs import hardware
from ldct_bench.jobs.fitted import checked_denoise, restore
from ldct_bench.store.files import replacing, write_array, write_text
from ldct_bench.store.folder import JobFolder, RunFolder, read_array
from ldct_bench.store.records import AppliedRecord, Costs, DataRecord, JobRecord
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


def _size(method: Denoiser, variant: str) -> str:
    kind, ours = type(method), method.parameters()
    if not ours or not any(layer.keys() - {"training"} for layer in kind.presets.values()):
        return "full" if ours else ""
    full = kind(kind.configure(kind.variants.get(variant, {}))).parameters()
    return "full" if ours == full else "compact" if ours < full else "enlarged"


def _store_exhibits(run: RunFolder, folder: JobFolder, method: Denoiser, tested: dict[int, Entry]) -> dict[str, str]:
    dose = min((entry.dose for entry in tested.values()), key=from_quarter)
    (number,) = spread([number for number, entry in tested.items() if entry.dose == dose], 1)
    entry, captions = tested[number], {}
    where = f" Subject {entry.subject}, slice {entry.slice}, {dose_label(dose)}: the middle one of the test slices."
    for exhibit in method.exhibits(as_scan([entry], [read_array(run.input(number))], run.path)):
        for suffix in (".pdf", ".png"):
            with replacing(folder.exhibit(len(captions), suffix)) as temporary:
                exhibit.figure.savefig(temporary, dpi=180)
        captions[exhibit.name] = exhibit.caption + where * exhibit.shows_scan
    return captions


def fit_and_test(run: RunFolder, folder: JobFolder, job: JobRecord, method: Denoiser) -> None:
    """Fill `job` in, and write the weights and the outputs."""
    data, context = run.read(DataRecord), method.context
    entries, split = data.index.entries, data.splits[job.fold]
    train, validation = (
        Pairs([entries[n] for n in part if job.train_dose in ("all", f"{entries[n].dose or 0:g}")], run.path)
        for part in (split.train, split.validation)
    )
    started = time.perf_counter()
    method.fit(train, validation)
    train_seconds = time.perf_counter() - started
    try:
        with replacing(folder.weights) as temporary:
            save_file(method.state(), temporary)
    except NotImplementedError as error:
        job.unstored = str(error)
    job.validation_psnr = _validate(method, Pairs([entries[n] for n in split.validation], run.path))

    seconds: list[float] = []
    for numbers in _scans(entries, split.test, method.slicewise):
        context.progress("denoising", len(seconds), len(split.test))
        scan = as_scan([entries[n] for n in numbers], [read_array(run.input(n)) for n in numbers], run.path)
        started = time.perf_counter()
        output = checked_denoise(method, scan)  # a NumPy result means that a GPU has finished
        seconds += [(time.perf_counter() - started) / len(numbers)] * len(numbers)
        for number, hu in zip(numbers, output, strict=True):
            write_array(folder.output(number), hu)

    gpu_mb = hardware.peak_gpu_mb(context.device)
    job.costs = Costs(
        steps=int(context.facts["steps"]) if "steps" in context.facts else None,
        parameters=method.parameters(),
        train_seconds=train_seconds,
        seconds_per_slice=statistics.median(seconds),
        peak_memory_mb=gpu_mb or hardware.peak_resident_mb(),
        device=hardware.device_name(context.device if gpu_mb else "cpu"),
    )
    # After the peak is taken: counting needs more memory than denoising, and so does a full-size module.
    macs = method.macs(scan)
    job.costs.gmacs = None if macs is None else macs / len(scan.hu) / 1e9
    job.card = job.card.model_copy(
        update={"size": _size(method, job.variant), "labels": method.labels(), "departures": method.departures()}
    )
    job.facts, job.curve = context.facts, context.curve
    job.exhibits = _store_exhibits(run, folder, method, {number: entries[number] for number in split.test})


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
    else:
        importlib.import_module(source)
    # For plugins that draw from the global generators.
    random.seed(job.seed)
    np.random.seed(job.seed)  # noqa: NPY002
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(job.seed)

    if job.costs and not job.unstored:
        method = restore(job, folder, device)
        method.context.progress = ProgressFile(folder.progress)
    else:
        kind = registry.method(job.method)
        method = kind(kind.configure(job.settings), Context(job.seed, device, ProgressFile(folder.progress)))
        fit_and_test(run, folder, job, method)
        folder.write(job)
    if run.has(AppliedRecord):
        apply(run, folder, job, method)
    folder.write(job.model_copy(update={"status": "done"}))


def main(path: str, source: str, device: str) -> int:
    folder = JobFolder(Path(path))
    try:
        work(folder, source, device)
    except Exception as error:
        traceback.print_exc()
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        folder.write(folder.read().model_copy(update={"status": "failed", "cause": cause}))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
