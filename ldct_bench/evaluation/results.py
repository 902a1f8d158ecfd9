"""The public `Results`: a run folder's contents, with its ranking, its chart and its images."""

from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.names import canonical
from ldct_bench.core.scan import Image
from ldct_bench.evaluation import lookup, ranking
from ldct_bench.evaluation.agreement import Agreement
from ldct_bench.evaluation.radiomic_concordance import concordance_frame
from ldct_bench.evaluation.selection import find_method
from ldct_bench.evaluation.summary import Summary
from ldct_bench.evaluation.unranked import Unranked
from ldct_bench.registry.charts import gain_charts
from ldct_bench.store import results as stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results(stored.Results):
    """A run or an evaluation, opened from its folder or its bundle. `ldct_bench.run` and `evaluate` return one.

    In a terminal or a notebook it shows its ranking. It also stands for its folder wherever a path is taken.

    Attributes:
        path: The run folder.
        jobs: A record for each method, fold and seed.
        agreement: From `evaluate` with a bundle: how its scores compare with the bundle's. Otherwise None.

    Example:
        >>> results = ldct_bench.Results("runs/first")
        >>> results.failed
        []
    """

    agreement: Agreement | None = None

    @cached_property
    def _summaries(self) -> dict[str, Summary]:
        return ranking.summaries_of(self)

    def _passages(self) -> list[ranking.Passage]:
        """Give the path and the ranking. A run that is unfinished or damaged says so in the ranking's place."""
        try:
            passages = ranking.ranking_passages(self, self._summaries)
        except UsageError as error:
            passages = [ranking.Passage([f"No ranking: {error}"])]
        return [ranking.Passage([super().__repr__()]), *passages]

    def __repr__(self) -> str:
        return ranking.as_text(self._passages())

    def _repr_html_(self) -> str:
        return ranking.as_html(self._passages())

    def table(
        self, *, dose: float | None = None, protocol: str | None = None, dataset: str | None = None
    ) -> pd.DataFrame:
        """Return the ranking by PSNR, with the numbers of the report. Each data set and dose is ranked on its own.

        Args:
            dose: Only this dose, as a fraction. By default, all.
            protocol: One that the run is scored under. By default, the data's own.
            dataset: Only this one of an evaluation's data sets. By default, all.

        Returns:
            A row per data set, dose and method, from the best method down. Each metric's column is the mean over test
            subjects. `gain_db` is the PSNR over the input's, and `gain_low_db` and `gain_high_db` are its 95%
            interval. With under five subjects that is over slices, and speaks of those subjects alone; with under three
            slices it is NaN. `label` is the title, with marks such as "compact". Data that mixes body parts is also
            ranked by `body_part`. Scans without a reference have no ranking: their table has a row per method, with its
            mean of each of `measures`.

        Example:
            >>> table = results.table(dose=0.25).set_index("method")
            >>> float(table.loc["input", "gain_db"])
            0.0
        """
        blocks = lookup.find_blocks(self._summaries, dataset, dose, protocol)
        if not self.data.index.has_reference:
            return Unranked(blocks[0].summary).frame()
        return pd.concat([ranking.ranking_frame(*scores) for scores in blocks], ignore_index=True)

    def radiomic_concordance(self) -> pd.DataFrame:
        """Return each class of radiomic features' concordance with the reference. It needs `metrics="radiomics"`.

        Returns:
            A row per data set, dose, region, method and class. The region `whole` pools all regions. `ccc_low` and
            `ccc_high` are the 95% interval over what `resampled` names, and `note` says why anything is missing.
        """
        frames = [concordance_frame(summary).assign(dataset=name) for name, summary in self._summaries.items()]
        return pd.concat(frames, ignore_index=True)

    def plot(
        self,
        metric: str = "psnr",
        *,
        dose: float | None = None,
        protocol: str | None = None,
        dataset: str | None = None,
    ) -> "Figure":
        """Draw each method's paired gain over the input, with its 95% interval, from the best method down.

        There is a panel for each data set and dose. `dose`, `protocol` and `dataset` choose among them, as in `table`.

        Args:
            metric: One that the run is scored by.

        Returns:
            A matplotlib figure. A notebook shows it, and its `savefig` writes it to a file.

        Example:
            >>> results.plot(dose=0.25).savefig("gains.pdf")
        """
        self.require_reference("a chart of gains")
        blocks = lookup.find_blocks(self._summaries, dataset, dose, protocol)
        scored = {canonical(name): name for scores in blocks for name in scores.block.metrics}
        if not (name := scored.get(canonical(str(metric)))):
            raise unknown("metric in this run", str(metric), scored.values())
        figure: Figure = gain_charts().gain_chart([scores for scores in blocks if name in scores.block.metrics], name)
        return figure

    def image(
        self,
        method: str,
        subject: str,
        slice: int,
        *,
        dose: float | None = None,
        seed: int | None = None,
        fold: int | None = None,
        series: str | None = None,
        dataset: str | None = None,
    ) -> Image:
        """Return one test slice in HU, as (rows, columns). These are the pixels that were scored.

        Each keyword is needed only where the run has more than one answer. The error then lists the choices.

        Args:
            method: As in the `method` column of `table`. `"input"` is the low dose, and `"reference"` the normal dose.
            subject: Its name in the report, or in your data.
            slice: Its number in the report: 3 for `L506:3`.
            dose: A fraction, such as 0.25.
            seed: Which of the method's repeated fits.
            fold: Which fold's fit, where several were evaluated on this subject.
            series: Which of the subject's series: 2 for `L506:2:3`.
            dataset: Which of an evaluation's data sets.

        Example:
            >>> denoised_hu = results.image("redcnn", "S01", 0, dose=0.25, seed=0)
            >>> error_hu = denoised_hu - results.image("reference", "S01", 0)
        """
        pairs = lookup.find_slice_pairs(self._summaries, subject, slice, series, dataset)
        summary = pairs[0].summary
        if canonical(str(method)) == "reference" and method not in summary.methods:
            self.require_reference("that image")
            return self.reference_hu(pairs[0].number)
        key, pair = find_method(str(method), [summary]).key, lookup.pair_at_dose(pairs, dose)
        return self.output_hu(lookup.find_job(summary.methods[key], pair, seed, fold), pair.number)
