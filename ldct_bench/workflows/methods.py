"""`ldct-bench methods`: what there is to run."""

import pandas as pd

from ldct_bench import registry


def list_methods() -> pd.DataFrame:
    """Every known method, with its parameters at the published size, and what it lacks if it is unavailable."""
    rows = [
        {
            "name": kind.name,
            "title": kind.title,
            "parameters": kind(kind.configure(next(iter(kind.definition.values()), {}))).parameters(),
            "variants": list(kind.variants),
            "unavailable": registry.missing_requirement(kind) or "",
        }
        for kind in registry.methods()
    ]
    return pd.DataFrame(rows).astype({"parameters": "Int64"})
