"""Puts text, tables and figures in order."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from ldct_bench.core.files import digest
from ldct_bench.core.names import counted
from ldct_bench.evaluation.limits import line_of_limits
from ldct_bench.evaluation.summary import Summary
from ldct_bench.store.records import INPUT
from ldct_bench.store.results import Results

from .beyond import without_reference
from .beyond.measures import bias_notices
from .beyond.section import beyond_items
from .beyond.trade_off import trade_off_items
from .images import pictures
from .images.cases import MOST_CASES, Case, choose_cases
from .layout.document import (
    Document,
    Figure,
    Heading,
    Item,
    Section,
    Table,
    Tabs,
    Text,
    file_name,
    of_block,
    tabs,
    title_and_notes,
)
from .layout.saving import FigureSaver, SavedFigure
from .layout.style import drawing, joined, span_label
from .physics.section import measured_keys, physics_items
from .prose import methodology
from .prose.provenance import caveat
from .prose.terms import term_items
from .readers.section import rated_keys, reader_items, reader_verdict
from .scores import charts, datasets, findings, leads, tables
from .scores.failures import failure_items
from .scores.masks import mask_items
from .scores.published import published_items
from .scores.sections import at_every_dose, cost_items, opening_items, protocol_items, score_items, statistics_items

MOST_REGION_TABLES, MOST_EXHIBITORS = 48, 5
TITLE = "Low-dose CT denoisers compared"


@dataclass(frozen=True)
class Content:
    """All that the report's formats show. `summaries` are by data set. `rankings` is for the page alone."""

    summaries: Mapping[str, Summary]
    document: Document
    cases: Mapping[Summary, Sequence[Case]] = field(default_factory=dict)
    rankings: Item | None = None
    saved_figures: Mapping[str, SavedFigure] = field(default_factory=dict)


def _images(summary: Summary, cases: Sequence[Case]) -> list[Item]:
    if not cases:
        return [Text(summary.results.absent_pictures)]
    advice = Text("A smooth image is not always a true one.", "Look before you choose.", is_finding=True)
    figures = [
        replace(pictures.side_by_side(summary, case, f"slices-{n}"), printed=case.entry.dose == cases[0].entry.dose)
        for n, case in enumerate(cases, start=1)
    ]
    return [advice, *tabs(figures)]


def _close_ups(summary: Summary, cases: Sequence[Case]) -> list[Item]:
    if not (numbered := list(enumerate(cases, start=1))):
        return []
    lead = "The boxed regions enlarged, and each output minus its reference."
    items: list[Item] = [Text("Anatomy that shows in such a difference was changed.", lead, is_finding=True)]
    with_regions = [(n, case) for n, case in numbered if case.regions]
    items += tabs([replace(pictures.zooms(summary, case, f"zooms-{n}"), printed=n <= 2) for n, case in with_regions])
    differences = [
        replace(pictures.differences(summary, case, f"differences-{n}" if n > 1 else "differences"), printed=n == 1)
        for n, case in numbered
        if case.entry.place == cases[0].entry.place
    ]
    return items + tabs(differences)


def _regions(summary: Summary) -> list[Item]:
    primary_block = summary.primary_block
    boxes = [block for block in summary.region_blocks if block.region not in summary.results.scoring.masks]
    primary_regions = [b for b in boxes if (b.dose, b.family) == (primary_block.dose, primary_block.family)]
    blocks = [*primary_regions, *(block for block in boxes if block not in primary_regions)]
    if not blocks:
        return []
    numbers = {region: n for n, region in enumerate(dict.fromkeys(block.region for block in blocks), start=1)}
    rule = summary.results.scoring.region_rule
    if len(blocks) > MOST_REGION_TABLES:
        rule += f" Of {len(blocks)} tables the first {MOST_REGION_TABLES} are shown; scores.csv has all the scores."
    score_tables = [
        tables.score_table(summary, b, file_name(f"region{numbers[b.region]}", b)) for b in blocks[:MOST_REGION_TABLES]
    ]
    figures = [
        of_block(charts.region_means(summary, region_blocks), block, primary_block)
        for block in at_every_dose(summary)
        if (region_blocks := [b for b in blocks if (b.dose, b.family) == (block.dose, block.family)])
    ]
    verdicts = [
        text
        for whole in at_every_dose(summary)
        for text in leads.who_leads(
            summary,
            whole,
            {b.region: b.ranking() for b in blocks if (b.dose, b.family) == (whole.dose, whole.family)},
            "region",
        )
    ]
    return [*verdicts, Text(rule), *tabs(figures), *tabs(score_tables)]


def _applied(summary: Summary, cases: Sequence[Case]) -> list[Item]:
    applied = summary.results.applied
    if not applied.scans:
        return []
    used = len(summary.results.applied_scores[["scan", "slice"]].drop_duplicates())
    intro = f"Measured on {used} of {counted(applied.slices_found, 'slice')}, taken from the middle of each scan."
    noise_hu = summary.counted(summary.results.applied_scores).groupby("key")["noise_hu"].mean()
    left_hu = noise_hu.drop(INPUT, errors="ignore").dropna()
    lead = "Nothing can be scored without a reference."
    if len(left_hu):
        span = span_label((left_hu.min(), left_hu.max()))
        lead = f"On scans that have no reference, the methods leave {span} HU of noise."
    return [
        Text(intro, lead, is_finding=True),
        tables.applied_table(summary),
        *(pictures.applied(summary, cases[0].window_hu) if cases else ()),
    ]


