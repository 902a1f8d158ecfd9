"""From planned jobs to reports. This is the one evaluation: `run` and `evaluate` both end in it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ldct_bench.core.errors import UsageError
from ldct_bench.core.names import canonical
from ldct_bench.core.progress import Display
from ldct_bench.data.index import dose_label
from ldct_bench.data.io.slices import Slice
from ldct_bench.data.patient_scans import Reconstruction
from ldct_bench.data.survey import array_settings, survey_path
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.evaluation import outside
from ldct_bench.evaluation.lesion_sites import choose_lesion_sites
from ldct_bench.evaluation.reporting import write_reports
from ldct_bench.execution import slurm, torchrun
from ldct_bench.execution.devices import resolve_devices
from ldct_bench.execution.local import LocalExecutor
from ldct_bench.execution.resume import Reuse
from ldct_bench.metrics.metric import MetricCard
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import DataRecord, JobRecord
from ldct_bench.store.results import Results
from ldct_bench.workflows.configs.config import CommonConfig
from ldct_bench.workflows.pipeline import staging
from ldct_bench.workflows.pipeline.estimate import Plan, estimate, show
from ldct_bench.workflows.pipeline.run_folder import Workspace
from ldct_bench.workflows.pipeline.scoring import baseline_key, checked_metrics, score_on, what_to_score


def choose_devices(
    config: CommonConfig, kinds: Sequence[type[Denoiser]], display: Display, *, submitting: bool = True
) -> list[str]:
    """Return the devices to run on. There are none for a cluster, whose nodes have their own."""
    if config.executor == "local":
        return resolve_devices(config.device, display.warn)
    if torchrun.ranks() > 1 or config.device not in ("auto", "cpu", "cuda"):
        raise UsageError("SLURM gives each job one device of its choice: use auto, cpu or cuda, and no torchrun")
    slurm.check(kinds, (config.out or Path()).absolute(), submitting=submitting)
    return []


@dataclass(frozen=True)
class ExtraInputs:
    """What is taken in beside pairs and methods, found and checked."""

    to_apply: list[list[Slice]] | None
    elsewhere: dict[str, tuple[Path, list[Slice]]]
    baseline: str | None
    metrics: dict[str, MetricCard]
    reconstructions: Mapping[str, Reconstruction]

    @classmethod
    def of(
        cls, config: CommonConfig, keys: Iterable[str], reconstructions: Mapping[str, Reconstruction] | None = None
    ) -> "ExtraInputs":
        keys, reconstructions = [*keys, *config.outputs], reconstructions or {}
        for name in reconstructions:
            outside.check_name("a reconstruction", name)
            if canonical(name) in map(canonical, keys):
                raise UsageError(f"both a reconstruction and another method are called {name}: rename one")
            keys.append(name)
        arrays = array_settings(config.dataset)
        to_apply = survey_path(config.apply_to, arrays).series() if config.apply_to else None
        elsewhere = {name: (path, outside.find_outputs(name, path, arrays)) for name, path in config.outputs.items()}
        earlier = [job.key for job in RunFolder(config.out).jobs()] if config.out else []
        metrics = checked_metrics(config, RunFolder(config.out) if config.out else None)
        return cls(to_apply, elsewhere, baseline_key(config.baseline, [*keys, *earlier]), metrics, reconstructions)

    def matched(self, data: DataRecord, data_folder: Path) -> dict[str, dict[int, Slice]]:
        of_scanner = {
            name: outside.reconstructed_outputs(data, data_folder, reconstruction)
            for name, reconstruction in self.reconstructions.items()
        }
        return of_scanner | {
            name: outside.match_outputs(data, data_folder, *path_and_slices)
            for name, path_and_slices in self.elsewhere.items()
        }


def announce_data(data: DataRecord, notes: Sequence[str], display: Display) -> None:
    for dataset in data.datasets:
        dataset_data = data.only(dataset)
        subjects = dataset_data.splits[0].subjects(dataset_data.index, "test")
        who = ", ".join(subjects) if len(subjects) <= 5 else f"{len(subjects)} subjects"
        title = dataset.title if dataset.title.startswith(dataset.name) else f"{dataset.name}: {dataset.title}"
        what = "pairs" if data.index.has_reference else "slices"
        display.say(f"{title}; testing {len(dataset_data.tested)} {what} of {who}")
    if not data.is_evaluation:
        index = data.index
        display.say(f"{index.title}: {len(index.entries)} pairs, {', '.join(map(dose_label, index.doses))}")
    display.warn(notes)


def _refuse_changing(work: Workspace, jobs: Sequence[JobRecord]) -> None:
    names = [old.name for old in Reuse(work.run, jobs).outdated] if work.submitted else []
    if stale := {name: work.submitted[name] for name in names if name in work.submitted}:
        fix = slurm.how_to_cancel(stale)
        raise UsageError(f"{next(iter(stale))} is in SLURM with other settings or code: wait for it, or run `{fix}`")


def execute_jobs(
    work: Workspace,
    planned: Sequence[tuple[JobRecord, Path | None]],
    extras: ExtraInputs,
    config: CommonConfig,
    devices: Sequence[str],
    display: Display,
    *,
    warnings: Sequence[str],
    group: torchrun.RankGroup | None = None,
    default_baseline: tuple[str, str] | None = None,
) -> Results:
    """Run the jobs that are not done, score them, and write the reports.

    Args:
        planned: Each job, with the weights that it is given.
        default_baseline: A key, and the rule that chose it, where there is no validation to choose by.
    """
    run, jobs = work.run, [job for job, _ in planned]
    _refuse_changing(work, jobs)
    matched = extras.matched(work.data, run.path)
    scoring = what_to_score(run, config, work.pseudonyms, extras.baseline, extras.metrics, display)
    if default_baseline and not scoring.baseline:
        scoring.baseline, scoring.baseline_rule = default_baseline
    if scoring.lesion_sites is None:
        scoring.lesion_sites = choose_lesion_sites(run, work.data)
    run.write(scoring)
    for name, slices in matched.items():
        card = outside.card_of(name, extras.reconstructions.get(name))
        outside.store_outputs(run, work.data, card, slices, work.fingerprints.paired)
    if extras.to_apply:
        staging.stage_applied(run, extras.to_apply, in_use=bool(work.submitted))

    announce_data(work.data, [*warnings, *work.notes], display)
    plan = Plan(run, work.data, jobs, devices)
    show(plan, estimate(plan, timed={}), display, with_times=False)
    waiting = [job for job in jobs if job.name in work.submitted]
    waiting += plan.reuse.enqueue([(job, weights) for job, weights in planned if job.name not in work.submitted])
    if devices:
        LocalExecutor(devices, config.checkpoint_seconds, config.usable_cores, group).execute(run, waiting, display)
    else:
        cluster = slurm.SlurmExecutor(
            config.slurm, config.device, config.checkpoint_seconds, config.job_threads(), work.submitted
        )
        cluster.execute(run, waiting, display)
    score_on(run, devices, display)
    return write_reports(run, display, always=False)
