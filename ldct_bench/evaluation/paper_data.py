"""Whether a study was run on its paper's data, as the patients' names and the untouched input's PSNR tell."""

from dataclasses import dataclass

from ldct_bench.core.names import canonical
from ldct_bench.evaluation.summary import Summary
from ldct_bench.store.records import INPUT
from ldct_bench.store.study import Paper, PublishedPart


@dataclass(frozen=True)
class PartCheck:
    """What a run has of one body part of the paper's test split.

    Attributes:
        is_missing: The data has no subject of this part, for training either.
        input_db: The input's mean PSNR over slices. None unless the run tests exactly the paper's subjects, whole.
        published_db: The paper's figure for that.
    """

    part: PublishedPart
    is_missing: bool
    input_db: float | None
    published_db: float | None

    @property
    def differs(self) -> bool:
        if self.input_db is None or self.published_db is None:
            return False
        return not abs(self.input_db - self.published_db) <= self.part.input_tolerance_db

    @property
    def is_a_departure(self) -> bool:
        return self.input_db is None or self.differs

    @property
    def sentence(self) -> str:
        name, count = self.part.name, len(self.part.subjects)
        if self.is_missing:
            missing = f"The paper's {name} patients are missing, so nothing here was trained or tested on them."
            return f"{missing} {self.part.access}".strip()
        if self.input_db is None:
            return (
                f"The {name} test slices are not exactly those of the paper's {count} test patients, so its figures "
                "for them are for other slices than ours."
            )
        if self.published_db is None:
            return f"The paper's whole {name} test split is tested."
        figures = f"On its whole {name} test split the input has {self.input_db:.3f} dB PSNR"
        if self.differs:
            return f"The data differs from the paper's. {figures}, where the paper has {self.published_db:.3f} dB."
        return (
            f"The data agrees with the paper's. {figures}, within {self.part.input_tolerance_db:g} dB of the paper's "
            f"{self.published_db:.3f} dB."
        )


def _check(summary: Summary, paper: Paper, part: PublishedPart) -> PartCheck:
    entries = [entry for entry in summary.results.data.index.entries if entry.protocol == part.protocol]
    tested = {entry.place for entry in summary.tested.values() if entry.protocol == part.protocol}
    is_whole = {subject for subject, _, _ in tested} == set(part.subjects)
    is_whole &= tested == {entry.place for entry in entries if entry.subject in part.subjects}
    inputs = [row for row in paper.rows if canonical(row.method) == INPUT and "psnr" in row.scores]
    row = next((row for row in inputs if (row.protocol or paper.protocol) == part.protocol), None)
    blocks = [b for b in summary.blocks if b.protocol == part.protocol and b.part in ("", part.protocol)]
    block = next((b for b in blocks if ((row and row.dose) or paper.dose or b.dose) == b.dose), None)
    # Not `slice_means`, from which one method's undefined score would take a slice.
    is_scored = is_whole and INPUT in summary.methods
    input_db = float(block.per_slice["psnr"].loc[INPUT].mean()) if block and is_scored else None
    return PartCheck(part, not entries, input_db, row.scores["psnr"] if row else None)


def checks_against_paper(summary: Summary) -> list[PartCheck]:
    """Return a check for each part of the study's paper. There are none on another data set than the paper's."""
    study = summary.results.scoring.study
    if not (study and study.paper) or study.paper.dataset not in ("", summary.results.data.index.dataset):
        return []
    return [_check(summary, study.paper, part) for part in study.paper.parts]


def departures_from_paper(summary: Summary) -> list[str]:
    """Return a sentence for each part that is missing, is tested on other slices, or has other pixels."""
    return [check.sentence for check in checks_against_paper(summary) if check.is_a_departure]
