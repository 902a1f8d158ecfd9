"""A fitted method as one safetensors file, whose header says all that is needed to use it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import write_bytes
from ldct_bench.core.version import __version__
from ldct_bench.data.identity import names_public_patients
from ldct_bench.data.seen import needs_anothers_key
from ldct_bench.denoisers.denoiser import State
from ldct_bench.store.migrations import upgraded_header
from ldct_bench.store.records import FORMAT_VERSION, JobRecord, MethodCard, Record

_HEADER_KEY = "ldct_bench"


class FitSummary(Record):
    """What a report needs to say of a fit that was made somewhere else. The fields are a job's."""

    card: MethodCard
    train_dose: str = "all"
    steps: int | None = None
    fitted_on: list[str] = []
    facts: dict[str, float] = {}

    @classmethod
    def of(cls, job: JobRecord, data_title: str) -> "FitSummary":
        card = job.card.model_copy(update={"without_neighbours": None}, deep=True)
        if not card.provenance and job.fitted_on:
            verb = "tuned" if card.only_tuned else "fitted"
            card.provenance = f"An earlier run on {data_title} {verb} {{}}."
        steps = job.costs.steps if job.costs else None
        return cls(card=card, train_dose=job.train_dose, steps=steps, fitted_on=job.fitted_on, facts=job.facts)


class ProbeRecord(Record):
    """What a `Probe` holds beside its two images, and the version of ldct-bench that made it."""

    dose: float | None
    spread_hu: float
    version: str = __version__


class WeightsRecord(Record):
    """The header.

    Attributes:
        seen: The list (`data.seen`) of all that the weights were fitted, validated or tuned on.
        seen_is_complete: False if they were trained elsewhere, on subjects that nobody has named.
        is_built_in: Whether the method was. A plugin may have the same name. Unknown before format 3.
        summary: In an exported or imported file.
        precision: The lowest in which they passed the check against float32.
        attributes: Those beside the method's `state()`, as `denoisers.packing` writes them.
        left_out: Its modules that are `training_only`.
    """

    format_version: int = FORMAT_VERSION
    method: str
    variant: str
    seed: int
    settings: dict[str, Any]
    seen: list[str]
    seen_is_complete: bool = True
    is_built_in: bool | None = None
    summary: FitSummary | None = None
    precision: str = "float32"
    attributes: dict[str, Any] = {}
    left_out: list[str] = []
    probe: ProbeRecord | None = None

    @property
    def subjects_are_known(self) -> bool:
        """Whether another scan of any subject that they have seen would be recognised on this machine."""
        has_no_ids = self.format_version == 1 and bool(self.seen) and not names_public_patients(self.seen)
        return self.seen_is_complete and not has_no_ids and not needs_anothers_key(self.seen)


def write_weights(path: Path, state: State, record: WeightsRecord) -> None:
    write_bytes(path, save(state, {_HEADER_KEY: record.model_dump_json()}))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} is missing, damaged or not from ldct-bench: make it with `ldct-bench export`, or from another "
            "program's checkpoint with `ldct-bench import`"
        ) from error


def read_header(path: Path) -> WeightsRecord:
    with _reading(path), safe_open(path, "numpy") as file:
        header = json.loads((file.metadata() or {})[_HEADER_KEY])
        if (version := header["format_version"]) <= FORMAT_VERSION:
            return WeightsRecord.model_validate(upgraded_header(header))
    raise UsageError(f"{path} has format {version}, newer than {FORMAT_VERSION}: upgrade ldct-bench")


def read_weights(path: Path) -> tuple[WeightsRecord, State]:
    record = read_header(path)
    with _reading(path):
        return record, load_file(path)
