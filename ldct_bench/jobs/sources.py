"""A method's code: how another process finds it, and the hash that tells when it has changed."""

import ast
import importlib
import pickle
import secrets
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import cloudpickle

from ldct_bench.contract import registry
from ldct_bench.contract.denoiser import Denoiser
from ldct_bench.contract.scopes import plugin_file, scope_of
from ldct_bench.jobs.fingerprints import fingerprint
from ldct_bench.store.files import digest

_UNTOLD = "unfiled-"


def has_file(kind: type[Denoiser]) -> bool:
    """A notebook's class has none."""
    return not any(base.__module__ == "__main__" or "<locals>" in base.__qualname__ for base in kind.__mro__)


def source_of(kind: type[Denoiser], scratch: Path | None = None) -> str:
    """What a job's process loads to find the method: a plugin file, a module, or a class from a notebook."""
    if "_import_scope" in vars(kind):
        return str(plugin_file(kind))
    if not scratch or (kind.__module__ != "__main__" and "<locals>" not in kind.__qualname__):
        return kind.__module__
    # It passes through this process's private folder, never through the run folder.
    (path := scratch / f"{kind.name}.pickle").write_bytes(cloudpickle.dumps(kind))
    return str(path)


def load(source: str, name: str) -> type[Denoiser]:
    if source.endswith(".py"):
        registry.load_plugin(Path(source))
    elif source.endswith(".pickle"):
        registry.register(name)(pickle.loads(Path(source).read_bytes()))
    else:
        importlib.import_module(source)
    return registry.method(name)


def _files_of(kind: type[Denoiser]) -> list[Path]:
    """Of the class and its bases, its own first."""
    with scope_of(kind):
        modules = [sys.modules[base.__module__] for base in kind.__mro__ if issubclass(base, Denoiser)]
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
    """The engine's modules that `file` imports itself, such as the training loop or the projector."""
    for level, (package, *name) in _imports(file.read_bytes()):
        if package == "ldct_bench" and not level:
            yield from _modules_at(Path(__file__).resolve().parent.parent, name)


def _source_files(kind: type[Denoiser]) -> set[Path]:
    """What can be told from the text. `jobs.dependencies` adds what a plugin turns out to use."""
    plugin = plugin_file(kind)
    found = {*_files_of(kind), *filter(None, [plugin])}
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
        return _UNTOLD + secrets.token_hex(8)  # nothing would tell of a change, so its work is never reused
    code = sorted(fingerprint(path, method.name) for path in _source_files(type(method)))
    return digest(code, [fingerprint(Path(path)) for path in method.files_read()])


def refuse_changed(method: Denoiser, planned_hash: str) -> None:
    """A job may wait for days, and would otherwise store another method's results under this one's hash."""
    if not planned_hash.startswith(_UNTOLD) and source_hash(method) != planned_hash:
        raise RuntimeError(f"the code of {method.name} has changed since this job was planned. Run again")
