"""What `physics` prints when it ends."""

import math
import textwrap

from ldct_bench.cli.output import print_table
from ldct_bench.cli.ranking import print_reports
from ldct_bench.core.text_tables import number
from ldct_bench.data.index import dose_label
from ldct_bench.store.phantom import PhantomResults
from ldct_bench.store.results import Results
from ldct_bench.task_quality.advice import advice
from ldct_bench.task_quality.answer import RESEARCH_TOOL, answer, percent, ratio, standings, worded


def _print_simulated(results: Results) -> None:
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


def _print_paragraph(text: str, bullet: str = "") -> None:
    print(textwrap.fill(text, 110, initial_indent=bullet, subsequent_indent=" " * len(bullet), break_on_hyphens=False))


def _print_scanned(results: PhantomResults) -> None:
    record, (verdict, *rest) = results.physics_record, answer(results)
    print()
    _print_paragraph(verdict.lead)
    _print_paragraph(verdict.text)
    rows = [
        (
            standing.row.title,
            percent(standing.noise_ratio) if math.isfinite(standing.noise_ratio) else "-",
            worded(standing.dprime_ratio, ratio) or "-",
            worded(standing.saving, percent) or "-",
        )
        for standing in standings(results)
    ]
    if any(cell != "-" for row in rows for cell in row[1:]):
        print()
        print_table([f"against {record.baseline.title}", "noise", "d′", f"saved of {record.dose_label(1)}"], rows)
    for text in (*map(" ".join, rest), RESEARCH_TOOL):
        print()
        _print_paragraph(text)
    if paragraphs := advice(results):
        print("\nWhat these scans cannot show:")
    for paragraph in paragraphs:
        _print_paragraph(" ".join(paragraph), "- ")


def print_physics(results: Results | PhantomResults) -> int:
    """Print the answer or the main measures, and return the exit status."""
    assert results.physics_record is not None
    if isinstance(results, PhantomResults):
        _print_scanned(results)
    else:
        _print_simulated(results)
    for method, cause in results.physics_record.failures.items():
        print(f"FAILED {method}: {cause}")
    print_reports(results.path / "report")
    return int(bool(results.physics_record.failures))
