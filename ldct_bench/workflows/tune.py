"""`ldct-bench tune`: the same number of trials for every method, judged on validation slices alone."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain, zip_longest
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ldct_bench.core.errors import UsageError
from ldct_bench.core.names import canonical
from ldct_bench.core.progress import Display
from ldct_bench.core.settings import nested, overlay
from ldct_bench.data.leakage import seen_in_tuning
from ldct_bench.data.seen import to_pass_on
from ldct_bench.denoisers.denoiser import Range
from ldct_bench.execution import devices, torchrun
from ldct_bench.execution.local import LocalExecutor
from ldct_bench.execution.resume import Reuse
from ldct_bench.registry.choices import choose
from ldct_bench.store.records import JobRecord
from ldct_bench.store.tables import write_table
from ldct_bench.store.weights import read_header
from ldct_bench.workflows.configs.config import RunConfig, resolve_config
from ldct_bench.workflows.configs.keywords import DoseList, FilePath, FilePaths, NameList, config_keys
from ldct_bench.workflows.configs.tuned_file import write_tuned
from ldct_bench.workflows.pipeline.fit_data import find_data, workspace
from ldct_bench.workflows.pipeline.methods import Method, plan_methods, settings_of, swept_settings
from ldct_bench.workflows.pipeline.run_folder import Workspace

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

RANDOM_TRIALS = 5


def _search_space(method: Method) -> dict[str, Range | Sequence[Any]]:
    """Return the settings to search, less those that a sweep has fixed."""
    swept = swept_settings(method.choice)
    return {key: values for key, values in method.choice.kind.search_space.items() if key not in swept}


def _distribution(choices: Range | Sequence[Any]) -> "BaseDistribution":
    from optuna import distributions

    if not isinstance(choices, Range):
        return distributions.CategoricalDistribution(choices)
    if isinstance(choices.low, int) and isinstance(choices.high, int):
        return distributions.IntDistribution(choices.low, choices.high, choices.log)
    return distributions.FloatDistribution(choices.low, choices.high, choices.log)


def _starting_values(method: Method) -> dict[str, Any]:
    try:
        return {path: reduce(getattr, path.split("."), method.settings) for path in _search_space(method)}
    except AttributeError as error:
        raise UsageError(f"{method.choice.key}'s search_space names no setting '{error.name}': fix the name") from None


def _trials(
    method: Method, count: int, config: RunConfig, work: Workspace, display: Display, rows: list[dict[str, Any]]
) -> Iterator[list[JobRecord]]:
    """Yield each trial's job if it has to be run, and then add its row.

    The first has the settings as they are. Each later one depends only on those before, so a rerun retraces them.
    """
    import optuna

    kind, space = method.choice.kind, {key: _distribution(values) for key, values in _search_space(method).items()}
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=config.seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for number in range(count):
        trial = study.ask(space) if number else None
        values = trial.params if trial else _starting_values(method)
        psnr = math.nan
        try:
            tried = replace(method, settings=kind.configure(method.settings.model_dump(), nested(values)))
        except UsageError as error:  # settings that do not go together cost a trial, as a failure does
            display.say(f"{kind.title}, trial {number + 1}: {error}")
        else:
            job, start = next(tried.jobs(config, work.fingerprints))
            job.variant, job.card.title = (
                f"{job.variant}trial{number + 1}",
                f"{job.card.title}, trial {number + 1}",
            )
            yield Reuse(work.run, [job]).enqueue([(job, start)])
            if (job := work.run.job(job).read()).status == "done":
                psnr = job.validation_psnr["output"]
        if trial and math.isfinite(psnr):
            study.tell(trial, psnr)
        elif trial:
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
        rows.append({"method": method.choice.key, "trial": number + 1, "psnr": psnr, "values": values})


def _public_subjects(work: Workspace) -> list[str]:
    """Return the subjects that methods learn from; none if they are private, or if one subject is cut into blocks."""
    index, split = work.data.index, work.data.splits[0]
    fitted = {*split.subjects(index, "train"), *split.subjects(index, "validation")}
    return [name for name in index.subjects if name in fitted and index.public and len(index.subjects) > 1]


def _write_config(
    best: dict[str, dict[str, Any]], trials: int, config: RunConfig, methods: Sequence[Method], work: Workspace
) -> Path:
    """Write `config` with each method's `best` settings, and with what the tuning has seen."""
    seen = {*work.data.seen[0], *(work.data.seen_unpaired if config.unpaired else ()), *work.data.seen_in_tuning}
    seen.update(entry for method in methods if method.start_from for entry in read_header(method.start_from).seen)
    tuned: dict[str, dict[str, Any]] = {
        key: {"trials": earlier.trials, "seen": " ".join(to_pass_on(seen_in_tuning(earlier.seen, earlier.subjects)))}
        for key, earlier in config.tuned.items()
    }
    tuning = {"trials": trials, "subjects": _public_subjects(work), "seen": " ".join(to_pass_on(seen))}
    values = config.model_dump(mode="json", exclude_defaults=True, exclude={"out", "device", "tuned"})
    values = overlay(values, {"settings": best, "tuned": tuned | dict.fromkeys(best, tuning)})
    typed_settings = {key: settings_of(choose(key), config).model_dump() for key in config.settings}
    return write_tuned(work.run.path, values, typed_settings, public=work.data.index.public)


