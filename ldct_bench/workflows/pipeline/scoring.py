"""What a run folder's scores cover: regions, protocols, metrics, baseline and study."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from ldct_bench import registry
from ldct_bench.core.errors import UsageError, first_line, unknown
from ldct_bench.core.names import canonical
from ldct_bench.core.progress import Display
from ldct_bench.evaluation import added_metrics, regions
from ldct_bench.evaluation.masks import match_masks
from ldct_bench.evaluation.score_table import score_run
from ldct_bench.metrics.metric import MetricCard
from ldct_bench.metrics.optional import CNR, SFRC, SFRC_NAMES, AddedSFRC
from ldct_bench.metrics.radiomics import RADIOMICS
from ldct_bench.metrics.scores import METRICS
from ldct_bench.metrics.sfrc import CT_THRESHOLD
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.masks import read_masks, write_masks
from ldct_bench.store.pseudonyms import Pseudonyms
from ldct_bench.store.records import DataRecord, ScoringRecord
from ldct_bench.workflows.configs.config import CommonConfig, RunConfig
from ldct_bench.workflows.configs.study_files import read_study, study_file


def baseline_key(name: str | None, keys: Iterable[str]) -> str | None:
    known = {canonical(key): key for key in keys}
    if name and canonical(name) not in known:
        raise unknown("baseline", name, known.values())
    return known[canonical(name)] if name else None


def checked_metrics(config: CommonConfig, run: RunFolder | None = None) -> dict[str, MetricCard]:
    """Return the metrics that `config` adds to the seven, each tried out.

    `run` is about to get jobs, which need the metrics that it already has too.
    """
    known, cards = {canonical(kind.name): kind for kind in registry.metrics()}, {}
    known[canonical(AddedSFRC.name)] = SFRC  # the two come together
    names = [canonical(name) for name in config.metrics]
    for stated_name, name in zip(config.metrics, names, strict=True):
        if name == CNR and not config.cnr:
            raise UsageError("CNR needs its two regions: give --cnr SIGNAL,BACKGROUND")
        if name not in (*known, *METRICS, CNR, RADIOMICS, registry.NO_METRICS):
            refusal = unknown("metric", stated_name, [*METRICS, *known, RADIOMICS])
            raise UsageError("; ".join([*registry.broken.values(), str(refusal)]))
        if name == RADIOMICS:
            cards[name] = added_metrics.probed_card(name)
        elif kind := known.get(name):
            cards[kind.name] = added_metrics.probed_card(kind.name)
    kept = (
        run.read(ScoringRecord).metrics if run and run.has(ScoringRecord) and registry.NO_METRICS not in names else {}
    )
    return {name: added_metrics.probed_card(name) for name in kept if name not in (CNR, *SFRC_NAMES, *cards)} | cards


def _with_masks(
    run: RunFolder, scoring: ScoringRecord, config: CommonConfig, names: Pseudonyms, display: Display
) -> None:
    if config.masks_folder:
        data, store = run.read(DataRecord), partial(write_masks, run)
        scoring.masks, scoring.mask_hashes = match_masks(config.masks_folder, data, names, run.path, store, display)
    elif config.masks:
        scoring.masks, scoring.mask_hashes = [], {}
    boxes = {region.name.casefold() for slice_regions in scoring.regions.values() for region in slice_regions}
    if twice := next((name for name in scoring.masks if name.casefold() in boxes), None):
        raise UsageError(f"both a mask and a box are called {twice!r}: rename the mask, or give other boxes as --rois")


def _region_names(run: RunFolder, scoring: ScoringRecord, number: int) -> set[str]:
    return {region.name for region in scoring.regions.get(number, ())} | read_masks(run, scoring, number).keys()


def _with_metrics(
    run: RunFolder, scoring: ScoringRecord, config: CommonConfig, added: Mapping[str, MetricCard]
) -> None:
    if registry.NO_METRICS in map(canonical, config.metrics):
        scoring.metrics, scoring.cnr_regions, scoring.sfrc_threshold = {}, None, None
    # An edited plugin scores every job anew, and not only those that come after the edit.
    plugins = {kind.name for kind in registry.metrics() if not registry.is_built_in(kind)} - added.keys()
    loaded = {name: added_metrics.probed_card(name) for name in scoring.metrics if name in plugins}
    scoring.metrics = scoring.metrics | loaded | dict(added)
    if config.sfrc_threshold or SFRC.name in added:
        scoring.sfrc_threshold = config.sfrc_threshold or scoring.sfrc_threshold or CT_THRESHOLD
    _with_cnr_regions(run, scoring, config)
    scoring.metrics |= {name: metric.configured_card() for name, metric in added_metrics.configured(scoring).items()}


def _with_cnr_regions(run: RunFolder, scoring: ScoringRecord, config: CommonConfig) -> None:
    if not (asked := config.cnr or scoring.cnr_regions):
        return
    boxes = [region.name for slice_regions in scoring.regions.values() for region in slice_regions]
    names = {name.casefold(): name for name in (*boxes, *scoring.masks)}
    if stray := next((name for name in asked if name.casefold() not in names), None):
        drop = "" if config.cnr else ", as --cnr; or give --metrics none"
        raise UsageError(f"{unknown('region for CNR', stray, names.values())}{drop}")
    signal, background = scoring.cnr_regions = names[asked[0].casefold()], names[asked[1].casefold()]
    numbers = (*scoring.regions, *scoring.mask_hashes)
    if not any({signal, background} <= _region_names(run, scoring, number) for number in numbers):
        raise UsageError(f"no test slice has both the regions {signal!r} and {background!r}: name two of one slice")


def refuse_scoring(config: CommonConfig) -> None:
    """Refuse the settings that ask for scores, for scans that have no reference."""
    flags = {"--metrics": config.metrics, "--protocol": config.protocols, "--masks": config.masks, "--cnr": config.cnr}
    if flag := next(
        (flag for flag, value in (flags | {"--sfrc-threshold": config.sfrc_threshold}).items() if value), None
    ):
        raise UsageError(f"{flag} is for scores, and scans without a reference get none: leave it out")


def what_to_score(
    run: RunFolder,
    config: CommonConfig,
    names: Pseudonyms,
    baseline: str | None,
    metrics: Mapping[str, MetricCard],
    display: Display,
) -> ScoringRecord:
    """Return what the folder had, with the regions, masks, protocols, metrics and baseline that `config` adds."""
    data = run.read(DataRecord)
    if not data.index.has_reference:
        refuse_scoring(config)
    scoring = run.read(ScoringRecord) if run.has(ScoringRecord) else regions.default_regions(run, data)
    if config.rois and not config.rois_file:
        picked = regions.default_regions(run, data)
        scoring.regions, scoring.region_rule = picked.regions, picked.region_rule
    elif config.rois:
        scoring.regions = regions.users_regions(config.rois, data, names)
        scoring.region_rule = "Regions were given by the user."
    _with_masks(run, scoring, config, names, display)
    if isinstance(config, RunConfig) and config.study:
        scoring.study = read_study(study_file(config.study))
    paper = scoring.study and scoring.study.paper
    of_paper = [paper.protocol] if paper and not (paper.rows and all(row.protocol for row in paper.rows)) else []
    data_protocols = {entry.protocol for entry in data.index.entries}
    asked = dict.fromkeys((*scoring.protocols, *config.protocols, *of_paper))
    scoring.protocols = [protocol for protocol in asked if data_protocols != {protocol}]
    _with_metrics(run, scoring, config, metrics)
    if baseline:
        scoring.baseline, scoring.baseline_rule = baseline, "named by the user"
    return scoring


def score_on(run: RunFolder, devices: Sequence[str], display: Display) -> None:
    """Score the run, on a GPU if it has one with float64.

    That may have filled up since it was chosen, which must not cost the report.
    """
    if devices and devices[0].startswith("cuda"):
        try:
            return score_run(run, display.step, devices[0])
        except RuntimeError as error:
            display.warn([f"scoring goes on on the CPU, since {devices[0]} failed: {first_line(error)}"])
    return score_run(run, display.step)
