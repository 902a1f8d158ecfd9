"""A fitted method as one safetensors file, whose header says all that is needed to use it."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import write_bytes
from ldct_bench.denoisers.denoiser import State
from ldct_bench.store.records import FORMAT_VERSION, Record

_HEADER_KEY = "ldct_bench"
ATTRIBUTE_PREFIX = "attribute/"
"""Of the tensors that belong to `WeightsRecord.attributes`. All others are the method's `state()`."""


class WeightsRecord(Record):
    """The header.

    Attributes:
        seen: The hashes (`data.identity`) of all that the weights were fitted, validated or tuned on.
        precision: The lowest in which they passed the check against float32.
        attributes: What the prediction uses beside the method's `state()`, as `denoisers.training.packing` writes it.
        left_out: The method's other modules, such as a discriminator.
    """

    format_version: int = FORMAT_VERSION
    method: str
    variant: str
    seed: int
    settings: dict[str, Any]
    seen: list[str]
    precision: str = "float32"
    attributes: dict[str, Any] = {}
    left_out: list[str] = []


def write_weights(path: Path, state: State, record: WeightsRecord) -> None:
    write_bytes(path, save(state, {_HEADER_KEY: record.model_dump_json()}))


def read_weights(path: Path) -> tuple[WeightsRecord, State]:
    try:
        with safe_open(path, "numpy") as file:
            record = WeightsRecord.model_validate_json((file.metadata() or {}).get(_HEADER_KEY, ""))
        state = load_file(path)
    except (OSError, SafetensorError, ValidationError) as error:
        raise UsageError(
            f"{path} is missing, damaged or not from ldct-bench: make it with `ldct-bench export`"
        ) from error
    if record.format_version > FORMAT_VERSION:
        raise UsageError(f"{path} has format {record.format_version}, newer than {FORMAT_VERSION}: upgrade ldct-bench")
    return record, state
