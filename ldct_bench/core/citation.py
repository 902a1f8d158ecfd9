"""What a method or a data set cites."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Citation:
    """A paper, in the fields that both a reference list and BibTeX need."""

    key: str
    authors: str
    title: str
    venue: str
    year: int
    doi: str = ""
