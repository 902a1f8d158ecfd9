"""The JSON files of a run folder."""

from dataclasses import replace
from typing import Annotated, Any, Literal
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field

from ldct_bench.core.citation import Citation
from ldct_bench.core.files import digest
from ldct_bench.core.version import __version__
from ldct_bench.data.attribution import Attribution
from ldct_bench.data.index import Entry, Index, Origin, Region
from ldct_bench.data.splits import Kind, Split
from ldct_bench.metrics.metric import MetricCard
from ldct_bench.metrics.radiomics import IBSI, RADIOMICS
from ldct_bench.store.study import Study

FORMAT_VERSION = 4
INPUT = "input"
"""The control that leaves the low dose as it is, against which every gain is measured."""


def method_key(method: str, variant: str, train_dose: str = "all") -> str:
    """Return a method as the user names it.

    That is `redcnn`, `redcnn:tied`, or `redcnn@0.5` if it was trained at that dose alone.
    """
    key = f"{method}:{variant}" if variant else method
    return key if train_dose == "all" else f"{key}@{train_dose}"


class Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")


class RunRecord(Record):
    """run.json.

    Attributes:
        split: Per fold, its kind and the subjects and number of pairs in each part.
        suspect_pairs: How many pairs look identical, misaligned or mismatched.
    """

    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    versions: dict[str, str]
    hardware: dict[str, str]
    split: list[dict[str, Any]]
    data_fingerprint: str
    suspect_pairs: dict[str, int] = {}


class DatasetRecord(Record):
    """One of an evaluation's data sets.

    Attributes:
        kind: The registered name of what read it.
        split: `subjects`, unless only the held-out slices of a single subject are tested.
        noise_hu: Per dose, the median SD in the uniform tissue of its test inputs.
    """

    name: str
    kind: str
    title: str
    origin: Origin
    public: bool
    citation: Citation | None
    split: Kind
    noise_hu: list[tuple[float | None, float]]
    attribution: Attribution | None = None


class DataRecord(Record):
    """data.json: every pair, under the names that reports use, and the folds as places in that list.

    Attributes:
        digests: Per pair, a hash of its reference.
        pair_hashes: Per pair, the hash of its low dose and then that of its reference. They outlast the test images.
        unpaired: Low-dose slices for methods that train without references.
        seen: Per fold, the hashes (`data.identity`) of what is trained and validated on.
        seen_unpaired: Those of `unpaired`.
        seen_in_tuning: Those of the data that tuned settings were chosen on.
        datasets: Those of an evaluation, which has one split, of test pairs alone. Empty for a run.
    """

    index: Index
    splits: list[Split]
    digests: list[str] = []
    pair_hashes: list[str] = []
    unpaired: list[Entry] = []
    unpaired_fingerprint: str = ""
    seen: list[list[str]] = []
    seen_unpaired: list[str] = []
    seen_in_tuning: list[str] = []
    datasets: list[DatasetRecord] = []

    @property
    def tested(self) -> list[int]:
        return sorted({number for split in self.splits for number in split.test})

    @property
    def is_evaluation(self) -> bool:
        return bool(self.datasets)

    def tested_by(self, job: "JobRecord") -> list[int]:
        if not job.model:
            return list(self.splits[job.fold].test)
        entries, seen = self.index.entries, set(job.seen_subjects)
        return [n for n in self.splits[0].test if (entries[n].dataset, entries[n].subject) not in seen]

    def only(self, dataset: DatasetRecord) -> "DataRecord":
        """Return this record as if no other data set were tested. Every pair keeps its number."""
        description = {key: getattr(dataset, key) for key in ("title", "origin", "public", "citation", "attribution")}
        index = replace(
            self.index, dataset=dataset.kind, selected=dataset.name, leaks=dataset.split == "leaking", **description
        )
        test = tuple(number for number in self.splits[0].test if index.entries[number].dataset == dataset.name)
        split = Split(dataset.split, (), (), test)
        return self.model_copy(update={"index": index, "splits": [split], "datasets": [dataset]})


