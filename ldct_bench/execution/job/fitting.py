"""A job's first half: fit the method, store it, and prove that the stored one is the fitted one.

The method is handed training and validation pairs. It is never handed a test reference.
"""

import time
from collections.abc import Sequence, Set
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from ldct_bench import registry
from ldct_bench.core.scan import Image, Pair, Scan
from ldct_bench.data.index import Entry, Pairs, dose_label, with_neighbours
from ldct_bench.denoisers.denoiser import Context, Denoiser
from ldct_bench.denoisers.outputs import checked_denoise
from ldct_bench.denoisers.probe import rms_apart_hu
from ldct_bench.denoisers.seeding import seed_globals
from ldct_bench.denoisers.validation import mean_psnr, pairs_by_dose
from ldct_bench.execution import devices
from ldct_bench.registry.models import passes, restored_model
from ldct_bench.store import model_state
from ldct_bench.store.cards import method_card
from ldct_bench.store.folder import JobFolder, RunFolder
from ldct_bench.store.records import Costs, DataRecord, JobRecord
from ldct_bench.store.weights import WeightsRecord, read_header, read_weights, write_weights

VALIDATION_SLICES = 8
SAME_HU = 0.01
"""RMS, between the fitted method's output and the stored one's."""


def has_neighbour(entries: Sequence[Entry], number: int) -> bool:
    return len(with_neighbours(entries, number, number, 1)) > 1


def _without_neighbours_at(entries: Sequence[Entry], numbers: Set[int]) -> list[Entry]:
    """Return the entries, with the slices at `numbers` no longer anyone's neighbours."""
    return [replace(entry, follows=entry.follows and numbers.isdisjoint((n - 1, n))) for n, entry in enumerate(entries)]


def _training_pairs(run: RunFolder, job: JobRecord, method: Denoiser, read: set[str]) -> tuple[Pairs, Pairs]:
    """Return the training and validation pairs. A part's name goes into `read` once a pair of it is read."""
    data = run.read(DataRecord)
    entries, split = list(data.index.entries), data.splits[job.fold]
    train, validation = (
        [number for number in part if job.train_dose in ("all", f"{entries[number].dose or 0:g}")]
        for part in (split.train, split.validation)
    )
    # Neighbours never come from another part of the split, not even across a gap. A 3-D patch makes them targets too.
    outside = set(range(len(entries))) - set(split.train) if method.is_3d else {*split.validation, *split.test}
    to_validate, entries = (
        _without_neighbours_at(entries, {*split.train, *split.test}),
        _without_neighbours_at(entries, outside),
    )
    learns_from_neighbours = method.neighbours and method.needs_references and method.has_fit()
    if learns_from_neighbours and sum(has_neighbour(entries, number) for number in train) < len(train) / 2:
        # It would learn that its channels are copies of one slice, and then meet real neighbours in the test.
        method.sees_neighbours = False
        to_validate = entries = _without_neighbours_at(entries, set(range(len(entries))))
    validating = Pairs(to_validate, run.path, validation, method.neighbours, partial(read.add, "validation"))
    if not method.needs_references:
        unpaired = _unpaired(data, job)
        train += range(len(entries), len(entries) + len(unpaired))
        entries = [replace(entry, reference=entry.low) for entry in (*entries, *unpaired)]
        if method.neighbours:
            train = [number for number in train if has_neighbour(entries, number)]
        method.context.facts.update(training_slices=len(train), unpaired_slices=len(unpaired))
    training = Pairs(entries, run.path, train, method.neighbours, partial(read.add, "train"), method.is_3d)
    return training, validating


def _unpaired(data: DataRecord, job: JobRecord) -> list[Entry]:
    """Return the unpaired scans that the job was planned with.

    A job's fingerprint is that of the pairs, followed by that of those scans.
    """
    if not (planned := job.data_fingerprint[16:]):
        return []
    if planned != data.unpaired_fingerprint:
        raise RuntimeError("the --unpaired scans have changed since this job was planned. Run again")
    return data.unpaired


def fit(run: RunFolder, folder: JobFolder, job: JobRecord, method: Denoiser) -> float:
    """Fit the method, and return the seconds taken, with those of the processes whose checkpoints it resumed."""
    read: set[str] = set()
    if job.start_from:
        model_state.fill(method, *read_weights(folder.start), to_train=True)
        vars(method).pop("sees_neighbours", None)
    pairs = _training_pairs(run, job, method, read)
    started = time.perf_counter()
    method.fit(*pairs)
    job.fitted_on = sorted(read)
    checkpoints = method.context.checkpoints
    return time.perf_counter() - started + (checkpoints.earlier_seconds if checkpoints else 0)


def _output(method: Denoiser, pair: Pair) -> Image:
    scan = pair.around or pair.low
    seed_globals(method.context.seed, 3)
    name = f"a validation slice of {pair.subject or 'a phantom'}, {dose_label(scan.dose)}"
    return checked_denoise(method, scan, [name] * len(scan.hu))