def _exhibits(summary: Summary) -> list[Item]:
    """Collect the figures that methods offer of themselves, like ones in tabs, up to a bound on the page's size."""
    by_name = defaultdict(list)
    offering = [key for key in summary.methods if summary.first_job(key).exhibits and summary.results.has_pixels]
    for count, key in enumerate(offering[:MOST_EXHIBITORS], start=1):
        job, method = summary.first_job(key), summary.methods[key]
        for number, (name, caption) in enumerate(job.exhibits.items()):
            file, text = summary.results.folder.job(job).exhibit(number, ".pdf"), f"{method.label}, seed {job.seed}."
            by_name[name].append(
                Figure(f"inside-{count}-{number + 1}", f"{text} {caption}", file, tab=method.card.title)
            )
    items = [item for like in by_name.values() for item in tabs(like)]
    if not offering:
        return []
    more = f"Of {len(offering)} methods, the first {MOST_EXHIBITORS}. Each job's folder has its figures."
    lead = f"What goes on inside {joined(summary.titles[key] for key in offering[:MOST_EXHIBITORS])}."
    return [Text(more * (len(offering) > MOST_EXHIBITORS), lead, is_finding=True), *items]


def _methods(summary: Summary, paragraph: str) -> list[Item]:
    lead = "How this run was made, and where each method departs from its paper."
    items: list[Item] = [Text("", lead, is_finding=True), Text(paragraph)]
    for method in summary.methods.values():
        card, facts = method.card, method.jobs[0].facts
        fitted = "; ".join(f"{name.replace('_', ' ')}: {value:g}" for name, value in facts.items())
        rebuilt = f"Our reconstruction. {card.reconstructed}" if card.reconstructed else ""
        if text := " ".join(filter(None, (rebuilt, *card.departures, fitted and f"Fit: {fitted}."))):
            items.append(Text(text, f"{card.title}."))
    run = summary.results.run
    software = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    # The run's own fingerprint covers the subjects' names, and would let a reader confirm one.
    pixels = summary.results.data.digests
    whose = "references'" if summary.has_reference else "inputs'"
    fingerprint = f" Fingerprint of the {whose} pixels: {digest(sorted(set(pixels)))}." if any(pixels) else ""
    return [*items, Text(f"The last command used {software}; {run.hardware['system']}.{fingerprint}", "Software.")]


def _with_caveat(summary: Summary, item: Item, keys: Collection[str] = (), *, across_datasets: bool = False) -> Item:
    """Add the run's caveats to the caption of a table or figure, since it may be taken out of the report."""
    if isinstance(item, Tabs):
        inner = [_with_caveat(summary, tab, keys, across_datasets=across_datasets) for tab in item.items]
        return replace(item, items=[tab for tab in inner if isinstance(tab, Table | Figure)])
    if isinstance(item, Text | Heading):
        return item
    text = caveat(
        summary, keys or summary.methods, names_are_marked=isinstance(item, Table), across_datasets=across_datasets
    )
    return replace(item, caption=f"{item.caption} {text}".strip())


def _readers(summary: Summary) -> list[Item]:
    """Give the section on readers, where each verdict's first sentence joins its lead as a finding."""

    def as_finding(verdict: Text) -> Text:
        first, rest = title_and_notes(verdict.text)
        return Text(rest, f"{verdict.lead} {first}", is_finding=True)

    verdicts: dict[Item, Item] = {verdict: as_finding(verdict) for verdict in reader_verdict(summary)}
    return [verdicts.get(item, item) if isinstance(item, Text) else item for item in reader_items(summary)]


def _without_reference(summaries: Mapping[str, Summary]) -> Content:
    """Assemble the report on scans that have no reference."""
    (summary,) = summaries.values()
    cases, paragraph = without_reference.patient_cases(summary), without_reference.methods_paragraph(summary)
    notices = findings.notices(summary)
    with drawing(), FigureSaver() as saver:
        sections = [
            Section("answer", "Result", [*without_reference.answer_items(summary), *reader_verdict(summary)], False),
            Section("images", "Images", without_reference.image_items(summary, cases), False),
            Section("removed", "What was removed", without_reference.removed_items(summary, cases), False),
            Section("limits", "Limits", without_reference.limit_items(summary)),
            Section("notices", "Notices", [*findings.notices_finding(notices), *notices]),
            Section("measures", "The measures", without_reference.measure_items(summary)),
            Section("readers", "Readers", _readers(summary)),
            Section("methods", "Methods", _methods(summary, paragraph)),
        ]
        for figure in (figure for section in sections for figure in section.all(Figure)):
            saver.add(figure.name, figure.drawing)
        saved_figures = saver.finish()
    filled, subtitle = [section for section in sections if section.items], summary.results.data.index.title
    document = Document(without_reference.TITLE, subtitle, filled, paragraph, methodology.references([summary]))
    return Content(summaries, document, {summary: cases}, None, saved_figures)


