"""index.html: one file of bounded size that works offline."""

import base64
import json
import zlib
from pathlib import Path

from markupsafe import Markup, escape

from ldct_bench import Report, register
from ldct_bench.data.index import dose_label
from ldct_bench.store.results import Results
from ldct_bench.viewer import stage

from .content import Content, content
from .formats.csv_table import csv_lines, pasted_rows
from .formats.per_slice import per_slice_data
from .formats.templating import TEMPLATES, environment, with_citations
from .formats.tex_table import tex_table
from .images.viewer import viewer_data
from .layout.document import Figure, Table, Tabs
from .layout.saving import SavedFigure
from .layout.theme import on_dark
from .prose.terms import TERMS

PAGE_BYTES, FIGURE_BYTES, LEAST_VIEWER_BYTES = 23_000_000, 9_000_000, 3_000_000
SMALL_RUN_PAIRS, SMALL_PAGE_BYTES = 100, 11_900_000
_SCRIPTS = ("address.js", "tables.js", "page.js", "viewer.js", "slices.js", "figures.js", "terms.js")
_STYLES = ("viewer.css", "page.css", "opening.css")
_TERMS_OF_MEASURES = ("HU", "SD", "95% interval", "compact")
_VIEWER_DATA = "<!-- the viewer's data -->"


def _figures(report: Content) -> dict[str, SavedFigure]:
    """Return all the figures that fit, by name: those that show at first, then charts, then scans."""
    items = [item for section in report.document.sections for item in section.items]
    first = {id(item.items[item.first] if isinstance(item, Tabs) else item) for item in items}
    held, room_bytes = {}, FIGURE_BYTES
    for figure in sorted(report.document.all(Figure), key=lambda figure: (id(figure) not in first, figure.has_images)):
        if len((saved := report.saved_figures[figure.name]).packed_svg) <= room_bytes:
            held[figure.name] = saved
            room_bytes -= len(saved.packed_svg)
    return held


def _page_bytes(report: Content) -> int:
    """Return the size at which the page aims. A small run's is small enough to be sent by mail."""
    pairs = sum(len(summary.tested) for summary in report.summaries.values())
    return min(PAGE_BYTES, SMALL_PAGE_BYTES) if pairs <= SMALL_RUN_PAIRS else PAGE_BYTES


def _exports(tables: list[Table], tag: str) -> str:
    """Pack each table's text, CSV and LaTeX for the page: as JSON, then raw deflate, then base64."""
    files = {
        table.name: {
            "text": pasted_rows(table),
            "csv": csv_lines(table),
            "tex": tex_table(table, f"tab:{table.name}-{tag}").text,
        }
        for table in tables
    }
    return base64.b64encode(zlib.compress(json.dumps(files).encode(), wbits=-15)).decode()


def write_page(report: Content, tag: str, folder: Path) -> None:
    references = report.document.references
    env = environment(autoescape=True)
    env.filters["cited"] = lambda text: Markup(
        with_citations(text, references, escape, lambda n, _: f'<a href="#reference-{n}">[{n}]</a>')
    )
    env.filters["on_dark"] = on_dark
    rankings = report.rankings.items if isinstance(report.rankings, Tabs) else []
    tables = [*report.document.all(Table), *(item for item in rankings if isinstance(item, Table))]
    doses = dict.fromkeys(dose_label(block.dose) for summary in report.summaries.values() for block in summary.blocks)
    doses |= dict.fromkeys(table.dose for table in tables if table.dose)
    has_reference = all(summary.has_reference for summary in report.summaries.values())
    scripts = [stage.script(), *((TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS)]
    page = env.get_template("page.html").render(
        document=report.document,
        rankings=report.rankings,
        figures=_figures(report),
        exports=_exports(tables, tag),
        doses=list(doses),
        primary_dose=dose_label(next(iter(report.summaries.values())).primary_block.dose) if report.cases else "",
        per_slice=per_slice_data(report.summaries) if report.cases and has_reference else None,
        viewer_data=Markup(_VIEWER_DATA if any(report.cases.values()) else ""),
        terms=TERMS if has_reference else {term: TERMS[term] for term in _TERMS_OF_MEASURES},
        has_notices=any(section.name == "notices" for section in report.document.sections),
        windows=stage.WINDOWS_HU,
        style=Markup("\n".join((TEMPLATES / name).read_text(encoding="utf-8") for name in _STYLES)),
        script=Markup("\n".join(scripts)),
    )
    if any(report.cases.values()):  # the viewer gets what room is left
        viewer = viewer_data(report.cases, max(LEAST_VIEWER_BYTES, _page_bytes(report) - len(page.encode())))
        page = page.replace(_VIEWER_DATA, env.from_string("{{ viewer | tojson }}").render(viewer=viewer))
    (folder / "index.html").write_text(page, encoding="utf-8")


@register("html")
class HtmlPage(Report):
    def write(self, results: Results, folder: Path) -> None:
        write_page(content(results), results.tag, folder)
