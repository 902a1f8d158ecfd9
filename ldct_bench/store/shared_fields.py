"""The list of all that a bundle may hold. A field, setting, column or array that is not named here is left out.

A test fails when a record gains a field that has no rule.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any, TypeAlias, TypeVar, get_args

from pydantic import BaseModel

from ldct_bench.core.citation import Citation
from ldct_bench.data.attribution import Attribution
from ldct_bench.data.index import Entry, Index, Region
from ldct_bench.data.io.slices import ImageRef
from ldct_bench.data.splits import Split
from ldct_bench.denoisers.intensity import Scaling
from ldct_bench.denoisers.training.recipe import Recipe
from ldct_bench.metrics.metric import MetricCard
from ldct_bench.metrics.radiomics import FEATURES
from ldct_bench.store import physics, reader_key, records, study
from ldct_bench.store.redaction import Redactor
from ldct_bench.store.tables import JOB_COLUMNS, SLICE_COLUMNS

T = TypeVar("T")
Redact: TypeAlias = Callable[[str], str]
Rule: TypeAlias = Callable[[Any, Redactor], Any] | None
"""Gives what is shared of a field's value. None leaves the field at its default."""

TABLES = {
    **dict.fromkeys(("scores.csv", "protocols.csv", "shifts.csv", "measures.csv"), (*JOB_COLUMNS, *SLICE_COLUMNS)),
    "radiomics.csv": ("image", *JOB_COLUMNS, "subject", "series", "slice", "dose", "region", *FEATURES, "dataset"),
    "costs.csv": (
        *(*JOB_COLUMNS, "size", "steps", "parameters", "gmacs", "train_seconds", "seconds_per_slice", "peak_memory_mb"),
        *("device", "precision", "fast_paths", "plain_seconds_per_slice"),
    ),
    "applied.csv": (*JOB_COLUMNS, "scan", "slice", "noise_hu", "shift_hu", "removed_hu"),
    "physics.csv": ("method", "dose", "measure", "condition", "value", "low", "high"),
}
COLUMNS_OF_WORDS = ("method", "variant", "series", "region", "dataset")
COLUMNS_OF_TEXT = (
    *(*COLUMNS_OF_WORDS, "train_dose", "subject", "protocol", "metric", "size", "device", "precision", "fast_paths"),
    *("scan", "measure", "condition", "image"),
)
PHYSICS_ARRAYS = (
    *("nps", "ttf", "ttf_frequencies", "cho_dprime", "npwe_dprime", "failed_on_dense", "lesion_counts", "lesion_hosts"),
)
PLUGIN_FILES = {"plugins": "PLUGIN.py", "definitions": "CONFIG.toml"}
"""By setting, what stands for its files."""
_RUN_NUMBERS = (
    "steps",
    "seed",
    "seeds",
    "folds",
    "train_pairs",
    "validation_pairs",
    "test_slices",
    "keep_suspect_pairs",
)
SIMULATION_NUMBERS = (
    *("seed", "size_px", "doses", "photons", "slices_per_subject"),
    *("train_subjects", "validation_subjects", "test_subjects"),
)


def _choices(annotation: Any) -> list[str]:
    return [annotation] if isinstance(annotation, str) else [c for part in get_args(annotation) for c in _choices(part)]


_CHOICES = {name: _choices(field.annotation) for name, field in (Recipe.model_fields | Scaling.model_fields).items()}
"""By setting, the words that the engine offers for it."""


def _is_numeric(value: Any) -> bool:
    return all(map(_is_numeric, value)) if isinstance(value, list) else isinstance(value, int | float)


def _dataset_settings(table: Mapping[str, Any]) -> dict[str, Any]:
    """Keep what says which of a public data set's scans were read, and how the simulated ones were made."""
    kept = {key: table[key] for key in ("thickness_mm", "dose", *SIMULATION_NUMBERS) if _is_numeric(table.get(key))}
    return kept | ({"kernel": table["kernel"]} if table.get("kernel") in ("B30", "D45") else {})


