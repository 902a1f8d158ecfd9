"""The contract for an output made from a run folder."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from ldct_bench.store.results import Results


class Report(ABC):
    """Writes files from a run's results. It reads the run folder and changes nothing in it."""

    name: ClassVar[str] = ""

    @abstractmethod
    def write(self, results: "Results", folder: Path) -> None:
        """Write into `folder`, which becomes the run's report/ once every report has been written."""
