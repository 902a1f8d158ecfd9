"""What each method costs, averaged over its folds and seeds."""

import pandas as pd

from ldct_bench.evaluation.summary import Summary


def cost_means(summary: Summary) -> pd.DataFrame:
    return summary.counted(summary.results.costs).groupby("key").mean(numeric_only=True)


def plain_seconds(summary: Summary) -> "pd.Series[float] | None":
    """Return each method's time per slice without a fast path, or None if no method took one.

    It is NaN for a method whose fast paths were not recorded.
    """
    means, fast_paths = cost_means(summary), summary.counted(summary.results.costs).groupby("key")["fast_paths"].first()
    if means["plain_seconds_per_slice"].isna().all():
        return None
    return means["plain_seconds_per_slice"].mask(fast_paths == "none", means["seconds_per_slice"])


def comparable_seconds(summary: Summary) -> "pd.Series[float]":
    """Return each method's time per slice, without the fast paths that help some networks more than others."""
    seconds = plain_seconds(summary)
    return cost_means(summary)["seconds_per_slice"] if seconds is None else seconds


def duration(seconds: float) -> str:
    """Write a time to two digits, such as `41 ms` or `1.7 s`."""
    if seconds < 0.001:
        return "< 1 ms"
    rounded = float(f"{seconds:.2g}")
    return f"{1000 * rounded:g} ms" if rounded < 1 else f"{rounded:g} s"
