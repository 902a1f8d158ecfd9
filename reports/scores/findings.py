"""What a reader must be told first: who leads, how sure that is, and what looks wrong."""

import math
import shlex
from collections.abc import Mapping, Sequence

from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.limits import limits, line_of_limits
from ldct_bench.evaluation.privacy import public_cause
from ldct_bench.evaluation.scorecard import leaders_by_other_metrics
from ldct_bench.evaluation.summary import Block, Summary
from ldct_bench.metrics.paired import Comparison, subjects_needed
from ldct_bench.store.records import INPUT, JobRecord

from ..layout.document import Item, Text, number
from ..layout.style import place_label, scoring_label, span_label, tab_label
from ..prose.provenance import outside_fitted_noise

STILL_RISING_DB = 0.1
_TO_CONTINUE = "To continue training for as many steps again:"


def caveats(summaries: Mapping[str, Summary]) -> list[Text]:
    """Say in full what limits every number of the report. `summaries` are by data set."""
    line = line_of_limits(summaries)
    always = "This is a research tool. No score here shows what a radiologist would see, or that a dose can be lowered."
    return [
        Text("", line[0].upper() + line[1:], is_finding=True),
        *(Text(limit.full, warning=True) for limit in limits(summaries)),
        Text(always, warning=True),
    ]


def _verdict(test: Comparison, rival: str) -> str:
    low, high, difference = (number(value, "+.2f").text for value in (test.low, test.high, test.difference))
    return (
        f"its lead over {rival} {'holds' if test.is_significant else 'is not established'} after Holm's correction "
        f"({difference} dB, 95% CI {low} to {high}; p = {test.p_holm:.2g})."
    )


def _certainty(summary: Summary, block: Block) -> list[str]:
    """Say what the tests of the leader found, that against the runner-up first."""
    if not (leads := block.leads(summary.baseline)):
        return []
    (first, *others), titles = leads, summary.titles
    if math.isnan(first.p):
        count = len(block.comparisons(summary.baseline))
        return [
            f"With {counted(first.subjects, 'test subject')} this describes these slices and supports no claim that "
            f"one method is better: {counted(count, 'comparison')} would need {subjects_needed(count)} subjects."
        ]
    sentences = [f"Over {first.subjects} subjects, {_verdict(first, titles[first.against])}"]
    if first.method != summary.baseline:
        return sentences + [f"As for the baseline, {_verdict(test, titles[test.against])}" for test in others]
    if others:
        unbeaten = ", ".join(titles[test.against] for test in others if not test.is_significant)
        sentences.append(
            f"Of the others, it is not established against {unbeaten}."
            if unbeaten
            else "It holds against every other method that is ranked."
        )
    return sentences


def answer(summary: Summary, block: Block) -> Text:
    if not (ranking := block.ranking()):
        return Text("No slice has a finite PSNR for every method.", f"Nothing is ranked at {dose_label(block.dose)}.")
    psnr, (leader, *others) = block.means()["psnr"], ranking
    margins = [
        f"{psnr[leader] - psnr[key]:.2f} dB above {'the input' if key == INPUT else summary.methods[key].label}"
        for key in dict.fromkeys([*others[:1], INPUT])
        if key in others
    ]
    lead = f"{summary.methods[leader].label} leads at {dose_label(block.dose)} with {psnr[leader]:.2f} dB PSNR."
    detail = f"That is {' and '.join(margins)}, " if margins else "Scored "
    unit = "" if block.is_balanced else ", in the mean over subjects"
    sentences = [f"{detail}under the {scoring_label(block)}{unit}.", *_certainty(summary, block)]
    sentences += block.other_order(summary.titles, ["psnr"])
    if missing := block.missing()["psnr"][leader]:
        sentences.append(f"Left out for all methods, since one has no finite PSNR there: {counted(missing, 'slice')}.")
    if unranked := [title for key, title in summary.titles.items() if key not in ranking]:
        sentences.append(f"Not ranked, for want of any finite PSNR: {', '.join(unranked)}.")
    return Text(" ".join(sentences), lead)


def other_metrics(summary: Summary, block: Block) -> list[Text]:
    """Say who leads by each metric but PSNR, since the leader often differs."""
    leaders, metrics = leaders_by_other_metrics(summary, block)
    lead = f"The best mean over subjects by the other metrics, at {place_label(summary, block)}:"
    return [Text(" ".join([f"{leaders}.", *block.other_order(summary.titles, metrics)]), lead)] if leaders else []


