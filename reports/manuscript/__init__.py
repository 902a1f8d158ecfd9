"""What `ldct-bench paper` writes."""

import io
import re

from ldct_bench.evaluation.manuscript import Manuscript
from ldct_bench.store.records import INPUT

from ..formats.csv_table import csv_lines
from ..formats.tex import bibtex, cited, tex
from ..formats.tex_table import PageWidths, tex_table
from ..layout.style import drawing
from ..prose import methodology, provenance
from .figure import WIDTH_IN, PaperFigure
from .table import paper_table, test_sentence

_FIGURE_TEX = r"""% Needs \usepackage{graphicx}. It finds figure.pdf beside this file.
\begin{figure*}[tp]
\centering
\edef\ldctfolder{\ifx\CurrentFilePath\empty\else\CurrentFilePath/\fi}
\includegraphics[width=WIDTH\textwidth,height=0.8\textheight,keepaspectratio]{\ldctfolder figure.pdf}
"""


def _methods(manuscript: Manuscript) -> list[str]:
    """Write the methods paragraphs. With several runs, each has a paragraph that speaks of its own methods alone."""
    selection, block = manuscript.selection, manuscript.selection.blocks[0]
    shown = {n: [selection.method(pick) for pick in selection.picks if pick.run == n] for n in selection.runs}
    shown = {n: methods for n, methods in shown.items() if any(method.key != INPUT for method in methods)} or {
        0: shown[0]
    }
    paragraphs = [
        f"{methodology.data_of([selection.runs[n]])} {methodology.compared(selection.runs[n], methods)}"
        for n, methods in shown.items()
    ]
    if len(shown) > 1:
        scopes = (f"This paragraph is about {methodology.titles(methods)} alone." for methods in shown.values())
        paragraphs = [*map("{} {}".format, scopes, paragraphs), "All were tested on the same slices."]
    shared = [
        *selection.not_shown,
        *provenance.left_out(manuscript.left_out),
        methodology.scoring(selection.runs[0], [block.protocol], list(block.metrics)),
        test_sentence(manuscript),
        methodology.departures([selection.method(pick) for pick in selection.picks]),
    ]
    return [*paragraphs[:-1], " ".join(filter(None, [paragraphs[-1], *shared]))]


def files(manuscript: Manuscript) -> dict[str, bytes]:
    selection, table = manuscript.selection, paper_table(manuscript)
    metrics = list(selection.blocks[0].metrics)
    known = {
        citation.key: citation for run in selection.runs.values() for citation in methodology.references([run], metrics)
    }
    methods = "\n\n".join(cited(text, list(known.values())) for text in _methods(manuscript))
    references = [known[key] for key in dict.fromkeys(re.findall(r"\\cite\{(\w+)\}", methods))]
    with drawing(for_manuscript=True):
        figure = PaperFigure(manuscript)
        figure.drawing.savefig(pdf := io.BytesIO(), format="pdf", dpi=600, metadata={"CreationDate": None})
        figure.drawing.savefig(png := io.BytesIO(), format="png", dpi=600)
    opening = _FIGURE_TEX.replace("WIDTH", f"{figure.drawing.get_figwidth() / WIDTH_IN:.3g}")
    texts = {
        "table.tex": str(
            tex_table(table, f"tab:{manuscript.label}", PageWidths(manuscript.column_pt, manuscript.text_pt))
        ),
        "table.csv": "".join(csv_lines(table)),
        "figure.tex": f"{opening}\\caption{{{tex(figure.caption)}}}\n"
        f"\\label{{fig:{manuscript.label}}}\n\\end{{figure*}}\n",
        "methods.tex": methods + "\n",
        "references.bib": "\n".join(map(bibtex, references)),
    }
    if figure.profiles:
        texts["profile.csv"] = "".join(csv_lines(figure.profile_table()))
    return {name: text.encode() for name, text in texts.items()} | {
        "figure.pdf": pdf.getvalue(),
        "figure.png": png.getvalue(),
    }
