"""The types of the public functions' arguments, and their way into a config."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ldct_bench.workflows.configs.config import code_files_of, path_argument, resolve_config

FilePath: TypeAlias = str | os.PathLike[str]
FilePaths: TypeAlias = FilePath | Sequence[FilePath]
NameList: TypeAlias = str | Sequence[str]
"""A list of names, or one text with commas between them."""
DoseList: TypeAlias = str | float | Sequence[str | float]
"""One fraction of the normal dose, or several."""


def config_keys(arguments: Mapping[str, Any], *, without: Sequence[str] = ()) -> dict[str, Any]:
    """Return a function's `locals()` as keys of its config. Call it before anything is added to them.

    An argument of None is left out, so that a config file's value or the default holds.
    """
    skipped = ("config", "quiet", *without)
    return {name: value for name, value in arguments.items() if value is not None and name not in skipped}


def code_files(plugins: FilePaths | None, config: FilePath | None) -> tuple[Path, ...]:
    """List the files that define the user's methods and metrics: `plugins`, and those of a config file."""
    of_config = code_files_of(path_argument(config, "config")) if config else ()
    return (*resolve_config(None, {"plugins": plugins}).plugins, *of_config)
