"""A method's code: how another process finds it, and the hash that tells when it has changed."""

import importlib
import pickle
import secrets
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import cloudpickle

from ldct_bench import registry
from ldct_bench.core.files import digest, file_hash, write_bytes
from ldct_bench.core.import_scopes import imported_files, plugin_file, scope_of
from ldct_bench.core.windows_paths import portable
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.metrics.metric import Metric
from ldct_bench.registry.fingerprints import fingerprint
from ldct_bench.registry.loading import load_plugin

_NO_FILE = "unfiled-"
_PACKAGE = Path(__file__).resolve().parent.parent
_COMPUTING_LAYERS = ("metrics", "imaging", "nn", "denoisers", "execution/job")
_ENGINE, _METHODS = ("ldct_bench.denoisers.", "ldct_bench.metrics."), "ldct_bench.methods."


def has_file(kind: type) -> bool:
    """Tell whether a class and its bases come from files. A notebook's class does not."""
    return not any(base.__module__ == "__main__" or "<locals>" in base.__qualname__ for base in kind.__mro__)


@dataclass(frozen=True)
class Source:
    """What another process loads to find a method: a plugin file, a module, or the pickle of a notebook's class."""

    form: Literal["file", "module", "pickle"]
    location: str

    def load(self, name: str) -> type[Denoiser]:
        if self.form == "file":
            load_plugin(Path(self.location))
        elif self.form == "pickle":
            registry.register(name)(pickle.loads(Path(self.location).read_bytes()))
        else:
            importlib.import_module(self.location)
        return registry.method(name)


def source_of(kind: type[Denoiser], scratch: Path | None = None) -> Source:
    if "_import_scope" in vars(kind):
        return Source("file", str(plugin_file(kind)))
    if not scratch or (kind.__module__ != "__main__" and "<locals>" not in kind.__qualname__):
        return Source("module", kind.__module__)
    # It passes through this process's private folder, never through the run folder.
    write_bytes(path := scratch / portable(f"{kind.name}.pickle"), cloudpickle.dumps(kind))
    return Source("pickle", str(path))


def _files_of(kind: type) -> list[Path]:
    """Return the files of the class and of its bases outside the engine, its own first."""
    with scope_of(kind):
        modules = [sys.modules[base.__module__] for base in kind.__mro__ if issubclass(base, Denoiser | Metric)]
    return [
        Path(str(module.__file__)).resolve()
        for module in modules
        if module is modules[0] or not module.__name__.startswith(_ENGINE)
    ]


def source_folder(kind: type[Denoiser]) -> str:
    return str((plugin_file(kind) or _files_of(kind)[0]).parent) if has_file(kind) else ""


@cache
def engine_hash() -> str:
    """Hash all of the engine that computes: any of it may change a fit, an output or a score."""
    return digest([file_hash(file) for layer in _COMPUTING_LAYERS for file in sorted((_PACKAGE / layer).rglob("*.py"))])


def _code_hash(kind: type[Denoiser | Metric], more: Iterable[Path] = ()) -> str:
    """Hash the files of a class, of its bases and of its plugin. A config file's part is in a job's settings."""
    if not has_file(kind):
        return _NO_FILE + secrets.token_hex(8)  # nothing would tell of a change, so its work is never reused
    plugin = None if getattr(kind, "definition", None) else plugin_file(kind)
    files = {*_files_of(kind), *more, *filter(None, [plugin])}
    return digest(sorted(fingerprint(file, kind.name) for file in files))


def _shared_by_built_ins(kind: type[Denoiser]) -> Iterator[Path]:
    """Yield the layers that built-in methods share, and the other methods' files that this one takes a name from."""
    for module in (sys.modules[base.__module__] for base in kind.__mro__ if base.__module__.startswith(_METHODS)):
        yield from Path(str(module.__file__)).with_name("layers").glob("*.py")
        homes = {str(getattr(value, "__module__", "")) for value in vars(module).values()}
        yield from (Path(str(sys.modules[home].__file__)) for home in homes if home.startswith(_METHODS))


def source_hash(method: Denoiser) -> str:
    """Hash its code, the engine's, and the files that it says it reads. `dependencies` adds a plugin's helpers."""
    code = _code_hash(type(method), _shared_by_built_ins(type(method)))
    if code.startswith(_NO_FILE):
        return code
    return digest(code, engine_hash(), [fingerprint(Path(path)) for path in method.files_read()])


def metric_hash(kind: type[Metric], probe_score: float) -> str:
    """Hash a plugin's code and its score of a synthetic pair. For a built-in metric, `engine_hash` speaks."""
    return "" if registry.is_built_in(kind) else digest(_code_hash(kind, imported_files(kind)), f"{probe_score:.6g}")


def refuse_changed(method: Denoiser, planned_hash: str) -> None:
    """Refuse a method whose code has changed since its job was planned.

    A job may wait for days, and would otherwise store another method's results under this one's hash.
    """
    if not planned_hash.startswith(_NO_FILE) and source_hash(method) != planned_hash:
        raise RuntimeError(f"the code of {method.name} has changed since this job was planned. Run again")
