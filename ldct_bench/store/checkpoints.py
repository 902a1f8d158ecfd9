"""Other programs' checkpoints, read without executing anything in them."""

import pickle
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ldct_bench.core.errors import UsageError
from ldct_bench.store.torch_files import OLD_FORMAT_MAGIC, PickledObject, TorchFile, read_old_format, read_zip_format

_TRUSTED = 'If you trust it as you would a plugin, name it in a [define] table, as module = "FILE"'
_EXPORTED_PROGRAM = ("/archive_format", "serialized_exported_program.json")
_OLD_FORMAT_STARTS = tuple(pickle.dumps(OLD_FORMAT_MAGIC, protocol) for protocol in range(1, 6))
_DAMAGE = (
    *(SafetensorError, pickle.UnpicklingError, zipfile.BadZipFile, zlib.error, EOFError, MemoryError),
    *(ArithmeticError, AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError),
)
"""What reading raises where a file's content is not what its format promises."""


def _is_module(value: Any) -> bool:
    return isinstance(value, PickledObject) and isinstance(value.state, dict) and "_modules" in value.state


def _nested(value: Any, name: str = "", depth: int = 4) -> Iterator[tuple[str, dict[Any, Any]]]:
    """Yield the dictionaries in `value`, and the attributes of its objects other than modules."""
    if isinstance(value, PickledObject) and not _is_module(value):
        value = value.entries or value.state
    if isinstance(value, dict):
        yield name, value
    if isinstance(value, dict | list | tuple) and depth:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            is_an_optimisers_state = key == "state" and "param_groups" in value
            if not is_an_optimisers_state:
                yield from _nested(inner, f"{name}{key}.", depth - 1)


def _state_dicts(file: TorchFile, path: Path) -> dict[str, dict[str, Tensor]]:
    dictionaries = dict(_nested(file.content))
    state_dicts = {
        name: tensors
        for name, content in dictionaries.items()
        if (tensors := {str(key): tensor for key in content if (tensor := file.tensor(content[key])) is not None})
    }
    has_a_layer = any(tensor.ndim > 1 for tensors in state_dicts.values() for tensor in tensors.values())
    values = [*(file.content if isinstance(file.content, list | tuple) else [file.content])]
    values += [value for content in dictionaries.values() for value in content.values()]
    if not has_a_layer and any(map(_is_module, values)):
        raise UsageError(
            f"{path} holds a pickled module, whose code is never executed here. If you trust it, run "
            f"`model = torch.load({str(path)!r}, weights_only=False)` where its classes exist, and then "
            "`torch.save(model.state_dict(), 'weights.pth')`, and import that"
        )
    return state_dicts


def _read(path: Path, start: bytes) -> dict[str, dict[str, Tensor]]:
    if start.startswith(_OLD_FORMAT_STARTS):
        return _state_dicts(read_old_format(path), path)
    if start.startswith(b"PK\3\4"):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise UsageError(
                    f"{path} is TorchScript, which is never executed here. Run `model = torch.jit.load({str(path)!r})` "
                    f"and then `torch.save(model.state_dict(), 'weights.pth')`, and import that. {_TRUSTED}"
                )
            if any(name.endswith(_EXPORTED_PROGRAM) for name in archive.namelist()):
                raise UsageError(f"{path} is a .pt2 program, whose loading can run code. {_TRUSTED}")
            return _state_dicts(read_zip_format(archive), path)
    if start[8:9] == b"{":
        return {"": tensors} if (tensors := load_file(path)) else {}
    raise UsageError(f"{path} is no PyTorch or safetensors checkpoint: give a file that torch.save wrote")


def read_state_dicts(path: Path) -> dict[str, dict[str, Tensor]]:
    """Return every dictionary of tensors in the file, by the keys that lead to it, each with a dot: `state_dict.`."""
    if not path.is_file():
        raise UsageError(f"{path} is no file: name a checkpoint, such as a .pth, .pt, .ckpt or .safetensors file")
    with path.open("rb") as file:
        start = file.read(64)
    try:
        state_dicts = _read(path, start)
    except UsageError:
        raise
    except _DAMAGE:
        raise UsageError(f"{path} is truncated, damaged or not from PyTorch: copy it again") from None
    if not state_dicts:
        raise UsageError(
            f"{path} holds no state dict, and its other objects are never executed here: save the network with "
            "torch.save(model.state_dict(), ...)"
        )
    return state_dicts