class ScoringRecord(Record):
    """scoring.json: what scores.csv covers.

    Attributes:
        protocols: Those scored beside each pair's own.
        regions: By the place of a test pair in the index.
        masks: The masks' names, from the largest down.
        mask_hashes: By the place of a test pair in the index, the hash by which `store.masks` finds its masks.
        baseline: The method that all others are compared with, unless it is the best on validation.
        baseline_rule: How `baseline` was chosen.
        metrics: Those that are added to the seven.
        cnr_regions: The names of the signal's region and the background's.
        sfrc_threshold: sFRC's, as a share of Nyquist, if the run is scored by it.
        viewer_pairs: The test pairs that the user has added to the page.
        lesion_sites: By test pair, the rows and columns at which every method is given faint lesions.
    """

    protocols: list[str] = []
    regions: dict[int, list[Region]] = {}
    region_rule: str = ""
    masks: list[str] = []
    mask_hashes: dict[int, Annotated[str, Field(pattern="^[0-9a-f]{16}$")]] = {}
    baseline: str | None = None
    baseline_rule: str = "named by the user"
    study: Study | None = None
    metrics: dict[str, MetricCard] = {}
    cnr_regions: tuple[str, str] | None = None
    sfrc_threshold: float | None = None
    viewer_pairs: list[int] = []
    lesion_sites: dict[int, list[tuple[int, int]]] | None = None

    def regions_of(self, number: int) -> tuple[list[Region], str]:
        """Return a test pair's boxes, and the hash of its masks."""
        return self.regions.get(number, []), self.mask_hashes.get(number, "")

    @property
    def has_radiomics(self) -> bool:
        """Whether it has the built-in radiomics. Before format 4, a plugin's metric could have that name."""
        return RADIOMICS in self.metrics and self.metrics[RADIOMICS].citation == IBSI

    def asked(self, *metrics: str) -> str:
        """Hash what decides the scores by the seven and by these added metrics."""
        sources = [(name, self.metrics[name].source) for name in metrics]
        return digest(self.model_dump(include={"protocols", "regions", "mask_hashes"}, exclude_defaults=True), sources)


class ModelSpec(Record):
    """The model that a job of an evaluation is given, in place of a fit.

    Attributes:
        method: Its registered name. The job's own `method` is what this evaluation calls it.
        fingerprint: Of the weights of all its seeds and folds.
        folds: How many of its folds have something to test.
    """

    method: str
    variant: str
    fingerprint: str
    folds: int


class JobSpec(Record):
    """All that decides a job's result.

    Attributes:
        start_from: A hash of the weights that training starts from.
        tuning_trials: How many trials chose the settings.
        ranks: How many processes shared each batch.
    """

    method: str
    variant: str = ""
    train_dose: str = "all"
    fold: int = 0
    seed: int = 0
    settings: dict[str, Any]
    source_hash: str
    data_fingerprint: str
    start_from: str = ""
    tuning_trials: int = 0
    ranks: int = 1
    model: ModelSpec | None = None

    @property
    def registered_name(self) -> str:
        return self.model.method if self.model else self.method

    @property
    def key(self) -> str:
        return method_key(self.method, self.variant, self.train_dose)

    @property
    def family(self) -> str:
        """What the folders of a method's folds and seeds begin with."""
        dose = "" if self.train_dose == "all" else f"dose{self.train_dose}"
        method = quote(self.method, safe="").replace(".", "%2E")
        if len(method) > 243:  # with its fold and seed, a folder's name has 255 bytes at most
            method = f"{method[:40]}-{digest(self.method)}"
        return ".".join(filter(None, (method, self.variant, dose)))

    @property
    def name(self) -> str:
        """The job's folder."""
        return f"{self.family}.fold{self.fold}.seed{self.seed}"


class MethodCard(Record):
    """What reports say about a method, kept here so that they need none of its code.

    Attributes:
        size: `full` for the method's default architecture, else `compact` or `enlarged`. Empty if it has none.
        only_tuned: Its fit set a strength, and trained nothing.
        subjects_unknown: It was trained on subjects that a test cannot be kept from.
        without_neighbours: How many of how many test slices lacked the neighbours that it looks at.
        provenance: Where a given model came from, as a sentence about `{}`.
        fitted_noise_hu: The least and the most noise that a given model's strength was tuned on.
    """

    title: str
    control: bool = False
    only_tuned: bool = False
    size: Literal["", "full", "compact", "enlarged"] = ""
    citation: Citation | None = None
    reconstructed: str = ""
    labels: list[str] = []
    departures: list[str] = []
    provenance: str = ""
    weights_citation: Citation | None = None
    fitted_noise_hu: tuple[float, float] | None = None
    uses_projections: bool = False
    subjects_unknown: bool = False
    without_neighbours: tuple[int, int] | None = None

    @property
    def all_labels(self) -> list[str]:
        """The method's own, and the facts above in words."""
        lacking = "{} of {} test slices lack neighbours".format(*self.without_neighbours or (0, 0))
        facts = {"training subjects unknown": self.subjects_unknown, lacking: self.without_neighbours}
        return [*self.labels, *(label for label, holds in facts.items() if holds)]


