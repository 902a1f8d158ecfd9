"""Methods from a config file's `[define.NAME]` tables: a plain torch module, or a built-in with other settings."""

import importlib
import math
import re
import sys
import unicodedata
from functools import cache, partial, reduce
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from pydantic import model_validator

from ldct_bench import registry
from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.files import digest
from ldct_bench.core.names import canonical
from ldct_bench.core.settings import flattened, nested, overlay, validated
from ldct_bench.core.spreadsheet import read_toml
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.denoisers.stated_scale import StatedScale
from ldct_bench.registry.choices import choose
from ldct_bench.store.private_paths import holds_path

MOST_SWEPT = 1000
_SAVED_SUFFIXES = (".pt", ".pth", ".ts", ".pt2")
_MOST_NAME_BYTES = 190
"""Of a method with its variant. A job's folder adds to them, and file systems take 255."""


class Definition(StatedScale):
    """One table. In `sweep`, a module's plain keys are its arguments, and all others are settings."""

    module: str = ""
    arguments: dict[str, Any] = {}
    base: str = ""
    settings: dict[str, Any] = {}
    sweep: dict[str, Any] = {}
    title: str = ""
    second_input: str | float | None = None

    @property
    def is_saved(self) -> bool:
        """Whether `module` is a TorchScript or .pt2 file, which holds the weights too."""
        return self.module.lower().endswith(_SAVED_SUFFIXES)

    def stated_settings(self) -> dict[str, Any]:
        """Return `settings`, over those that the table's other keys stand for."""
        told = (
            {}
            if (second := self.second_input) is None
            else {"second_input": canonical(second) if isinstance(second, str) else second}
        )
        return overlay(self.as_settings() if self.is_stated else {}, told, self.settings)

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if bool(self.module) == bool(self.base):
            raise ValueError('give either module = "model.py:Net" or base = "redcnn"')
        if self.base and self.arguments:
            raise ValueError("a built-in method takes `settings`, and no `arguments`")
        if self.base and self.second_input is not None:
            raise ValueError("only a module of your own takes a `second_input`")
        if self.is_saved and (self.arguments or not self.is_stated):
            raise ValueError("a saved module needs its scale, such as hu_range = [-1024, 3072], and takes no arguments")
        if self.module and not self.is_saved and not re.fullmatch(r".+:[\w.]+", self.module):
            raise ValueError(
                'write module = "model.py:Net" or "package.module:Class", or name a TorchScript (.pt) or .pt2 file. '
                "An ONNX file needs no table: `import` it"
            )
        swept = flattened(self.sweep)
        if "settings.module" in swept or "module" in self.settings:
            raise ValueError("a table has one module: give each further one a [define] of its own")
        if empty := next((path for path, values in swept.items() if not (isinstance(values, list) and values)), None):
            raise ValueError(f"sweep.{empty} must be a list of values")
        if math.prod(map(len, swept.values())) > MOST_SWEPT:
            raise ValueError(f"the sweep makes over {MOST_SWEPT:,} methods: use fewer values")
        return self


def _in_a_name(value: Any) -> str:
    """Spell a value for a variant's name, in any script.

    Names are compared without hyphens, and a dot parts a job's folder name. So −0.5 is m0p5.
    """
    text = "x".join(map(_in_a_name, value)) if isinstance(value, list) else str(value).lower()
    if isinstance(value, int | float):
        text = text.replace("-", "m").replace(".", "p")
    letters = (c if unicodedata.category(c)[0] in "LMN" else "_" for c in unicodedata.normalize("NFC", text))
    return re.sub(r"_+", "_", "".join(letters))


def _value_names(key: str, values: list[Any], where: str) -> list[str]:
    """Name each of a sweep's values.

    A path is called by its place in the list, since names reach reports and exported weights.
    """
    names: list[str] = []
    for number, value in enumerate(values):
        if repr(value) in map(repr, values[:number]):
            raise UsageError(f"{where}: two values of the sweep are both called {key}-{_in_a_name(value)}: drop one")
        name = f"path{number + 1}" if holds_path(value) else _in_a_name(value)
        names.append(f"{name}_{number + 1}" if canonical(name) in map(canonical, names) else name)
    return [f"{key}-{name}" for name in names]


