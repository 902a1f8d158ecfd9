"""Anyone's pairs, told apart by folder or file names: low/full, noisy/clean, input/target, LDCT/NDCT."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, Field

from ldct_bench import Dataset, Settings, UsageError, register
from ldct_bench.data.index import Index, Origin, Role
from ldct_bench.data.naming import Named, read_names, series_name, subject_of
from ldct_bench.data.pairing import Pairing
from ldct_bench.data.slices import Slice, natural_order
from ldct_bench.data.survey import Survey, by_series
from ldct_bench.scoring.protocols import protocol_named

from . import mayo


class PairsSettings(Settings):
    """What plain files do not state. `protocol` is the window that suits the body part."""

    dose: float | None = Field(default=None, gt=0, lt=1)
    origin: Origin = "of unstated origin"
    protocol: Annotated[str, AfterValidator(lambda name: protocol_named(name).name)] = "abdomen"


@dataclass(frozen=True)
class _Scan:
    """What the two sides of one scan have in common."""

    role: Role | None
    folders: tuple[str, ...]
    name: str

    def subject(self) -> str:
        return subject_of(self.folders, self.name) or self.role or "scan"


def _scans(survey: Survey, named: dict[Slice, Named]) -> dict[_Scan, dict[str, list[Slice]]]:
    shared = 0  # folders that only wrap the data, above those of the subjects
    paths = {names.folders for names in named.values()}
    while all(len(path) > shared + 1 for path in paths) and len({path[shared] for path in paths}) == 1:
        shared += 1
    scans: dict[_Scan, dict[str, list[Slice]]] = defaultdict(lambda: {"low": [], "full": []})
    for one, names in named.items():
        if one.ref.format == "dicom":
            # Below a subject's folder, exports name folders as they please, and differently on the two sides.
            patient = "" if names.folders else one.patient_id or one.patient_name
            scan = _Scan(names.role, (patient,) if patient else names.folders[shared:], "")
        else:
            scan = _Scan(names.role, names.folders[shared:], series_name(one))
        scans[scan][str(names.side)].append(one)
    return _join_halves(scans)


def _join_halves(scans: dict[_Scan, dict[str, list[Slice]]]) -> dict[_Scan, dict[str, list[Slice]]]:
    """Pair a subject's only low-dose scan with its only reference, though their inner names differ."""
    halves = defaultdict(list)
    for scan, sides in scans.items():
        if scan.folders and not all(sides.values()):
            halves[scan.role, scan.folders[0]].append(scan)
    for first, second in (found for found in halves.values() if len(found) == 2):
        positioned = all(one.position_mm is not None for s in (first, second) for v in scans[s].values() for one in v)
        if positioned and bool(scans[first]["low"]) != bool(scans[second]["low"]):
            scans[first] = {side: scans[first][side] + slices for side, slices in scans.pop(second).items()}
    return scans


@register("pairs")
class NamedPairs(Dataset):
    settings: PairsSettings
    precedence = -1

    @classmethod
    def recognises(cls, survey: Survey) -> bool:
        return {"low", "full"} <= {read_names(survey.relative(one.path)).side for one in survey.slices}

    def index(self, survey: Survey) -> Index:
        names = {one: read_names(survey.relative(one.path)) for one in survey.slices}
        scans = _scans(survey, {one: found for one, found in names.items() if found.side})
        pairing = Pairing(unmatched=[one for one, found in names.items() if not found.side])
        # RED-CNN's script names its arrays after Mayo's patients.
        is_mayo = all(scan.subject() in mayo.PATIENTS for scan in scans) and all(
            re.fullmatch(r"L\d{3}_\d+_(input|target)\.npy", one.path.name) for one in names
        )
        series_count: Counter[str] = Counter()
        for scan in sorted(scans, key=lambda scan: natural_order("/".join((*scan.folders, scan.name)))):
            low, full = scans[scan]["low"], scans[scan]["full"]
            if not (low and full):
                pairing.unmatched += low + full
                continue
            if mixed := next((found for side in (low, full) if len(found := by_series(side)) > 1), None):
                raise UsageError(
                    f"{mixed[0][0]} and {mixed[1][0]} are two series on one side of a pair: give each series "
                    "a folder of its own, or list the pairs in a CSV manifest"
                )
            quarter = is_mayo or names[low[0]].word in ("quarter", "qd")
            series_count[subject := scan.subject()] += 1
            pairing.add(
                survey.in_hu(low),
                survey.in_hu(full),
                subject,
                str(series_count[subject]),
                self.settings.dose or (0.25 if quarter else None),
                self.settings.protocol,
                scan.role,
            )
        return Index(
            self.name,
            "Mayo 2016, as RED-CNN's arrays (thickness and kernel unstated)" if is_mayo else "The user's pairs",
            "inserted by the provider" if is_mayo else self.settings.origin,
            tuple(pairing.entries),
            public=is_mayo,
            test_subjects=(mayo.TEST_PATIENT,) if is_mayo else (),
            citation=mayo.CITATION if is_mayo else None,
            warnings=pairing.warnings(),
        )
