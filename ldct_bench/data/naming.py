"""What folder and file names say about a scan: its side of a pair, its dose, its subject and its split."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ldct_bench.data.index import Role
from ldct_bench.data.io import arrays
from ldct_bench.data.io.slices import DOSE_IN_NAME, PATIENT_NAME, Side, Slice

LOW_WORDS = ("low", "noisy", "input", "inputs", "ldct", "ld", "quarter", "half", "qd", "denoised")
FULL_WORDS = ("full", "clean", "target", "targets", "ndct", "nd", "fd", "normal", "standard", "high", "reference", "gt")
ROLE_WORDS: dict[str, Role] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
_DOSE_WORDS = {"quarter": 0.25, "qd": 0.25, "half": 0.5}


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z]){pattern}(?![a-z])", re.IGNORECASE)


_SIDE = _word(rf"({'|'.join(LOW_WORDS + FULL_WORDS)}|ground[ _-]?truth)(?:[ _-]?dose)?(?:[ _-]?ct)?")
_ROLE = _word(rf"({'|'.join(ROLE_WORDS)})(?:[ _-]?(?:set|data))?")


def _tidy(name: str) -> str:
    return re.sub(r"([ _.-])[ _.-]+", r"\1", name).strip(" _.-")


def _bare(name: str) -> str:
    """Strip side, dose and split from a name: `p1_low`, `p1-full` and `test_p1_25%` are all `p1`."""
    return _tidy(_SIDE.sub("", _ROLE.sub("", DOSE_IN_NAME.sub("", name))))


def series_name(image: Slice) -> str:
    """Return what an array's file name says beside side, dose, split and slice number. DICOM names say nothing."""
    if image.ref.format == "dicom":
        return ""
    name = arrays.stem(image.path) if image.series_id == image.ref.path else Path(image.series_id).name
    return _tidy(_bare(name.replace("_#_img", "_0_img")).replace("_0_img", "_img").replace("#", ""))


def _dose_in(part: str) -> float | None:
    if match := DOSE_IN_NAME.search(part):
        dose = float(match[1] or match[2] or match[3])
        return round(dose / 100 if match[1] or dose >= 1 else dose, 9)
    return next(
        (_DOSE_WORDS[word] for match in _SIDE.finditer(part) if (word := match[1].lower()) in _DOSE_WORDS), None
    )


def _side_in(part: str) -> Side | None:
    sides: set[Side] = {"low" if match[1].lower() in LOW_WORDS else "full" for match in _SIDE.finditer(part)}
    if not sides and (dose := _dose_in(part)):
        return "low" if dose < 1 else "full"
    return sides.pop() if len(sides) == 1 else None


def role_in(relative: Path) -> Role | None:
    return next((ROLE_WORDS[match[1].lower()] for part in relative.parts if (match := _ROLE.search(part))), None)


@dataclass(frozen=True)
class Named:
    """`folders` is what remains of the path without the words for side, dose and split."""

    side: Side | None
    dose: float | None
    role: Role | None
    folders: tuple[str, ...]


def read_names(relatives: Iterable[Path]) -> dict[Path, Named]:
    """Read what each path's names say of its file.

    The side is read at the depth where most paths name one and both occur, so `low/normal_01` is low dose.
    """
    paths = list(dict.fromkeys(relatives))
    at_depth: dict[int, list[Side]] = defaultdict(list)
    for path in paths:
        for depth, part in enumerate(path.parts):
            at_depth[depth] += filter(None, [_side_in(part)])
    depths = sorted(at_depth, key=lambda depth: (-len(set(at_depth[depth])), -len(at_depth[depth])))
    named = {}
    for path in paths:
        telling = next((depth for depth in depths if depth < len(path.parts) and _side_in(path.parts[depth])), None)
        doses = [dose for part in path.parts if (dose := _dose_in(part)) and dose < 1]
        side = None if telling is None else _side_in(path.parts[telling])
        named[path] = Named(
            side, doses[-1] if doses else None, role_in(path), tuple(filter(None, map(_bare, path.parts[:-1])))
        )
    return named


def names_a_low_dose(name: str) -> bool:
    """Tell whether a name means a low dose beyond doubt, as `quarter_3mm`, `low` and `25%` do.

    `LDCT` may be a whole project, and `ASIR 40%` is no dose.
    """
    if re.fullmatch(r"(low|noisy)([ _-]?dose)?", name, re.IGNORECASE):
        return True
    about_dose = not _bare(name) or re.search(r"(?<![a-z])(dose|low|quarter|qd)(?![a-z])", name, re.IGNORECASE)
    return bool(about_dose) and (_dose_in(name) or 1) < 1


