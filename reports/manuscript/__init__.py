"""What `ldct-bench paper` writes."""

import io
import re

from ldct_bench.evaluation.manuscript import Manuscript

from ..parts import methodology
from ..parts.csv_table import csv_lines
from ..parts.style import drawing
from ..parts.tex import bibtex, cited, tex
from ..parts.tex_table import PageWidths, tex_table
from .figure import WIDTH_IN, PaperFigure
from .table import paper_table, test_sentence

_FIGURE_TEX = r"""% Needs \usepackage{graphicx}. It finds figure.pdf beside this file.
\begin{figure*}[tp]
\centering
\edef\ldctfolder{\ifx\CurrentFilePath\empty\else\CurrentFilePath/\fi}
\includegraphics[width=WIDTH\textwidth,height=0.8\textheight,keepaspectratio]{\ldctfolder figure.pdf}
"""


def _methods(manuscript: Manuscript) -> str:
    """Each run speaks of its own data and methods, and a text that they share stands once."""
    selection = manuscript.selection
    runs, block = list(selection.runs.values()), selection.blocks[0]
    sentences = [text for run in runs for text in (methodology.data_of([run]), methodology.compared(run))]
    if len(runs) > 1:
        sentences.append("All were tested on the same slices.")
    sentences += [*selection.not_shown, methodology.scoring(runs[0], [block.protocol], list(block.metrics))]
    sentences += [
        test_sentence(manuscript),
        methodology.departures([selection.method(pick) for pick in selection.picks]),
    ]
    return " ".join(dict.fromkeys(filter(None, sentences)))


def files(manuscript: Manuscript) -> dict[str, bytes]:
    selection, table = manuscript.selection, paper_table(manuscript)
    metrics = list(selection.blocks[0].metrics)
    known = {one.key: one for run in selection.runs.values() for one in methodology.references([run], metrics)}
    methods = cited(_methods(manuscript), list(known.values()))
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
