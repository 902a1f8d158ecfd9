"""Which job starts next on one machine. No two ever share a core or a GPU, so that their times stay comparable."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

CORES_PER_GPU = 2
"""For the thread that feeds it, and one that reads ahead."""


@dataclass(frozen=True)
class Needs:
    """What one process of a job takes.

    Attributes:
        plugin: Its name, if two of its processes must not run at once, since they may use one scratch file.
        fit_length: In any unit. Only its fit is bound to one process: idle cores can share its test slices.
    """

    cores: int
    memory_bytes: float
    uses_gpu: bool = False
    plugin: str = ""
    fit_length: float = 0.0


@dataclass(frozen=True)
class Machine:
    cores: int
    memory_bytes: float
    gpus: int = 0

    def has_room(self, needs: Needs, running: Iterable[Needs]) -> bool:
        """Tell whether it can start. One that is too large for the machine starts when nothing else runs."""
        together = [*running, needs]
        if needs.uses_gpu:
            return sum(other.uses_gpu for other in together) <= self.gpus
        cores = sum(CORES_PER_GPU if other.uses_gpu else other.cores for other in together)
        fits = cores <= self.cores and sum(other.memory_bytes for other in together) <= self.memory_bytes
        is_alone = not needs.plugin or sum(other.plugin == needs.plugin for other in together) == 1
        return (fits and is_alone) or len(together) == 1

    def next_to_start(self, waiting: Sequence[Needs], running: Sequence[Needs]) -> int | None:
        """Return the place of the longest job that has room, or of a GPU's before any other."""
        places = [place for place, needs in enumerate(waiting) if self.has_room(needs, running)]
        return max(places, key=lambda place: (waiting[place].uses_gpu, waiting[place].fit_length), default=None)
