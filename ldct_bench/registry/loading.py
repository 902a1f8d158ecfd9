"""Running users' plugin files and config files, so that what they register becomes known."""

import hashlib
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from ldct_bench import registry
from ldct_bench.core import import_scopes
from ldct_bench.core.errors import UsageError
from ldct_bench.registry import definitions


def _forget_earlier_version(path: Path, module_name: str) -> None:
    """Drop what the file registered before. What its helpers did stays, unless they are imported anew."""

    def is_outdated(plugin: type) -> bool:
        is_its_own = "_import_scope" in vars(plugin) and import_scopes.plugin_file(plugin) == path
        is_imported_anew = import_scopes.scope_of(plugin) is not import_scopes.current() or path.suffix != ".py"
        return plugin.__module__ == module_name or (is_its_own and is_imported_anew)

    registry.forget(is_outdated)


def _run(path: Path, module_name: str) -> None:
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    # Compiled from the text, since cached bytecode misses an edit made within the same second.
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))


def load_plugins(paths: Iterable[Path]) -> None:
    """Run the files. A plugin that fails goes into `registry.broken`. A config file registers what it defines."""
    for path in paths:
        is_config, file = path.suffix.lower() == ".toml", path.resolve()
        if not is_config and (path.suffix != ".py" or not path.is_file()):
            raise UsageError(f"plugin {path} is not a Python file: give --plugin the path of a .py file")
        module_name = registry.PLUGIN_PREFIX + hashlib.sha256(bytes(file)).hexdigest()[:12]
        with import_scopes.loading(file):
            _forget_earlier_version(file, module_name)
            if is_config:
                definitions.register_all(file)
                continue
            with registry.noting_failure(str(path)):
                _run(file, module_name)


def load_plugin(path: Path) -> None:
    """Run a file that the command cannot do without."""
    load_plugins([path])
    if str(path) in registry.broken:
        raise UsageError(registry.broken.pop(str(path)))
