"""Puts text, tables and figures in order."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from ldct_bench.core.files import digest
from ldct_bench.core.names import counted
from ldct_bench.evaluation.measures import measures_of
from ldct_bench.evaluation.summary import Block, Summary
from ldct_bench.store.results import Results

from .beyond.measures import bias_notices, lesion_finding
from .beyond.section import beyond_items
from .images import pictures
from .images.cases import MOST_CASES, Case, choose_cases
from .layout.document import Document, Figure, Heading, Item, Section, Table, Tabs, Text, file_name, of_block, tabs
from .layout.saving import FigureSaver, SavedFigure
from .layout.style import drawing
from .physics.section import measured_keys, physics_items
from .prose import methodology
from .prose.provenance import caveat
from .readers.section import rated_keys, reader_items, reader_verdict
from .scores import charts, datasets, findings, tables
from .scores.failures import failure_items
from .scores.masks import mask_items
from .scores.published import published_items

MOST_BOXPLOTS, MOST_REGION_TABLES, MOST_EXHIBITORS = 8, 48, 5
TITLE = "Low-dose CT denoisers compared"


@dataclass(frozen=True)
class Content:
    """All that the report's formats show. `summaries` are by data set. `rankings` is for the page alone."""

    summaries: Mapping[str, Summary]
    document: Document
    cases: Mapping[Summary, Sequence[Case]] = field(default_factory=dict)
    rankings: Item | None = None
    saved_figures: Mapping[str, SavedFigure] = field(default_factory=dict)


def _at_every_dose(summary: Summary) -> list[Block]:
    """Return the primary block, and then the others that differ from it in dose alone."""
    others = [
        block
        for block in summary.blocks
        if block.family == summary.primary_block.family and block is not summary.primary_block
    ]
    return [summary.primary_block, *others]


def _scores(summary: Summary) -> list[Item]:
    blocks, first = summary.blocks, summary.blocks.index(summary.primary_block)
    items = tabs([tables.score_table(summary, block, file_name("scores", block)) for block in blocks], first)
    items += tabs(
        [charts.boxplots(summary, b, file_name("boxplots", b)) for b in blocks[:MOST_BOXPLOTS]],
        min(first, MOST_BOXPLOTS - 1),
    )
    if any(job.train_dose != "all" for job in summary.results.jobs):
        items.append(tables.transfer_table(summary))
    families = {b.family: [other for other in blocks if other.family == b.family and other.dose] for b in blocks}
    names = {family: "-".join(("dose", *filter(None, family))) for family in families}
    return items + tabs(
        [
            charts.dose_curves(summary, at_doses, names[family])
            for family, at_doses in families.items()
            if len(at_doses) > 1
        ]
    )


def _statistics(summary: Summary) -> list[Item]:
    scoring, primary_block = summary.results.scoring, summary.primary_block
    chosen = "the first method" if summary.results.data.is_evaluation else "the best on validation slices"
    if scoring.baseline == summary.baseline:
        chosen = scoring.baseline_rule
    seeded = any(method.seeds > 1 for method in summary.methods.values())
    intro = (
        f"The baseline is {summary.methods[summary.baseline].label}, {chosen}. The subject is the unit, since slices "
        "of one patient are not independent. A large p does not show that two methods are equal. "
        + (
            "Seeds are averaged before testing, and their spread is given separately. Where a method has one "
            "seed, a test speaks of those weights alone."
            if seeded
            else "With one seed, a test speaks of these weights, not of the method."
        )
    )
    if len(summary.results.data.splits) > 1:
        intro += " Folds share training data, so their tests are somewhat optimistic."
    comparisons = [
        tables.comparison_table(summary, block, metric, file_name(f"differences-{metric.replace('_', '-')}", block))
        for block in sorted(summary.blocks, key=lambda block: block is not primary_block)
        for metric in block.metrics
    ]
    items = [Text(intro), *tabs([table for table in comparisons if table.rows])]
    if seeded:
        items += tabs(
            [tables.seed_table(summary, b, file_name("seeds", b)) for b in summary.blocks],
            summary.blocks.index(primary_block),
        )
    return items


def _images(summary: Summary, cases: Sequence[Case]) -> list[Item]:
    numbered = list(enumerate(cases, start=1))
    items = tabs([pictures.side_by_side(summary, case, f"slices-{n}") for n, case in numbered])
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
        for block in _at_every_dose(summary)
        if (region_blocks := [b for b in blocks if (b.dose, b.family) == (block.dose, block.family)])
    ]
    return [Text(rule), *tabs(figures), *tabs(score_tables)]


def _applied(summary: Summary, case: Case) -> list[Item]:
    applied = summary.results.applied
    if not applied.scans:
        return []
    used = len(summary.results.applied_scores[["scan", "slice"]].drop_duplicates())
    intro = f"Measured on {used} of {counted(applied.slices_found, 'slice')}, taken from the middle of each scan."
    return [Text(intro), tables.applied_table(summary), *pictures.applied(summary, case.window_hu)]


