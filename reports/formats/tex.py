"""Plain text and citations as LaTeX."""

import re
import unicodedata
from collections.abc import Sequence

from ldct_bench.core.citation import Citation
from ldct_bench.data.attribution import Attribution

from .templating import with_citations

_MATH = {
    "±": r"\pm", "×": r"\times", "−": "-", "↑": r"\uparrow", "↓": r"\downarrow", "→": r"\rightarrow", "≤": r"\leq",
    "≥": r"\geq", "≈": r"\approx", "Δ": r"\Delta", "µ": r"\mu", "°": r"^\circ", "′": "'", "²": "^2", "³": "^3",
    "·": r"\cdot", "₀": "_0", "₁": "_1", "₂": "_2", "<": "<", ">": ">", "|": "|", "\\": r"\backslash", "~": r"\sim",
    "←": r"\leftarrow", "†": r"\dagger", "▲": r"\uparrow", "▼": r"\downarrow",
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
    """Escape plain text as ASCII that LaTeX prints as it is, with no package. What has no glyph becomes U+XXXX."""
    return "".join(map(_letter, re.sub("-(?=-)", "-\u200b", str(text)))).replace("{[}U+200B{]}", "{}")


def bibtex(citation: Citation) -> str:
    fields = {"author": tex(citation.authors), "title": f"{{{tex(citation.title)}}}", "year": str(citation.year)}
    issue = re.fullmatch(r"(.+) (\d+)(?:\((\d+)\))?:(\S+)", citation.venue)
    kind, venue_field = (
        ("misc", "howpublished") if isinstance(citation, Attribution) else ("inproceedings", "booktitle")
    )
    names = ("journal", "volume", "number", "pages") if issue else (venue_field,)
    fields |= {name: tex(v) for name, v in zip(names, issue.groups() if issue else [citation.venue], strict=True) if v}
    fields |= {"doi": citation.doi} if citation.doi else {}
    fields |= {"note": tex(f"The data is {citation.licence}")} if isinstance(citation, Attribution) else {}
    lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items())
    return f"@{'article' if issue else kind}{{{citation.key},\n{lines}}}\n"


def cited(text: str, references: Sequence[Citation]) -> str:
    return with_citations(text, references, tex, lambda _, citation: f"\\cite{{{citation.key}}}")
