"""`ldct-bench run`: fit each method on a data set's split, and then evaluate the stored weights."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ldct_bench.core.held_files import temporary_folder
from ldct_bench.core.progress import Display
from ldct_bench.evaluation.masks import match_masks
from ldct_bench.evaluation.results import Results
from ldct_bench.execution import torchrun
from ldct_bench.workflows.configs import continuing
from ldct_bench.workflows.configs.config import resolve_config
from ldct_bench.workflows.configs.keywords import DoseList, FilePath, FilePaths, NameList, config_keys
from ldct_bench.workflows.pipeline.estimate import Plan, estimate, show, timings
from ldct_bench.workflows.pipeline.fit_data import check_data, find_data, workspace
from ldct_bench.workflows.pipeline.jobs import ExtraInputs, announce_data, choose_devices, execute_jobs
from ldct_bench.workflows.pipeline.methods import plan_methods
from ldct_bench.workflows.pipeline.run_folder import new_or_existing_run


def run(
    methods: NameList | None = None,
    *,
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
) -> Results:
    """Fit, score and report on methods, as `ldct-bench run` does. The same call again resumes it.

    Each keyword but `config` and `quiet` is a key of a config file. None leaves it to that file, or to its default.
    Under `torchrun`, it returns on rank 0 alone. The other ranks exit when the run ends.

    Args:
        methods: Their names; or `"all"`, which is the default; or `"extended"` for more baselines.
        data: A folder or CSV manifest of paired scans. By default, simulated scans.
        out: The run folder. By default one under runs/, named after the data and the settings.
        config: A TOML file, which the other arguments override.
        preset: `quick` (default), `standard` or `published`.
        study: One that `studies` lists, or the path of your own .toml file.
        steps: Training steps for every network. By default, the preset's.
        seed: The first training seed. By default, 0.
        seeds: Repeat every method with this many seeds.
        folds: Cross-validate by subject, in this many folds.
        test_subjects: The subjects to test on.
        validation_subjects: The subjects to validate on.
        validation_from_training: Train on all subjects that are not tested, and validate on a tenth of their slices.
        train_pairs: Train on at most so many slices, drawn at random.
        validation_pairs: Validate on at most so many.
        test_slices: Test on at most so many.
        train_doses: Fit once per entry, such as `[0.5, 0.25, "all"]`. By default, once for all doses.
        keep_suspect_pairs: Run although some pairs look identical, mismatched, a slice apart, swapped or copied.
        unpaired: Low-dose scans, for methods that train without references.
        start_from: Weights files or `hub:NAME`, from which their networks start.
        continue_from: An earlier run, whose networks train on from their weights, on its data and split.
        tuned: What `tune` has recorded about each method's tuning. It usually comes with `config`.
        dataset: How to read or simulate the data, such as `{"kernel": "D45"}` or `{"hu_scale": (2000, -1000)}`.
        settings: Each method's own, by its name, such as `{"redcnn": {"channels": 64}}`.
        plugins: Python files that register methods or metrics.
        definitions: More config files, for their `[define]` tables.
        outputs: By name, folders of test slices that another program has denoised.
        apply_to: Low-dose scans with no reference, on which to show every method.
        rois: Regions to score, as a CSV or TOML file; or `"auto"`, to pick them anew.
        masks: A folder of label maps to score in, as `SUBJECT.nii.gz` or `SUBJECT/liver.nii.gz`. `"none"` drops them.
        protocols: More windows to score under, such as `lung`.
        metrics: More metrics, such as `rmse`, `lpips`, `dists`, `sfrc` or `radiomics`.
        cnr: A signal's region and a background's, for their contrast-to-noise ratio.
        sfrc_threshold: Score by sFRC at this share of Nyquist. By default `sfrc` takes 0.3168, or the run's last.
        baseline: The method that all are tested against. By default, the best on validation.
        device: `auto` (default), `cpu`, `cuda` for all GPUs, or some of them, such as `cuda:0,2`.
        threads: Per job. By default one under `quick`, and otherwise the cores, up to 8.
        cores: How many the run may use. By default, all.
        executor: `local` (default), or `slurm` to submit each job to a cluster.
        slurm: The keys of a config file's `[slurm]` table.
        checkpoint_seconds: How often a training saves its state. By default, 10.
        quiet: Show no progress.

    Returns:
        The run's results. A job that failed is in `.failed`, and raises nothing.

    Raises:
        UsageError: The settings or the data are bad. Nothing has then been trained.

    Example:
        >>> results = ldct_bench.run(["redcnn", "nlm"], data="scans", steps=200, out="runs/first")
        >>> ranking = results.table()
    """
    resolved = resolve_config(config, config_keys(locals()))
    with torchrun.leading(resolved.device, Display(quiet).warn) as group, Display(quiet) as display:
        planned, warnings = plan_methods(resolved)
        kinds = [method.choice.kind for method in planned]
        is_rank = group and resolved.executor == "local"
        devices = [group.device] if group and is_rank else choose_devices(resolved, kinds, display)
        extras = ExtraInputs.of(resolved, [key for method in planned for key in method.keys(resolved)])
        fit_data = find_data(resolved, planned, display)
        with workspace(fit_data, resolved, next(iter(devices), "cpu"), display) as work:
            jobs = [job for method in fit_data.methods for job in method.jobs(resolved, work.fingerprints)]
            if resolved.continue_from:
                continuing.take_over_regions(resolved.continue_from, work.run)
            return Results(execute_jobs(work, jobs, extras, resolved, devices, display, warnings=warnings, group=group))


def dry_run(
    methods: NameList | None = None,
    *,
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
    """Show what `run` would do with the same arguments, or refuse what it would refuse. Nothing is written.

    Returns:
        A row per job, with its `state`, `steps`, and the `seconds`, `bytes` of disk and `memory_bytes` that it needs.
        `.attrs` has those three for the whole run.

    Example:
        >>> jobs = ldct_bench.dry_run("redcnn", data="scans", seeds=3)
    """
    resolved = resolve_config(config, config_keys(locals()))
    planned, warnings = plan_methods(resolved)
    devices = choose_devices(resolved, [method.choice.kind for method in planned], Display(quiet), submitting=False)
    extras = ExtraInputs.of(resolved, [key for method in planned for key in method.keys(resolved)])
    with Display(quiet) as display, temporary_folder() as scratch:
        fit_data = find_data(resolved, planned, display)
        run = new_or_existing_run(fit_data.path)
        checked = check_data(fit_data, resolved, run, scratch, display)
        extras.matched(checked.data, scratch)
        if resolved.masks_folder:
            match_masks(resolved.masks_folder, checked.data, checked.pseudonyms, scratch, lambda _: "", display)
        jobs = [job for method in fit_data.methods for job, _ in method.jobs(resolved, checked.fingerprints)]
        plan = Plan(run, checked.data, jobs, devices)
        announce_data(checked.data, [*warnings, *checked.notes], display)
        display.step("timing the methods", 0, 1)
        table = estimate(plan, timings(plan, scratch))
        show(plan, table, display, with_times=True)
    return table
