"""Patients' scans that have no reference: which series is the input, and which are its other reconstructions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from ldct_bench.core.errors import UsageError
from ldct_bench.core.names import counted
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.settings import Settings
from ldct_bench.core.text_tables import aligned
from ldct_bench.data import same_scan
from ldct_bench.data.dataset import Dataset
from ldct_bench.data.index import Index
from ldct_bench.data.io.images import decode_side_by_side, read_hu
from ldct_bench.data.io.slices import PATIENT_NAME, ImageRef, Slice, natural_order
from ldct_bench.data.naming import patient_of, subjects_of
from ldct_bench.data.pairing import SAME_POSITION_MM, Pairing
from ldct_bench.data.scan_headers import algorithms_in
from ldct_bench.data.series_file import SeriesRow, read_series_file, write_series_file
from ldct_bench.data.series_guesses import ListedSeries, guess_rows, list_series
from ldct_bench.data.survey import Survey
from ldct_bench.metrics.protocols import protocol_named

TEMPLATE = Path("patient-series.csv")
SLICES_COMPARED = 3
"""Of each series, to see whether it is of the input's scan."""


class PatientSettings(Settings):
    """What the files do not state. `protocol` is the window that suits the body part."""

    dose: float | None = Field(default=None, gt=0, lt=1)
    protocol: Annotated[str, AfterValidator(lambda name: protocol_named(name).name)] = "abdomen"


@dataclass
class Reconstruction:
    """One reconstruction of every patient.

    Attributes:
        slices: By the input's slice at the same place.
        series: The names of its series, which are paths, for the terminal.
    """

    slices: dict[ImageRef, Slice] = field(default_factory=dict)
    series: list[str] = field(default_factory=list)
    has_other_kernel: bool = False


def _by_patient(survey: Survey) -> dict[str, list[ListedSeries]]:
    """Group the series by their headers' patients, or by their paths where the headers do not tell them apart."""
    listed = list_series(survey)
    firsts = [series.slices[0] for series in listed]
    patients, names = list(map(patient_of, firsts)), survey.names(firsts)
    paths_name_patients = all(PATIENT_NAME.search(series.name) for series in listed)
    if not all(patients) or (len(set(patients)) == 1 and paths_name_patients):
        patients = subjects_of([(image, names[image]) for image in firsts])
    grouped = defaultdict(list)
    for patient, series in zip(patients, listed, strict=True):
        grouped[patient].append(series)
    return grouped


def _guessed_rows(listed: Sequence[ListedSeries]) -> list[SeriesRow]:
    """Name one patient's series. Reports show the names, so only an algorithm that is known here gives one."""
    rows = []
    for series, row in zip(listed, guess_rows(listed)[0], strict=True):
        algorithm = series.header.algorithm if series.header else ""
        name = algorithm if algorithms_in(algorithm) == [algorithm] else ""
        note = "; ".join(filter(None, (series.slices[0].description, series.header.conflict if series.header else "")))
        rows.append(SeriesRow(series.name, name, is_baseline=row.is_baseline or len(listed) == 1, note=note))
    return rows


def _input_and_others(patient: str, rows: Sequence[SeriesRow]) -> tuple[SeriesRow, dict[str, SeriesRow]]:
    """Return the row of a patient's input, and the others by their reconstruction."""
    if len(rows) == 1:
        return rows[0], {}
    if len({row.dose for row in rows} - {None}) > 1:
        raise UsageError(f"the series of {patient} are at two doses, so they are not of one scan: keep one dose")
    by_name: dict[str, SeriesRow] = {}
    for row in rows:
        if not row.reconstruction:
            raise UsageError(f"the headers of {row.series} do not tell its reconstruction: name it")
        if (first := by_name.setdefault(row.reconstruction, row)) is not row:
            raise UsageError(
                f"{first.series} and {row.series} are both {row.reconstruction} of {patient}, perhaps at two doses, "
                "phases, kernels or thicknesses: keep one of them, or name them apart if they are of one scan"
            )
    if len(inputs := [row for row in rows if row.is_baseline]) != 1:
        raise UsageError(f"no one series of {patient} is plainly the input: write yes under 'baseline' for one")
    return by_name.pop(inputs[0].reconstruction), by_name


def _partners(slices: Sequence[Slice], inputs: Sequence[Slice]) -> dict[ImageRef, Slice]:
    """Return, by each slice of the input, the slice at its position in another reconstruction of the same scan."""
    if slices[0].position_mm is None or inputs[0].position_mm is None:
        raise UsageError(f"{slices[0]} or {inputs[0]} states no positions: give the other images as --outputs")
    positions_mm, partners = np.array([image.position_mm for image in slices]), {}
    for image in inputs:
        distances_mm = np.abs(positions_mm - image.position_mm)
        if distances_mm.min() <= image.at_most_mm(SAME_POSITION_MM, 0.3):
            partners[image.ref] = slices[int(distances_mm.argmin())]
            same_scan.check_same_slab(partners[image.ref], image)
    if 2 * len(partners) < min(len(inputs), len(slices)):
        raise UsageError(
            f"the slices from {slices[0]} on lie at other positions than those from {inputs[0]} on: reconstruct both "
            "with the same thickness, start and interval, or leave that series out"
        )
    return partners