def _sweep(method: str, definition: Definition, where: str) -> dict[str, dict[str, Any]]:
    """Return settings by variant. Without a sweep there is one, whose name is empty."""
    swept, variants = flattened(definition.sweep), dict[str, dict[str, Any]]()
    keys = [f"arguments.{k}" if definition.module and "." not in k else k.removeprefix("settings.") for k in swept]
    names = [_value_names(key.split(".")[-1], values, where) for key, values in swept.items()]
    for parts, values in zip(product(*names), product(*swept.values()), strict=True):
        name = "-".join(parts)
        if name and len(f"{method}.{name}".encode()) > _MOST_NAME_BYTES:
            name = f"{name[:24]}_{digest(name)[:8]}"
        if canonical(name) in map(canonical, variants):
            raise UsageError(f"{where}: two values of the sweep are both called {name}: drop one")
        variants[name] = nested(dict(zip(keys, values, strict=True)))
    return variants


def _module_file(place: str, folder: Path, where: str) -> Path:
    if place.lower().endswith((".py", *_SAVED_SUFFIXES)):
        if not (file := (folder / Path(place).expanduser()).resolve()).is_file():
            raise UsageError(f"{where}: there is no file {file}")
        return file
    try:
        return Path(str(find_spec(place).origin))  # type: ignore[union-attr]
    except (ImportError, AttributeError, ValueError):
        raise UsageError(f"{where}: there is no module {place}: install it, or name a .py file") from None


def _new_module(file: Path, *identity: str) -> ModuleType:
    module = ModuleType(registry.PLUGIN_PREFIX + digest(identity))
    module.__file__, sys.modules[module.__name__] = str(file), module
    return module


def _class_in(place: str, file: Path, name: str) -> Any:
    """Import a class on its first use, so that a job depends on its own module's file alone."""
    if place.endswith(".py"):
        sys.path.append(str(file.parent))
        module = _new_module(file, str(file))
        exec(compile(file.read_bytes(), str(file), "exec"), vars(module))
    else:
        module = importlib.import_module(place)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise unknown("class", name, (key for key, value in vars(module).items() if isinstance(value, type))) from None


def _method(name: str, definition: Definition, path: Path) -> type[Denoiser]:
    from ldct_bench.denoisers.wrapped import SavedModule, Wrapped

    where, swept = f"{path}, [define.{name}]", _sweep(name, definition, f"{path}, [define.{name}]")
    base: type[Denoiser]
    attributes: dict[str, Any]
    if definition.is_saved:
        base, file = SavedModule, _module_file(definition.module, path.parent, where)
        fixed = overlay(definition.stated_settings(), {"module": definition.module})
        attributes = {"file": file, "variants": {variant: overlay(fixed, values) for variant, values in swept.items()}}
    elif definition.module:
        place, _, class_name = definition.module.rpartition(":")
        base, file = Wrapped, _module_file(place, path.parent, where)
        fixed = overlay(definition.stated_settings(), {"module": definition.module, "arguments": definition.arguments})
        # Its arguments say what it is, so none of its sizes is called compact or enlarged.
        variants = {variant: overlay(fixed, values) for variant, values in swept.items()}
        attributes = {"module_class": cache(partial(_class_in, place, file, class_name)), "variants": variants}
        attributes["presets"] = {
            "standard": {key: next(iter(variants.values()))[key] for key in ("module", "arguments")}
        }
    else:
        choice = choose(definition.base)
        if not registry.is_built_in(base := choice.kind):
            raise UsageError(f"{where}: base must be built in. Give {base.name} a variant instead")
        file, fixed = (
            Path(str(sys.modules[base.__module__].__file__)),
            overlay(base.variant_settings(choice.variant), definition.stated_settings()),
        )
        attributes = {
            "variants": dict.fromkeys(swept, base.variant_settings(choice.variant)),
            "control": False,
            "in_all": True,
        }
    defining_module = _new_module(file, str(path), name)
    attributes["variants"].pop("", None)
    attributes |= {
        "__module__": defining_module.__name__,
        "__qualname__": f"[define.{name}]",
        "title": definition.title or name,
    }
    return type(
        name, (base,), attributes | {"definition": {variant: overlay(fixed, v) for variant, v in swept.items()}}
    )


def register_all(path: Path) -> None:
    tables = read_toml(path).get("define", {})
    if not (isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
        raise UsageError(f"{path}: write a table [define.NAME] for each method")
    if len(set(map(canonical, tables))) < len(tables):
        raise UsageError(f"{path} defines two names that differ only in case or hyphens: rename one")
    registry.methods()  # so that a built-in's name is found taken now
    for name, table in tables.items():
        registry.register(name)(_method(name, validated(Definition, table, f"{path}, [define.{name}]"), path))