def store_and_load(
    method: Denoiser, pairs: Sequence[Pair], file: Path, new_header: WeightsRecord
) -> tuple[Denoiser, list[Image]]:
    """Write the weights, and load them into a new method, which must give what the fitted one gives.

    Returns:
        The loaded method, and its outputs for `pairs`.

    Raises:
        NotStoredError: It gives something else. No weights are left behind.
    """
    expected, precision = [_output(method, pair) for pair in pairs], new_header.precision
    write_weights(file, *model_state.contents(method, new_header, pairs[0].low))
    context = Context(device=method.context.device, progress=method.context.progress, notes=method.context.notes)
    header, arrays = read_weights(file)
    with ExitStack() as failing:
        failing.callback(file.unlink)
        loaded, probe = restored_model(file, header, arrays, context), model_state.stored_probe(header, arrays)
        lacking = partial(model_state.unrestored_attributes, method, loaded, [*arrays, *header.attributes])
        try:
            is_proven = probe and passes(probe, loaded)
            method.as_written = loaded.as_written
            loaded.use_precision(precision)
            outputs = [_output(loaded, pair) for pair in pairs]
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise model_state.NotStoredError(lacking()) from error
        if not is_proven or not all(map(partial(_outputs_agree, method), pairs, expected, outputs)):
            raise model_state.NotStoredError(lacking())
        failing.pop_all()
    return loaded, outputs


def _outputs_agree(fitted: Denoiser, pair: Pair, expected_hu: Image, loaded_hu: Image) -> bool:
    """Tell whether the loaded method's output is the fitted one's.

    A method whose result varies from call to call is held to its own spread.
    """
    apart_hu = rms_apart_hu(loaded_hu, expected_hu)
    return apart_hu <= SAME_HU or apart_hu <= 2 * rms_apart_hu(_output(fitted, pair), expected_hu)


def _seen(data: DataRecord, folder: JobFolder, job: JobRecord, method: Denoiser) -> list[str]:
    seen = set(data.seen[job.fold])
    if not method.needs_references and _unpaired(data, job):
        seen.update(data.seen_unpaired)
    if job.tuning_trials:
        seen.update(data.seen_in_tuning)
    if job.start_from:
        seen.update(read_header(folder.start).seen)
    return sorted(seen)


def store(run: RunFolder, folder: JobFolder, job: JobRecord, method: Denoiser, train_seconds: float) -> Denoiser:
    """Write the weights, describe the fit in `job`, and return the method as it is stored."""
    data = run.read(DataRecord)
    entries, split = data.index.entries, data.splits[job.fold]
    validation = Pairs(entries, run.path, split.validation, method.neighbours)
    per_dose = pairs_by_dose(validation, max(1, VALIDATION_SLICES // len(set(validation.doses)))).values()
    pairs, proofs = [pair for dose_pairs in per_dose for pair in dose_pairs], [dose_pairs[0] for dose_pairs in per_dose]
    method.context.progress("validating", 0, 1)
    peak_mb = devices.peak_mb(method.context.device) - method.context.spare_bytes / 1e6
    if method.context.spare_bytes:
        devices.forget_peak(method.context.device)
    seed_globals(job.seed, 3)
    header = WeightsRecord(
        **job.model_dump(include={"method", "variant", "seed"}),
        settings=method.settings.model_dump(mode="json"),
        is_built_in=registry.is_built_in(type(method)),
        seen=_seen(data, folder, job, method),
        seen_is_complete=not job.start_from or read_header(folder.start).seen_is_complete,
        precision=method.choose_precision(pairs),
    )
    loaded, outputs = store_and_load(method, proofs, folder.weights, header)
    run.weights_of(job).stamp([folder.weights])

    known = {id(pair.around or pair.low): output for pair, output in zip(proofs, outputs, strict=True)}
    of_scan = {id(pair.around or pair.low): pair for pair in pairs}

    def denoised(scan: Scan) -> Image:
        return known[id(scan)] if id(scan) in known else _output(loaded, of_scan[id(scan)])

    job.validation_psnr = {"input": mean_psnr(lambda scan: scan.hu, pairs), "output": mean_psnr(denoised, pairs)}
    citation = job.card.weights_citation  # of the weights that a continued run began with
    job.card, job.facts, job.curve = (
        method_card(method, job.card.title, job),
        method.context.facts,
        method.context.curve,
    )
    if job.start_from and (start := read_header(folder.start).summary):
        origin, citation = start.card.provenance.replace("{}", "that model"), start.card.weights_citation
        job.origin = f"Its training started from another model's weights. {origin}".strip()
    job.card.departures += filter(None, [job.origin])
    job.card.weights_citation = citation
    if job.earlier_steps:
        job.card.departures.append(
            f"Its steps include {job.earlier_steps:,} of an earlier run, after which its optimiser, its schedule and "
            "any discriminator started anew."
        )
    job.card.subjects_unknown = not header.subjects_are_known
    job.fit_costs = Costs(
        steps=int(job.facts["steps"]) + job.earlier_steps if "steps" in job.facts else None,
        train_seconds=None if job.earlier_seconds is None else train_seconds + job.earlier_seconds,
        peak_memory_mb=peak_mb,
        precision=header.precision,
    )
    return loaded
