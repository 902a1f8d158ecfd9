"""A method's code: how another process finds it, and the hash that tells when it has changed."""

import ast
import importlib
import pickle
import secrets
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import cloudpickle

from ldct_bench import registry
from ldct_bench.core.files import digest, write_bytes
from ldct_bench.core.import_scopes import plugin_file, scope_of
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.metrics.metric import Metric
from ldct_bench.registry.fingerprints import fingerprint

_NO_FILE = "unfiled-"
_PACKAGE = Path(__file__).resolve().parent.parent
_COMPUTING_LAYERS = [_PACKAGE / name for name in ("metrics", "imaging", "nn", "denoisers")]


def has_file(kind: type) -> bool:
    """A notebook's class has none."""
    return not any(base.__module__ == "__main__" or "<locals>" in base.__qualname__ for base in kind.__mro__)


@dataclass(frozen=True)
class Source:
    """What another process loads to find a method: a plugin file, a module, or the pickle of a notebook's class."""

    form: Literal["file", "module", "pickle"]
    location: str

    def load(self, name: str) -> type[Denoiser]:
        if self.form == "file":
            registry.load_plugin(Path(self.location))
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
    write_bytes(path := scratch / f"{kind.name}.pickle", cloudpickle.dumps(kind))
    return Source("pickle", str(path))


def _files_of(kind: type) -> list[Path]:
    """Of the class and its bases, its own first."""
    with scope_of(kind):
        modules = [sys.modules[base.__module__] for base in kind.__mro__ if issubclass(base, Denoiser | Metric)]
    return [Path(str(module.__file__)).resolve() for module in modules]


def source_folder(kind: type[Denoiser]) -> str:
    return str((plugin_file(kind) or _files_of(kind)[0]).parent) if has_file(kind) else ""


@lru_cache(maxsize=256)
def _imports(source: bytes) -> list[tuple[int, list[str]]]:
    """Anywhere in the text: each one's number of leading dots, and the parts of its name."""
    return [
        (getattr(node, "level", 0), f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split("."))
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]


def _modules_at(start: Path, name: list[str]) -> Iterator[Path]:
    for stem in (start.joinpath(*name[: n + 1]) for n in range(len(name))):
        yield from filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))


def _imported_beside(file: Path, home: Path | None) -> Iterator[Path]:
    """The files that `file` imports relatively, or by name from the folder `home`."""
    for level, name in _imports(file.read_bytes()):
        if start := file.parents[level - 1] if level else home:
            yield from _modules_at(start, name)


def _imported_from_us(file: Path) -> Iterator[Path]:
    """The engine's modules that `file` computes with, such as the training loop or the projector."""
    public = {name[-1]: name for _, name in _imports((_PACKAGE / "__init__.pyi").read_bytes())}
    for level, (package, *name) in _imports(file.read_bytes()):
        if package == "ldct_bench" and name and not level:
            for module in _modules_at(_PACKAGE, public.get(name[0], name)):
                if any(map(module.is_relative_to, _COMPUTING_LAYERS)):
                    yield module


def _source_files(kind: type) -> set[Path]:
    """What can be told from the text. `dependencies` adds what a plugin turns out to use."""
    plugin = plugin_file(kind)
    # A config file's part is in the job's settings.
    found = {*_files_of(kind), *([plugin] if plugin and not getattr(kind, "definition", None) else [])}
    waiting = list(found)
    while waiting:
        file = waiting.pop()
        home = plugin.parent if plugin and "ldct_bench" not in file.parts[-3:-1] else None
        fresh = set(_imported_beside(file, home)) - found
        found |= fresh
        waiting += fresh
    return found | {engine for file in found for engine in _imported_from_us(file) if engine.name != "__init__.py"}


def source_hash(method: Denoiser) -> str:
    """Of its code, and of the files that it says it reads."""
    if not has_file(type(method)):
        return _NO_FILE + secrets.token_hex(8)  # nothing would tell of a change, so its work is never reused
    code = sorted(fingerprint(path, method.name) for path in _source_files(type(method)))
    return digest(code, [fingerprint(Path(path)) for path in method.files_read()])


def metric_hash(kind: type[Metric]) -> str:
    """Of a plugin's code. It is empty for a built-in metric, which the package's version speaks for."""
    if registry.is_built_in(kind):
        return ""
    if not has_file(kind):
        return _NO_FILE + secrets.token_hex(8)
    own = [path for path in _source_files(kind) if not path.is_relative_to(_PACKAGE)]
    return digest(sorted(fingerprint(path, kind.name) for path in own))


def refuse_changed(method: Denoiser, planned_hash: str) -> None:
    """A job may wait for days, and would otherwise store another method's results under this one's hash."""
    if not planned_hash.startswith(_NO_FILE) and source_hash(method) != planned_hash:
        raise RuntimeError(f"the code of {method.name} has changed since this job was planned. Run again")
