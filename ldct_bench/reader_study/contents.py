"""What a readers' page holds and what has changed on it, in words for whoever made it. They name the methods."""

from collections import Counter
from collections.abc import Iterable, Iterator
from textwrap import shorten

from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.summary import Summary
from ldct_bench.reader_study.design import excess_of_one_method
from ldct_bench.reader_study.images import case_number, is_test
from ldct_bench.store.reader_key import REFERENCE, BlindedImage, Page, ReaderKey


def _tally(summary: Summary, images: Iterable[BlindedImage]) -> str:
    """Count images by what they show, as `Input (5), Reference (5), second showings (1)`."""
    titles = {REFERENCE: "Reference"} | summary.titles
    counts = Counter(
        "second showings" if image.repeat_of else " against ".join(sorted(titles.get(m, m) for m in image.methods))
        for image in images
    )
    return ", ".join(f"{title} ({count})" for title, count in counts.items())


def _sources(summary: Summary, cases: set[str]) -> str:
    """Say what the cases are, as `5 slices of 5 subjects at 25% dose`."""
    entries = [summary.tested[case_number(case)] for case in cases if is_test(case)]
    words = f"{counted(len(entries), 'slice')} of {counted(len({entry.subject for entry in entries}), 'subject')}"
    words += "".join(f" at {dose_label(dose)}" for dose in {entry.dose for entry in entries})
    scans = len(cases) - len(entries)
    return words + (f", and {counted(scans, 'scan')} without a reference" if scans else "")


def _changes(summary: Summary, key: ReaderKey, page: Page, last: Page, noun: str) -> Iterator[str]:
    added = [key.images[code] for code in page.codes if code not in last.codes]
    removed = [key.images[code] for code in last.codes if code not in page.codes]
    if added:
        yield f"Added {counted(len(added), noun)}: {_tally(summary, added)}."
    if any(image.decoy_for for image in added):
        yield "Earlier images are shown again among them, so that readers cannot take all that is new for one method."
    if excess_of_one_method(key, page.codes, last.codes):
        yield "Over half of them are of one method, which weakens the blinding of readers who go on. Add more cases."
    if removed:
        yield f"Removed {counted(len(removed), noun)}: {_tally(summary, removed)}. Their ratings are kept."
    for name in ("title", "instructions", "criteria"):
        if getattr(last, name) not in (None, getattr(page, name)):
            yield f"Changed the {name}."
    if last.instructions is None and not page.instructions:
        yield "Its title and instructions were not recorded. If it had any, give its --config again."


def described(summary: Summary, key: ReaderKey, page: Page, last: Page | None) -> str:
    """Say what a page holds, and how it differs from the last of its design."""
    images = [key.images[code] for code in page.codes]
    noun, task = ("pair", "choose from") if images[0].other else ("image", "rate")
    datasets = summary.results.whole.by_dataset
    lines = [
        f"“{page.title}” has {counted(len(images), noun)} to {task}: {_tally(summary, images)}.",
        f"  From: {_sources(summary, {image.case for image in images})}"
        + "".join(
            f", of the data set {name}"
            for name, results in datasets.items()
            if len(datasets) > 1 and results is summary.results
        ),
        f"  Criteria: {', '.join(key.criteria_of(images[0])[name].title for name in page.criteria)}",
        f"  Instructions: {shorten(page.instructions or 'none', 100, placeholder=' …')}",
    ]
    if last:
        changes = list(_changes(summary, key, page, last, noun)) or [f"It has the same {noun}s."]
        lines += ["Since the last page:", *(f"  {change}" for change in changes)]
    return "\n".join(lines)
