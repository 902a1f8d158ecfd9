"""`ldct-bench report`: score what is not yet scored, and write the reports again."""

from collections.abc import Mapping, Sequence
from typing import get_args

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.names import as_list, listed
from ldct_bench.core.progress import Display
from ldct_bench.data.slice_names import find_slice
from ldct_bench.evaluation.reporting import write_reports
from ldct_bench.evaluation.results import Results
from ldct_bench.execution.devices import resolve_devices
from ldct_bench.reader_study.ratings import OnConflict, merged_ratings, store_ratings
from ldct_bench.registry.loading import load_plugin
from ldct_bench.store.bundle import is_bundle_file, unpacked_beside
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.pseudonyms import read_pseudonyms
from ldct_bench.store.records import DataRecord, ScoringRecord
from ldct_bench.workflows.configs.config import path_argument, resolve_config
from ldct_bench.workflows.configs.keywords import FilePath, FilePaths, NameList, code_files
from ldct_bench.workflows.pipeline.scoring import baseline_key, checked_metrics, score_on, what_to_score

MOST_ADDED_PAIRS = 40


def _viewer_pairs(run: RunFolder, names: Sequence[str]) -> list[int]:
    """Find the pairs of the slices that the user adds to the page's viewer."""
    if [name.lower() for name in names] == ["none"]:
        return []
    data, pseudonyms = run.read(DataRecord), read_pseudonyms(run)
    tested = {number: data.index.entries[number] for number in data.tested}
    numbers = sorted({number for name in names for number in find_slice(name, tested, pseudonyms)})
    if len(numbers) > MOST_ADDED_PAIRS:
        raise UsageError(
            f"those are {len(numbers)} slices, counting each dose: the page takes {MOST_ADDED_PAIRS} at most"
        )
    return numbers


def _without_pixels(results: Results, baseline: str | None, options: Mapping[str, object], display: Display) -> Results:
    """Write the reports from the scores as they are."""
    if name := next((name for name, value in options.items() if as_list(value) and name != "baseline"), None):
        flag = "protocol" if name == "protocols" else name.replace("_", "-")
        raise UsageError(f"{results.path} holds no pixels, which --{flag} needs: give it to a run that has them")
    if chosen := baseline_key(baseline, [job.key for job in results.jobs]):
        results.scoring.baseline, results.scoring.baseline_rule = chosen, "named by the user"
        results.folder.write(results.scoring)
    return Results(write_reports(results.folder, display, always=True))


def report(
    run: FilePath,
    *,
    rois: FilePath | None = None,
    masks: FilePath | None = None,
    protocols: NameList | None = None,
    metrics: NameList | None = None,
    cnr: NameList | None = None,
    sfrc_threshold: float | None = None,
    baseline: str | None = None,
    slices: NameList = (),
    ratings: FilePaths = (),
    on_conflict: OnConflict = "refuse",
    plugins: FilePaths | None = None,
    config: FilePath | None = None,
    device: str = "cpu",
    quiet: bool = False,
) -> Results:
    """Score what is not yet scored and write the reports again, as `ldct-bench report` does. Nothing is trained.

    Args:
        run: A run folder, or its `Results`; or a `FILE.zip` from `share`, whose reports go into `FILE-unpacked`.
        rois: Regions to score, as a CSV or TOML file; or `"auto"`, to pick them anew.
        masks: A folder of label maps to score in, as `SUBJECT.nii.gz` or `SUBJECT/liver.nii.gz`. `"none"` drops them.
        protocols: More windows to score under, such as `lung`.
        metrics: More metrics, such as `rmse`, `lpips`, `dists`, `sfrc` or `radiomics`. `"none"` drops them.
        cnr: A signal's region and a background's, for their contrast-to-noise ratio.
        sfrc_threshold: Score by sFRC at this share of Nyquist. By default `sfrc` takes 0.3168, or the run's last.
        baseline: The method that all are tested against.
        slices: Test slices for the page's viewer, such as `L506:3`. They replace those that were added before.
        ratings: CSV files that readers saved.
        on_conflict: If a file contradicts a stored grade and no time tells which is the later: `keep` or `replace` the
            stored one. If two files of one reader's name were begun apart: `merge` or `separate` them.
        plugins: The files that define the run's own metrics.
        config: A config file. Only its `plugins` and its `[define]` tables are used.
        device: Where to score: `cpu`, `auto` or `cuda`.
        quiet: Show no progress.

    Example:
        >>> results = ldct_bench.report("runs/first", protocols="lung", metrics="rmse")
    """
    if on_conflict not in get_args(OnConflict):
        raise unknown("on_conflict", str(on_conflict), get_args(OnConflict))
    rating_files = [path_argument(file, "ratings") for file in as_list(ratings)]
    path = path_argument(run, "run")
    results = Results(unpacked_beside(path) if is_bundle_file(path) else path)
    folder = results.folder
    keys = {"rois": rois, "masks": masks, "protocols": protocols, "metrics": metrics, "cnr": cnr, "baseline": baseline}
    resolved = resolve_config(None, keys | {"sfrc_threshold": sfrc_threshold, "plugins": code_files(plugins, config)})
    for file in resolved.code_files:
        load_plugin(file)
    with folder.locked(), Display(quiet) as display:
        if not results.has_pixels:
            options = keys | {"sfrc_threshold": sfrc_threshold, "slices": slices, "ratings": rating_files}
            return _without_pixels(results, baseline, options, display)
        devices = [] if device == "cpu" else resolve_devices(device, display.warn)
        chosen, before = baseline_key(baseline, [job.key for job in folder.jobs()]), folder.read(ScoringRecord)
        scoring = what_to_score(folder, resolved, read_pseudonyms(folder), chosen, checked_metrics(resolved), display)
        if names := listed(slices):
            scoring.viewer_pairs = _viewer_pairs(folder, names)
        merged = merged_ratings(folder, rating_files, on_conflict) if rating_files else None
        folder.write(scoring)
        try:
            score_on(folder, devices, display)
        except UsageError:  # a metric that fails must not fail every later report
            folder.write(before)
            raise
        if merged:
            store_ratings(folder, merged.ratings)
            display.say(merged.summary)
        return Results(write_reports(folder, display, always=True))