class Costs(Record):
    """All unknown for images made elsewhere.

    Attributes:
        fast_paths: Those that its time per slice was taken with, joined by commas, or `none`. Empty if unknown.
        plain_seconds_per_slice: By torch's own kernels in float32, if it had a fast path.
    """

    steps: int | None = None
    parameters: int | None = None
    gmacs: float | None = None
    train_seconds: float | None = None
    seconds_per_slice: float | None = None
    peak_memory_mb: float | None = None
    device: str = ""
    precision: str = ""
    fast_paths: str = ""
    plain_seconds_per_slice: float | None = None


class JobRecord(JobSpec):
    """job.json.

    Attributes:
        outputs_checked: Its outputs passed `denoisers.outputs`. Those of format 1 were not put to it.
        source_folder: Where the method's file lay when the job was planned.
        initial_weights: Sums over a plugin's, as `store.model_state` takes them.
        threads: How many its libraries use.
        fitted_on: Which of `train` and `validation` its fit read.
        fit_costs: What is known of `costs` once it is fitted, until it is tested.
        notes: What happened in its last attempt, such as resuming from a checkpoint.
        validation_psnr: On whole validation slices, for the `input` and the `output`.
        exhibits: The caption of each of the method's own figures, by name, in the order of their files.
        unstored: In format 1: why the fitted method could not be stored, if it could not.
        cause: Why it failed; or, if it is done, why it failed on the low-dose-only scans alone.
        applied: The fingerprint of the low-dose-only scans that it has denoised.
        origin: Where the weights came from that its training, or the first that it continues, started with.
        earlier_steps: Those of the run that it continues, and `earlier_seconds` what they took, if that is known.
        was_given_lesions: Its outputs say how much of a lesion it keeps, at the run's `lesion_sites`.
        guarded_px: By data set, how many pixels of its test slices a guard has left as they were in the input.
        source: A hash of where a given model was taken from.
        seen_subjects: The data sets and subjects that this fold of a given model has seen, and leaves to other folds.
    """

    format_version: int = FORMAT_VERSION
    version: str = __version__
    outputs_checked: bool = False
    status: Literal["pending", "done", "failed"] = "pending"
    cause: str = ""
    card: MethodCard
    source_folder: str = ""
    initial_weights: str = ""
    threads: int = 0
    fitted_on: list[str] = []
    fit_costs: Costs | None = None
    costs: Costs | None = None
    notes: list[str] = []
    facts: dict[str, float] = {}
    curve: list[dict[str, float]] = []
    validation_psnr: dict[str, float] = {}
    exhibits: dict[str, str] = {}
    unstored: str = ""
    applied: str = ""
    origin: str = ""
    earlier_steps: int = 0
    earlier_seconds: float | None = 0.0
    was_given_lesions: bool = False
    guarded_px: dict[str, int] = {}
    source: str = ""
    seen_subjects: list[tuple[str, str]] = []

    @property
    def is_made_elsewhere(self) -> bool:
        """Of a finished job: it has images, and no method that made them."""
        return not (self.validation_psnr or self.model)

    def spec(self) -> dict[str, Any]:
        """Return the job's `JobSpec` fields.

        A reader study tells its images by a hash of this, so a fit's stays as format 1 had it.
        """
        return self.model_dump(
            mode="json", include=set(JobSpec.model_fields), exclude=None if self.model else {"model"}
        )

    def failing(self, cause: str) -> "JobRecord":
        """Failing on the scans without a reference takes nothing from its test scores."""
        return self.model_copy(update={"status": "done" if self.costs else "failed", "cause": cause})


class AppliedScan(Record):
    """Consecutive low-dose slices with no reference."""

    name: str
    first_slice: int
    spacing_mm: tuple[float, float] | None
    positions_mm: tuple[float, ...] | None
    kernel: str | None


class AppliedRecord(Record):
    """applied.json. `slices_found` counts all under `--apply-to`, of which `scans` holds a sample."""

    fingerprint: str = ""
    slices_found: int = 0
    scans: list[AppliedScan] = []
