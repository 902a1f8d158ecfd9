"""The Piglet data set: one dead piglet, scanned at five tube currents. Only the FBP series are used."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from ldct_bench import Dataset, Settings, UsageError, register
from ldct_bench.data.attribution import Attribution
from ldct_bench.data.index import Entry, Index, Role
from ldct_bench.data.io.slices import Slice
from ldct_bench.data.pairing import Pairing
from ldct_bench.data.survey import Survey

# The download's FBP folders. SE0 is not the reference: it and the others hold iterative reconstructions.
_FBP_DOSES = {"SE4": 1.0, "SE9": 0.5, "SE14": 0.25, "SE19": 0.1, "SE24": 0.05}
_SLICES_USED = 850  # by its authors, of 906 a series
_THICKNESS_MM = 0.625
_ITERATIVE = re.compile("ASIR|MBIR|VEO")
_PERCENT = r"(?<![\d.])(100|50|25|10|5)"
_PAPER = Attribution(
    "yi2018piglet",
    "X. Yi and P. Babyn",
    "Sharpness-aware low-dose CT denoising using conditional generative adversarial network",
    "Journal of Digital Imaging 31(5):655–669",
    2018,
    licence="for non-commercial use only",
)


class PigletSettings(Settings):
    """`every-sixth` is its authors' split, whose test slices lie 0.625 mm from training slices."""

    split: Literal["blocks", "every-sixth"] = "blocks"


def _series_folders(survey: Survey) -> dict[str, list[Slice]]:
    """Return the slices of each folder that is named as GE's exports name them, such as `SE4`."""
    folders = defaultdict(list)
    for image in survey.slices:
        if image.ref.format == "dicom" and re.fullmatch(r"SE\d+", folder := image.path.parent.name.upper()):
            folders[folder].append(image)
    return folders


def _stated_doses(description: str) -> set[float]:
    return {float(number) / 100 for number in re.findall(f"{_PERCENT} ?%", description)}


def _described_dose(description: str) -> float | None:
    """Return the dose of a series that is described as FBP at one dose. The exact wording is unknown."""
    text = description.upper()
    if "FBP" not in text or _ITERATIVE.search(text):
        return None
    without_a_unit = {float(number) / 100 for number in re.findall(rf"{_PERCENT}(?![\d.]| ?(?:KV|MA|MM|CM))", text)}
    doses = _stated_doses(text) or without_a_unit or ({1.0} if "FULL" in text else set())
    return doses.pop() if len(doses) == 1 else None


def _fbp_folders(folders: Mapping[str, Sequence[Slice]]) -> dict[float, list[str]]:
    """Return, by dose, the folders that are described as its FBP series.

    The folder that the download uses for a dose settles a tie, or fills a gap.
    """
    described = {folder: _described_dose(slices[0].description) for folder, slices in folders.items()}
    chosen = {}
    for customary, dose in _FBP_DOSES.items():
        candidates = [folder for folder in folders if described[folder] == dose]
        chosen[dose] = [customary] if customary in candidates else candidates
    unclaimed = set(folders).difference(*chosen.values())
    chosen |= {dose: [folder] for folder, dose in _FBP_DOSES.items() if not chosen[dose] and folder in unclaimed}
    return {dose: candidates for dose, candidates in chosen.items() if candidates}


def _check_choice(dose: float, candidates: Sequence[Slice]) -> None:
    """Refuse a tie, and a description that clearly contradicts the dose. Each candidate is a slice of one series."""
    first, *others = candidates
    advice = "restore the download's folder names, or list the pairs in a CSV manifest"
    if others:
        both = f"{first.path.parent} and {others[0].path.parent}"
        raise UsageError(f"{both} are both described as Piglet's FBP series at {dose:.0%} dose: {advice}")
    text = first.description.upper()
    if (_ITERATIVE.search(text) and "FBP" not in text) or dose not in (_stated_doses(text) or {dose}):
        raise UsageError(
            f"{first.path.parent} should hold Piglet's FBP series at {dose:.0%} dose, but is described otherwise: "
            f"{advice}"
        )


def _every_sixth(entries: list[Entry], references: list[Slice]) -> list[Entry]:
    """Split slices 21 to 870, by rising SliceLocation: every sixth is for testing, and every 24th validates."""
    kept = sorted(
        references, key=lambda image: (image.position_mm if image.location_mm is None else image.location_mm) or 0
    )
    roles: dict[object, Role] = {
        image.ref: "test" if n % 6 == 0 else "validation" if n % 24 == 3 else "train"
        for n, image in enumerate(kept[20:870])
    }
    if len(set(roles.values())) < 3:
        raise UsageError(f"the every-sixth split starts at slice 21, and there are {len(kept)}: use blocks")
    return [replace(entry, role=roles[entry.reference]) for entry in entries if entry.reference in roles]


@register("piglet")
class Piglet(Dataset):
    settings: PigletSettings

    @classmethod
    def recognises(cls, survey: Survey) -> bool:
        """Tell whether these files are the Piglet data.

        Any GE export has such folders, so the reference must say FBP, and lie in SE4 or be as thin as Piglet's.
        """
        folders = _series_folders(survey)
        if len(chosen := _fbp_folders(folders)) < 2 or 1.0 not in chosen:
            return False
        reference, patients = folders[chosen[1.0][0]][0], {image.patient_id for image in survey.slices}
        is_alike = chosen[1.0] == ["SE4"] or (reference.thickness_mm == _THICKNESS_MM and len(patients) == 1)
        return is_alike and "FBP" in reference.description.upper()

    def index(self, survey: Survey) -> Index:
        folders, series, pairing = _series_folders(survey), dict[float, list[Slice]](), Pairing()
        for dose, candidates in _fbp_folders(folders).items():
            _check_choice(dose, [folders[folder][0] for folder in candidates])
            series[dose] = folders[candidates[0]]
        for dose in sorted(series.keys() - {1.0}, reverse=True):
            pairing.add(series[dose], series[1.0], "piglet", "FBP", dose)
        leaks = self.settings.split == "every-sixth"
        others = len(survey.slices) - sum(map(len, series.values()))
        count, whole = len(pairing.entries), _SLICES_USED * (len(_FBP_DOSES) - 1)
        return Index(
            self.name,
            "Piglet, FBP" + (f" (a subset: {count:,} pairs)" if count < whole else ""),
            "scanned",
            tuple(_every_sixth(pairing.entries, series[1.0]) if leaks else pairing.entries),
            public=True,
            leaks=leaks,
            citation=_PAPER,
            attribution=_PAPER,
            warnings=pairing.warnings() + ((f"{others} slices of other series are left out",) if others else ()),
        )
