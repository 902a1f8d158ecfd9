"""Pairs listed in a CSV file: the one named by `--data`, or one that lies in that folder."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import get_args

from ldct_bench import Dataset, UsageError, register
from ldct_bench.core.errors import unknown
from ldct_bench.core.settings import validated
from ldct_bench.core.spreadsheet import MissingHeadingsError, Row, read_rows
from ldct_bench.data.index import Index, Origin, Role
from ldct_bench.data.io.slices import Slice, natural_order
from ldct_bench.data.naming import FULL_WORDS, LOW_WORDS, ROLE_WORDS, same_name
from ldct_bench.data.pairing import Pairing
from ldct_bench.data.survey import ArraySettings, Survey, survey_path

from .pairs import PairsSettings

_ENDINGS = ("", "ct", "dosect", "dose", "path", "file", "image", "dosepath", "dosefile", "doseimage")
_COLUMNS = {
    "low": [word + ending for word in LOW_WORDS for ending in _ENDINGS],
    "full": [word + ending for word in FULL_WORDS for ending in _ENDINGS],
    "subject": ["subject", "subjectid", "patient", "patientid", "case", "caseid"],
    "dose": ["dose", "dosefraction", "doselevel", "dosepercent"],
    "split": ["split", "set", "subset", "partition"],
    "slope": ["slope"],
    "intercept": ["intercept"],
    "origin": ["origin"],
    "slice_axis": ["sliceaxis"],
    "array": ["array"],
}


def _manifests(root: Path) -> list[Path]:
    """Return the file that the user names or, in a folder, every table with a low and a full column."""
    tables = [
        path
        for path in (sorted(root.iterdir()) if root.is_dir() else [root])
        if path.suffix.lower() in (".csv", ".tsv")
    ]
    if not root.is_dir():
        return tables
    manifests = []
    for path in (path for path in tables if not path.name.startswith(".")):
        try:
            first = read_rows(path, _COLUMNS, (), ("low", "full"))[0]
        except MissingHeadingsError:
            if path.stem.lower() in ("pairs", "manifest"):
                raise
            continue
        is_a_table_of_results = re.fullmatch(r"[-+\d.,eE]*", first["low"]) and not (root / first["low"]).exists()
        if not is_a_table_of_results:
            manifests.append(path)
    return manifests


def _dose(row: Row) -> float | None:
    if not row["dose"]:
        return None
    match = re.fullmatch(r"(\d*[.,]?\d+(?:[eE]-?\d+)?)\s*(%?)", row["dose"])
    dose = round(float(match[1].replace(",", ".")) / (100 if match[2] else 1), 9) if match else 0
    if not 0 < dose < 1:
        raise UsageError(f"{row.where}: the dose {row['dose']!r} is unclear. Write a fraction (0.25) or 25%")
    return dose


def _role(row: Row) -> Role | None:
    if row["split"] and row["split"].lower() not in ROLE_WORDS:
        raise UsageError(f"{row.where}: {unknown('split', row['split'], ('train', 'validation', 'test'))}")
    return ROLE_WORDS.get(row["split"].lower())


def _origin(rows: list[Row], default: Origin) -> Origin:
    stated = {row["origin"].lower() for row in rows} - {""}
    known: tuple[Origin, ...] = get_args(Origin)
    if len(stated) > 1 or not stated <= set(known):
        raise UsageError(f"{rows[0].where}: 'origin' must be the same in every row, one of: {', '.join(known)}")
    return next((origin for origin in known if origin in stated), default)


def _slices(row: Row, side: str, folder: Path, survey: Survey) -> list[Slice]:
    stated: dict[str, object] = {"array": row["array"]} if row["array"] else {}
    if row["slope"]:
        stated["hu_scale"] = [row[key].replace(",", ".") for key in ("slope", "intercept")]
    if axis := row["slice_axis"]:
        stated["slice_axis"] = int(axis[0]) if re.fullmatch(r"[012]([.,]0+)?", axis) else axis
    try:
        settings = validated(ArraySettings, survey.settings.model_dump() | stated, "how to read it")
        cell_survey = survey_path(folder / row[side].replace("\\", "/"), settings)
        series = [slices for slices in cell_survey.series() if slices[0].side in (None, side)]
        survey.notes |= cell_survey.notes
    except UsageError as error:
        raise UsageError(f"{row.where}: {error}") from None
    if len(series) > 1:
        raise UsageError(f"{row.where}: {row[side]} holds {len(series)} series. Give each a row of its own")
    return series[0]


@register("manifest")
class Manifest(Dataset):
    settings: PairsSettings
    precedence = 1

    @classmethod
    def recognises(cls, survey: Survey) -> bool:
        return survey.root is not None and bool(_manifests(survey.root))

    def index(self, survey: Survey) -> Index:
        assert survey.root is not None
        path, *others = _manifests(survey.root)
        if others:
            raise UsageError(f"{path} and {others[0]} both list pairs: give --data the one to use")
        rows = read_rows(path, _COLUMNS, ("low", "full", "subject"))
        spelling: dict[str, str] = {}
        owner: dict[object, tuple[str, Row]] = {}
        scans: dict[tuple[str, str], dict[tuple[float | None, Role | None], tuple[list[Slice], list[Slice]]]]
        scans = defaultdict(lambda: defaultdict(lambda: ([], [])))
        for row in rows:
            subject = spelling.setdefault(same_name(row["subject"]), row["subject"])
            low, full = (_slices(row, side, path.parent, survey) for side in ("low", "full"))
            first_subject = owner.setdefault(full[0].ref, (subject, row))[0]
            if first_subject != subject:
                raise UsageError(f"{row.where}: its reference is also {first_subject}'s. Check both subjects")
            if (first_row := owner.setdefault(low[0].ref, (subject, row))[1]) is not row:
                raise UsageError(f"{row.where}: its low-dose image is also in {first_row.where}. List it once")
            if len(low) == len(full) == 1 and low[0].position_mm is None:
                low = [replace(low[0], number=full[0].number)]  # the row itself says that they belong together
            lows, fulls = scans[subject, full[0].series_id][_dose(row) or self.settings.dose, _role(row)]
            lows += low
            fulls += full
        pairing, count = Pairing(), dict.fromkeys(spelling.values(), 0)
        for subject, series_id in sorted(scans, key=lambda key: natural_order(key[1])):
            count[subject] += 1
            groups = scans[subject, series_id]
            # Ranks must be the same at every dose, so each dose is matched against all references.
            references = list(dict.fromkeys(image for _, fulls in groups.values() for image in fulls))
            for (dose, role), (lows, _) in groups.items():
                pairing.add(lows, references, subject, str(count[subject]), dose, self.settings.protocol, role)
        used = {entry.reference for entry in pairing.entries}
        pairing.unmatched = [image for image in pairing.unmatched if image.ref not in used]
        origin: Origin = "simulated here" if pairing.simulated else _origin(rows, self.settings.origin)
        return Index(self.name, "The user's pairs", origin, tuple(pairing.entries), warnings=pairing.warnings())
