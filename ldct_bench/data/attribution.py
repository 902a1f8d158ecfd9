"""The terms on which a data set may be used."""

from dataclasses import dataclass

from ldct_bench.core.citation import Citation


@dataclass(frozen=True)
class Attribution(Citation):
    """The work that users of a data set must credit, and the data's licence.

    Attributes:
        licence: It completes the sentence "The data is …".
    """

    licence: str = ""
