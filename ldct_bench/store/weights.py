"""A fitted method as one safetensors file, whose header says all that is needed to use it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from ldct_bench.contract.denoiser import State
from ldct_bench.errors import UsageError
from ldct_bench.store.files import digest, write_bytes
from ldct_bench.store.records import FORMAT_VERSION, DataRecord, Record

_HEADER_KEY = "ldct_bench"


class WeightsRecord(Record):
    """The header.

    Attributes:
        seen: The `marks` of every pair that the weights were fitted or validated on.
        precision: The lowest in which they passed the check against float32.
    """

    format_version: int = FORMAT_VERSION
    method: str
    variant: str
    seed: int
    settings: dict[str, Any]
    seen: list[str]
    precision: str = "float32"


def marks(data: DataRecord, numbers: Sequence[int]) -> set[str]:
    """Hashes that tell these pairs in another run: of their references' pixels, and of public patients' names."""
    index = data.index
    by_name = index.public and index.citation and len(index.subjects) > 1
    names = {digest(index.entries[number].subject) for number in numbers} if by_name else set()
    return names | {data.digests[number] for number in numbers if data.digests[number]}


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
