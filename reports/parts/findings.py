"""What a reader must be told first: who leads, how sure that is, and what looks wrong."""

import math
import re

from ldct_bench.data.index import dose_label
from ldct_bench.statistics.paired import ALPHA, subjects_needed
from ldct_bench.statistics.summary import Block, Summary
from ldct_bench.store.records import JobRecord
from ldct_bench.store.results import Results

from .document import Text, number
from .style import block_label, counted, tab_label
from .tables import shift_means

SHIFT_HU = 2.0
STILL_RISING_DB = 0.1


def caveats(summary: Summary) -> list[Text]:
    """What limits every number below it."""
    results, found = summary.results, []
    if summary.has_compact:
        found.append(
            "Networks marked compact are narrower or shallower than published, and briefly trained. Their ranking "
            "is not that of the published networks."
        )
    if results.data.index.leaks:
        found.append(
            "This split leaks: test slices lie next to training slices, so the scores of trained methods are too high."
        )
    if results.data.index.origin == "simulated here":
        found.append("The low doses are simulated, and may rank methods otherwise than scanned ones.")
    if rebuilt := [method.card.title for method in summary.methods.values() if method.card.reconstructed]:
        found.append(f"Wholly or partly our reconstruction, not their authors' code: {', '.join(rebuilt)}.")
    if results.failed:
        found.append(f"{counted(len(results.failed), 'job')} failed; see the notices.")
    return [Text(" ".join(found), warning=True)] if found else []


def _certainty(summary: Summary, block: Block, leader: str) -> str:
    baseline = summary.baseline
    comparisons = block.comparisons(baseline)
    if not (tested := [one for one in comparisons if math.isfinite(one.p)]):
        return (
            f"With {counted(block.subjects, 'test subject')} this describes these slices and supports no claim that "
            f"one method is better: {counted(len(comparisons), 'comparison')} would need "
            f"{subjects_needed(len(comparisons))} subjects."
        )
    title = {key: method.card.title for key, method in summary.methods.items()}
    if leader != baseline and (own := next((one for one in tested if one.method == leader), None)):
        verdict = "holds" if own.p_holm <= ALPHA else "is not established"
        low, high, difference = (number(value, "+.2f").text for value in (own.low, own.high, own.difference))
        return (
            f"Against the baseline, {title[baseline]}, it is at {difference} dB (95% CI {low} to {high}) "
            f"over {own.subjects} subjects; that difference {verdict} after Holm's correction (p = {own.p_holm:.2g})."
        )
    beaten = [one.method for one in tested if one.difference < 0 and one.p_holm <= ALPHA]
    rest = [title[one.method] for one in comparisons if one.method not in beaten]
    return (
        f"Over {block.subjects} subjects, {title[baseline]}'s lead holds against {len(beaten)} of the "
        f"{len(comparisons)} others after Holm's correction"
        + (f"; it is not established against {', '.join(rest)}." if rest else ".")
    )


def answer(summary: Summary, block: Block) -> Text:
    psnr, (leader, *others) = block.means()["psnr"], block.ranking()
    margins = [
        f"{psnr[leader] - psnr[key]:.2f} dB above {'the input' if key == 'input' else summary.methods[key].label}"
        for key in dict.fromkeys([*others[:1], "input"])
        if key in others
    ]
    lead = f"{summary.methods[leader].label} leads at {dose_label(block.dose)} with {psnr[leader]:.2f} dB PSNR"
    detail = f"That is {' and '.join(margins)}, " if margins else "Scored "
    return Text(
        f"{detail}under the {block_label(block).partition(', ')[2]}. {_certainty(summary, block, leader)}", lead + "."
    )


def _still_improving(job: JobRecord) -> float:
    """The validation gain over the last third of training, if the last validation was the best."""
    psnr = [row["psnr"] for row in job.curve]
    if len(psnr) < 2 or psnr[-1] < max(psnr):
        return 0.0
    return psnr[-1] - psnr[max(0, 2 * len(psnr) // 3 - 1)]


def without_paths(results: Results, cause: str) -> str:
    """A file's name may hold a patient's."""
    for path in {ref.path for entry in results.data.index.entries for ref in (entry.low, entry.reference)}:
        cause = cause.replace(path, "(a file)")
    return re.sub(r"""(?<!\w)(?:[A-Za-z]:\\|/)[^\s'"/\\]+[/\\][^'":]*""", "(a file)", cause)


def notices(summary: Summary) -> list[Text]:
    results, found = summary.results, []
    for job in (job for job in results.jobs if job.status != "done"):
        how = f"failed: {without_paths(results, job.cause)}" if job.status == "failed" else "has not finished"
        found.append(
            Text(f"(fold {job.fold}, seed {job.seed}) {how}. It is left out of the results.", job.card.title, True)
        )
    for job in (job for job in results.failed if job.status == "done"):
        found.append(
            Text(f"failed on the scans without a reference: {without_paths(results, job.cause)}.", job.card.title, True)
        )
    if suspects := ", ".join(f"{count} {fault}" for fault, count in results.run.suspect_pairs.items()):
        found.append(
            Text(f"Among all pairs, {suspects}. Scores on such pairs say little about denoising.", "Data", True)
        )
    return found + [Text(f"{'; '.join(cases)}.", lead) for lead, cases in _warning_signs(summary).items() if cases]


def _warning_signs(summary: Summary) -> dict[str, list[str]]:
    """For each kind of trouble, the methods that show it."""
    signs: dict[str, list[str]] = {}
    means = {tab_label(summary, block): block.means()["psnr"] for block in summary.blocks}
    titles = {key: method.card.title for key, method in summary.methods.items()}
    for place, control in enumerate(key for key, method in summary.methods.items() if method.card.control):
        worse = {
            title: [where for where, psnr in means.items() if psnr[key] < psnr[control] - 0.005]
            for key, title in list(titles.items())[place + 1 :]
        }
        signs[f"Lower PSNR than the control {titles[control]}:"] = [
            f"{title} at {' and '.join(where)}" for title, where in worse.items() if where
        ]
    shifts = shift_means(summary)
    largest = {key: max(((shifts[dose][key], dose) for dose in shifts), key=lambda s: abs(s[0])) for key in titles}
    signs[f"Shifts soft tissue by over {SHIFT_HU:g} HU:"] = [
        f"{titles[key]} by {number(hu, '+.1f').text} HU at {dose}"
        for key, (hu, dose) in largest.items()
        if abs(hu) > SHIFT_HU
    ]
    gains = {titles[key]: max(map(_still_improving, method.jobs)) for key, method in summary.methods.items()}
    signs["Still improving over the last third of its budget:"] = [
        f"{title} by {gain_db:.2f} dB" for title, gain_db in gains.items() if gain_db >= STILL_RISING_DB
    ]
    return signs
