"""report.tex for pdflatex, with tables, figures, a methods paragraph and BibTeX that a paper can take singly."""

import re
import shutil
import unicodedata
from pathlib import Path

from ldct_bench import Report, register
from ldct_bench.core.citation import Citation
from ldct_bench.store.results import Results

from .parts.content import content, drawing
from .parts.document import Figure, Table
from .parts.templating import environment, with_citations

_MATH = {
    "±": r"\pm", "×": r"\times", "−": "-", "↑": r"\uparrow", "↓": r"\downarrow", "→": r"\rightarrow", "≤": r"\leq",
    "≥": r"\geq", "≈": r"\approx", "Δ": r"\Delta", "µ": r"\mu", "°": r"^\circ", "′": "'", "²": "^2", "³": "^3",
    "·": r"\cdot", "₀": "_0", "₁": "_1", "₂": "_2", "<": "<", ">": ">", "|": "|", "\\": r"\backslash", "~": r"\sim",
}  # fmt: skip
_TEXT = {
    "^": r"\^{}", "–": "--", "—": "---", "“": "``", "”": "''", "‘": "`", "’": "'", '"': "''", "`": r"\`{}",
    "ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}", "[": "{[}", "]": "{]}", "*": "{*}",
} | {sign: "\\" + sign for sign in "#$%&_{}"}  # fmt: skip
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def _letter(char: str) -> str:
    if char in _MATH:
        return f"\\ensuremath{{{_MATH[char]}}}"
    if char in _TEXT or " " <= char <= "~":
        return _TEXT.get(char, char)
    if char.isspace():
        return " "
    base, *marks = list(unicodedata.normalize("NFD", char))
    if base.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"{{\\{_ACCENTS[marks[0]]}{{{base}}}}}"
    greek = re.fullmatch(r"GREEK SMALL LETTER (?!OMICRON)([A-Z]+)", unicodedata.name(char, ""))
    return (
        f"\\ensuremath{{\\{greek[1].lower().replace('lamda', 'lambda')}}}" if greek else f"{{[}}U+{ord(char):04X}{{]}}"
    )


def tex(text: object) -> str:
    """Plain text as ASCII that LaTeX prints as it is, with no package. What it has no glyph for becomes U+XXXX."""
    return "".join(map(_letter, re.sub("-(?=-)", "-\u200b", str(text)))).replace("{[}U+200B{]}", "{}")


def bibtex(citation: Citation) -> str:
    fields = {"author": tex(citation.authors), "title": f"{{{tex(citation.title)}}}", "year": str(citation.year)}
    issue = re.fullmatch(r"(.+) (\d+)(?:\((\d+)\))?:(\S+)", citation.venue)
    names = ("journal", "volume", "number", "pages") if issue else ("booktitle",)
    fields |= {name: tex(v) for name, v in zip(names, issue.groups() if issue else [citation.venue], strict=True) if v}
    fields |= {"doi": citation.doi} if citation.doi else {}
    lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items())
    return f"@{'article' if issue else 'inproceedings'}{{{citation.key},\n{lines}}}\n"


@register("latex")
class Latex(Report):
    def write(self, results: Results, folder: Path) -> None:
        document = content(results).document

        def cited(text: str) -> str:
            return with_citations(text, document.references, tex, lambda _, one: f"\\cite{{{one.key}}}")

        env = environment(
            block_start_string="<%",
            block_end_string="%>",
            variable_start_string="<<",
            variable_end_string=">>",
            comment_start_string="<#",
            comment_end_string="#>",
            keep_trailing_newline=True,
        )
        env.filters["tex"] = tex
        env.filters["cited"] = cited
        files = {
            "report.tex": env.get_template("report.tex").render(document=document),
            "methods.tex": cited(document.methods_paragraph) + "\n",
            "references.bib": "\n".join(map(bibtex, document.references)),
        }
        files |= {f"tables/{t.name}.tex": env.get_template("table.tex").render(table=t) for t in document.all(Table)}
        for subfolder in ("tables", "figures"):
            (folder / subfolder).mkdir(exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
        with drawing():
            for figure in document.all(Figure):
                target = folder / "figures" / f"{figure.name}.pdf"
                if isinstance(figure.drawing, Path):
                    shutil.copyfile(figure.drawing, target)
                else:
                    figure.drawing.savefig(target, dpi=300, metadata={"CreationDate": None})