class PatientScans(Dataset):
    """Each patient's one scan, as entries whose input stands in for the reference. It is used only when asked for.

    Attributes:
        reconstructions: The series other than the inputs, by name, once `index` has sorted them.
    """

    settings: PatientSettings
    name = "patients"

    def __init__(
        self, values: Mapping[str, object], series_file: Path | None, patients: Sequence[str], *, keep_suspects: bool
    ) -> None:
        """Take the `[dataset]` table, the series file if there is one, and the patients to read if not all."""
        super().__init__("quick", **values)
        self._series_file, self._keep_suspects = series_file, keep_suspects
        self._wanted = set(map(str.casefold, patients))
        self._inputs, self._input_name = Reconstruction(), ""
        self.reconstructions: dict[str, Reconstruction] = defaultdict(Reconstruction)

    @classmethod
    def recognises(cls, survey: Survey) -> bool:
        return False

    def _check_same_scan(self, partners: Mapping[ImageRef, Slice], inputs: Sequence[Slice]) -> None:
        likeness = []
        for image in evenly_spaced([image for image in inputs if image.ref in partners], SLICES_COMPARED):
            partner = partners[image.ref]
            same_scan.check_same_exposure(partner, image)
            if np.array_equal(hu := read_hu(partner.ref), input_hu := read_hu(image.ref)) and np.ptp(hu):
                raise UsageError(f"{partner} is a copy of {image}: leave one of them out")
            likeness.append(same_scan.shared_noise(hu, input_hu))
        measured = [share for share in likeness if np.isfinite(share)]
        if measured and np.median(measured) < same_scan.LEAST_SHARED_NOISE and not self._keep_suspects:
            raise UsageError(
                f"{partner} does not share the noise of {image}, so they look like two scans and not two "
                "reconstructions of one: leave one out, or pass --keep-suspect-pairs"
            )

    def _add_patient(
        self, pairing: Pairing, patient: str, rows: Sequence[SeriesRow], slices: Mapping[str, list[Slice]]
    ) -> None:
        input_row, others = _input_and_others(patient, rows)
        if self._inputs.series and input_row.reconstruction != self._input_name:
            raise UsageError(
                f"{self._inputs.series[0]} and {input_row.series} would be the inputs of two patients, and are not "
                "the same reconstruction: if they are one patient's, put them into one folder with a name like p01"
            )
        if self._inputs.series and (odd := others.keys() ^ self.reconstructions.keys()):
            raise UsageError(
                f"only one of {patient} and {pairing.entries[0].subject} has {min(odd)} beside its input, and all "
                "methods must share their patients: leave out that reconstruction, or a patient"
            )
        inputs = shared = slices[input_row.series]
        for name, row in others.items():
            partners, reconstruction = _partners(slices[row.series], inputs), self.reconstructions[name]
            self._check_same_scan(partners, inputs)
            reconstruction.slices |= partners
            reconstruction.series.append(row.series)
            reconstruction.has_other_kernel |= slices[row.series][0].kernel != inputs[0].kernel
            shared = [image for image in shared if image.ref in partners]
        if not shared:
            raise UsageError(f"no position of {patient} is in all of its series: leave one of them out")
        if lacking := len(inputs) - len(shared):
            pairing.notes.append(
                f"left out {counted(lacking, 'slice')} of {input_row.series} that another series lacks"
            )
        self._inputs.series.append(input_row.series)
        self._input_name = input_row.reconstruction
        pairing.add(shared, shared, patient, "1", self.settings.dose, self.settings.protocol)

    def index(self, survey: Survey) -> Index:
        if not (everyone := _by_patient(survey)):
            survey.series()  # names the cause if there are no images at all
            raise UsageError(f"{survey.root} holds no axial slices: name another folder")
        patients = sorted([name for name in everyone if name.casefold() in self._wanted] or everyone, key=natural_order)
        listed = {series.name: series for group in everyone.values() for series in group}
        pairing = Pairing()
        if self._series_file:
            rows = {row.series: row for row in read_series_file(self._series_file, listed, ["reconstruction"])}
            if left_out := len(listed) - len(rows):
                pairing.notes.append(f"left out {left_out} series that {self._series_file} does not list")
        else:
            rows = {row.series: row for patient in patients for row in _guessed_rows(everyone[patient])}
        for patient in patients:
            if not (names := [series.name for series in everyone[patient] if series.name in rows]):
                continue
            decode_side_by_side(image for name in names for image in listed[name].slices)
            slices = {name: survey.in_hu(list(listed[name].slices)) for name in names}
            try:
                self._add_patient(pairing, patient, [rows[name] for name in names], slices)
            except UsageError as error:
                file = self._series_file or write_series_file(TEMPLATE, rows.values())
                raise UsageError(f"{error}. To name or leave out series, edit {file} and give it as --series") from None
        if not pairing.entries:
            raise UsageError(f"{self._series_file} lists no series of these patients: add their rows")
        of_input = f", with {self._input_name} as the input" if self._input_name else ""
        return Index(
            self.name,
            f"The user's scans{of_input}",
            "simulated here" if pairing.simulated else "of unstated origin",
            tuple(pairing.entries),
            warnings=pairing.warnings(),
            has_reference=False,
        )

    def table(self) -> str:
        """Say what `index` has found. It names paths, so it is for the terminal."""
        rows = [
            (name, role, reconstruction.series[0], len(reconstruction.series))
            for name, role, reconstruction in (
                (self._input_name or "unnamed", "the input", self._inputs),
                *((name, "a method", other) for name, other in self.reconstructions.items()),
            )
        ]
        return aligned(["reconstruction", "taken as", "first series", "patients"], rows, text_columns=3)