def tune(
    methods: NameList | None = None,
    *,
    trials: int = 10,
    data: FilePath | None = None,
    out: FilePath | None = None,
    config: FilePath | None = None,
    preset: str | None = None,
    study: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    test_subjects: NameList | None = None,
    validation_subjects: NameList | None = None,
    validation_from_training: bool | None = None,
    train_pairs: int | None = None,
    validation_pairs: int | None = None,
    test_slices: int | None = None,
    train_doses: DoseList | None = None,
    keep_suspect_pairs: bool | None = None,
    unpaired: FilePath | None = None,
    start_from: FilePaths | None = None,
    continue_from: FilePath | None = None,
    tuned: Mapping[str, Mapping[str, Any]] | None = None,
    dataset: Mapping[str, Any] | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    plugins: FilePaths | None = None,
    definitions: FilePaths | None = None,
    outputs: Mapping[str, FilePath] | None = None,
    apply_to: FilePath | None = None,
    rois: FilePath | None = None,
    masks: FilePath | None = None,
    protocols: NameList | None = None,
    metrics: NameList | None = None,
    cnr: NameList | None = None,
    sfrc_threshold: float | None = None,
    baseline: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    cores: int | None = None,
    executor: str | None = None,
    slurm: Mapping[str, Any] | None = None,
    checkpoint_seconds: float | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Search each method's settings on validation slices, and write tuned.toml for `run`. The same call resumes it.

    It takes the arguments of `run`. Those that bear on the test alone, such as `metrics`, go into tuned.toml.

    Args:
        trials: Per method. The first has the untuned settings, and the others come from its `search_space`.

    Returns:
        A row per trial. `.attrs["config"]` is the path of tuned.toml.

    Example:
        >>> trials = ldct_bench.tune("redcnn", data="scans", trials=2, steps=200)
        >>> results = ldct_bench.run(config=trials.attrs["config"])
    """
    resolved = resolve_config(config, config_keys(locals(), without=["trials"]))
    try:
        import optuna  # noqa: F401
        import tomli_w  # noqa: F401
    except ImportError:
        raise UsageError("tuning needs the `tune` extra: run `pip install optuna tomli-w`") from None
    if not isinstance(trials, Integral) or trials < 1:
        raise UsageError(f"trials = {trials!r}: tuning takes a whole number of trials, at least one")
    if resolved.folds > 1 or len(resolved.train_doses) > 1:
        raise UsageError("tuning takes one split and one training dose: drop --folds and --train-doses")
    if resolved.executor != "local" or torchrun.ranks() > 1:
        raise UsageError("each trial of `tune` follows from the last, in one process: run it inside one cluster job")
    if resolved.continue_from:
        raise UsageError("`tune` does not continue a run: `export` its weights, and give them as --start-from")
    planned, warnings = plan_methods(resolved)
    searched = [method for method in planned if _starting_values(method)]
    if not searched:
        raise UsageError("none of these methods has a search_space: declare one, or name a network")
    warnings += [
        f"{method.choice.key} has no search_space, and stays as it is"
        for method in planned
        if method not in searched and not method.choice.kind.control
    ]
    device = devices.resolve_devices(resolved.device, Display(quiet).warn)[0]

    with Display(quiet) as display:
        fit_data = find_data(resolved, searched, display, tuning=True)
    with Display(quiet) as display, workspace(fit_data, resolved, device, display, tuning=True) as work:
        display.warn(warnings)
        rows: list[list[dict[str, Any]]] = [[] for _ in fit_data.methods]
        searches = [
            _trials(method, trials, resolved, work, display, method_rows)
            for method, method_rows in zip(fit_data.methods, rows, strict=True)
        ]
        executor = LocalExecutor([device], resolved.checkpoint_seconds, resolved.usable_cores)
        for next_trials in zip_longest(*searches, fillvalue=list[JobRecord]()):  # of all methods, side by side
            executor.execute(work.run, list(chain(*next_trials)), display)
        table = pd.DataFrame(list(chain(*rows)))
        write_table(
            work.run.path / "trials.csv",
            pd.concat([table.drop(columns="values"), pd.json_normalize(list(table["values"]))], axis=1),
        )
        if hopeless := [str(key) for key, psnr in table.groupby("method")["psnr"] if psnr.isna().all()]:
            raise UsageError(f"every trial of {hopeless[0]} failed: see the logs in {work.run.path / 'jobs'}")
        best = table.loc[table.groupby("method")["psnr"].idxmax()]
        best_settings = {
            canonical(key): nested(values) for key, values in zip(best["method"], best["values"], strict=True)
        }
        path = _write_config(best_settings, int(trials), resolved, planned, work)
    table.attrs["config"] = path
    return table
