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
from .formats.csv_table import csv_lines
from .formats.per_slice import per_slice_data
from .formats.templating import TEMPLATES, environment, with_citations
from .formats.tex_table import tex_table
from .images.viewer import viewer_data
from .layout.document import Figure, Table, Tabs

PAGE_BYTES, FIGURE_BYTES, LEAST_VIEWER_BYTES = 23_000_000, 9_000_000, 4_000_000
_SCRIPTS = ("address.js", "tables.js", "page.js", "viewer.js", "slices.js")
_STYLES = ("viewer.css", "page.css")
_VIEWER_DATA = "<!-- the viewer's data -->"


def _figures(report: Content) -> dict[str, str]:
    """Return the data URLs of as many figures as fit, by name: those that show at first, then charts, then scans."""
    items = [item for section in report.document.sections for item in section.items]
    first = {id(item.items[item.first] if isinstance(item, Tabs) else item) for item in items}
    sources, spent = {}, 0
    for figure in sorted(report.document.all(Figure), key=lambda figure: (id(figure) not in first, figure.has_images)):
        source = report.saved_figures[figure.name].data_url
        if (spent := spent + len(source)) > FIGURE_BYTES:
            break
        sources[figure.name] = source
    return sources


def _exports(tables: list[Table], tag: str) -> str:
    """Pack each table's CSV and LaTeX for the page: as JSON, then raw deflate, then base64."""
    files = {
        table.name: {"csv": csv_lines(table), "tex": tex_table(table, f"tab:{table.name}-{tag}").text}
        for table in tables
    }
    return base64.b64encode(zlib.compress(json.dumps(files).encode(), wbits=-15)).decode()


@register("html")
class HtmlPage(Report):
    def write(self, results: Results, folder: Path) -> None:
        report = content(results)
        references, first = report.document.references, next(iter(report.summaries.values()))
        env = environment(autoescape=True)
        env.filters["cited"] = lambda text: Markup(
            with_citations(text, references, escape, lambda n, _: f'<a href="#reference-{n}">[{n}]</a>')
        )
        rankings = report.rankings.items if isinstance(report.rankings, Tabs) else []
        tables = [*report.document.all(Table), *(item for item in rankings if isinstance(item, Table))]
        doses = dict.fromkeys(
            dose_label(block.dose) for summary in report.summaries.values() for block in summary.blocks
        )
        doses |= dict.fromkeys(table.dose for table in tables if table.dose)
        scripts = [stage.script(), *((TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS)]
        page = env.get_template("page.html").render(
            document=report.document,
            rankings=report.rankings,
            figures=_figures(report),
            exports=_exports(tables, results.tag),
            doses=list(doses),
            primary_dose=dose_label(first.primary_block.dose) if report.cases else "",
            per_slice=per_slice_data(report.summaries) if report.cases else None,
            viewer_data=Markup(_VIEWER_DATA),
            windows=stage.WINDOWS_HU,
            style=Markup("\n".join((TEMPLATES / name).read_text(encoding="utf-8") for name in _STYLES)),
            script=Markup("\n".join(scripts)),
        )
        if report.cases:  # the viewer gets what room is left
            viewer = viewer_data(report.cases, max(LEAST_VIEWER_BYTES, PAGE_BYTES - len(page.encode())))
            page = page.replace(_VIEWER_DATA, env.from_string("{{ viewer | tojson }}").render(viewer=viewer))
        (folder / "index.html").write_text(page, encoding="utf-8")
