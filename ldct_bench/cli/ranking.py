"""The tables with which `run` and `report` end."""

from pathlib import Path

from ldct_bench import registry
from ldct_bench.evaluation.ranking import as_text, ranking_passages, summaries_of
from ldct_bench.store.results import Results


def print_ranking(results: Results) -> None:
    """Print the ranking as `Results` shows it, and where the reports are."""
    print(f"\n{as_text(ranking_passages(results, summaries_of(results)))}")
    print_reports(results.folder.report)


def print_outcome(results: Results) -> int:
    """Print how `run` or `evaluate` has ended, and return the exit status."""
    print_ranking(results)
    broken = [registry.broken[path] for path in results.run.settings["plugins"] if path in registry.broken]
    for message in broken:
        print(f"FAILED {message}")
    return 1 if results.failed or broken else 0


def print_reports(folder: Path) -> None:
    print(f"\nReport: {folder / 'index.html'}\nLaTeX:  {folder / 'report.tex'}")