@lru_cache(maxsize=1)
def content(results: Results) -> Content:
    """Assemble the report. It is made once, however many formats ask for it."""
    summaries = {name: Summary(view) for name, view in results.by_dataset.items()}
    first, subtitle = next(iter(summaries.values())), results.data.index.title
    title = results.scoring.study.title if results.scoring.study else TITLE
    if not first.blocks:
        failures = [Text(f"{job.status}.", job.card.title, True) for job in results.jobs]
        return Content(
            summaries, Document(title, subtitle, [Section("unfinished", "No job has finished", failures, False)], "")
        )
    if not first.has_reference:
        return _without_reference(summaries)
    most = MOST_CASES if len(summaries) == 1 else max(1, 4 // len(summaries))  # of each, to bound the page's size
    cases = {summary: choose_cases(summary, most) if results.has_pixels else [] for summary in summaries.values()}
    paragraphs = methodology.methods_paragraphs(list(summaries.values()))

    def once(
        items_of: Callable[[Summary], list[Item]], summary: Summary = first, keys: Collection[str] = ()
    ) -> list[Item]:
        return [_with_caveat(summary, item, keys) for item in items_of(summary)]

    def per_dataset(items_of: Callable[[Summary], list[Item]]) -> list[Item]:
        return datasets.side_by_side({name: once(items_of, summary) for name, summary in summaries.items()})

    def in_turn(items_of: Callable[[Summary], list[Item]]) -> list[Item]:
        return datasets.in_turn({name: once(items_of, summary) for name, summary in summaries.items()})

    overview = datasets.overview(summaries) if len(summaries) > 1 else []
    limits, suffixes = line_of_limits(summaries), datasets.file_suffixes(list(summaries))
    openings = {
        name: once(partial(opening_items, limits=limits, suffix=suffixes[name]), summary)
        for name, summary in summaries.items()
    }
    answer = [
        *datasets.side_by_side(openings),
        *(_with_caveat(first, item, across_datasets=True) for item in overview),
        *per_dataset(lambda summary: [*reader_verdict(summary)]),
    ]
    notices = per_dataset(lambda summary: [*findings.notices(summary), *bias_notices(summary)])
    protocols = {summary: protocol_items(summary) for summary in summaries.values()}
    with drawing(), FigureSaver() as saver:

        def section(name: str, heading: str, items: Sequence[Item], *, is_folded: bool = True) -> Section:
            """Make a section, and have its figures saved while the next ones are made."""
            for figure in (new_section := Section(name, heading, items, is_folded)).all(Figure):
                saver.add(figure.name, figure.drawing)
            return new_section

        sections = [
            section("answer", "Result", answer, is_folded=False),
            section("images", "Images", per_dataset(lambda summary: _images(summary, cases[summary])), is_folded=False),
            section("trade-off", "Gain against lesions", per_dataset(trade_off_items), is_folded=False),
            section("limits", "Limits", findings.caveats(summaries)),
            section("notices", "Notices", [*findings.notices_finding(notices), *notices]),
            section("paper", "Beside the paper", once(published_items)),
            section("scores", "Scores", per_dataset(score_items)),
            section("beyond", "Beyond PSNR", in_turn(beyond_items)),
            section("failures", "Where methods fail", per_dataset(failure_items)),
            section("close-ups", "Close-ups", per_dataset(lambda summary: _close_ups(summary, cases[summary]))),
            section("masks", "Masks", per_dataset(mask_items)),
            section("regions", "Regions", per_dataset(_regions)),
            section("statistics", "Statistics", per_dataset(statistics_items)),
            section("protocols", "Protocols", per_dataset(lambda summary: protocols[summary][0])),
            section(
                "physics",
                "Lesions and physics",
                [
                    item
                    for summary in summaries.values()
                    for item in once(physics_items, summary, measured_keys(summary))
                ],
            ),
            section(
                "readers",
                "Readers",
                datasets.in_turn(
                    {name: once(_readers, summary, rated_keys(summary)) for name, summary in summaries.items()}
                ),
            ),
            section("inside", "Inside the methods", _exhibits(first)),
            section(
                "applied",
                "Without a reference",
                [
                    _with_caveat(first, item, across_datasets=len(summaries) > 1)
                    for item in _applied(first, cases[first])
                ],
            ),
            section("costs", "Cost and training", once(cost_items)),
            section("methods", "Methods", _methods(first, paragraphs[0])),
        ]
        saved_figures = saver.finish()
    filled, references = [part for part in sections if part.items], methodology.references(list(cases))
    filled.insert(-1, Section("terms", "Terms", term_items(filled)))
    document = Document(title, subtitle, filled, " ".join(paragraphs), references)
    (rankings,) = per_dataset(lambda summary: protocols[summary][1])
    return Content(summaries, document, cases, rankings, saved_figures)
