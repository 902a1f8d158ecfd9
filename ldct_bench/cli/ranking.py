"""The ranking with which `run` and `report` end."""

from ldct_bench.cli.output import number, print_table
from ldct_bench.data.index import dose_label
from ldct_bench.scoring.metrics import METRICS
from ldct_bench.scoring.protocols import protocol_named
from ldct_bench.statistics.summary import Summary
from ldct_bench.store.results import Results


def print_ranking(results: Results) -> None:
    summary = Summary(results)
    for block in summary.blocks:
        means, window = block.means(), protocol_named(block.protocol).description
        print(f"\n{dose_label(block.dose)}, {block.protocol} protocol ({window}); test slices: {block.slices}")
        rows = [
            [
                f"{rank:>2} {summary.methods[key].label}",
                *(number(means[m][key], METRICS[m].decimals) for m in METRICS),
            ]
            for rank, key in enumerate(block.ranking(), start=1)
        ]
        print_table(["   method", *(metric.title for metric in METRICS.values())], rows)
    if summary.has_compact:
        print("\nCompact networks are shrunken for a CPU: their ranking is not that of the published networks.")
    for job in results.failed:
        print(f"FAILED {job.name}: {job.cause}")
    print(f"\nReport: {results.folder.report / 'index.html'}\nLaTeX:  {results.folder.report / 'report.tex'}")
