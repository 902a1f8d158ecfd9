"""The concordance of a class of radiomic features with the reference, as a column."""

from dataclasses import dataclass
from functools import lru_cache

from ldct_bench.core.citation import Citation
from ldct_bench.core.names import counted
from ldct_bench.evaluation.radiomic_concordance import concordance
from ldct_bench.evaluation.selection import Pick, report_command
from ldct_bench.evaluation.summary import Block, Summary
from ldct_bench.metrics.radiomics import CLASSES, IBSI, RADIOMICS

from ..prose.methodology import cite
from .kinds import value_cell
from .quantity import HIGHEST, Place, Quantity, Reading

_concordance = lru_cache(maxsize=64)(concordance)


@dataclass(frozen=True)
class Concordance(Quantity):
    """Named `radiomics:CLASS`. For whole slices it pools all regions, as the report does."""

    varies_with, ranks_input = "region", True

    @classmethod
    def offered(cls, run: Summary) -> list["Concordance"]:
        return [cls(f"{RADIOMICS}:{name}", f"{kind.title} CCC", "", HIGHEST) for name, kind in CLASSES.items()]

    def lack(self, run: Summary, block: Block) -> str:
        if not run.results.scoring.has_radiomics:
            return f"add it with {report_command(run.results.path, '--metrics', RADIOMICS)}"
        result = _concordance(run, block)
        return "" if result.has_values else " ".join(result.notes).removesuffix(".") or "no feature has a value"

    def read(self, place: Place, baseline: Pick, *, with_spread: bool) -> Reading:
        cells = {}
        for n in place.selection.picks_by_run:
            place.selection.check_regions(n)
        for run, block, picks in place.sources():
            result = _concordance(run, block)
            for pick in picks:
                estimate = result.estimates[pick.key][self.name.partition(":")[2]]
                cells[pick] = value_cell(estimate, self.pattern, with_spread=with_spread)
        basis = f"concordance with the reference in {counted(result.samples, 'sample')}"
        basis += f" of {counted(result.subjects, 'subject')}"
        basis += f", with 95% intervals over {result.resampled}" * bool(with_spread and result.resampled)
        pooled = f"The CCC pools {len(result.regions)} regions, whose differences from each other can inflate it."
        return Reading(cells, basis, [pooled] * (len(result.regions) > 1))

    def prose(self, place: Place) -> list[str]:
        card = next(place.sources()).run.results.scoring.metrics[RADIOMICS]
        return [f"Radiomic features follow the IBSI's definitions{cite(IBSI)}.", card.description]

    def citations(self, place: Place) -> list[Citation]:
        return [IBSI]
