"""`ldct-bench methods`: what there is to run."""

import os
from collections.abc import Sequence

import pandas as pd

from ldct_bench import registry
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.registry.loading import load_plugins
from ldct_bench.workflows.configs.config import resolve_config


def _parameters(kind: type[Denoiser]) -> int | None:
    method = kind(kind.configure(next(iter(kind.definition.values()), {})))
    if kind.definition:
        method.check()
    return method.parameters()


def list_methods(*, plugins: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = ()) -> pd.DataFrame:
    """List every known method, with its parameters at the published size, and what it lacks if it is unavailable.

    Args:
        plugins: Files that register or define more methods.
    """
    load_plugins(resolve_config(None, {"plugins": plugins}).code_files)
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