def shared_run_settings(settings: Mapping[str, Any], redact: Redact) -> dict[str, Any]:
    table = settings.get("dataset") or {}
    by_name = {redact(name): _dataset_settings(inner) for name, inner in table.items() if isinstance(inner, Mapping)}
    return {
        "preset": next(name for name in (settings["preset"], "quick") if name in ("quick", "standard", "published")),
        **{key: settings[key] if _is_numeric(settings.get(key)) else None for key in _RUN_NUMBERS},
        **{key: [placeholder] if settings.get(key) else [] for key, placeholder in PLUGIN_FILES.items()},
        "dataset": _dataset_settings(table) | {name: inner for name, inner in by_name.items() if inner},
    }


def _method_settings(settings: Mapping[str, Any], redact: Redactor) -> dict[str, Any]:
    """Keep a method's numbers, and the choices of its recipe and its scale. Any other text could be anything."""
    return {
        key: _method_settings(value, redact) if isinstance(value, Mapping) else value
        for key, value in settings.items()
        if key.isidentifier() and redact(key) == key
        if isinstance(value, Mapping)
        or value is None
        or value in _CHOICES.get(key, ())
        or (_is_numeric(value) and redact(str(value)) == str(value))
    }


def _cause(cause: str, _: Redactor) -> str:
    """Keep an exception's kind alone."""
    kind = re.match(r"[A-Za-z]+(Error|Exception)\b", cause)
    return cause and (f"{kind[0]} (the job's log has the message)" if kind else "the job's log has the cause")


def _within(value: Any, redact: Redactor, change_text: Redact) -> Any:
    if isinstance(value, BaseModel) or is_dataclass(value):
        return shared(value, redact)
    if isinstance(value, Mapping):
        return {_within(key, redact, change_text): _within(inner, redact, change_text) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_within(inner, redact, change_text) for inner in value)
    return change_text(value) if isinstance(value, str) else value


def _always(value: Any) -> Rule:
    return lambda *_: value


def _only(*keys: str) -> Callable[[Any, Redactor], Any]:
    return lambda table, _: {key: value for key, value in table.items() if key in keys}


def _rules(kept: str = "", words: str = "", withheld: str = "", **reduced: Rule) -> dict[str, Rule]:
    """Class a record's fields. A record within one of them goes by its own rules.

    Args:
        kept: Numbers, hashes of pixels, and text that the engine chooses.
        words: Text that a user or a plugin chooses. Paths and private subjects' names are taken out of it.
        withheld: Left at their defaults.
        reduced: Each has a rule of its own.
    """
    rules: dict[str, Rule] = dict.fromkeys(kept.split(), lambda value, redact: _within(value, redact, str))
    rules |= dict.fromkeys(words.split(), lambda value, redact: _within(value, redact, redact))
    return rules | dict.fromkeys(withheld.split()) | reduced


