"""What limits every number of a run: in a few words for one line, and in full."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ldct_bench.core.names import counted
from ldct_bench.evaluation.paper_data import checks_against_paper
from ldct_bench.evaluation.summary import Summary


class Limit(NamedTuple):
    brief: str
    full: str


def limits(summaries: Mapping[str, Summary]) -> Iterator[Limit]:
    """Yield the limits of this run, the gravest first. `summaries` are by data set."""
    summary = next(iter(summaries.values()))
    results, methods = summary.results, summary.methods.values()
    indexes = {name: of_dataset.results.data.index for name, of_dataset in summaries.items()}

    def of(names: Sequence[str]) -> str:
        return f" in {' and '.join(f'“{name}”' for name in names)}" if len(summaries) > 1 else ""

    def partly(names: Sequence[str]) -> str:
        return " in some data sets" if len(names) < len(summaries) else ""

    if not summary.has_reference:
        yield Limit(
            "no reference",
            "These scans have no normal-dose reference. The measures say how each method differs from the input, and "
            "not which is nearer the truth. A reader study, or scans of a phantom, can say more.",
        )
    if leaking := [name for name, index in indexes.items() if index.leaks]:
        yield Limit(
            f"the split leaks{partly(leaking)}",
            f"This split{of(leaking)} leaks: test slices lie next to training slices, so the scores of trained methods "
            "are too high.",
        )
    if failed := len(results.failed) + len(results.impossible):
        yield Limit(f"{counted(failed, 'job')} failed", f"{counted(failed, 'job')} failed; see the notices.")
    if waiting := sum(job.status == "pending" for job in results.jobs):
        yield Limit(f"{counted(waiting, 'job')} unfinished", "Unfinished jobs are left out; see the notices.")
    if summary.has_compact:
        yield Limit(
            "compact networks, not the published ones",
            "Networks marked compact are narrower or shallower than published, and briefly trained. Their ranking "
            "is not that of the published networks.",
        )
    if simulated := [name for name, index in indexes.items() if index.origin == "simulated here"]:
        yield Limit(
            f"simulated low doses{partly(simulated)}",
            f"The low doses{of(simulated)} are simulated, and may rank methods otherwise than scanned ones.",
        )
    if departures := [check.sentence for check in checks_against_paper(summary) if check.is_missing or check.differs]:
        yield Limit("not the paper's data", " ".join(departures))
    unknown = [method.card.title for method in methods if method.has_unknown_training]
    if unknown and summary.has_reference:
        yield Limit(
            f"training subjects unknown for {counted(len(unknown), 'method')}",
            f"The training subjects of {', '.join(unknown)} are unknown. If they include test subjects, those scores "
            "are too high.",
        )
    if rebuilt := [method.card.title for method in methods if method.card.reconstructed]:
        yield Limit(
            f"{counted(len(rebuilt), 'method')} reconstructed",
            f"Wholly or partly our reconstruction, not their authors' code: {', '.join(rebuilt)}.",
        )


def line_of_limits(summaries: Mapping[str, Summary]) -> str:
    return "; ".join([*(limit.brief for limit in limits(summaries)), "no clinical validation"]) + "."
