"""Anyone's pairs, told apart by folder or file names: low/full, noisy/clean, input/target, LDCT/NDCT."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import AfterValidator, Field

from ldct_bench import Dataset, Settings, UsageError, register
from ldct_bench.data.index import Index, Origin, Role
from ldct_bench.data.io.images import decode_side_by_side
from ldct_bench.data.io.slices import Slice, natural_order
from ldct_bench.data.naming import Named, named_by_guess, patient_of, series_name, subjects_of
from ldct_bench.data.pairing import Pairing
from ldct_bench.data.survey import Survey, by_series
from ldct_bench.metrics.protocols import protocol_named

from . import mayo, tcia


class PairsSettings(Settings):
    """What plain files do not state. `protocol` is the window that suits the body part."""

    dose: float | None = Field(default=None, gt=0, lt=1)
    origin: Origin = "of unstated origin"
    protocol: Annotated[str, AfterValidator(lambda name: protocol_named(name).name)] = "abdomen"


@dataclass
class _Scan:
    """The slices of one scan, by side and by the dose that their path states."""

    subject: str
    role: Role | None
    lows: dict[float | None, list[Slice]] = field(default_factory=lambda: defaultdict(list))
    fulls: dict[float | None, list[Slice]] = field(default_factory=lambda: defaultdict(list))

    def slices(self) -> list[Slice]:
        return [image for side in (self.lows, self.fulls) for series in side.values() for image in series]


def _scans(named: dict[Slice, Named]) -> list[_Scan]:
    groups = defaultdict(list)
    for image, names in named.items():
        groups[names, series_name(image) or ("" if names.folders else patient_of(image))].append(image)
    subjects = subjects_of([(slices[0], names) for (names, _), slices in groups.items()])
    scans: dict[tuple[str, str], _Scan] = {}
    for ((names, name), slices), subject in zip(groups.items(), subjects, strict=True):
        scan = scans.setdefault(("/".join((*names.folders, name)), str(names.role)), _Scan(subject, names.role))
        (scan.lows if names.side == "low" else scan.fulls)[names.dose] += slices
    return _join_halves([scans[key] for key in sorted(scans, key=lambda key: natural_order(key[0]))])


def _join_halves(scans: list[_Scan]) -> list[_Scan]:
    """Pair a subject's only low-dose scan with its only reference, since exports name inner folders freely."""
    halves = defaultdict(list)
    for scan in scans:
        if not (scan.lows and scan.fulls) and all(image.position_mm is not None for image in scan.slices()):
            halves[scan.subject, scan.role].append(scan)
    for first, second in (group for group in halves.values() if len(group) == 2):
        if bool(first.lows) != bool(second.lows):
            first.lows, first.fulls = first.lows | second.lows, first.fulls | second.fulls
            scans = [scan for scan in scans if scan is not second]
    return scans


def _one_series(survey: Survey, slices: list[Slice]) -> list[Slice]:
    if len(series := by_series(slices)) > 1:
        raise UsageError(
            f"{series[0][0]} and {series[1][0]} are two series on one side of a pair: give each series a folder of "
            "its own, or list the pairs in a CSV manifest"
        )
    return survey.in_hu(slices) if slices else []


def _refuse_slices_numbered_as_doses(names: dict[Slice, Named]) -> None:
    """Refuse names whose number may be a dose or a slice.

    `low_dose_10` is a tenth of the dose, unless it lies beside `low_dose_9`.
    """
    counting = {
        image.path.parent: image for image in names if re.search(r"dose[ _-]?[1-46-9]\.\D", image.path.name, re.I)
    }
    for image, named in names.items():
        if named.dose and image.path.parent in counting and re.search(r"dose[ _-]?\d+\.\D", image.path.name, re.I):
            raise UsageError(
                f"{image.path} names a dose, or else a slice as {counting[image.path.parent].path.name} does: take "
                "'dose' out of the names, or list the pairs in a CSV manifest"
            )


@register("pairs")
class NamedPairs(Dataset):
    settings: PairsSettings
    precedence = -1

    @classmethod
    def recognises(cls, survey: Survey) -> bool:
        names = survey.names(survey.slices)
        return {"low", "full"} <= {named.side for named in names.values()} | {image.side for image in survey.slices}

    def index(self, survey: Survey) -> Index:
        names = survey.names(survey.slices)
        names |= {image: replace(names[image], side=image.side) for image in survey.slices if image.side}
        _refuse_slices_numbered_as_doses(names)
        scans = _scans({image: named for image, named in names.items() if named.side})
        pairing = Pairing(unmatched=[image for image, named in names.items() if not named.side])
        if mayo.stated_doses(survey) or tcia.stated_doses(survey):
            pairing.notes.append("the names and the public collection's headers disagree on the dose: the names count")
        # RED-CNN's script names its arrays after Mayo's patients.
        is_mayo = all(scan.subject in mayo.PATIENTS for scan in scans) and all(
            re.fullmatch(r"L\d{3}_\d+_(input|target)\.npy", image.path.name) for image in names
        )
        decode_side_by_side(image for image, named in names.items() if named.side)
        series_count: Counter[str] = Counter()
        for scan in scans:
            series_count[scan.subject] += 1
            for dose, low in scan.lows.items() or [(None, [])]:
                full = scan.fulls.get(dose) or [image for series in scan.fulls.values() for image in series]
                sides = _one_series(survey, low), _one_series(survey, full)
                stated = dose or self.settings.dose or (0.25 if is_mayo else None)
                pairing.add(
                    *sides, scan.subject, str(series_count[scan.subject]), stated, self.settings.protocol, scan.role
                )

        subjects = {entry.subject for entry in pairing.entries}
        lone_slices = len({entry.place for entry in pairing.entries}) == len(subjects) > 1
        from_file_names = not any(named.folders or patient_of(image) for image, named in names.items())
        if lone_slices and from_file_names and all(map(named_by_guess, subjects)):
            raise UsageError(
                f"names such as {survey.slices[0].path.name} do not tell which slices are of one patient: give each "
                "patient a folder, or list the pairs in a CSV manifest"
            )
        count = len(pairing.entries)
        origin: Origin = "simulated here" if pairing.simulated else self.settings.origin
        subset = "" if count in mayo.PAIRS_BY_THICKNESS.values() else f"a subset of {count:,} pairs; "
        return Index(
            self.name,
            f"Mayo 2016, as RED-CNN's arrays ({subset}thickness and kernel unstated)"
            if is_mayo
            else "The user's pairs",
            "inserted by the provider" if is_mayo else origin,
            tuple(pairing.entries),
            public=is_mayo,
            test_subjects=(mayo.TEST_PATIENT,) if is_mayo else (),
            citation=mayo.CITATION if is_mayo else None,
            warnings=pairing.warnings(),
        )