def _still_improving(job: JobRecord) -> float:
    """Return the validation gain over the last third of training, if the last validation was the best."""
    psnr = [row["psnr"] for row in job.curve]
    if len(psnr) < 2 or psnr[-1] < max(psnr):
        return 0.0
    return psnr[-1] - psnr[max(0, 2 * len(psnr) // 3 - 1)]


def notices(summary: Summary) -> list[Text]:
    results, texts = summary.results, []
    for job in (job for job in results.jobs if job.status != "done"):
        how = f"failed: {public_cause(job.cause)}" if job.status == "failed" else "has not finished"
        texts.append(
            Text(f"(fold {job.fold}, seed {job.seed}) {how}. It is left out of the results.", job.card.title, True)
        )
    for job in (job for job in results.jobs if job.name in results.impossible):
        text = f"(fold {job.fold}, seed {job.seed}) is not ranked: {results.impossible[job.name]}."
        texts.append(Text(text, job.card.title, True))
    for job in (job for job in results.failed if job.status == "done"):
        texts.append(Text(f"failed on the scans without a reference: {public_cause(job.cause)}.", job.card.title, True))
    if suspects := ", ".join(f"{count} {fault}" for fault, count in results.run.suspect_pairs.items()):
        among = "the tested" if results.data.is_evaluation else "all"
        text = f"Among {among} pairs, {suspects}. Scores on such pairs say little about denoising."
        texts.append(Text(text, "Data", True))
    if not summary.has_reference:
        return texts
    texts += [Text(f"{'; '.join(cases)}.", lead) for lead, cases in _warning_signs(summary).items() if cases]
    return texts + _how_to_continue(summary)


def notices_finding(items: Sequence[Item]) -> list[Text]:
    """Sum up the notices in a line. Those on failed jobs and on the data are warnings, and the others name a sign."""
    texts = [item for item in items if isinstance(item, Text)]
    warnings = sum(text.warning for text in texts)
    signs = [text.lead.rstrip(":") for text in texts if not text.warning and text.lead != _TO_CONTINUE]
    parts = [f"{counted(warnings, 'warning')} about jobs or data"] * bool(warnings) + signs
    return [Text("", f"{'. '.join(parts)}.", is_finding=True)] if parts else []


def _rising_db(summary: Summary) -> dict[str, float]:
    gains = {key: max(map(_still_improving, method.jobs)) for key, method in summary.methods.items()}
    return {key: gain_db for key, gain_db in gains.items() if gain_db >= STILL_RISING_DB}


def _how_to_continue(summary: Summary) -> list[Text]:
    """Give the command that continues training. It names no path, since one may hold a patient's name."""
    if not (names := ",".join(dict.fromkeys(key.partition("@")[0] for key in _rising_db(summary)))):
        return []
    settings = summary.results.run.settings
    code = [f" --{flag} FILE" for flag, key in (("plugin", "plugins"), ("config", "definitions")) if settings.get(key)]
    command = f"ldct-bench run --continue THIS_RUN --methods {shlex.quote(names)}{''.join(code)} --out NEW_RUN"
    return [Text(command, _TO_CONTINUE)]


def _warning_signs(summary: Summary) -> dict[str, list[str]]:
    """Return, for each kind of trouble, the methods that show it."""
    signs: dict[str, list[str]] = {}
    means = {tab_label(summary, block, with_dose=True): block.means()["psnr"] for block in summary.blocks}
    titles = summary.titles
    for place, control in enumerate(key for key, method in summary.methods.items() if method.card.control):
        worse = {
            title: [where for where, psnr in means.items() if psnr[key] < psnr[control] - 0.005]
            for key, title in list(titles.items())[place + 1 :]
        }
        signs[f"Lower PSNR than the control {titles[control]}:"] = [
            f"{title} at {' and '.join(where)}" for title, where in worse.items() if where
        ]
    alike: dict[str, list[str]] = {}
    for key, method in summary.methods.items():
        if method.card.fitted_noise_hu and (foreign := outside_fitted_noise(summary, method)):
            met = " and ".join(f"{hu:.0f} HU at {dose_label(dose)}" for dose, hu in foreign)
            alike.setdefault(f"had {span_label(method.card.fitted_noise_hu)} HU, against {met}", []).append(titles[key])
    signs["Noise outside what the strength was tuned on:"] = [f"{', '.join(who)} {what}" for what, who in alike.items()]
    signs["Still improving over the last third of its budget:"] = [
        f"{titles[key]} by {gain_db:.2f} dB" for key, gain_db in _rising_db(summary).items()
    ]
    return signs
