"""Whom a slice belongs to. Every guard against leakage asks `identify`, and nothing else.

It answers with hashes: two slices are one subject's if they share one. A name can be found from its hash by trying, so
`data.seen` keys those of private patients before a file is passed on.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ldct_bench.core.files import digest
from ldct_bench.data.io import dicom
from ldct_bench.data.io.images import reading
from ldct_bench.data.io.slices import PATIENT_NAME, ImageRef
from ldct_bench.data.naming import is_anonymous, same_name
from ldct_bench.data.peer_split import ROLE_OF
from ldct_bench.data.seen import PRIVATE_SUBJECTS, as_public, with_marks

_GOES_ON = r"\d|[ _.-]\d{2,}(?![\d.]*[a-z%])"
"""After a name, as in `P01-002`: that was a site or a year, and this is the patient."""

PUBLIC_NAME = re.compile(rf"(?<![a-z\d])(?:L\d{{3}}(?!\d)|[CN]\d{{3}}(?!{_GOES_ON}))", re.IGNORECASE)
"""How Mayo 2016 and TCIA's LDCT-and-Projection-data name their patients."""

MAYO_PATIENTS = ("L067", "L096", "L109", "L143", "L192", "L286", "L291", "L310", "L333", "L506")
KNOWN_PUBLIC = frozenset({*ROLE_OF, *MAYO_PATIENTS})
"""The public patients that are known here by name. Another name of that form may be a hospital's own."""

_UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE)
"""Archives name files so, and now and then one has a part such as `c121`."""

_GENERIC_NAME = re.compile(r"(?:p|pt|pat|patient|sub|subj|subject|case|id|anon[a-z]*)?[\W_]*\d{1,3}|phantom|test", re.I)


@dataclass(frozen=True)
class Identity:
    """Hashes, each with what the user's files call that patient.

    Attributes:
        anywhere: Those that hold in any data set: public patients' names, and DICOM's patient.
        here: Those that hold within one data set only, such as `p01`.
    """

    anywhere: dict[str, str] = field(default_factory=dict)
    here: dict[str, str] = field(default_factory=dict)

    def __or__(self, other: "Identity") -> "Identity":
        return Identity(other.anywhere | self.anywhere, other.here | self.here)

    @property
    def hashes(self) -> dict[str, str]:
        return self.here | self.anywhere

    def public_hashes(self, *, in_public_data: bool) -> set[str]:
        """Return those that give no private patient away. It is empty if the subject has no public name."""
        names = {hashed: name for hashed, name in self.anywhere.items() if hashed == public_hash(name)}
        if not in_public_data:
            return {hashed for hashed, name in names.items() if name in KNOWN_PUBLIC}
        # A hospital's scans may be laid out and named as Mayo's are, and still have their own IDs in the header.
        return {*self.here, *(names or self.anywhere)}

    @property
    def name(self) -> str:
        return next(iter((self.anywhere or self.here).values()), "")


@dataclass(frozen=True)
class Evidence:
    """What says whose one series is.

    Attributes:
        labels: What the data set calls its subject.
        path: Of one of its files, from the data's own folder on.
    """

    labels: tuple[str, ...]
    path: Path
    patient_id: str = ""
    patient_name: str = ""

    @classmethod
    def of(cls, labels: Sequence[str], ref: ImageRef, root: Path | None) -> "Evidence":
        path, patient = Path(ref.path), ("", "")
        if ref.format == "dicom":
            with reading(path):
                image = dicom.slice_at(path, ref.frame)
            patient = (image.patient_id, image.patient_name)
        inside = root is not None and path.is_relative_to(root)
        return cls(tuple(labels), path.relative_to(root.parent) if root and inside else path, *patient)

    def patient_in_path(self) -> re.Match[str] | None:
        """Return the innermost name of a patient. It alone counts, since outer folders may be called anything."""
        names = [name for part in self.path.parts for name in PATIENT_NAME.finditer(_UUID.sub("", part))]
        return names[-1] if names else None

    def public_name_in_path(self) -> str:
        name = self.patient_in_path()
        return public[0].upper() if name and (public := PUBLIC_NAME.match(name.string, name.start())) else ""


def public_hash(name: str) -> str:
    return digest(name.upper())