def names_disagree(doses: Mapping[Path, float]) -> bool:
    """Tell whether the names of these files, whose headers state `doses`, give pairs another dose or side."""
    names = read_names(doses)
    return {"low", "full"} <= {named.side for named in names.values()} and any(
        (named.side == "low" and (doses[path] == 1 or named.dose not in (None, doses[path])))
        or (named.side == "full" and doses[path] < 1)
        for path, named in names.items()
    )


def is_anonymous(header_text: str) -> bool:
    return bool(re.fullmatch(r"anon[a-z]*|unknown|none|[\W0]*", header_text, flags=re.IGNORECASE))


def patient_of(image: Slice) -> str:
    """Return who a DICOM header says the patient is; empty if it is anonymous."""
    for name in (image.patient_id, image.patient_name):
        if not is_anonymous(name):
            return re.sub(r"^(L\d{3})_[FQ]D_.*", r"\1", name)  # Mayo appends dose, thickness and kernel
    return ""


def same_name(name: str) -> str:
    """Return the form in which subjects are compared: `P01`, `p1` and `p_1` are one, and so are `7` and `7.0`."""
    parts = re.sub(r"(?<=\d)[ _-]+(?=\d)", "/", name.casefold())  # `01-012` is not `11-002`
    return re.sub(r"[ _-]|(?<!\d)0+(?=\d)|\.0+$", "", parts)


def _numbers_count_files(scans: Sequence[tuple[Slice, Named]]) -> bool:
    """Tell whether files are named as in LoDoPaB: `train_000`, `train_001`, `test_000`, counting anew in each part."""
    numbers: dict[Role | None, set[int]] = defaultdict(set)
    prefixes = set()
    for image, named in scans:
        counter = re.search(rf"{_ROLE.pattern}[ _-]?(\d+)", image.path.name, re.IGNORECASE)
        prefix = "/".join((*named.folders, series_name(image)))
        if image.ref.format == "dicom" or not counter or PATIENT_NAME.search(prefix):
            return False
        numbers[named.role].add(int(counter[2]))
        prefixes.add(prefix.removesuffix(counter[2]))
    return len(prefixes) == 1 and len(numbers) > 1 and {min(part) for part in numbers.values()} in ({0}, {1})


def subjects_of(scans: Sequence[tuple[Slice, Named]]) -> list[str]:
    """Return each scan's subject, from its first slice. In doubt two scans are one subject's, which cannot leak.

    It is the first name like `p01`, `patient_3` or `L067` in the path; else the outermost folder that does not just
    wrap the data; else DICOM's patient; else an array's name up to its first number. Subjects that share a DICOM
    patient are one. Where names tell only the part of the split, that stands for the subject.
    """
    if _numbers_count_files(scans):
        return [str(named.role) for _, named in scans]
    paths, shared = {named.folders for _, named in scans}, 0
    stacks = len({series_name(image) for image, _ in scans}) > 1
    while all(len(path) > shared + (not stacks) for path in paths) and len({path[shared] for path in paths}) == 1:
        if PATIENT_NAME.search(next(iter(paths))[shared]):
            break
        shared += 1
    patients = [patient_of(image) for image, _ in scans]
    spelling: dict[str, str] = {}
    subjects = []
    for (image, named), patient in zip(scans, patients, strict=True):
        folders, name = named.folders[shared:], series_name(image)
        like_a_patient = PATIENT_NAME.search("/".join((*folders, name)))
        numbered = re.match(r"\D+\d+", name)
        guesses = (
            like_a_patient and like_a_patient[0],
            *folders[:1],
            patient,
            numbered and numbered[0],
            name,
            named.role,
        )
        subject = next((guess for guess in guesses if guess), "scan")
        subjects.append(spelling.setdefault(same_name(subject), subject))
    if len(set(patients) - {""}) > 1:  # one ID for everybody is an anonymiser's
        owner: dict[str, int] = {}
        for place, patient in enumerate(patients):
            kept, merged = subjects[owner.setdefault(patient, place)], subjects[place]
            subjects = [kept if patient and subject == merged else subject for subject in subjects]
    return subjects


def named_by_guess(subject: str) -> bool:
    return not PATIENT_NAME.fullmatch(subject)
