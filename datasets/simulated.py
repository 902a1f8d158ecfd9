"""Scans simulated from a seed: torso phantoms, projected in fan beam, made noisy and reconstructed by FBP."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from ldct_bench import Dataset, Settings, register
from ldct_bench.core.files import digest, write_array, write_text
from ldct_bench.core.scan import PADDING_HU, Image
from ldct_bench.core.threads import in_threads
from ldct_bench.data.index import Entry, Index, Region, Role
from ldct_bench.data.io.slices import ImageRef
from ldct_bench.data.survey import Survey
from ldct_bench.imaging import fanbeam, photons
from ldct_bench.imaging.torso import torso

FIELD_OF_VIEW_MM = 400.0
GOLDEN_RATIO = (5**0.5 - 1) / 2


class SimulatedSettings(Settings):
    """`photons` reach a central channel in one view at full dose, at 512×512 and for an average body."""

    seed: NonNegativeInt = 0
    size_px: int = Field(default=512, ge=64, le=1024)
    doses: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field(default=(0.5, 0.25, 0.1, 0.05), min_length=1)
    photons: PositiveFloat = 7e5
    slices_per_subject: PositiveInt = 4
    train_subjects: PositiveInt = 26
    validation_subjects: PositiveInt = 4
    test_subjects: PositiveInt = 10


@register("simulated")
class Simulated(Dataset):
    settings: SimulatedSettings
    presets = {"quick": {"size_px": 256, "slices_per_subject": 1, "train_subjects": 16}}

    @classmethod
    def recognises(cls, survey: Survey) -> bool:
        return survey.root is None

    def _file(self, subject: str, number: int, name: str) -> str:
        return f"data/{digest(self.settings)[:8]}/{subject}-{number}-{name}"

    def index(self, survey: Survey) -> Index:
        settings = self.settings
        side, spacing_mm = settings.size_px, FIELD_OF_VIEW_MM / settings.size_px
        # Test subjects come first, so that they stay the same when the training set grows.
        counts: dict[Role, int] = {
            "test": settings.test_subjects,
            "validation": settings.validation_subjects,
            "train": settings.train_subjects,
        }
        roles = [role for role, count in counts.items() for _ in range(count)]
        entries = [
            Entry(
                subject := f"S{subject_number:02d}",
                "torso",
                number,
                dose,
                ImageRef(self._file(subject, number, f"{dose:g}.npy"), "npy"),
                ImageRef(self._file(subject, number, "1.npy"), "npy"),
                (side, side),
                (spacing_mm, spacing_mm),
                role=role,
            )
            for subject_number, role in enumerate(roles, start=1)
            for number in range(settings.slices_per_subject)
            for dose in set(settings.doses)
        ]
        title = f"Simulated torso phantoms, {side}×{side}"
        return Index(self.name, title, "simulated here", tuple(entries), public=True)

    def _fan(self) -> fanbeam.FanBeam:
        """Return the Mayo scanner's geometry, with channels and views binned as the pixels are."""
        scanner, binning = fanbeam.FanBeam(), 512 / self.settings.size_px
        return fanbeam.FanBeam(
            round(scanner.channels / binning), scanner.pitch_rad * binning, round(scanner.views / binning)
        )

    def scan(self, subject: int, number: int) -> tuple[dict[float, Image], list[Region], dict[float, Image]]:
        """Simulate one slice.

        Return it in HU at full dose and every lower one, the boxes around its lesions, and its sinograms.
        """
        settings, side = self.settings, self.settings.size_px
        grid, fine = (fanbeam.Grid((n, n), (FIELD_OF_VIEW_MM / n,) * 2) for n in (side, 2 * side))
        fan, binning = self._fan(), 512 / side
        rng = np.random.default_rng([settings.seed, subject, number + 1])
        level = (number + subject * GOLDEN_RATIO % 1) / settings.slices_per_subject
        phantom = torso(fine, np.random.default_rng([settings.seed, subject, 0]), rng, level)
        line_integrals = fan.project(fanbeam.hu_to_attenuation(phantom.hu), fine)

        # Exposure control makes up for part of a body's size. Coarser scans get fewer photons, not more, so
        # that a pixel is about as noisy as at 512×512.
        exposure = np.exp(0.6 * (line_integrals.max(axis=1).mean() - 5.5))
        incident = settings.photons / binning * exposure * photons.bowtie(fan)
        nyquist = 0.5 / grid.spacing_mm[0]
        outside = np.hypot(*grid.centres_mm()) > 250
        doses, images = sorted({1.0, *settings.doses}, reverse=True), {}
        sinograms = dict(zip(doses, photons.measure(line_integrals, incident, doses, rng), strict=True))
        for dose, measured in sinograms.items():
            image = fan.reconstruct(measured, grid, lambda per_mm: np.exp(-((per_mm / (0.8 * nyquist)) ** 3)))
            hu = np.clip(fanbeam.attenuation_to_hu(image), PADDING_HU, 3071)  # the range of a scanner's 12 bits
            images[dose] = np.where(outside, PADDING_HU, hu).round().astype(np.float32)

        box_px, regions = round(side * 9 / 64), []
        for count, lesion in enumerate(phantom.lesions, start=1):
            corner = np.array([lesion.y_mm, lesion.x_mm]) / grid.spacing_mm + (side - box_px) / 2
            row, column = np.clip(corner.round().astype(int), 0, side - box_px).tolist()
            regions.append(Region(f"lesion {count}", row, column, box_px, box_px))
        return images, regions, sinograms

    def _write_slice(self, folder: Path, projections: bool, doses: list[Entry]) -> list[Entry]:
        """Write one slice at all its doses, unless it is there, and return its entries with lesions and projections."""
        subject, _, number = doses[0].place
        lesions = folder / self._file(subject, number, "lesions.json")
        raw = {e.dose: self._file(subject, number, f"{e.dose:g}-sinogram.npy") for e in doses if e.dose and projections}
        if not (lesions.exists() and all((folder / name).exists() for name in raw.values())):
            images, regions, sinograms = self.scan(int(subject[1:]), number)
            for dose, name in raw.items():
                write_array(folder / name, sinograms[dose].astype(np.float32))
            for dose, hu in images.items():
                write_array(folder / self._file(subject, number, f"{dose:g}.npy"), hu)
            write_text(lesions, json.dumps([asdict(region) for region in regions]))
        known = tuple(Region(**region) for region in json.loads(lesions.read_bytes()))
        return [
            replace(
                entry,
                regions=known,
                projections=(raw[entry.dose], self._fan().pitch_rad) if entry.dose in raw else None,
            )
            for entry in doses
        ]

    def generate(
        self, index: Index, folder: Path, progress: Callable[[str, int, int], None], projections: bool
    ) -> Index:
        slices = [list(doses) for _, doses in groupby(sorted(index.entries, key=lambda e: e.place), lambda e: e.place)]
        written = in_threads(
            partial(self._write_slice, folder, projections), slices, partial(progress, "simulating scans")
        )
        return replace(index, entries=tuple(chain.from_iterable(written)))
