"""The names that `download` and `--data` know, and the series of the Imaging Data Commons that each stands for."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.data.attribution import Attribution
from ldct_bench.data.index import ROLES


@dataclass(frozen=True)
class Series:
    """One row of a catalogue.

    Attributes:
        split: The patient's part of the collection's customary split, if it has one.
        scan: What tells it from the patient's other series, such as `low` and `full`.
        uuid: The bucket's folder for it. A revised series gets a new one.
        size_mb: In 10⁶ bytes.
    """

    patient: str
    body_part: str
    split: str
    scan: str
    series_uid: str
    uuid: str
    files: int
    size_mb: float

    @property
    def folder(self) -> Path:
        """Its place within a download. The readers take the split from this name."""
        return Path(self.split, self.patient, self.scan)

    def __str__(self) -> str:
        return f"{self.patient}'s series '{self.scan}'"


@dataclass(frozen=True)
class Collection:
    """Series that share a licence, and one folder in the cache.

    Attributes:
        catalogue: A table of `Series`, as tools/make_catalogue.py writes it.
        not_open: What the collection has beside those, as a sentence.
        is_phantom: It holds repeated scans of one phantom, which are for `physics`, and no pairs of patients' scans.
    """

    name: str
    title: str
    attribution: Attribution
    catalogue: Path
    not_open: str = ""
    is_phantom: bool = False

    def series(self) -> list[Series]:
        with self.catalogue.open(encoding="utf-8", newline="") as file:
            _, *rows = csv.reader(file)
        return [
            Series(patient, body_part, split, scan, series_uid, uuid, int(files), float(size_mb))
            for patient, body_part, split, scan, series_uid, uuid, files, size_mb in rows
        ]


TCIA = Collection(
    "tcia",
    "TCIA LDCT-and-Projection-data",
    Attribution(
        "mccollough2020tcia",
        "C. McCollough and B. Chen and D. R. Holmes and X. Duan and Z. Yu and L. Yu and S. Leng and J. Fletcher",
        "Low Dose CT Image and Projection Data (LDCT-and-Projection-data)",
        "The Cancer Imaging Archive",
        2020,
        "10.7937/9NPB-2637",
        licence="licensed under CC BY 4.0 (creativecommons.org/licenses/by/4.0)",
    ),
    Path(__file__).with_name("tcia.csv"),
    not_open="Its heads (N…) are under NIH controlled access, and its GE patients have no low dose",
)

CT4HARMONIZATION = Collection(
    "ct4harmonization",
    "TCIA CT4Harmonization-Multicentric",
    Attribution(
        "amirian2025ct4harmonization",
        "M. Amirian and M. Bach and O. A. Jimenez del Toro and C. Aberle and R. Schaer and V. Andrearczyk and "
        "J.-F. Maestrati and K. Flouris and M. Obmann and C. Dromain and B. Dufour and P.-A. Poletti and "
        "H. von Tengg-Kobligk and H. Alkadhi and E. Konukoglu and H. Müller and B. Stieltjes and A. Depeursinge",
        "A Multi-Centric Anthropomorphic 3D CT Phantom-Based Benchmark Dataset for Harmonization "
        "(CT4Harmonization-Multicentric)",
        "The Cancer Imaging Archive",
        2025,
        "10.7937/M0PB-BH69",
        licence=TCIA.attribution.licence,
    ),
    Path(__file__).with_name("ct4harmonization.csv"),
    is_phantom=True,
)


@dataclass(frozen=True)
class OpenSet:
    """A collection, or as much of it as has this body part or these patients."""

    collection: Collection
    body_part: str = ""
    patients: tuple[str, ...] = ()

    def series(self) -> list[Series]:
        return [
            series
            for series in self.collection.series()
            if self.body_part in ("", series.body_part) and (not self.patients or series.patient in self.patients)
        ]


OPEN_SETS = {
    "tcia": OpenSet(TCIA),
    "tcia-abdomen": OpenSet(TCIA, body_part="abdomen"),
    "tcia-chest": OpenSet(TCIA, body_part="chest"),
    # The shortest abdomen scan in each part of ldct-benchmark's split.
    "tcia-sample": OpenSet(TCIA, patients=("L131", "L187", "L221")),
    # Scanner A1's first two scans at each dose, as FBP and as iterative reconstructions.
    "phantom-sample": OpenSet(CT4HARMONIZATION),
}


def names_an_open_set(data: object) -> bool:
    return str(data) in OPEN_SETS


def chosen_series(name: str, splits: Sequence[str] = (), patients: Sequence[str] = ()) -> list[Series]:
    """Return an open set's series: those of these parts of its split and of these patients, or all."""
    if name not in OPEN_SETS:
        raise unknown("data set", name, OPEN_SETS)
    if stray := next((split for split in splits if split not in ROLES), None):
        raise unknown("split", stray, ROLES)
    collection = OPEN_SETS[name].collection
    if collection.is_phantom and (splits or patients):
        raise UsageError(f"{name} is one phantom, with no split and no patients: drop --split and --patients")
    offered = [series for series in OPEN_SETS[name].series() if not splits or series.split in splits]
    known = {series.patient.casefold(): series.patient for series in offered}
    if stray := next((patient for patient in patients if patient.casefold() not in known), None):
        scope = f"{name} --split {','.join(splits)}" if splits else name
        is_open = any(series.patient.casefold() == stray.casefold() for series in collection.series())
        reason = "" if is_open else collection.not_open
        raise UsageError(". ".join(filter(None, (str(unknown(f"patient of {scope}", stray, known.values())), reason))))
    wanted = {patient.casefold() for patient in patients} or known
    return [series for series in offered if series.patient.casefold() in wanted]


def patients_to_test(name: str, subjects: Sequence[str]) -> list[str]:
    """Return those of `subjects` that an open set has, or else the test patients of its split."""
    offered, wanted = OPEN_SETS[name].series(), {subject.casefold() for subject in subjects}
    named = [series for series in offered if series.patient.casefold() in wanted]
    return list(dict.fromkeys(series.patient for series in named or offered if named or series.split == "test"))
