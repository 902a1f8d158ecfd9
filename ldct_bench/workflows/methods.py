"""`ldct-bench methods`: what there is to run."""

import pandas as pd

from ldct_bench import registry
from ldct_bench.denoisers.denoiser import Denoiser


def _parameters(kind: type[Denoiser]) -> int | None:
    method = kind(kind.configure(next(iter(kind.definition.values()), {})))
    if kind.definition:
        method.check()
    return method.parameters()


def list_methods() -> pd.DataFrame:
    """Every known method, with its parameters at the published size, and what it lacks if it is unavailable."""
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
