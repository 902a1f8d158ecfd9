"""What `ldct-bench paper` writes. The table and the text need no pixels; the figure is a step of its own."""

import io
from collections.abc import Sequence
from dataclasses import replace

from ldct_bench.core.citation import Citation
from ldct_bench.evaluation.manuscript import FigurePlan, Manuscript

from ..formats.csv_table import csv_lines
from ..formats.tex import tex
from ..layout.style import drawing
from . import methods_text
from .columns import columns_of
from .figure import WIDTH_IN, PaperFigure
from .floats import table_float
from .markup import Markup
from .quantity import Column
from .table import paper_table, written_out

_FIGURE_TEX = r"""% Needs \usepackage{graphicx}. It finds figure.pdf beside this file.
\begin{figure*}[tp]
\centering
\edef\ldctfolder{\ifx\CurrentFilePath\empty\else\CurrentFilePath/\fi}
\includegraphics[width=WIDTH\textwidth,height=0.8\textheight,keepaspectratio]{\ldctfolder figure.pdf}
"""


def _citations(manuscript: Manuscript, columns: Sequence[Column]) -> list[Citation]:
    first = manuscript.selections[0]
    indexes = [run.results.data.index for selection in manuscript.selections for run in selection.runs]
    cards = [first.method(pick).card for pick in first.picks]
    citations = [citation for index in indexes for citation in (index.citation, index.attribution)]
    citations += [citation for card in cards for citation in (card.citation, card.weights_citation)]
    citations += [citation for column in columns for citation in column.quantity.citations(column.place)]
    return list(filter(None, citations))


def _methods_tex(manuscript: Manuscript, columns: Sequence[Column], markup: Markup) -> str:
    """Write a sentence on each line. Comments name the paragraphs, and say what only the author can add."""
    hints = {}
    if methods_text.departures(manuscript):
        hints["Compared methods"] = " departures.tex lists how each differs from its paper, for an appendix."
    reminders = "".join(f"% {tex(markup.plain(reminder))}\n" for reminder in methods_text.reminders(manuscript))
    paragraphs = "\n".join(
        "".join([f"% {topic}.{hints.get(topic, '')}\n", *(f"{markup.latex(sentence)}\n" for sentence in sentences)])
        for topic, sentences in methods_text.methods_paragraphs(manuscript, columns).items()
    )
    return reminders + _loosely_set(paragraphs)


def _loosely_set(text: str) -> str:
    """Let TeX space the lines widely where it must, since names such as RED-CNN cannot be hyphenated."""
    return f"\\begin{{sloppypar}}\n{text}\\end{{sloppypar}}\n"


def text_files(manuscript: Manuscript) -> dict[str, bytes]:
    """Make the table, the Methods section and their references."""
    columns = columns_of(manuscript)
    markup, table = Markup(manuscript, _citations(manuscript, columns)), paper_table(manuscript, columns)
    title, *notes = map(markup.latex, table.caption.split("\n"))
    texts = {
        "table.tex": table_float(written_out(table, markup), title, notes, manuscript),
        "table.csv": "".join(csv_lines(written_out(table, markup))),
        "methods.tex": _methods_tex(manuscript, columns, markup),
    }
    if items := [rf"\item {{}}{markup.latex(item)}" for item in methods_text.departures(manuscript)]:
        texts["departures.tex"] = _loosely_set("\n".join([r"\begin{itemize}", *items, r"\end{itemize}", ""]))
    texts["references.bib"] = markup.bibliography()
    return {name: text.encode() for name, text in texts.items()}


def figure_files(manuscript: Manuscript, plan: FigurePlan) -> dict[str, bytes]:
    """Draw the figure, of the first data set."""
    columns, manuscript = columns_of(manuscript), replace(manuscript, selections=manuscript.selections[:1])
    with drawing(for_manuscript=True):
        figure = PaperFigure(manuscript, columns, plan)
        figure.drawing.savefig(pdf := io.BytesIO(), format="pdf", dpi=600, metadata={"CreationDate": None})
        figure.drawing.savefig(png := io.BytesIO(), format="png", dpi=600)
    opening = _FIGURE_TEX.replace("WIDTH", f"{figure.drawing.get_figwidth() / WIDTH_IN:.3g}")
    caption = Markup(manuscript, ()).latex(figure.caption)
    texts = {"figure.tex": f"{opening}\\caption{{{caption}}}\n\\label{{fig:{manuscript.label}}}\n\\end{{figure*}}\n"}
    if figure.profiles:
        texts["profile.csv"] = "".join(csv_lines(figure.profile_table()))
    images = {"figure.pdf": pdf.getvalue(), "figure.png": png.getvalue()}
    return {name: text.encode() for name, text in texts.items()} | images