def _exhibits(summary: Summary) -> list[Item]:
    """Collect the figures that methods offer of themselves, like ones in tabs, up to a bound on the page's size."""
    by_name = defaultdict(list)
    offering = [key for key in summary.methods if summary.first_job(key).exhibits]
    for count, key in enumerate(offering[:MOST_EXHIBITORS], start=1):
        job, method = summary.first_job(key), summary.methods[key]
        for number, (name, caption) in enumerate(job.exhibits.items()):
            file, text = summary.results.folder.job(job).exhibit(number, ".pdf"), f"{method.label}, seed {job.seed}."
            by_name[name].append(
                Figure(f"inside-{count}-{number + 1}", f"{text} {caption}", file, tab=method.card.title)
            )
    items = [item for like in by_name.values() for item in tabs(like)]
    if len(offering) > MOST_EXHIBITORS:
        more = f"Of {len(offering)} methods, the first {MOST_EXHIBITORS}. Each job's folder has its figures."
        return [Text(more), *items]
    return items


def _methods(summary: Summary, paragraph: str) -> list[Item]:
    items: list[Item] = [Text(paragraph)]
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
    fingerprint = f" Fingerprint of the references' pixels: {digest(sorted(set(pixels)))}." if any(pixels) else ""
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


def _answers(summary: Summary) -> list[Item]:
    primary_block = summary.primary_block
    others = [findings.answer(summary, block) for block in summary.blocks if block is not primary_block]
    verdicts = [
        lesion_finding(measures_of(summary, primary_block)),
        *findings.other_metrics(summary),
        *reader_verdict(summary),
    ]
    return [findings.answer(summary, primary_block), *verdicts, *others]


def _protocols(summary: Summary) -> tuple[list[Item], list[Item]]:
    """Return the items of the section on protocols, and the rankings that only the page shows."""
    side_by_side, rankings = [], []
    for block in _at_every_dose(summary):
        table, ranked = tables.protocol_tables(summary, block)
        side_by_side.append(of_block(table, block, summary.primary_block))
        rankings += [of_block(ranking, block, summary.primary_block) for ranking in ranked]
    first = [table.tab for table in rankings].index(summary.primary_block.protocol)
    return tabs(side_by_side), [Tabs(rankings, first)]


def _costs(summary: Summary) -> list[Item]:
    against_cost = [
        of_block(figure, block, summary.primary_block)
        for block in _at_every_dose(summary)
        if (figure := charts.quality_against_cost(summary, block))
    ]
    return [tables.cost_table(summary), *tabs(against_cost), *filter(None, [charts.validation_curves(summary)])]


@lru_cache(maxsize=1)
def content(results: Results) -> Content:
    """Assemble the report. It is made once, however many formats ask for it."""
    summaries = {name: Summary(view) for name, view in results.by_dataset.items()}
    first, subtitle = next(iter(summaries.values())), results.data.index.title
    title = results.scoring.study.title if results.scoring.study else TITLE
    if not first.blocks:
        failures = [Text(f"{job.status}.", job.card.title, True) for job in results.jobs]
        return Content(summaries, Document(title, subtitle, [Section("answer", "No job has finished", failures)], ""))
    most = MOST_CASES if len(summaries) == 1 else max(1, 4 // len(summaries))  # of each, to bound the page's size
    cases = {summary: choose_cases(summary, most) for summary in summaries.values()}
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
    answer = [*findings.caveats(summaries), *(_with_caveat(first, item, across_datasets=True) for item in overview)]
    protocols = {summary: _protocols(summary) for summary in summaries.values()}
    with drawing(), FigureSaver() as saver:

        def section(name: str, heading: str, items: Sequence[Item]) -> Section:
            """Make a section, and have its figures saved while the next ones are made."""
            for figure in (new_section := Section(name, heading, items)).all(Figure):
                saver.add(figure.name, figure.drawing, has_images=figure.has_images)
            return new_section

        sections = [
            section("answer", "Result", [*answer, *per_dataset(_answers)]),
            section(
                "notices",
                "Notices",
                per_dataset(lambda summary: [*findings.notices(summary), *bias_notices(summary)]),
            ),
            section("paper", "Beside the paper", once(published_items)),
            section("scores", "Scores", per_dataset(_scores)),
            section("beyond", "Beyond PSNR", in_turn(beyond_items)),
            section("failures", "Where methods fail", per_dataset(failure_items)),
            section("images", "Images", per_dataset(lambda summary: _images(summary, cases[summary]))),
            section("masks", "Masks", per_dataset(mask_items)),
            section("regions", "Regions", per_dataset(_regions)),
            section("statistics", "Statistics", per_dataset(_statistics)),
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
                    {name: once(reader_items, summary, rated_keys(summary)) for name, summary in summaries.items()}
                ),
            ),
            section("inside", "Inside the methods", _exhibits(first)),
            section(
                "applied",
                "Without a reference",
                [
                    _with_caveat(first, item, across_datasets=len(summaries) > 1)
                    for item in _applied(first, cases[first][0])
                ],
            ),
            section("costs", "Cost and training", once(_costs)),
            section("methods", "Methods", _methods(first, paragraphs[0])),
        ]
        saved_figures = saver.finish()
    filled, references = [part for part in sections if part.items], methodology.references(list(cases))
    document = Document(title, subtitle, filled, " ".join(paragraphs), references)
    (rankings,) = per_dataset(lambda summary: protocols[summary][1])
    return Content(summaries, document, cases, rankings, saved_figures)
