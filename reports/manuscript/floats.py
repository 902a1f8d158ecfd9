"""The table as LaTeX floats. TeX measures it, since only the manuscript's class knows its font and its columns."""

from collections.abc import Sequence

from ldct_bench.evaluation.manuscript import Manuscript

from ..formats.tex_table import FONT, GAP_PT, PageWidths, tex_table
from ..layout.document import Table

PAGE_LINES, HEAD_LINES, LINE_LETTERS = 46, 5, 100
_OPENING = r"""% Needs \usepackage{booktabs}. It takes one column if it fits, and else both.
% With graphicx, it shrinks if it is wider than the text.
\ifdefined\ldctbox\else\newsavebox\ldctbox\fi
"""
# TeX counts 186468 of its units to a millimetre.
_PLACING = r"""\ifdim\wd\ldctbox>\textwidth\ifdefined\resizebox
\ifdim0.9\wd\ldctbox>\textwidth\PackageWarning{ldct-bench}{This table shrinks to small type.
To split it, set text_mm = \the\numexpr\textwidth/186468\relax\space in [paper]}\fi
\sbox\ldctbox{\resizebox{\textwidth}{!}{\usebox\ldctbox}}%
\fi\fi
\ifdim\wd\ldctbox>COLUMN
\begin{table*}[tp]\ldcttable{\wd\ldctbox}\end{table*}
\else
\begin{table}[tp]\ldcttable{\linewidth}\end{table}
\fi
"""


def _float(parts: Sequence[str], caption: str, notes: Sequence[str], column: str) -> str:
    """Set the parts in a box, and then place it between its caption and its notes."""
    body = "\\\\\\addlinespace\n".join(parts)
    if len(parts) > 1:
        body = f"\\begin{{tabular}}{{@{{}}c@{{}}}}\n{body}\n\\end{{tabular}}"
    lines = [
        rf"\sbox\ldctbox{{{FONT}\setlength{{\tabcolsep}}{{{GAP_PT / 2:g}pt}}\def\arraystretch{{1.15}}%",
        f"{body}}}%",
        r"\def\ldcttable#1{\centering",
        caption,
        r"\smallskip\usebox\ldctbox\par\smallskip",
        rf"\parbox{{#1}}{{{FONT}\raggedright",
        *notes,
        r"\par}}%",
        _PLACING.replace("COLUMN", column),
    ]
    return "\n".join(lines)


def table_float(table: Table, title: str, notes: Sequence[str], manuscript: Manuscript) -> str:
    """Typeset the table. One that is too long for a page goes on in further floats.

    Args:
        title: Its caption, as LaTeX.
        notes: The sentences beneath it, as LaTeX.
    """
    label = f"tab:{manuscript.label}"
    parts = tex_table(table, label, PageWidths(text_pt=manuscript.text_pt)).tabulars
    part_lines = HEAD_LINES + sum(1 + any(cell.note for cell in row) for row in table.rows)
    together = max(1, (PAGE_LINES - sum(map(len, notes)) // LINE_LETTERS) // part_lines)
    floats = [parts[first : first + together] for first in range(0, len(parts), together)]
    column = f"{manuscript.column_pt:.1f}pt" if manuscript.column_pt else r"\columnwidth"
    captions = [rf"\caption{{{title}}}\label{{{label}}}"]
    captions += [rf"{{{FONT} Table~\ref{{{label}}}, continued.\par}}"] * (len(floats) - 1)
    return _OPENING + "".join(
        _float(of_float, caption, notes if of_float is floats[-1] else (), column)
        for of_float, caption in zip(floats, captions, strict=True)
    )
