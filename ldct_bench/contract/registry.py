"""The registry: the engine's only way to a method, a data set or a report."""

import hashlib
import importlib
import importlib.util
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ldct_bench.contract.dataset import Dataset
from ldct_bench.contract.denoiser import Denoiser
from ldct_bench.contract.report import Report
from ldct_bench.errors import UsageError, unknown

P = TypeVar("P", bound=Denoiser | Dataset | Report)

PLUGIN_PREFIX = "ldct_bench_plugin_"
_FOLDERS: dict[type, str] = {Denoiser: "methods", Dataset: "datasets", Report: "reports"}
_registered: dict[type, dict[str, Any]] = {base: {} for base in _FOLDERS}


def canonical(name: str) -> str:
    """The form in which names are compared: `RED-CNN` and `redcnn` are the same."""
    return re.sub(r"[-_\s]", "", name).lower()


def register(name: str) -> Callable[[type[P]], type[P]]:
    """Class decorator that makes a `Denoiser`, `Network`, `Dataset` or `Report` known under `name`."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", name) or canonical(name) == "all":
        raise UsageError(f"cannot register {name!r}: use letters, digits, '-' and '_', and not 'all'")

    def add(plugin: type[P]) -> type[P]:
        base = next((base for base in _FOLDERS if issubclass(plugin, base)), None)
        if base is None:
            raise TypeError(f"{plugin.__name__} must derive from Denoiser, Network, Dataset or Report")
        taken = _registered[base].get(canonical(name))
        if taken and (taken.__module__, taken.__qualname__) != (plugin.__module__, plugin.__qualname__):
            raise UsageError(f"the name '{name}' is taken by {taken.__qualname__}: register another name")
        plugin.name = name
        if issubclass(plugin, Denoiser) and "title" not in vars(plugin):
            plugin.title = name
        _registered[base][canonical(name)] = plugin
        return plugin

    return add


def _all(base: type) -> list[Any]:
    package = importlib.import_module(f"ldct_bench.{_FOLDERS[base]}")
    for folder in filter(Path.is_dir, map(Path, package.__path__)):
        for file in sorted(folder.glob("[!._]*.py")):
            importlib.import_module(f"{package.__name__}.{file.stem}")
    return sorted(_registered[base].values(), key=lambda plugin: canonical(plugin.name))


def methods() -> list[type[Denoiser]]:
    """Every built-in method and every loaded plugin, by name."""
    return _all(Denoiser)


def datasets() -> list[type[Dataset]]:
    return _all(Dataset)


def reports() -> list[type[Report]]:
    return _all(Report)


def method(name: str) -> type[Denoiser]:
    """The method called `name`. The built-in files are imported only if it is not yet known."""
    if canonical(name) not in _registered[Denoiser]:
        known = [plugin.name for plugin in methods()]
        if canonical(name) not in _registered[Denoiser]:
            raise unknown("method", name, known)
    found: type[Denoiser] = _registered[Denoiser][canonical(name)]
    return found


def missing_requirement(plugin: type[Denoiser]) -> str | None:
    """What to tell the user if `plugin` needs a package that is not installed."""
    return next((fix for name, fix in plugin.requires.items() if not importlib.util.find_spec(name)), None)


def load_plugin(path: Path) -> None:
    """Run a user's file, so that what it registers becomes known."""
    if path.suffix != ".py" or not path.is_file():
        raise UsageError(f"plugin {path} is not a Python file: give --plugin the path of a .py file")
    module_name = PLUGIN_PREFIX + hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(module_name, path.resolve())
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    try:
        # Compiled from the text, since cached bytecode misses an edit made within the same second.
        exec(compile(path.read_bytes(), str(path.resolve()), "exec"), vars(module))
    except Exception as error:
        raise UsageError(f"plugin {path} failed to load: {type(error).__name__}: {error}") from error
