"""Other programs' checkpoints, read without executing anything in them."""

import argparse
import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from ldct_bench.core.errors import UsageError

_OLD_TORCH_FORMAT = b"\x80\x02\x8a\x0al\xfc\x9c"
_REBUILD_SCALAR, _REBUILD_ARRAY = np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]
# What training scripts store beside the weights: their arguments, and NumPy's numbers under both of its module names.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.ndarray,
    np.dtype,
    *{type(np.dtype(code)) for code in "?bhiqBHIQefdUS"},
    *((_REBUILD_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *((_REBUILD_ARRAY, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
]


class _Inert:
    """Stands for any other class or function that a pickle names. Whatever it is asked to make is a dictionary."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


class _InertList:
    def __new__(cls, *_: object) -> Any:
        return []


# torch's old format cannot be asked what it names, so these are allowed for by name.
_HARMLESS += [(_Inert, f"pathlib.{kind}Path") for kind in ("Posix", "Windows", "PurePosix", "PureWindows")]
_HARMLESS.append((_InertList, "collections.deque"))


def _whole_module(path: Path) -> UsageError:
    return UsageError(
        f"{path} holds a pickled module, whose code is never executed here. Where its classes exist, "
        f"run `model = torch.load({str(path)!r}, weights_only=False)` and then "
        "`torch.save(model.state_dict(), 'weights.pth')`, and import that"
    )


def _unpickled(path: Path, *, is_zip: bool) -> Any:
    if is_zip and any(name.endswith("/constants.pkl") for name in zipfile.ZipFile(path).namelist()):
        raise UsageError(
            f"{path} is TorchScript, which is never executed here. Run `model = torch.jit.load({str(path)!r})` and "
            "then `torch.save(model.state_dict(), 'weights.pth')`, and import that"
        )
    with safe_globals(_HARMLESS):
        others = get_unsafe_globals_in_checkpoint(path) if is_zip else []
        with safe_globals([(_Inert, name) for name in others]):
            return torch.load(path, map_location="cpu", weights_only=True)


def _content(path: Path) -> Any:
    if not path.is_file():
        raise UsageError(f"{path} is no file: name a checkpoint, such as a .pth, .pt, .ckpt or .safetensors file")
    with path.open("rb") as file:
        start = file.read(16)
    is_zip, is_safetensors = start.startswith(b"PK\3\4"), start[8:9] == b"{"
    if not (is_zip or is_safetensors or start.startswith(_OLD_TORCH_FORMAT)):
        raise UsageError(f"{path} is no PyTorch or safetensors checkpoint: give a file that torch.save wrote")
    if is_zip and not zipfile.is_zipfile(path):
        raise UsageError(f"{path} is truncated: copy it again")
    try:
        return load_file(path) if is_safetensors else _unpickled(path, is_zip=is_zip)
    except UsageError:
        raise
    except pickle.UnpicklingError:
        raise UsageError(
            f"{path} holds a pickled module, or other objects, whose code is never executed here. If you trust it, "
            "run "
            f"`model = torch.load({str(path)!r}, weights_only=False)` and then `torch.save(model.state_dict(), "
            "'weights.pth')`; if that gives a dictionary, save its state dict, such as model['state_dict']"
        ) from None
    except (SafetensorError, RuntimeError, ValueError, EOFError, IndexError, KeyError, struct.error):
        raise UsageError(f"{path} is truncated, damaged or not from PyTorch: copy it again") from None


def _nested(value: Any, name: str = "", depth: int = 4) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    if isinstance(value, Mapping):
        yield name, value
    if isinstance(value, Mapping | list | tuple) and depth:
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            is_an_optimisers_state = key == "state" and "param_groups" in value
            if not is_an_optimisers_state:
                yield from _nested(inner, f"{name}{key}.", depth - 1)


def read_state_dicts(path: Path) -> dict[str, dict[str, Tensor]]:
    """Every dictionary of tensors in the file, by the keys that lead to it, each with a dot: `state_dict.`."""
    dictionaries = dict(_nested(_content(path)))
    found = {
        name: tensors
        for name, content in dictionaries.items()
        if (tensors := {str(key): value for key, value in content.items() if isinstance(value, Tensor)})
    }
    has_a_layer = any(tensor.ndim > 1 for tensors in found.values() for tensor in tensors.values())
    if not has_a_layer and any("_modules" in getattr(content, "__dict__", ()) for content in dictionaries.values()):
        raise _whole_module(path)
    if not found:
        raise UsageError(f"{path} holds no state dict: save the network with torch.save(model.state_dict(), ...)")
    return found
