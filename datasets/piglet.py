"""The Piglet data set: one dead piglet, scanned at five tube currents. Only the FBP series are used."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Literal

from ldct_bench import Dataset, Settings, UsageError, register
from ldct_bench.core.citation import Citation
from ldct_bench.data.index import Entry, Index, Role
from ldct_bench.data.io.slices import Slice
from ldct_bench.data.pairing import Pairing
from ldct_bench.data.survey import Survey

# SE0 is not the reference: it and the other folders hold iterative reconstructions.
_FBP_DOSES = {"SE4": 1.0, "SE9": 0.5, "SE14": 0.25, "SE19": 0.1, "SE24": 0.05}
_SLICES_USED = 850  # by its authors, of 906 a series


class PigletSettings(Settings):
    """`every-sixth` is its authors' split, whose test slices lie 0.625 mm from training slices."""

    split: Literal["blocks", "every-sixth"] = "blocks"


def _fbp_series(survey: Survey) -> dict[str, list[Slice]]:
    found = defaultdict(list)
    for one in survey.slices:
        if one.ref.format == "dicom" and (folder := one.path.parent.name.upper()) in _FBP_DOSES:
            found[folder].append(one)
    return found


def _check_description(folder: str, one: Slice) -> None:
    """The exact wording is unknown, so only a clear contradiction of the folder's dose is refused."""
    text = one.description.upper()
    stated = {float(number) / 100 for number in re.findall(r"(?<![\d.])(100|50|25|10|5) ?%", text)}
    iterative = re.search("ASIR|MBIR|VEO", text) and "FBP" not in text
    if iterative or (stated and _FBP_DOSES[folder] not in stated):
        raise UsageError(
            f"{one.path.parent} should hold Piglet's FBP series at {_FBP_DOSES[folder]:.0%} dose, but is described "
            "otherwise: restore the download's folder names, or list the pairs in a CSV manifest"
        )


def _every_sixth(entries: list[Entry], references: list[Slice]) -> list[Entry]:
    """Of slices 21 to 870 by rising SliceLocation, every sixth is for testing; every 24th validates."""
    kept = sorted(references, key=lambda one: (one.position_mm if one.location_mm is None else one.location_mm) or 0)
    roles: dict[object, Role] = {
        one.ref: "test" if n % 6 == 0 else "validation" if n % 24 == 3 else "train"
        for n, one in enumerate(kept[20:870])
    }
    if len(set(roles.values())) < 3:
        raise UsageError(f"the every-sixth split starts at slice 21, and there are {len(kept)}: use blocks")
    return [replace(entry, role=roles[entry.reference]) for entry in entries if entry.reference in roles]


@register("piglet")
class Piglet(Dataset):
    settings: PigletSettings

    @classmethod
    def recognises(cls, survey: Survey) -> bool:
        """Any GE export has folders of these names, so the reference must also say FBP."""
        found = _fbp_series(survey)
        return len(found) > 1 and "SE4" in found and "FBP" in found["SE4"][0].description.upper()

    def index(self, survey: Survey) -> Index:
        found, pairing = _fbp_series(survey), Pairing()
        for folder, slices in found.items():
            _check_description(folder, slices[0])
            if folder != "SE4":
                pairing.add(slices, found["SE4"], "piglet", "FBP", _FBP_DOSES[folder])
        leaks = self.settings.split == "every-sixth"
        others = len(survey.slices) - sum(map(len, found.values()))
        count, whole = len(pairing.entries), _SLICES_USED * (len(_FBP_DOSES) - 1)
        return Index(
            self.name,
            "Piglet, FBP" + (f" (a subset: {count:,} pairs)" if count < whole else ""),
            "scanned",
            tuple(_every_sixth(pairing.entries, found["SE4"]) if leaks else pairing.entries),
            public=True,
            leaks=leaks,
            citation=Citation(
                "yi2018piglet",
                "X. Yi and P. Babyn",
                "Sharpness-aware low-dose CT denoising using conditional generative adversarial network",
                "Journal of Digital Imaging 31(5):655–669",
                2018,
            ),
            warnings=pairing.warnings() + ((f"{others} slices of other series are left out",) if others else ()),
        )
