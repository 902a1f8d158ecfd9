"""A table as LaTeX that needs booktabs alone: in one column where it fits, and in parts if the page is narrow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from string import ascii_lowercase

from ..layout.document import Cell, Table
from .tex import tex

FONT = r"\fontsize{8}{9.6}\selectfont"
"""Of a fixed size, so that a table is as wide in any class."""
GAP_PT, NOTE_SCALE, MOST_LINES, MOST_NAME_PT = 8.0, 0.9, 52, 130.0
_EMS = {" .,:;il'!|()[]fjIrt-": 0.37, "sczeJ": 0.47, "0123456789agokvxy↑↓*/bdhnpquSZ": 0.55, "mwMW%±+−=<>×Δ": 0.92}
"""Rounded widths of Computer Modern at 8 points, which is wider than Times. Other letters count as its capitals."""


@dataclass(frozen=True)
class PageWidths:
    """The least that the usual classes give: a column of a two-column journal, and the text of a plain `article`."""

    column_pt: float = 221.0
    text_pt: float = 345.0


def _width_pt(text: str, *, bold: bool = False) -> float:
    def ems(letter: str) -> float:
        if ord(letter) > 0x2FFF or 0x400 <= ord(letter) < 0x2000:  # printed as its code
            return 4.6
        return next((width for letters, width in _EMS.items() if letter in letters), 0.79)

    return 8 * (1.15 if bold else 1) * sum(map(ems, text))


def _stacked(lines: Sequence[str], side: str, at: str) -> str:
    joined = r"\\".join(lines)
    return rf"\begin{{tabular}}[{at}]{{@{{}}{side}@{{}}}}{joined}\end{{tabular}}" if len(lines) > 1 else joined


def _wrapped(text: str) -> list[str]:
    lines = [""]
    for word in text.split():
        if lines[-1] and _width_pt(f"{lines[-1]} {word}") > MOST_NAME_PT:
            lines.append("")
        lines[-1] = f"{lines[-1]} {word}".strip()
    return lines


@dataclass(frozen=True)
class _TypesetCell:
    """A cell's LaTeX, with its estimated size."""

    tex: str
    width_pt: float
    lines: int = 1


def _typeset(cell: Cell, letters: dict[str, str], side: str, starred_column: bool) -> _TypesetCell:
    if cell.latex:
        return _TypesetCell(cell.latex, _width_pt(cell.text + " [10]" * ("\\cite" in cell.latex)))
    lines = _wrapped(cell.text) if cell.value is None else [cell.text]
    style = {"best": r"\textbf{%s}", "second": r"\underline{%s}", "": "%s"}[cell.rank]
    shown = [style % tex(line).replace(r" \ensuremath{\pm} ", r"\,\ensuremath{\pm}\,") for line in lines]
    width_pt = max(_width_pt(line, bold=cell.rank == "best") for line in lines) - (3 if " ± " in cell.text else 0)
    if cell.worrying:
        shown[0] = rf"\textbf{{!}}\,{shown[0]}"
        width_pt += 5
    if raised := ",".join(letters[mark] for mark in cell.marks):
        shown[-1] += rf"\textsuperscript{{{raised}}}"
        width_pt += 0.85 * _width_pt(raised)
    elif cell.note and cell.below:
        room_below = r"\rule[-5pt]{0pt}{0pt}"  # or it would seem to belong to the next row
        shown.append(rf"{{\fontsize{{7}}{{8}}\selectfont {tex(cell.note)}}}{room_below}")
        width_pt = max(width_pt, NOTE_SCALE * _width_pt(cell.note))
    elif cell.note:
        shown[-1] += f" {tex(cell.note)}"
        width_pt += _width_pt(f" {cell.note}")
    if starred_column:
        shown[0] += r"\textsuperscript{*}" if cell.starred else r"\phantom{\textsuperscript{*}}"
        width_pt += 4
    return _TypesetCell(_stacked(shown, side, "t"), width_pt, len(shown))


