"""TCIA's LDCT-and-Projection-data. Patient and dose come from the headers, so folder names do not matter."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ldct_bench import Dataset, Settings, UsageError, register
from ldct_bench.core.citation import Citation
from ldct_bench.data.index import ROLES, Index
from ldct_bench.data.io.slices import Slice
from ldct_bench.data.naming import names_disagree, role_in
from ldct_bench.data.open_data import catalogue
from ldct_bench.data.pairing import Pairing
from ldct_bench.data.peer_split import ROLE_OF
from ldct_bench.data.survey import Survey

# By the first letter of the patient's ID: body part, dose, protocol.
_PARTS = {"C": ("chest", 0.1, "lung"), "L": ("abdomen", 0.25, "abdomen"), "N": ("head", 0.25, "brain")}
PATIENTS_WITH_LOW_DOSE = 150  # the Siemens cases
_OPEN = catalogue.TCIA.attribution
_WITH_HEADS = replace(
    _OPEN, licence=f"under NIH controlled access for heads, and for chests and abdomens it is {_OPEN.licence}"
)


class TCIASettings(Settings):
    """`split` takes that benchmark's patients for each part, and its window for the abdomen."""

    split: Literal["ldct-benchmark"] | None = None
    body_part: Literal["chest", "abdomen", "head"] | None = None


def _side(image: Slice) -> str | None:
    match = re.search(r"(full|low)[ _]dose[ _]images", image.description.lower())
    return match[1] if match and not image.made_here and re.fullmatch(r"[CLN]\d{3}", image.patient_id) else None


def stated_doses(survey: Survey) -> dict[Path, float]:
    """Return the dose that the headers state, for each file that has this collection's headers."""
    sides = {image: side for image in survey.slices if (side := _side(image))}
    return {
        survey.relative(image.path): _PARTS[image.patient_id[0]][1] if s == "low" else 1.0 for image, s in sides.items()
    }


@register("tcia")
class TCIA(Dataset):
    settings: TCIASettings

    @classmethod
    def recognises(cls, survey: Survey) -> bool:
        doses = stated_doses(survey)
        return bool(doses) and not names_disagree(doses)

    def index(self, survey: Survey) -> Index:
        scans: dict[str, dict[str, list[Slice]]] = defaultdict(lambda: {"low": [], "full": []})
        for image in survey.slices:
            if (side := _side(image)) and self.settings.body_part in (None, _PARTS[image.patient_id[0]][0]):
                scans[image.patient_id][side].append(image)
        if not scans:
            raise UsageError(f"{survey.root} holds no {self.settings.body_part} scans: choose another body_part")
        pairing, warnings = Pairing(), []
        for patient, scan in sorted(scans.items()):
            part, dose, protocol = _PARTS[patient[0]]
            if self.settings.split and patient not in ROLE_OF:
                warnings.append(f"{patient} is left out: it is not in ldct-benchmark's split")
            elif scan["low"]:
                role = role_in(survey.relative(scan["low"][0].path).parent)
                if self.settings.split:
                    role, protocol = ROLE_OF[patient], "abdomen-50" if part == "abdomen" else protocol
                pairing.add(scan["low"], scan["full"], patient, part, dose, protocol, role)
            else:
                warnings.append(f"{patient} is left out: it has no low-dose images (only Siemens cases do)")
        roles = {entry.role for entry in pairing.entries}
        if self.settings.split and roles != {"test"} and (lacking := set(ROLES) - roles):  # `evaluate` needs no others
            raise UsageError(f"{survey.root} has none of ldct-benchmark's {min(lacking)} patients: download some")
        if foreign := sum(not _side(image) for image in survey.slices):
            warnings.append(f"{foreign} slices that are not from this collection are left out")
        parts = ", ".join(sorted({entry.series for entry in pairing.entries}))
        if (patients := len({entry.subject for entry in pairing.entries})) < PATIENTS_WITH_LOW_DOSE:
            parts += f"; a subset: {patients} of its {PATIENTS_WITH_LOW_DOSE} patients with low-dose images"
        return Index(
            self.name,
            f"TCIA LDCT-and-Projection-data ({parts})",
            "inserted by the provider",
            tuple(pairing.entries),
            public=True,
            citation=Citation(
                "moen2021ldct",
                "T. R. Moen and others",
                "Low-dose CT image and projection dataset",
                "Medical Physics 48(2):902–911",
                2021,
            ),
            attribution=_WITH_HEADS if any(entry.series == "head" for entry in pairing.entries) else _OPEN,
            warnings=(*pairing.warnings(), *warnings),
        )
