"""A method's code: how another process finds it, and the hash that tells when it has changed."""

import ast
import hashlib
import importlib
import pickle
import secrets
import sys
from collections.abc import Iterator
from pathlib import Path

import cloudpickle

from ldct_bench.contract import registry
from ldct_bench.contract.denoiser import Denoiser

_UNTOLD = "unfiled-"


def has_file(kind: type[Denoiser]) -> bool:
    """A notebook's class has none."""
    return not any(base.__module__ == "__main__" or "<locals>" in base.__qualname__ for base in kind.__mro__)


def source_of(kind: type[Denoiser], scratch: Path | None = None) -> str:
    """What a job's process loads to find the method: a plugin file, a module, or a class from a notebook."""
    if kind.__module__.startswith(registry.PLUGIN_PREFIX):
        return str(sys.modules[kind.__module__].__file__)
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


def _imported_beside(file: Path, home: Path | None) -> Iterator[Path]:
    """The files that `file` imports, anywhere in its text: relatively, or by name from the folder `home`."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
            start = file.parents[level - 1] if level else home
            for name in (f"{module}.{alias.name}".strip(".").split(".") for alias in node.names):
                for stem in [start.joinpath(*name[: n + 1]) for n in range(len(name))] if start else ():
                    yield from filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))


def _source_files(kind: type[Denoiser]) -> set[Path]:
    """The files of the class and its bases, and those beside the method's own that it imports."""
    own, *bases = (Path(str(sys.modules[b.__module__].__file__)) for b in kind.__mro__ if issubclass(b, Denoiser))
    home = own.parent if kind.__module__.startswith(registry.PLUGIN_PREFIX) else None
    found, waiting = {own}, [own]
    while waiting:
        fresh = set(_imported_beside(waiting.pop(), home)) - found
        found |= fresh
        waiting += fresh
    return found | set(bases)


def source_hash(method: Denoiser) -> str:
    """Of its code, and of the files that it says it reads."""
    if not has_file(type(method)):
        return _UNTOLD + secrets.token_hex(8)  # nothing would tell of a change, so its work is never reused
    texts = sorted(path.read_bytes().replace(b"\r\n", b"\n") for path in _source_files(type(method)))
    texts += [hashlib.sha256(path.read_bytes()).digest() for path in method.files_read()]
    return hashlib.sha256(b"\0".join(texts)).hexdigest()[:16]


def refuse_changed(method: Denoiser, planned_hash: str) -> None:
    """A job may wait for days, and would otherwise store another method's results under this one's hash."""
    if not planned_hash.startswith(_UNTOLD) and source_hash(method) != planned_hash:
        raise RuntimeError(f"the code of {method.name} has changed since this job was planned. Run again")