def _parts(widths_pt: Sequence[float], groups: Sequence[object], most_pt: float) -> list[list[int]]:
    """Split the columns into parts that are as equal as can be. Each begins with the first, and a group stays whole."""
    units = [list(run) for _, run in groupby(range(1, len(widths_pt)), lambda n: groups[n])]
    if any(widths_pt[0] + sum(widths_pt[n] + GAP_PT for n in unit) > most_pt for unit in units):
        units = [[n] for n in range(1, len(widths_pt))]
    for count in range(1, len(units) + 1):
        size = -(-len(units) // count)
        parts = [[0, *(n for unit in units[at : at + size] for n in unit)] for at in range(0, len(units), size)]
        if all(sum(widths_pt[n] + GAP_PT for n in part) - GAP_PT <= most_pt for part in parts):
            break
    return parts


def _spanning(spans: Sequence[str]) -> Iterator[str]:
    runs = [(title, list(run)) for title, run in groupby(range(len(spans)), lambda n: spans[n])]
    yield " & ".join(rf"\multicolumn{{{len(run)}}}{{c}}{{{tex(title)}}}" for title, run in runs) + r" \\"
    yield "".join(rf"\cmidrule(l){{{run[0] + 1}-{run[-1] + 1}}}" for title, run in runs if title)


@dataclass(frozen=True)
class TexTable:
    """A table's LaTeX, in pieces.

    `text` alternates between what stays as it is, and the rows of one part, which the page reorders when sorted.
    `tabulars` are the parts alone.
    """

    text: list[str | list[str]]
    tabulars: list[str]

    def __str__(self) -> str:
        return "".join("".join(piece) for piece in self.text)


def tex_table(table: Table, label: str, page: PageWidths = PageWidths()) -> TexTable:
    """Typeset a table. The caption's first sentence stands above it, and the rest beneath, with the methods' marks."""
    marks = dict.fromkeys(mark for row in table.rows for cell in row for mark in cell.marks)
    letters = {mark: ascii_lowercase[n % 26] * (1 + n // 26) for n, mark in enumerate(marks)}
    sides, spans = ["l", *"r" * (len(table.header) - 1)], table.spans or [""] * len(table.header)
    tabulars: list[str] = []
    starred = [any(row[n].starred for row in table.rows) for n in range(len(sides))]
    rows = [[_typeset(cell, letters, sides[n], starred[n]) for n, cell in enumerate(row)] for row in table.rows]
    headings = [[line for part in title.split("\n") for line in _wrapped(part)] for title in table.header]
    widths_pt = [
        max(*map(_width_pt, heading), _width_pt(spans[n]) / spans.count(spans[n]), *(row[n].width_pt for row in rows))
        for n, heading in enumerate(headings)
    ]
    kind = "table" if sum(widths_pt) + GAP_PT * (len(widths_pt) - 1) <= page.column_pt else "table*"
    notes = " ".join(
        [tex(table.notes), *(rf"\textsuperscript{{{letter}}}{tex(mark)}." for mark, letter in letters.items())]
    )

    def opening(caption: str) -> str:
        return (
            f"\\begin{{{kind}}}[tp]\n\\centering\n{caption}\n\\smallskip\n{FONT}\n"
            f"\\setlength{{\\tabcolsep}}{{{GAP_PT / 2:g}pt}}\n"
        )

    text: list[str | list[str]] = ["% Needs \\usepackage{booktabs}, and nothing else.\n"]
    text.append(opening(f"\\caption{{{tex(table.title)}}}\n\\label{{{label}}}"))
    lines, groups = 0, [span or n - table.ends_interval(n) for n, span in enumerate(spans)]
    for part in _parts(widths_pt, groups, page.text_pt):
        height = 3 + sum(max(row[n].lines for n in part) for row in rows)
        if lines and lines + height > MOST_LINES:
            text += [f"\\end{{{kind}}}\n", opening(f"{{{FONT} Table~\\ref{{{label}}}, continued.\\par}}")]
            lines = 0
        lines += height
        head = [
            rf"\begin{{tabular}}{{@{{}}{''.join(sides[n] for n in part)}@{{}}}}",
            r"\toprule",
            *(_spanning([spans[n] for n in part]) if table.spans else ()),
            " & ".join(_stacked(list(map(tex, headings[n])), sides[n], "b") for n in part) + r" \\",
            "\\midrule\n",
        ]
        text += ["\n".join(head), [" & ".join(row[n].tex for n in part) + " \\\\\n" for row in rows]]
        text.append("\\bottomrule\n\\end{tabular}\\par\\smallskip\n")
        tabulars.append("".join([*text[-3], *text[-2], "\\bottomrule\n\\end{tabular}"]))
    if notes.strip():
        text.append(f"\\parbox{{\\linewidth}}{{\\raggedright {notes.strip()}}}\n")
    return TexTable([*text, f"\\end{{{kind}}}\n"], tabulars)
