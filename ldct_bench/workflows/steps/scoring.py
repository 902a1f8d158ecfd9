"""What a run folder's scores cover: regions, protocols, baseline and study."""

from collections.abc import Iterable

from ldct_bench.core.errors import unknown
from ldct_bench.core.names import canonical
from ldct_bench.evaluation import regions
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.pseudonyms import Pseudonyms
from ldct_bench.store.records import DataRecord, ScoringRecord
from ldct_bench.workflows.steps.config import CommonConfig, RunConfig
from ldct_bench.workflows.steps.study_files import read_study, study_file


def baseline_key(name: str | None, keys: Iterable[str]) -> str | None:
    known = {canonical(key): key for key in keys}
    if name and canonical(name) not in known:
        raise unknown("baseline", name, known.values())
    return known[canonical(name)] if name else None


def what_to_score(run: RunFolder, config: CommonConfig, names: Pseudonyms, baseline: str | None) -> ScoringRecord:
    """What to score: what the folder had, with the regions, protocols and baseline that `config` adds."""
    data = run.read(DataRecord)
    scoring = run.read(ScoringRecord) if run.has(ScoringRecord) else regions.default_regions(run, data)
    if config.rois:
        scoring.regions = regions.users_regions(config.rois, data, names)
        scoring.region_rule = "Regions were given by the user."
    if isinstance(config, RunConfig) and config.study:
        scoring.study = read_study(study_file(config.study))
    paper = scoring.study and scoring.study.paper
    of_paper = [paper.protocol] if paper and not (paper.rows and all(row.protocol for row in paper.rows)) else []
    own = {entry.protocol for entry in data.index.entries}
    asked = dict.fromkeys((*scoring.protocols, *config.protocols, *of_paper))
    scoring.protocols = [protocol for protocol in asked if own != {protocol}]
    if baseline:
        scoring.baseline, scoring.baseline_rule = baseline, "named by the user"
    return scoring