def _public(name: str) -> Identity:
    return Identity({public_hash(name): name.upper()})


def _local(name: str) -> Identity:
    return Identity(here={digest("name", same_name(name)): name})


def stated_hash(name: str) -> str:
    """Hash a training subject that a user names. Unlike a data set's own `p01`, it counts in any data set."""
    return digest("stated", same_name(name))


def stated_names(texts: Iterable[str]) -> list[str]:
    """Split a user's list of names.

    Commas, semicolons and new lines part names, and so do spaces between words that each hold a digit.
    """
    names: list[str] = []
    for name in filter(None, (part.strip() for text in texts for part in re.split(r"[,;\n]", text))):
        words = name.split()
        names += words if all(re.search(r"\d", word) for word in words) else [name]
    return list(dict.fromkeys(names))


def _hashes_of_public(names: Iterable[str]) -> set[str]:
    return {hashed for name in names for hashed in (public_hash(name), stated_hash(name))}


def stated_hashes(names: Iterable[str]) -> list[str]:
    """Return the list (`data.seen`) for training subjects that a user names."""
    seen = set()
    for name in names:
        identity = identify(Evidence((name,), Path()))
        public_names = {public.upper() for public in PUBLIC_NAME.findall(name)}
        seen |= {*identity.anywhere, *map(stated_hash, identity.hashes.values()), *map(public_hash, public_names)}
        seen |= as_public(_hashes_of_public(public_names & KNOWN_PUBLIC)) or {PRIVATE_SUBJECTS}
    return sorted(seen)


def marked(seen: Collection[str]) -> set[str]:
    """Return a stored list with its marks (`data.seen`), whichever version wrote it."""
    return with_marks(seen, _hashes_of_public(KNOWN_PUBLIC))


def names_public_patients(seen: Iterable[str]) -> bool:
    return not _hashes_of_public(KNOWN_PUBLIC).isdisjoint(seen)


def identify(evidence: Evidence, shared_names: Iterable[str] = ()) -> Identity:
    """Return the hashes of a series. `shared_names` are names that all subjects of its data set share."""
    identity, shared_names = Identity(), set(shared_names)
    header = [text for text in (evidence.patient_id, evidence.patient_name) if not is_anonymous(text)]
    public = [name[0] for text in header if (name := PUBLIC_NAME.match(text))]
    public += [name[0] for label in evidence.labels if (name := PUBLIC_NAME.search(label))]
    for text in (*public, *{evidence.public_name_in_path()} - {"", *shared_names - set(evidence.path.parts)}):
        identity |= _public(text)
    # Two people may share a name, so it counts only where the ID says nothing.
    if patient := next((text for text in header if text not in shared_names), ""):
        hashed = {digest("header", same_name(patient)): patient}
        identity |= Identity(here=hashed) if _GENERIC_NAME.fullmatch(patient) else Identity(hashed)
    for label in evidence.labels:
        identity |= _local(label)
        name = PATIENT_NAME.match(label)
        if name and not re.match(_GOES_ON, label[name.end() :], re.IGNORECASE):  # `p01_sharp` is p01
            identity |= _local(name[0])
    return identity


def shared_by_all(evidence: Mapping[str, Sequence[Evidence]]) -> set[str]:
    """Return the header texts and path names that every one of several subjects has, and that so tell none apart."""
    counts = Counter(
        text
        for clues in evidence.values()
        for text in {
            text for clue in clues for text in (clue.patient_id, clue.patient_name, clue.public_name_in_path())
        }
    )
    return {text for text, count in counts.items() if count == len(evidence) > 1}


def identify_subjects(
    series: Iterable[tuple[str, ImageRef]], root: Path | None
) -> tuple[dict[str, Identity], set[str]]:
    """Return each subject's identity, and `shared_by_all`, given a file of each series under its subject's label."""
    evidence = defaultdict(list)
    for subject, ref in series:
        evidence[subject].append(Evidence.of([subject], ref, root))
    shared_names, identities = shared_by_all(evidence), dict.fromkeys(evidence, Identity())
    for subject, clues in evidence.items():
        for clue in clues:
            identities[subject] |= identify(clue, shared_names)
    return identities, shared_names
