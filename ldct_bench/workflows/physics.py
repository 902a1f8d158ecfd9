"""`ldct-bench physics`: which methods and doses to measure, each method's process, and the reports."""

import math
from collections.abc import Iterable, Mapping, Sequence

from pydantic import PositiveFloat, PositiveInt

from ldct_bench import registry
from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.names import canonical
from ldct_bench.core.progress import Display, duration
from ldct_bench.core.settings import Settings, validated
from ldct_bench.core.threads import physical_cores, stated_threads
from ldct_bench.data.index import distance_from_quarter, dose_label
from ldct_bench.evaluation.reporting import write_reports
from ldct_bench.evaluation.results import Results
from ldct_bench.evaluation.summary import Summary
from ldct_bench.execution.devices import resolve_devices
from ldct_bench.imaging.observers import LEAST_CROPS
from ldct_bench.imaging.phantoms import phantom_grid
from ldct_bench.registry.loading import load_plugin
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.phantom import PhantomResults
from ldct_bench.store.physics import PhysicsRecord
from ldct_bench.store.records import INPUT, JobRecord
from ldct_bench.task_quality.matching import match_run
from ldct_bench.task_quality.on_phantoms import Counts
from ldct_bench.task_quality.processes import Hardware, run_tasks, scratch_folder
from ldct_bench.task_quality.worker import anatomy_scans, simulation_task
from ldct_bench.workflows.configs.config import Names, path_argument
from ldct_bench.workflows.configs.keywords import DoseList, FilePath, FilePaths, NameList, code_files, config_keys
from ldct_bench.workflows.configs.tuned_file import read_config
from ldct_bench.workflows.pipeline.phantom_scans import PhantomPaths, RunMethods, measure_phantom_scans

CROPS = 800
REVISION = 1
"""Raise it with any change to the phantoms, their noise or the measures, so that no old one is paired with a new."""
# For the estimate, on two cores.
FIXED_SECONDS, ANALYSIS_SECONDS, SIMULATING_SECONDS_PER_PX = 30.0, 5.0, 1.2e-6
_PATHS = ("run", "phantom", "out", "series", "regions")


class _Options(Settings):
    """The arguments of `physics`."""

    methods: Names = ()
    doses: Names = ()
    crops: PositiveInt | None = None
    pixel_mm: PositiveFloat | None = None
    dataset: str | None = None
    cores: PositiveInt | None = None
    device: str = "auto"
    dry_run: bool = False


def _obstacle(job: JobRecord) -> str:
    """Say why a job's method cannot be measured; empty if it can."""
    if job.is_made_elsewhere:
        return "its images were made elsewhere"
    if job.unstored:
        return f"it was not stored, since {job.unstored}"
    if not (kind := registry.find_method(job.registered_name)):
        return "it is a plugin: name its file with --plugin"
    return registry.missing_requirement(kind) or ""


def _chosen_jobs(results: Results, names: Sequence[str]) -> tuple[list[JobRecord], list[str]]:
    """Choose the first fit of each control and named method, and note those that are left out of `all`."""
    summary = Summary(results)
    known = {canonical(key): summary.first_job(key) for key in summary.methods}
    asked = [canonical(name) for name in names]
    for name, spelled in zip(asked, names, strict=True):
        if name != "all" and name not in known:
            raise unknown(f"method fitted in {results.path}", spelled, summary.methods)
        if name != "all" and (obstacle := _obstacle(known[name])):
            raise UsageError(f"cannot measure {spelled}: {obstacle}")
    if INPUT not in known:
        raise UsageError(f"{results.path} has no finished run to measure: let `ldct-bench run` end first")
    jobs = [job for name, job in known.items() if job.card.control or name in asked or "all" in asked]
    obstacles = {job.key: obstacle for job in jobs if (obstacle := _obstacle(job))}
    notes = [f"{key} is left out: {obstacle}" for key, obstacle in obstacles.items()]
    return [job for job in jobs if job.key not in obstacles], notes


