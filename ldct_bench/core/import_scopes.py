"""Each plugin file has imports of its own, so that two with a `model.py` each get theirs.

While a plugin's code runs, its folder is on `sys.path` and the modules from there are in `sys.modules`. Afterwards both
are as they were.
"""

import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, cached_property, wraps
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

_entered: list["Scope"] = []


@cache
def _library_folders() -> tuple[Path, ...]:
    named = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")] + site.getsitepackages()
    return tuple(Path(folder).resolve() for folder in named)


@cache
def is_installed(path: str) -> bool:
    """Tell whether a file or folder belongs to Python or to an installed package."""
    resolved = Path(path).resolve()
    in_a_site = {"site-packages", "dist-packages"} & set(resolved.parts)
    return bool(in_a_site) or any(resolved.is_relative_to(folder) for folder in _library_folders())


def _locations(module: object) -> list[str]:
    """Return a module's file, or the folders of a package without `__init__.py`. It does not wake a lazy module."""
    attributes = vars(module) if isinstance(module, ModuleType) else {}
    if isinstance(file := attributes.get("__file__"), str):
        return [file]
    return list(getattr(attributes.get("__path__"), "_path", ()))


def _is_user_module(name: str, module: object) -> bool:
    ours = name.startswith("ldct_bench") or name == "__main__"  # a plugin file's own module has a unique name
    return not ours and any(not is_installed(place) for place in _locations(module))


def _is_off_path(module: object) -> bool:
    """Tell whether a module came from a folder that a plugin put on `sys.path` for one import."""
    top = getattr(module, "__name__", "").partition(".")[0]
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    spec = next(filter(None, (finder.find_spec(top, None) for finder in finders)), None)
    if spec is None:
        return True
    homes = [spec.origin] if spec.submodule_search_locations is None else list(spec.submodule_search_locations)
    return not any(Path(place).is_relative_to(str(home)) for place in _locations(module) for home in homes)


class Scope:
    """One plugin file's entries of `sys.path`, and the modules that it imported from them."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._entries = [str(file.parent)]
        self._first: list[str] = []  # what the plugin itself put ahead of the installed packages
        self._modules: dict[str, ModuleType] = {}
        self._stamps: dict[str, int | None] = {}
        self._outer_path: list[str] = []
        self._outer_names: set[str] = set()
        self._hidden: dict[str, ModuleType] = {}

    def _holds(self, module: object) -> bool:
        folders = [Path(entry).resolve() for entry in (*self._first, *self._entries)]
        return any(Path(place).resolve().is_relative_to(folder) for place in _locations(module) for folder in folders)

    def _open(self) -> None:
        self._outer_path, plugin_entries = list(sys.path), [*self._first, *self._entries]
        users = [
            name for name, module in list(sys.modules.items()) if "." not in name and _is_user_module(name, module)
        ]
        namesakes = {
            name for name in users if PathFinder.find_spec(name, plugin_entries) and not self._holds(sys.modules[name])
        }
        namesakes |= {name.partition(".")[0] for name in self._modules} & set(users) - self._shared()
        self._hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] in namesakes}
        self._outer_names = set(sys.modules)
        sys.modules.update(self._modules)
        # Installed packages come first, so that a plugin called bm3d.py can import bm3d.
        installed = [entry for entry in sys.path if is_installed(entry)]
        sys.path[:] = [*self._first, *installed, *self._entries, *(e for e in sys.path if e not in installed)]

    def _shared(self) -> set[str]:
        """Return the packages that the caller had imported from the plugin's own folder."""
        return {name.partition(".")[0] for name in self._modules} - set(self._modules)

    def _close(self) -> None:
        added = [entry for entry in sys.path if entry not in self._outer_path or entry in self._first + self._entries]
        boundary = next((n for n, entry in enumerate(sys.path) if is_installed(str(entry))), 0)
        self._first = list(dict.fromkeys(str(entry) for entry in sys.path[:boundary]))
        self._entries = list(dict.fromkeys(str(entry) for entry in added if entry not in self._first))
        sys.path[:] = self._outer_path
        fresh = {name: sys.modules[name] for name in sys.modules.keys() - self._outer_names}
        self._modules = {
            name: sys.modules.pop(name)
            for name, module in fresh.items()
            if name in self._modules
            or (_is_user_module(name, module) and (self._holds(module) or _is_off_path(module)))
        }
        for place in (place for module in self._modules.values() for place in _locations(module)):
            if place not in self._stamps:
                self._stamps[place] = _stamp(place)
        sys.modules.update(self._hidden)

    def __enter__(self) -> None:
        if not _entered or _entered[-1] is not self:
            if _entered:
                _entered[-1]._close()
            self._open()
        _entered.append(self)

    def __exit__(self, *_: object) -> None:
        _entered.pop()
        if not _entered or _entered[-1] is not self:
            self._close()
            if _entered:
                _entered[-1]._open()

    def is_current(self) -> bool:
        """Tell whether the files of its modules are as they were when imported."""
        return all(_stamp(place) == stamp for place, stamp in self._stamps.items())

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def within(*arguments: Any, **named: Any) -> Any:
            with self:
                return function(*arguments, **named)

        vars(within)["scope"] = self
        return within

    def adopt(self, kind: Any) -> None:
        """Have the user's methods and properties of a class run within this scope, since they may import."""
        kind._import_scope = self
        for base in kind.__mro__:
            if base.__module__ == kind.__module__ or _is_user_module(base.__module__, sys.modules.get(base.__module__)):
                for name, member in list(vars(base).items()):
                    if isinstance(member, cached_property) and not hasattr(member.func, "scope"):
                        member.func = self.around(member.func)
                    elif isinstance(member, property) and member.fget and not hasattr(member.fget, "scope"):
                        setattr(base, name, member.getter(self.around(member.fget)))
                    elif isinstance(member, FunctionType) and not hasattr(member, "scope"):
                        setattr(base, name, self.around(member))


def _stamp(place: str) -> int | None:
    return Path(place).stat().st_mtime_ns if Path(place).is_file() else None


_scopes: dict[Path, Scope] = {}


@contextmanager
def loading(file: Path) -> Iterator[None]:
    """Enter a plugin file's scope, to run it. Its earlier imports are made again only if one of them was edited."""
    invalidate_caches()
    if file not in _scopes or not _scopes[file].is_current():
        _scopes[file] = Scope(file)
    with _scopes[file]:
        yield


def current() -> Scope | None:
    return _entered[-1] if _entered else None


def plugin_file(kind: type) -> Path | None:
    """Return the plugin file whose loading registered this class, or one of its bases."""
    scope: Scope | None = getattr(kind, "_import_scope", None)
    return scope.file if scope else None


def imported_files(kind: type) -> list[Path]:
    """Return the user's modules that this class's plugin has imported so far."""
    scope: Scope | None = getattr(kind, "_import_scope", None)
    return [Path(place) for place in scope._stamps if Path(place).is_file()] if scope else []


def scope_of(kind: type) -> AbstractContextManager[None]:
    return getattr(kind, "_import_scope", None) or nullcontext()
