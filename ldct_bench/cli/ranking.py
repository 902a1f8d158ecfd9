"""The tables with which `run`, `report` and `physics` end."""

import math
from collections.abc import Mapping

from ldct_bench import registry
from ldct_bench.cli.output import number, print_table
from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.summary import Block, Summary
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.store.records import INPUT
from ldct_bench.store.results import Results


def _print_block(summary: Summary, block: Block, heading: str) -> None:
    means, window, psnr = block.means(), protocol_named(block.protocol).description, block.shared["psnr"]
    print(f"\n{heading}{dose_label(block.dose)}, {block.protocol} protocol ({window}); test slices: {block.slices}")
    ranks = {key: str(rank) for rank, key in enumerate(block.ranking(), start=1)}
    header = ["   method", *(metric.title for metric in block.metrics.values())]
    rows = {
        key: [
            f"{ranks.get(key, '-'):>2} {summary.methods[key].label}",
            *(number(means[metric][key], card.decimals) for metric, card in block.metrics.items()),
        ]
        for key in dict.fromkeys([*ranks, *summary.methods])
    }
    notes = block.other_order(summary.titles, ["psnr"])
    if not block.is_balanced:
        header.append("PSNR over slices")
        for key, row in rows.items():
            row.append(f"{number(psnr[key].mean(), 2)} ± {number(psnr[key].std(), 2)}")
        notes.insert(0, "The ranks, and all columns but 'PSNR over slices', are means over subjects.")
    if missing := block.slices - len(psnr):
        notes.append(
            f"PSNR leaves out {counted(missing, 'slice')} for all methods, since one has no finite score there."
        )
    if (leads := block.leads(summary.baseline)) and math.isfinite(leads[0].p):
        verdict = "holds" if leads[0].is_significant else "is not established"
        notes.append(f"The lead of 1 over 2 {verdict} (p = {leads[0].p_holm:.2g} after Holm's correction).")
    print_table(header, rows.values())
    for note in notes:
        print(note)


def _print_gains(summaries: Mapping[str, Summary]) -> None:
    means = [summary.home.means()["psnr"] for summary in summaries.values()]
    print("\nThe subjects' mean PSNR in dB, and its gain over each data set's input")
    rows = [
        [method.card.title, *(f"{psnr[key]:.2f} ({psnr[key] - psnr.get(INPUT, math.nan):+.2f})" for psnr in means)]
        for key, method in next(iter(summaries.values())).methods.items()
    ]
    print_table(["model", *(f"{name}, {dose_label(one.home.dose)}" for name, one in summaries.items())], rows)


def print_ranking(results: Results) -> None:
    summaries = {name: Summary(own) for name, own in results.by_dataset.items()}
    for name, summary in summaries.items():
        for block in summary.blocks:
            _print_block(summary, block, f"{name}: " if len(summaries) > 1 else "")
    if len(summaries) > 1 and summary.blocks:
        _print_gains(summaries)
    if summary.has_compact:
        print("\nCompact networks are shrunken for a CPU: their ranking is not that of the published networks.")
    for job in results.failed:
        print(f"FAILED {job.name}: {job.cause}")
    for name, cause in results.impossible.items():
        print(f"NOT RANKED {name}: {cause}")
    _print_reports(results)


def print_outcome(results: Results) -> int:
    """Of `run` or `evaluate`. Returns the exit status."""
    print_ranking(results)
    broken = [registry.broken[path] for path in results.run.settings["plugins"] if path in registry.broken]
    for message in broken:
        print(f"FAILED {message}")
    return 1 if results.failed or broken else 0


def print_physics(results: Results) -> int:
    """Returns the exit status."""
    assert results.physics_record is not None
    shown = {
        "noise SD (HU)": ("noise_sd", "phantom", 1),
        "f50, 50 HU (1/mm)": ("ttf_f50", "50 HU", 3),
        "Hotelling d′": ("cho_dprime", "all inserts", 2),
        "dose saved": ("dose_reduction", "all inserts", 2),
        "contrast kept, 6 mm": ("contrast_recovery", "6 mm -20 HU", 2),
    }
    rows = []
    for (method, dose), own in results.physics.groupby(["method", "dose"], sort=False, dropna=False):
        values = own.set_index(["measure", "condition"])["value"]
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
