"""The report on a scanned phantom, in the formats of a run's report."""

from pathlib import Path

from matplotlib.figure import Figure as Drawing

from ldct_bench.core.files import digest, replacing
from ldct_bench.data.phantom_regions import LocatedPhantom
from ldct_bench.store.phantom import PhantomResults

from ..content import Content
from ..html_page import write_page
from ..latex import write_latex
from ..layout.document import Document, Figure, Section, Text
from ..layout.saving import FigureSaver
from ..layout.style import WIDTH_IN, drawing
from ..physics.phantom_picture import layout_figure, layout_panels
from ..physics.scanned import ScannedPhysics
from ..plain_tables import write_plain_tables
from ..prose.terms import term_items
from .sections import methods_paragraph, sections

TITLE = "Reconstructions compared on a phantom"


def _picture(located: LocatedPhantom) -> Drawing:
    picture = layout_figure(layout_panels(located.layout, located.mean_hu, located.grid), located.grid)
    picture.set_figwidth(max(picture.get_figwidth(), WIDTH_IN))  # print would blow up a lone panel
    return picture


def write_picture(located: LocatedPhantom, path: Path) -> None:
    """Draw what was found in the phantom, as a PNG file."""
    with drawing(), replacing(path) as temporary:
        _picture(located).savefig(temporary, dpi=150)


def write(results: PhantomResults, located: LocatedPhantom, folder: Path) -> None:
    physics, record = ScannedPhysics(results), results.physics_record
    with drawing(), FigureSaver() as saver:
        filled = [section for section in sections(physics, _picture(located)) if section.items]
        for figure in (figure for section in filled for figure in section.all(Figure)):
            saver.add(figure.name, figure.drawing)
        saved_figures = saver.finish()
    filled.append(
        Section("terms", "Terms", [Text("", "What the terms mean.", is_finding=True), *term_items(filled)[1:]])
    )
    document = Document(TITLE, f"against {record.baseline.title}", filled, methods_paragraph(record))
    report, tag = Content({}, document, saved_figures=saved_figures), digest(record)[:6]
    write_page(report, tag, folder)
    write_latex(report, tag, folder)
    write_plain_tables(report, folder)