def _chosen_doses(record: PhysicsRecord, names: Sequence[str]) -> list[float]:
    levels = [level for level in record.match.levels if level.fraction < 1]
    if not names:
        return [min(levels, key=lambda level: distance_from_quarter(level.dose)).fraction]
    if any(level.dose is None for level in levels):
        raise UsageError("nothing states this data's dose, so there is no curve over doses: leave --doses out")
    doses = []
    for name in names:
        try:
            if name.lower() == "all":  # a single dose gets one on each side
                factors = [1] if len(levels) > 1 else [0.5, 1, 2]
                doses += [level.fraction * factor for level in levels for factor in factors]
            elif 0.001 <= float(name) < 1:
                doses.append(float(name))
            else:
                raise ValueError
        except ValueError:
            raise UsageError(f"the dose {name!r} is no fraction below 1: write 0.25 for a quarter, or all") from None
    return sorted({dose for dose in doses if dose < 1}, reverse=True)


def _doses_of(job: JobRecord, record: PhysicsRecord, doses: Sequence[float]) -> list[float]:
    """List a job's doses. The input is also measured at the normal dose and around the others, for its curve."""
    if job.key != INPUT:
        return list(doses)
    around = [max(doses) * 2, min(doses) / 2] if all(map(record.stated_dose, doses)) else []
    return sorted({1.0, *doses, *(dose for dose in around if dose < 1)}, reverse=True)


def _seconds(results: Results, record: PhysicsRecord, job: JobRecord, doses: Iterable[float]) -> float:
    """Estimate how long a job's measures take."""
    assert job.costs is not None
    slice_px = math.prod(results.data.index.entries[results.first_fold_test[0]].shape)
    phantom_px = Counts(record.crops).scans * math.prod(phantom_grid(record.match.scanner.pixel_mm).shape)
    simulating = SIMULATING_SECONDS_PER_PX * phantom_px if job.key == INPUT else 0
    slices = [phantom_px / slice_px + anatomy_scans(results, record.stated_dose(dose)) for dose in doses]
    return sum(ANALYSIS_SECONDS + simulating + count * (job.costs.seconds_per_slice or 0) for count in slices)


def _record(results: Results, crops: int | None, pixel_mm: float | None) -> PhysicsRecord:
    """Keep the folder's way of measuring unless another is asked for, so that measures of two days can be compared."""
    earlier, dataset = results.physics_record, results.data.index.selected
    same_way = earlier and (earlier.revision, earlier.dataset) == (REVISION, dataset)
    if earlier and same_way and pixel_mm in (None, earlier.match.scanner.pixel_mm):
        return earlier.model_copy(update={"crops": crops or earlier.crops})
    return PhysicsRecord(revision=REVISION, match=match_run(results, pixel_mm), crops=crops or CROPS, dataset=dataset)


def _introduce(
    results: Results, record: PhysicsRecord, doses: Sequence[float], seconds: float, display: Display
) -> None:
    labels = ", ".join(dose_label(record.stated_dose(dose)) for dose in doses)
    display.say(
        f"{Counts(record.crops).scans} phantom scans per method at {labels}. Estimate: about {duration(seconds)}."
    )
    notes = [f"with under {LEAST_CROPS} crops, no d′ is reported"] if record.crops < LEAST_CROPS else []
    if (earlier := results.physics_record) and earlier.stamp != record.stamp:
        notes.append("what was measured in another way before stays in the job folders, and leaves the reports")
    display.warn([*notes, *filter(None, [record.match.shortfall()])])


def _on_simulated_phantom(folder: RunFolder, options: _Options, machine: Hardware, display: Display) -> Results:
    whole = Results(folder.path)
    whole.require_reference("`physics` without --phantom")
    results = whole.of_dataset(options.dataset or (whole.physics_record and whole.physics_record.dataset) or None)
    jobs, notes = _chosen_jobs(results, options.methods or ["all"])
    display.step("matching the phantom's noise", 0, 1)
    record = _record(results, options.crops, options.pixel_mm)
    chosen = _chosen_doses(record, options.doses)
    missing = {
        job.key: [
            dose for dose in _doses_of(job, record, chosen) if not folder.job(job).physics(record.stamp, dose).exists()
        ]
        for job in jobs
    }
    waiting = [job for job in jobs if missing[job.key]]
    seconds = FIXED_SECONDS + sum(_seconds(results, record, job, missing[job.key]) for job in waiting)
    _introduce(results, record, chosen, seconds, display)
    display.warn(notes)
    if options.dry_run:
        return whole

    record.failures = {}
    folder.write(record)
    with scratch_folder(folder.path) as scratch:
        tasks = [simulation_task(folder, job, missing[job.key], machine.device, scratch) for job in waiting]
        record.failures = run_tasks(tasks, machine, scratch, display)
    folder.write(record)
    return Results(write_reports(folder, display, always=False))


