"""Studies: TOML files that say what is compared, on which split, and what a paper reported."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ldct_bench.core.errors import unknown
from ldct_bench.core.names import canonical
from ldct_bench.core.settings import Settings
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.metrics.scores import METRICS


def _metric(name: str) -> str:
    if name.lower() not in METRICS:
        raise unknown("metric", name, METRICS)
    return name.lower()


MetricName = Annotated[str, AfterValidator(_metric)]
ProtocolName = Annotated[str, AfterValidator(lambda name: protocol_named(name).name)]
Dose = Annotated[float, Field(gt=0, lt=1)]


class PublishedRow(Settings):
    method: str
    dose: Dose | None = None
    protocol: ProtocolName | None = None
    scores: dict[MetricName, float]


class PublishedCost(Settings):
    method: str
    million_parameters: float
    seconds: float


class PublishedPart(Settings):
    """A body part of a paper's test split.

    Attributes:
        protocol: The one that this part is scored under, and that the paper's rows for it state.
        subjects: All that the paper tested.
        input_tolerance_db: How far the input's PSNR on the same data may lie from the paper's, as the scoring differs.
        access: Why its subjects may be missing, as a sentence.
    """

    name: str
    protocol: ProtocolName
    subjects: tuple[str, ...] = Field(min_length=1)
    input_tolerance_db: float = Field(default=0.05, gt=0)
    access: str = ""


class Paper(Settings):
    """A paper's figures.

    Attributes:
        dataset: The name of the data set that it used.
        setup: Its data, sizes and budget, in a sentence or two.
        dose: That of rows which state none, as `protocol` is. A row's own protocol is not added to the run's.
        proposed: The method that it claims is better than each other row, in each of `claim_metrics`.
        parts: Its test split, against which a run on its `dataset` is checked.
    """

    source: str
    dataset: str = ""
    setup: str = ""
    protocol: ProtocolName = "abdomen"
    dose: Dose | None = None
    proposed: str = ""
    claim_metrics: tuple[MetricName, ...] = ("psnr", "ssim")
    rows: tuple[PublishedRow, ...] = ()
    parts: tuple[PublishedPart, ...] = ()
    cost_note: str = ""
    costs: tuple[PublishedCost, ...] = ()

    @model_validator(mode="after")
    def _proposed_has_a_row(self) -> Self:
        if self.proposed and canonical(self.proposed) not in [canonical(row.method) for row in self.rows]:
            raise unknown("proposed method", self.proposed, dict.fromkeys(row.method for row in self.rows))
        return self


class Study(Settings):
    """`run` holds keys of a config file, and `presets` what changes among them under one preset, and `with_data`
    what changes when `--data` is given.
    """

    title: str
    run: dict[str, Any] = {}
    presets: dict[Literal["quick", "standard", "published"], dict[str, Any]] = {}
    with_data: dict[str, Any] = {}
    paper: Paper | None = None
