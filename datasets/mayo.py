"""The 2016 NIH-AAPM-Mayo Clinic Low Dose CT Grand Challenge, in any folder layout.

Only `PatientName` (`L143_QD_3`, `L096_FD_3_SHARP`) tells patient and dose: IDs, tube current and UIDs do not.
"""

import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator

from ldct_bench import Dataset, Settings, UsageError, register
from ldct_bench.core.citation import Citation
from ldct_bench.data.identity import MAYO_PATIENTS
from ldct_bench.data.index import Index
from ldct_bench.data.io.slices import Slice
from ldct_bench.data.naming import names_disagree, role_in
from ldct_bench.data.pairing import Pairing
from ldct_bench.data.survey import Survey

CITATION = Citation(
    "mccollough2017mayo",
    "C. H. McCollough and others",
    "Low-dose CT for the detection and classification of metastatic liver lesions: results of the 2016 Low "
    "Dose CT Grand Challenge",
    "Medical Physics 44(10):e339",
    2017,
)
PATIENTS = MAYO_PATIENTS
TEST_PATIENT = "L506"
PAIRS_BY_THICKNESS = {3: 2378, 1: 5936}
_NAME = re.compile(r"(L\d{3})_(FD|QD)_([13])(_SHARP)?", re.IGNORECASE)


class MayoSettings(Settings):
    """Unstated, they are 3 mm and B30, or the only kind that the folder holds."""

    thickness_mm: Literal[1, 3] | None = None
    kernel: Annotated[Literal["B30", "D45"], BeforeValidator(lambda name: str(name).upper().rstrip("F"))] | None = None


def _named(image: Slice) -> re.Match[str] | None:
    if image.ref.format != "dicom" or image.made_here:
        return None
    return _NAME.match(image.patient_name) or _NAME.match(image.path.name)


def stated_doses(survey: Survey) -> dict[Path, float]:
    """Return the dose that the headers state, for each file that has Mayo's headers."""
    named = {survey.relative(image.path): name for image in survey.slices if (name := _named(image))}
    return {path: 0.25 if name[2].upper() == "QD" else 1.0 for path, name in named.items()}


@register("mayo")
class Mayo(Dataset):
    settings: MayoSettings

    @classmethod
    def recognises(cls, survey: Survey) -> bool:
        """Tell whether the files have Mayo's headers, and folder names that agree with them.

        If the folders tell of other pairs, those are a user's own low doses in borrowed headers.
        """
        doses = stated_doses(survey)
        return bool(doses) and not names_disagree(doses)

    def _choose(self, paired: list[tuple[int, str]]) -> tuple[int, str]:
        asked = self.settings
        fitting = [(mm, k) for mm, k in paired if asked.thickness_mm in (None, mm) and asked.kernel in (None, k)]
        if not fitting:
            held = ", ".join(f"{mm} mm {kernel}" for mm, kernel in paired)
            raise UsageError(f"no Mayo pairs of that thickness and kernel: choose among {held}")
        return min(fitting, key=lambda kind: (-kind[0], kind[1]))

    def index(self, survey: Survey) -> Index:
        scans: dict[tuple[int, str], dict[tuple[str, str], list[Slice]]] = defaultdict(lambda: defaultdict(list))
        for image in survey.slices:
            if name := _named(image):
                sharp = image.kernel.upper().startswith("D45") if image.kernel else name[4]
                scans[int(name[3]), "D45" if sharp else "B30"][name[1].upper(), name[2].upper()].append(image)
        paired = [
            kind for kind, sides in scans.items() if any((patient, "QD") in sides for patient, d in sides if d == "FD")
        ]
        thickness_mm, kernel = chosen = self._choose(sorted(paired or scans))
        pairing, chosen_scans = Pairing(), scans[chosen]
        for patient in sorted({patient for patient, _ in chosen_scans}):
            role = role_in(survey.relative((chosen_scans[patient, "QD"] or chosen_scans[patient, "FD"])[0].path).parent)
            pairing.add(
                chosen_scans[patient, "QD"],
                chosen_scans[patient, "FD"],
                patient,
                f"{thickness_mm}mm-{kernel}",
                0.25,
                role=role,
            )

        warnings = list(pairing.warnings())
        if others := ", ".join(f"{mm} mm {k}" for mm, k in sorted(scans) if (mm, k) != chosen):
            warnings.append(f"using {thickness_mm} mm {kernel}; --thickness and --kernel choose {others}")
        if foreign := sum(not _named(image) for image in survey.slices):
            warnings.append(f"{foreign} slices that are not Mayo's own DICOM are left out")
        count, whole = len(pairing.entries), PAIRS_BY_THICKNESS[thickness_mm]
        subset = f" (a subset: {count:,} of its {whole:,} pairs)" if count < whole else ""
        return Index(
            self.name,
            f"Mayo 2016, {thickness_mm} mm, {kernel}{subset}",
            "inserted by the provider",
            tuple(pairing.entries),
            public=True,
            test_subjects=(TEST_PATIENT,),
            citation=CITATION,
            warnings=tuple(warnings),
        )
