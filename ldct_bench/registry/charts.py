"""The engine's way to the chart of `Results.plot`, which lies among the reports and shares their look."""

import importlib
from types import ModuleType


def gain_charts() -> ModuleType:
    """Import the report's module that draws gains over the input."""
    return importlib.import_module("ldct_bench.reports.scores.gains")
