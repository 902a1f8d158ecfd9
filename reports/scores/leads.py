"""The findings with which the sections on statistics, protocols, regions and costs begin."""

from collections.abc import Mapping, Sequence

from ldct_bench.core.names import counted
from ldct_bench.evaluation.costs import comparable_seconds, duration
from ldct_bench.evaluation.scorecard import Standing, scorecard_of
from ldct_bench.evaluation.summary import Block, Summary

from ..layout.document import Text
from ..layout.style import joined, place_label

MOST_NAMED = 4


def statistics_finding(summary: Summary, block: Block) -> Text:
    card = scorecard_of(summary, block)
    behind, rivals, text = card.having(Standing.BEHIND), card.having(Standing.NOT_TOLD_APART), card.test_note
    if behind or rivals:
        others = counted(len(behind) + len(rivals), "other method")
        verdict = f"the lead of {card.rows[0].method.card.title} in PSNR holds against {len(behind)} of {others}"
        names = ", ".join(row.method.card.title for row in rivals)
        text = f"It is not established against {names}, which does not show that they are equal. " * bool(rivals)
        text += (
            "The tests compare methods subject by subject, so they can part two whose intervals in the scorecard "
            "overlap. A pair that the table lacks has a sign-flip test too, corrected for all pairs of methods."
        )
    elif card.having(Standing.NOT_TESTED):
        verdict = f"no lead can be tested on {counted(card.subjects, 'subject')}"
    else:
        verdict = "there are no two methods to compare"
    return Text(text, f"At {place_label(summary, block)}, {verdict}.", is_finding=True).of_block(summary, block)


def who_leads(summary: Summary, block: Block, rankings: Mapping[str, Sequence[str]], kind: str) -> list[Text]:
    """Say who has the best PSNR in each of several protocols, regions or masks, whose `rankings` are by name."""
    names_by_leader: dict[str, list[str]] = {}
    for name, order in rankings.items():
        if order:
            names_by_leader.setdefault(summary.titles[order[0]], []).append(name)
    if not (total := sum(map(len, names_by_leader.values()))):
        return []
    by_count = sorted(names_by_leader.items(), key=lambda leader: -len(leader[1]))
    (title, names), *others = by_count
    share = f"the one {kind}" if total == 1 else f"{len(names)} of {total} {kind}s"
    cases = (
        f"{title}: {joined(names) if len(names) <= MOST_NAMED else counted(len(names), kind)}."
        for title, names in by_count
    )
    is_tied = bool(others) and len(others[0][1]) == len(names)
    verdict = "no method has the best PSNR in more than" if is_tied else f"{title} has the best PSNR in"
    lead = f"At {place_label(summary, block)}, {verdict} {share}."
    return [Text(" ".join(cases) * bool(others), lead, is_finding=True).of_block(summary, block)]


def cost_finding(summary: Summary) -> list[Text]:
    keys = [key for key, method in summary.methods.items() if not method.card.control]
    if (seconds := comparable_seconds(summary).reindex(keys).dropna().sort_values()).empty:
        return []
    ends = dict.fromkeys(f"{duration(seconds[key])} with {summary.titles[key]}" for key in seconds.index[[0, -1]])
    note = scorecard_of(summary, summary.primary_block).time_note
    return [Text(note, f"A slice takes {'from ' * (len(ends) > 1)}{' to '.join(ends)}.", is_finding=True)]