def _refuse_options_of_the_other_phantom(arguments: Mapping[str, object]) -> None:
    def flags(*names: str) -> str:
        return " and ".join(f"--{name.replace('_', '-')}" for name in names if name in arguments)

    if "phantom" not in arguments:
        if "run" not in arguments:
            raise UsageError("name a run folder, or a folder of phantom scans with --phantom, or both")
        if unused := flags("out", "series", "regions"):
            raise UsageError(f"only scans of a phantom take {unused}: name their folder with --phantom")
    elif unused := flags("doses", "crops", "pixel_mm", "dataset"):
        raise UsageError(f"only the simulated phantom takes {unused}: with --phantom, the scans decide")
    elif "run" not in arguments and "methods" in arguments:
        raise UsageError("--methods chooses among a run's methods: name the run folder too")


def physics(
    run: FilePath | None = None,
    methods: NameList | None = None,
    *,
    phantom: FilePath | None = None,
    out: FilePath | None = None,
    series: FilePath | None = None,
    regions: FilePath | None = None,
    doses: DoseList | None = None,
    crops: int | None = None,
    pixel_mm: float | None = None,
    dataset: str | None = None,
    plugins: FilePaths | None = None,
    config: FilePath | None = None,
    cores: int | None = None,
    device: str = "auto",
    dry_run: bool = False,
    quiet: bool = False,
) -> Results | PhantomResults:
    """Measure noise, sharpness, HU and the finding of faint lesions, as `ldct-bench physics` does.

    Without `phantom`, a run's methods are measured on a simulated phantom. What is already measured is kept, and the
    run's reports are written again. With it, a scanner's reconstructions are compared on its own scans, beside the
    run's methods if a run is named. `measure_physics` is another name for it.

    Args:
        run: A run folder, or its `Results`.
        methods: By default, every fitted method. The controls are always measured.
        phantom: A folder with scans of one phantom, at one or more doses and by one or more reconstructions.
        out: The folder for the results of `phantom`. By default, `runs/phantom-` and the name of the scans' folder.
        series: A CSV file that says what each series of `phantom` is, in place of its headers.
        regions: A CSV file that says where the uniform slices and the inserts of `phantom` lie.
        doses: Fractions, or `"all"` for the curve over doses. By default, the run's dose nearest a quarter.
        crops: The least number of phantom crops with and without each insert. By default 800. A d′ needs 200.
        pixel_mm: The pixel size, for scans that do not state theirs.
        dataset: Which of an evaluation's data sets the phantom is matched to. By default the last used, or the first.
        plugins: The files that define the run's plugins. No code is ever taken from the run folder.
        config: A config file. Only its `plugins`, its `cores` and its `[define]` tables are used.
        cores: How many the methods may use. By default, all.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        dry_run: Show the time that it needs, or what it finds in `phantom`, and stop.
        quiet: Show no progress.

    Returns:
        The results, with the table as `.physics`. A method that failed is in `.physics_record.failures`.

    Example:
        >>> results = ldct_bench.physics("runs/first", "redcnn", doses=0.25, crops=200)
        >>> results = ldct_bench.physics(phantom="phantom-scans", out="runs/acr")
    """
    arguments = config_keys(locals(), without=["plugins"])
    _refuse_options_of_the_other_phantom(arguments)
    paths = {name: path_argument(arguments.pop(name), name) for name in _PATHS if name in arguments}
    if config and "cores" in (of_config := read_config(path_argument(config, "config"))):
        arguments.setdefault("cores", of_config["cores"])
    options = validated(_Options, arguments, "physics")
    folder = RunFolder.existing(paths.pop("run")) if "run" in paths else None
    device = resolve_devices(options.device, Display(quiet).warn)[0] if folder else "cpu"
    machine = Hardware(device, options.cores or stated_threads() or physical_cores())
    for file in code_files(plugins, config):
        load_plugin(file)
    if folder and "phantom" not in paths:
        with folder.locked(), Display(quiet) as display:
            return _on_simulated_phantom(folder, options, machine, display)
    with Display(quiet) as display:
        jobs, notes = _chosen_jobs(Results(folder.path), options.methods or ["all"]) if folder else ([], [])
        display.warn(notes)
        denoisers = RunMethods(folder, [job for job in jobs if not job.card.control], machine) if folder else None
        return measure_phantom_scans(PhantomPaths(**paths), denoisers, display, dry_run=options.dry_run)


measure_physics = physics
