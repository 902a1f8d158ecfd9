"""What `torch.save` writes, read as data: no class or function that the file names is imported or called.

torch's own safe reader refuses a whole file for one object that it does not know, and for any pickle protocol but 2.
Here every such object becomes a `PickledObject`, and tensors are cut from the file's bytes afterwards.
"""

import io
import pickle
import sys
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import torch
from torch import Tensor

OLD_FORMAT_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
    "UntypedStorage": torch.uint8,
    "QInt8Storage": torch.int8,
    "QUInt8Storage": torch.uint8,
    "QInt32Storage": torch.int32,
}
_DTYPES = {name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)}


class PickledObject:
    """What a pickle would have made an object from.

    Attributes:
        name: Of the class or function, without its module.
        arguments: What that would have been called with.
        state: Usually its attributes.
        entries: Those of a dictionary, or by their place those of a list.
    """

    name = ""
    arguments: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]

    def __new__(cls, *arguments: Any, **_: Any) -> Self:
        made = super().__new__(cls)
        made.arguments, made.state, made.entries = arguments, None, {}
        if cls.name == "OrderedDict" and arguments:  # as Python 2 wrote it
            made.entries = dict(arguments[0])
        return made

    def __call__(self, *arguments: Any) -> "PickledObject":
        return PickledObject(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, values: Iterable[Any]) -> None:
        self.entries.update(enumerate(values, start=len(self.entries)))


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: torch.dtype
    start: int = 0


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if name == "getattr":  # how protocol 2 names a class within a class
            return lambda *_: self.find_class("", "")
        return type("Named", (PickledObject,), {"name": name})

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":  # the old format keeps a module's class with its source
            return saved[1]
        _, kind, key, _, _, *view = saved
        self.dtypes[key] = _STORAGE_TYPES[kind.name]
        return _Storage(key, self.dtypes[key], view[0][1] if view and view[0] else 0)


@dataclass(frozen=True)
class TorchFile:
    """`content` is made of Python's own containers and of `PickledObject`s."""

    content: Any
    storage_bytes: Callable[[_Storage], Tensor]

    def tensor(self, value: Any) -> Tensor | None:
        """Return the tensor that a value in `content` stands for, if it is a dense one."""
        match (value.name, value.arguments) if isinstance(value, PickledObject) else None:
            case "_rebuild_tensor" | "_rebuild_tensor_v2", (storage, offset, shape, strides, *rest):
                return self._cut(storage, storage.dtype, offset, shape, strides, rest[2:])
            case "_rebuild_tensor_v3", (storage, offset, shape, strides, _, _, dtype, *rest):
                return self._cut(storage, _DTYPES[dtype.name], offset, shape, strides, rest)
            case "_rebuild_parameter" | "_rebuild_parameter_with_state", (inner, *_):
                return self.tensor(inner)
            case "_rebuild_device_tensor_from_cpu_tensor", (inner, *_):
                return self.tensor(inner)
            case "_rebuild_device_tensor_from_numpy", (array, *_):  # from a TPU
                return _from_array(array)
            case "_rebuild_from_type_v2", (rebuild, _, arguments, _):  # a subclass, or a tensor with attributes
                return self.tensor(rebuild(*arguments))
            case ("_rebuild_qtensor" | "_rebuild_sparse_tensor" | "_rebuild_wrapper_subclass", _):
                return torch.empty(0)  # it fits no layer, and so is never passed over in silence
        return None

    def _cut(
        self, storage: _Storage, dtype: torch.dtype, offset: int, shape: Any, strides: Any, metadata: list[Any]
    ) -> Tensor:
        values = self.storage_bytes(storage).view(dtype).as_strided(shape, strides, storage.start + offset)
        pending = metadata[0] if metadata and metadata[0] else {}
        values = values.conj().resolve_conj() if pending.get("conj") else values
        return -values if pending.get("neg") else values


def _from_array(array: PickledObject) -> Tensor:
    _, shape, dtype, is_fortran, content = array.state
    if isinstance(content, PickledObject):  # protocol 2 writes bytes as text to encode
        content = content.arguments[0].encode("latin1")
    values = np.frombuffer(content, dtype.state[1] + dtype.arguments[0])
    return torch.tensor(values.reshape(shape, order="F" if is_fortran else "C"))


def _as_tensor(content: bytes, dtype: torch.dtype, byte_order: str) -> Tensor:
    values = torch.frombuffer(bytearray(content), dtype=torch.uint8) if content else torch.empty(0, dtype=torch.uint8)
    if byte_order != sys.byteorder:
        values.untyped_storage().byteswap(dtype)
    return values


def read_zip_format(archive: zipfile.ZipFile) -> TorchFile:
    """Read a file of torch 1.6 or later. Tensors can be asked for while `archive` is open."""
    records = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    for entry in records.values():
        entry.CRC = entry.CRC or None  # type: ignore[assignment]  # torch can be told to write no checksums
    byte_order = archive.read(records["byteorder"]).decode() if "byteorder" in records else "little"

    @cache
    def storage_bytes(storage: _Storage) -> Tensor:
        return _as_tensor(archive.read(records[f"data/{storage.key}"]), storage.dtype, byte_order)

    return TorchFile(_Unpickler(io.BytesIO(archive.read(records["data.pkl"]))).load(), storage_bytes)


def read_old_format(path: Path) -> TorchFile:
    """Read a file from before torch 1.6.

    It holds three pickles about the format, the content, its storages' keys, and each one's bytes.
    """
    with path.open("rb") as file:
        for _ in range(3):
            _Unpickler(file).load()
        content, storages = (unpickler := _Unpickler(file)).load(), {}
        for key in _Unpickler(file).load():
            size = int.from_bytes(file.read(8), "little") * unpickler.dtypes[key].itemsize
            if file.tell() + size > path.stat().st_size:
                raise EOFError
            storages[key] = _as_tensor(file.read(size), unpickler.dtypes[key], "little")
    return TorchFile(content, lambda storage: storages[storage.key])
