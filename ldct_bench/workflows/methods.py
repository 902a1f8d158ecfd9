"""`ldct-bench methods` and `ldct-bench studies`: what there is to run."""

import pandas as pd

from ldct_bench import registry
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.registry.loading import load_plugins
from ldct_bench.workflows.configs.keywords import FilePath, FilePaths, code_files
from ldct_bench.workflows.configs.study_files import built_in, read_study


def _parameters(kind: type[Denoiser]) -> int | None:
    method = kind(kind.configure(next(iter(kind.definition.values()), {})))
    if kind.definition:
        method.check()
    return method.parameters()


def list_methods(*, plugins: FilePaths | None = None, config: FilePath | None = None) -> pd.DataFrame:
    """List every known method, as `ldct-bench methods` does.

    Args:
        plugins: Files that register more methods.
        config: A config file, for its `plugins` and its `[define]` tables.

    Returns:
        A row per method: its `name`, `title`, `parameters` at the published size, and `variants`. `unavailable` says
        what to install, if it lacks a package.

    Example:
        >>> parameters = ldct_bench.list_methods().set_index("name")["parameters"]
    """
    load_plugins(code_files(plugins, config))
    rows = [
        {
            "name": kind.name,
            "title": kind.title,
            "parameters": _parameters(kind),
            "variants": list(kind.variants),
            "unavailable": registry.missing_requirement(kind) or "",
        }
        for kind in registry.methods()
    ]
    return pd.DataFrame(rows).astype({"parameters": "Int64"})


def studies() -> pd.DataFrame:
    """List the built-in studies, as `ldct-bench studies` does. Copy one's `file` to write your own.

    Example:
        >>> list(ldct_bench.studies().columns)
        ['name', 'title', 'file']
    """
    rows = [(name, read_study(path).title, str(path)) for name, path in built_in().items()]
    return pd.DataFrame(rows, columns=["name", "title", "file"])