_CITATION = _rules(kept="key authors title venue year doi")
FIELDS: dict[type, dict[str, Rule]] = {
    Citation: _CITATION,
    Attribution: _CITATION | _rules(kept="licence"),
    Region: _rules(kept="row column height width", words="name"),
    Entry: _rules(
        kept="subject slice dose shape spacing_mm follows protocol role regions",
        words="series dataset",
        withheld="position_mm kernel",
        low=_always(ImageRef("", "npy")),
        reference=_always(ImageRef("", "npy")),
        projections=lambda projections, _: projections and ("", projections[1]),
    ),
    Index: _rules(
        kept="origin entries public leaks citation attribution has_reference",
        words="dataset title selected",
        withheld="test_subjects warnings",
    ),
    Split: _rules(kept="kind train validation test"),
    MetricCard: _rules(kept="higher_is_better decimals citation source ranks", words="title unit description"),
    records.RunRecord: _rules(
        kept="suspect_pairs",
        withheld="format_version",
        settings=shared_run_settings,
        versions=_only("python", "ldct-bench", "torch", "numpy", "scipy", "scikit-image", "pydicom", "numba"),
        hardware=_only("system", "cpu", "device"),
        split=lambda folds, redact: [_only("kind", "train", "validation", "test")(fold, redact) for fold in folds],
        data_fingerprint=_always(""),  # it covers the subjects' names
    ),
    records.DatasetRecord: _rules(kept="origin public citation split noise_hu attribution", words="name kind title"),
    records.DataRecord: _rules(
        kept="index splits digests pair_hashes datasets",
        withheld="unpaired unpaired_fingerprint seen seen_unpaired seen_in_tuning",
    ),
    records.ScoringRecord: _rules(
        kept="protocols regions mask_hashes study metrics sfrc_threshold lesion_sites",
        words="region_rule masks baseline baseline_rule cnr_regions",
        withheld="viewer_pairs",
    ),
    records.ModelSpec: _rules(kept="folds", words="method variant", fingerprint=_always("")),
    records.MethodCard: _rules(
        kept="control only_tuned size citation weights_citation fitted_noise_hu uses_projections subjects_unknown "
        "without_neighbours",
        words="title reconstructed labels departures provenance",
    ),
    records.Costs: _rules(
        kept="steps parameters gmacs train_seconds seconds_per_slice peak_memory_mb device precision fast_paths "
        "plain_seconds_per_slice"
    ),
    records.JobRecord: _rules(
        kept="train_dose fold seed tuning_trials ranks model version status card threads fitted_on fit_costs costs "
        "validation_psnr applied earlier_steps earlier_seconds was_given_lesions",
        words="method variant facts curve exhibits guarded_px",
        withheld="format_version start_from source_folder initial_weights notes origin source",
        settings=_method_settings,
        source_hash=_always(""),
        data_fingerprint=_always(""),
        outputs_checked=_always(True),  # one that fails the check is shared as failed
        cause=_cause,
        unstored=lambda cause, _: cause and "its run could not store it",
        seen_subjects=lambda subjects, redact: [(redact(dataset), subject) for dataset, subject in subjects],
    ),
    records.AppliedScan: _rules(kept="name first_slice spacing_mm", positions_mm=_always(None), kernel=_always(None)),
    records.AppliedRecord: _rules(kept="fingerprint slices_found scans"),
    study.Study: _rules(kept="paper", words="title", withheld="run presets with_data"),
    study.Paper: _rules(
        kept="protocol dose claim_metrics rows parts costs", words="source dataset setup proposed cost_note"
    ),
    study.PublishedRow: _rules(kept="dose protocol scores", words="method"),
    study.PublishedCost: _rules(kept="million_parameters seconds", words="method"),
    study.PublishedPart: _rules(
        kept="protocol input_tolerance_db",
        words="name access",
        subjects=lambda names, redact: ("(withheld)",) * len(names) if redact.has_private_subjects else names,
    ),
    physics.ScannerRecord: _rules(kept="pixel_mm kernel quantum electronic floor_hu", withheld="kernel_name"),
    physics.NoiseLevel: _rules(kept="dose fraction data_hu phantom_hu"),
    physics.Match: _rules(kept="scanner source levels data_texture phantom_texture"),
    physics.PhysicsRecord: _rules(
        kept="revision match crops",
        words="dataset",
        withheld="measured",
        failures=lambda causes, redact: {redact(key): _cause(cause, redact) for key, cause in causes.items()},
    ),
    reader_key.Criterion: _rules(words="title question grades"),
    reader_key.BlindedImage: _rules(kept="case repeat_of", words="method other", withheld="pixels source decoy_for"),
    reader_key.Page: _rules(kept="codes criteria", withheld="title instructions repeats dataset is_index"),
    reader_key.ReaderKey: _rules(kept="images latest criteria choice_criteria", withheld="study"),
}


def shared(record: T, redact: Redactor) -> T:
    """Return a new record of what may be shared of this one."""
    kind = next(kind for kind in type(record).__mro__ if kind in FIELDS)
    new: T = kind(**{name: rule(getattr(record, name), redact) for name, rule in FIELDS[kind].items() if rule})
    return new
