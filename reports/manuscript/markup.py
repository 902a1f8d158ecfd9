"""Sentences that name methods and cite papers, and their way into LaTeX or plain text.

In a sentence, a method is a mark from `name_of`, and a citation is `[@key]`. So a title is never read as markup, and
the author's LaTeX for a name reaches every sentence.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from ldct_bench.core.citation import Citation
from ldct_bench.evaluation.manuscript import Manuscript
from ldct_bench.evaluation.selection import Pick

from ..formats.tex import bibtex, tex
from ..layout.style import joined

_MARKS = re.compile(r"(\0[0-9a-f]+\0| \[@[^\]\s]+\])")
_DOI = re.compile(r"10\.[\w./():;<>-]+", re.ASCII)


def name_of(pick: Pick) -> str:
    """Return what stands for a method in a sentence."""
    return f"\0{pick.name.encode().hex()}\0"


def names_of(picks: Iterable[Pick]) -> str:
    return joined(map(name_of, picks))


def _harmless(citation: Citation) -> Citation:
    """Strip the two fields that BibTeX takes unescaped of anything that could be LaTeX. They come from a run folder."""
    key = re.sub(r"[^\w:.-]", "", citation.key, flags=re.ASCII) or "reference"
    return replace(citation, key=key, doi=citation.doi if _DOI.fullmatch(citation.doi) else "")


class Markup:
    """Writes sentences out, and keeps track of what they cite."""

    def __init__(self, manuscript: Manuscript, citations: Iterable[Citation]) -> None:
        titles = manuscript.selections[0].titles
        self._titles = {name_of(pick): title for pick, title in titles.items()}
        self._latex = {name_of(pick): manuscript.latex.get(pick) or tex(title) for pick, title in titles.items()}
        self._citations = {f" [@{citation.key}]": _harmless(citation) for citation in citations}
        self._cited: dict[str, Citation] = {}

    def plain(self, text: str) -> str:
        return "".join(self._titles.get(part, part) for part in _MARKS.split(text) if part not in self._citations)

    def _part_in_latex(self, part: str) -> str:
        if citation := self._citations.get(part):
            self._cited[citation.key] = citation
            return rf"~\cite{{{citation.key}}}"
        return self._latex.get(part) or tex(part)

    def latex(self, text: str) -> str:
        return "".join(map(self._part_in_latex, _MARKS.split(text)))

    def bibliography(self) -> str:
        """Return the BibTeX entries of all that `latex` has cited."""
        return "\n".join(map(bibtex, self._cited.values()))
