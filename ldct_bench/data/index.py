"""The index: what a data set holds, without its pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias, overload

import numpy as np

from ldct_bench.core.array_files import load_npy
from ldct_bench.core.citation import Citation
from ldct_bench.core.scan import Image, Pair, Projections, Scan
from ldct_bench.data.attribution import Attribution
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.io.slices import ImageRef, natural_order

Origin: TypeAlias = Literal["scanned", "inserted by the provider", "simulated here", "of unstated origin"]
Role: TypeAlias = Literal["train", "validation", "test"]
ROLES: tuple[Role, ...] = ("train", "validation", "test")
USUAL_PIXEL_MM = 0.7


@dataclass(frozen=True)
class Region:
    """A named box in pixels, counted from zero at the top left."""

    name: str
    row: int
    column: int
    height: int
    width: int

    @property
    def box(self) -> tuple[slice, slice]:
        return slice(self.row, self.row + self.height), slice(self.column, self.column + self.width)


@dataclass(frozen=True)
class Entry:
    """One low-dose slice and its reference. Reports show `series`, so it must not be header text.

    Attributes:
        slice: Its rank in the reference series by rising position, from zero, or the number in its file's name.
        dose: A fraction of the reference's; None if nothing states it.
        follows: It lies directly after the previous slice, with no gap.
        role: Where the data set itself puts it, if anywhere.
        regions: Those that the data set knows, such as simulated lesions.
        projections: A .npy file of the low dose's line integrals, and the angle between its channels in radians.
        dataset: In an evaluation, the name of its data set.
    """

    subject: str
    series: str
    slice: int
    dose: float | None
    low: ImageRef
    reference: ImageRef
    shape: tuple[int, int]
    spacing_mm: tuple[float, float] | None = None
    position_mm: float | None = None
    kernel: str | None = None
    follows: bool = False
    protocol: str = "abdomen"
    role: Role | None = None
    regions: tuple[Region, ...] = ()
    projections: tuple[str, float] | None = None
    dataset: str = ""

    @property
    def place(self) -> tuple[str, str, int]:
        """The subject, series and slice number, which are the same for every dose of a slice."""
        return self.subject, self.series, self.slice

    @property
    def usual_spacing_mm(self) -> tuple[float, float]:
        """Its spacing, or a usual one if its file states none."""
        return self.spacing_mm or (USUAL_PIXEL_MM, USUAL_PIXEL_MM)

    @property
    def reference_id(self) -> tuple[str, str, str, int]:
        """Its `place`, told apart from the same place in another data set."""
        return self.dataset, *self.place

    @property
    def label(self) -> str:
        label = f"{self.subject}, slice {self.slice}, {dose_label(self.dose)}"
        return f"{label}, of {self.dataset}" if self.dataset else label


@dataclass(frozen=True)
class Index:
    """A data set's pairs, ordered by subject, series, falling dose and slice.

    Attributes:
        title: What reports call the data, with its thickness and kernel.
        origin: How the low doses came about.
        public: Subjects keep their names in reports. Otherwise they get pseudonyms.
        test_subjects: The customary ones, if there is a custom.
        leaks: The entries' roles put neighbouring slices in training and test.
        warnings: What the user should know, such as unmatched slices. They may name files, so they go to the
            terminal and to no report.
        selected: Where it holds several data sets: the one that all but `entries` speaks of.
        attribution: The data's licence, and whom it says to credit.
        has_reference: If not, each entry's `reference` is its input, and nothing may be scored against it.
    """

    dataset: str
    title: str
    origin: Origin
    entries: tuple[Entry, ...]
    public: bool = False
    test_subjects: tuple[str, ...] = ()
    leaks: bool = False
    citation: Citation | None = None
    warnings: tuple[str, ...] = ()
    selected: str = ""
    attribution: Attribution | None = None
    has_reference: bool = True

    def __post_init__(self) -> None:
        datasets = list(dict.fromkeys(entry.dataset for entry in self.entries))

        def order(e: Entry) -> tuple[object, ...]:
            return datasets.index(e.dataset), natural_order(e.subject), e.series, -(e.dose or 0), e.slice

        object.__setattr__(self, "entries", tuple(sorted(self.entries, key=order)))

    @property
    def selected_entries(self) -> list[Entry]:
        return [entry for entry in self.entries if self.selected in ("", entry.dataset)]

    @property
    def subjects(self) -> list[str]:
        return list(dict.fromkeys(entry.subject for entry in self.selected_entries))

    @property
    def doses(self) -> list[float | None]:
        return sorted({entry.dose for entry in self.selected_entries}, key=lambda dose: -(dose or 0))


def dose_label(dose: float | None) -> str:
    return f"{100 * dose:g}% dose" if dose and dose > 0 else "unstated dose"


def distance_from_quarter(dose: float | None) -> float:
    """Return a sort key. Where one dose has to stand for all, it is the one nearest the customary quarter."""
    return abs((dose or 0.25) - 0.25)


def as_scan(entries: Sequence[Entry], slices_hu: Sequence[Image], folder: Path) -> Scan:
    """Return consecutive slices with what the index knows about them."""
    first = entries[0]
    positions = tuple(entry.position_mm for entry in entries if entry.position_mm is not None)
    sinograms = [load_npy(folder / entry.projections[0]) for entry in entries if entry.projections]
    raw = Projections(np.stack(sinograms), first.projections[1]) if first.projections else None
    return Scan(np.stack(slices_hu), first.spacing_mm, positions or None, first.dose, first.kernel, raw)


def with_neighbours(entries: Sequence[Entry], first: int, last: int, reach: int) -> range:
    """Return places `first` to `last`, and up to `reach` more on each side while the slices are consecutive."""
    for _ in range(reach):
        first -= entries[first].follows
        last += last + 1 < len(entries) and entries[last + 1].follows
    return range(first, last + 1)


class Pairs(Sequence[Pair]):
    """Pairs that are read as they are asked for. Relative paths start at `folder`.

    Args:
        numbers: Which of `entries`; by default all.
        neighbours: How many slices on each side go into `Pair.around`.
        on_read: Called whenever one is read.
        with_depth: Read the neighbours' references too.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        folder: Path = Path(),
        numbers: Sequence[int] | None = None,
        neighbours: int = 0,
        on_read: Callable[[], object] = lambda: None,
        with_depth: bool = False,
    ) -> None:
        self._with_depth = with_depth
        self._entries, self._folder, self._neighbours, self._on_read = entries, folder, neighbours, on_read
        self._numbers = range(len(entries)) if numbers is None else numbers
        self.doses = [entries[number].dose for number in self._numbers]

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, which: int) -> Pair: ...
    @overload
    def __getitem__(self, which: slice) -> "Pairs": ...
    def __getitem__(self, which: int | slice) -> "Pair | Pairs":
        if isinstance(which, slice):
            return Pairs(
                self._entries, self._folder, self._numbers[which], self._neighbours, self._on_read, self._with_depth
            )
        number = self._numbers[which]
        self._on_read()
        entry, near = self._entries[number], with_neighbours(self._entries, number, number, self._neighbours)
        stack = self._entries[near.start : near.stop]
        around = as_scan(stack, [read_hu(member.low, self._folder) for member in stack], self._folder)
        low = list(around.slices())[centre := number - near.start]
        full = replace(low, hu=read_hu(entry.reference, self._folder), dose=1.0, projections=None)
        pair = Pair(low, full, entry.subject, entry.protocol, around if self._neighbours else None, centre)
        if not self._with_depth:
            return pair
        references_hu = np.stack([read_hu(member.reference, self._folder) for member in stack])
        return replace(pair, reference_around=replace(around, hu=references_hu, dose=1.0, projections=None))
