"""The tables with which `run`, `report` and `physics` end."""

from ldct_bench import registry
from ldct_bench.cli.output import print_table
from ldct_bench.core.text_tables import number
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.ranking import as_text, ranking_passages, summaries_of
from ldct_bench.store.results import Results


def print_ranking(results: Results) -> None:
    """Print the ranking as `Results` shows it, and where the reports are."""
    print(f"\n{as_text(ranking_passages(results, summaries_of(results)))}")
    _print_reports(results)


def print_outcome(results: Results) -> int:
    """Print how `run` or `evaluate` has ended, and return the exit status."""
    print_ranking(results)
    broken = [registry.broken[path] for path in results.run.settings["plugins"] if path in registry.broken]
    for message in broken:
        print(f"FAILED {message}")
    return 1 if results.failed or broken else 0


def print_physics(results: Results) -> int:
    """Print the main measures of `physics`, and return the exit status."""
    assert results.physics_record is not None
    shown = {
        "noise SD (HU)": ("noise_sd", "phantom", 1),
        "f50, 50 HU (1/mm)": ("ttf_f50", "50 HU", 3),
        "Hotelling d′": ("cho_dprime", "all inserts", 2),
        "dose saved": ("dose_reduction", "all inserts", 2),
        "contrast kept, 6 mm": ("contrast_recovery", "6 mm -20 HU", 2),
    }
    rows = []
    for (method, dose), measures in results.physics.groupby(["method", "dose"], sort=False, dropna=False):
        values = measures.set_index(["measure", "condition"])["value"]
        cells = [number(values.get((measure, condition)), decimals) for measure, condition, decimals in shown.values()]
        rows.append([method, dose_label(float(str(dose))), *cells])
    print_table(["method", "dose", *shown], rows, text_columns=2)
    print("\nA dose saved of up to 0.04 is no more than a blur can give. The report has the intervals.")
    print("These are model observers on simulated phantoms: no clinical validation.")
    for method, cause in results.physics_record.failures.items():
        print(f"FAILED {method}: {cause}")
    _print_reports(results)
    return int(bool(results.physics_record.failures))


def _print_reports(results: Results) -> None:
    print(f"\nReport: {results.folder.report / 'index.html'}\nLaTeX:  {results.folder.report / 'report.tex'}")
