"""The registry: the engine's only way to a method, a data set, a metric or a report."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from ldct_bench.core import import_scopes
from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.names import canonical
from ldct_bench.data.dataset import Dataset
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.metrics.metric import Metric
from ldct_bench.metrics.optional import CNR, OPTIONAL, AddedSFRC
from ldct_bench.metrics.radiomics import RADIOMICS
from ldct_bench.metrics.scores import METRICS
from ldct_bench.store.migrations import BUILT_IN_SINCE_3
from ldct_bench.store.report import Report

P = TypeVar("P", bound=Denoiser | Dataset | Metric | Report)

PLUGIN_PREFIX = "ldct_bench_plugin_"
GROUPS = ("all", "extended")
NO_METRICS = "none"
_FOLDERS: dict[type, str] = {Denoiser: "methods", Dataset: "datasets", Report: "reports"}
_registered: dict[type, dict[str, Any]] = {base: {} for base in _FOLDERS} | {Metric: dict(OPTIONAL)}
broken: dict[str, str] = {}
"""What to tell the user, by the file or entry point that failed to load."""


class DuplicateNameError(UsageError):
    """Unlike a plugin that merely fails to load, this stops everything: nobody could tell which one had run."""


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", name) or canonical(name) in GROUPS:
        raise UsageError(f"cannot register {name!r}: use letters, digits, '-' and '_', and not 'all' or 'extended'")


def is_built_in(plugin: type) -> bool:
    return plugin.__module__.startswith("ldct_bench.")


def built_in_folders() -> list[Path]:
    """Return the folders of the engine and of all that is built in. In a checkout, these are several."""
    homes = [Path(folder) for folder in sys.modules["ldct_bench"].__path__]
    return [homes[0], *(home / name for home in homes[1:] for name in _FOLDERS.values())]


def _definition(plugin: type) -> tuple[str, str]:
    """Return the file and the name that identify a plugin's class.

    Two plugins' `model.Net` are two classes, and one file imported under two names defines the same ones.
    """
    with import_scopes.scope_of(plugin):
        return getattr(sys.modules.get(plugin.__module__), "__file__", None) or plugin.__module__, plugin.__qualname__


def _yields_to(kind: type, other: type) -> bool:
    """Tell whether `kind` is a later built-in method that leaves its name to the plugin `other`.

    Runs that hold that plugin must still open.
    """
    is_later = is_built_in(kind) and getattr(kind, "name", "") in BUILT_IN_SINCE_3
    return is_later and not is_built_in(other) and not getattr(other, "definition", None)


def register(name: str) -> Callable[[type[P]], type[P]]:
    """Register a `Denoiser`, `Network`, `Dataset`, `Metric` or `Report` under `name`, as a class decorator.

    Example:
        >>> @ldct_bench.register("floor")
        ... class Floor(ldct_bench.Denoiser):
        ...     def denoise(self, scan):
        ...         return scan.hu.clip(-1000)
    """
    check_name(name)

    def add(plugin: type[P]) -> type[P]:
        base = next((base for base in _registered if issubclass(plugin, base)), None)
        if base is None:
            raise TypeError(f"{plugin.__name__} must derive from Denoiser, Network, Dataset, Metric or Report")
        if base is Metric and canonical(name) in (*METRICS, CNR, RADIOMICS, canonical(AddedSFRC.name), NO_METRICS):
            raise DuplicateNameError(f"the metric name '{name}' is taken: register another name")
        ours = is_built_in(plugin)  # a plugin may be the first to import a built-in method
        if (scope := import_scopes.current()) and not ours and vars(plugin).get("_import_scope") is not scope:
            scope.adopt(plugin)
        plugin.name, taken = name, _registered[base].get(canonical(name))
        if taken and _yields_to(plugin, taken):
            return plugin
        if taken and _definition(taken) != _definition(plugin) and not _yields_to(taken, plugin):
            both = f"{taken.__qualname__} and {plugin.__qualname__}"
            raise DuplicateNameError(f"the name '{name}' is taken by both {both}: register another name")
        if issubclass(plugin, Denoiser | Metric) and "title" not in vars(plugin):
            plugin.title = name
        _registered[base][canonical(name)] = plugin
        return plugin

    return add


@contextmanager
def noting_failure(source: str) -> Iterator[None]:
    """Record in `broken` a plugin that fails to import, so that it breaks no other."""
    broken.pop(source, None)
    try:
        yield
    except DuplicateNameError:
        raise
    except (Exception, SystemExit) as error:
        broken[source] = f"plugin {source} failed to load: {type(error).__name__}: {' '.join(str(error).split())}"


def _all(base: type) -> list[Any]:
    package = importlib.import_module(f"ldct_bench.{_FOLDERS[base]}")
    for folder in filter(Path.is_dir, map(Path, package.__path__)):
        for file in sorted(folder.glob("[!._]*.py")):
            importlib.import_module(f"{package.__name__}.{file.stem}")
    return _with_installed(base, package.__name__)


def _with_installed(base: type, group: str) -> list[Any]:
    for point in metadata.entry_points(group=group):
        with noting_failure(point.value):
            point.load()
    return sorted(_registered[base].values(), key=lambda plugin: canonical(plugin.name))


def methods() -> list[type[Denoiser]]:
    """Return every built-in method and every loaded plugin, by name."""
    return _all(Denoiser)


def datasets() -> list[type[Dataset]]:
    return _all(Dataset)


def reports() -> list[type[Report]]:
    return _all(Report)


def metrics() -> list[type[Metric]]:
    """Return the metrics that can be added to the seven standard ones."""
    return _with_installed(Metric, "ldct_bench.metrics")


def manuscript() -> ModuleType:
    """Return the report that `paper` writes. It takes a selection from runs, and so is not among `reports`."""
    return importlib.import_module("ldct_bench.reports.manuscript")


def phantom_report() -> ModuleType:
    """Return the report on a scanned phantom. It needs no run, and so is not among `reports`."""
    return importlib.import_module("ldct_bench.reports.phantom")


def imported_only() -> dict[str, type[Denoiser]]:
    """Return the built-in methods that are nothing without a weights file, and so are not among `methods`."""
    from ldct_bench.denoisers.onnx_model import OnnxModel

    return {OnnxModel.name: OnnxModel}


def find_method(name: str) -> type[Denoiser] | None:
    """Return the method of that name, or None. The built-in files are imported only if `name` is not yet known."""
    if canonical(name) not in _registered[Denoiser]:
        methods()
    return _registered[Denoiser].get(canonical(name)) or imported_only().get(canonical(name))


def method(name: str) -> type[Denoiser]:
    if method_class := find_method(name):
        return method_class
    advice = f"{unknown('method', name, (kind.name for kind in methods()))}. Your own needs its --plugin or --config"
    raise UsageError("; ".join([*broken.values(), advice]))


def missing_requirement(plugin: type[Denoiser]) -> str | None:
    """Return what to tell the user if `plugin` needs a package that is not installed."""
    return next((fix for name, fix in plugin.requires.items() if not importlib.util.find_spec(name)), None)


def require(kind: type[Denoiser]) -> None:
    if fix := missing_requirement(kind):
        raise UsageError(f"cannot run {kind.name}: {fix}")


def forget(is_outdated: Callable[[type], bool]) -> None:
    for known in _registered.values():
        for name in [name for name, plugin in known.items() if is_outdated(plugin)]:
            del known[name]
