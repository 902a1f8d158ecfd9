"""The guards against testing on a subject that was seen: in a split, starting weights, tuning or unpaired scans."""

import os
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ldct_bench.core.errors import LeakageError
from ldct_bench.core.files import digest
from ldct_bench.data.dataset import Dataset
from ldct_bench.data.identity import Evidence, Identity, identify, identify_subjects, marked, stated_hash, stated_hashes
from ldct_bench.data.index import ROLES, Entry, Index
from ldct_bench.data.inspection import Inspection
from ldct_bench.data.io.images import pixel_hash, read_hu, tells_a_subject
from ldct_bench.data.io.slices import PATIENT_NAME, Slice
from ldct_bench.data.naming import read_names, subjects_of
from ldct_bench.data.pairing import Pairing
from ldct_bench.data.seen import PRIVATE_SUBJECTS, as_public, lookup
from ldct_bench.data.splits import Split
from ldct_bench.data.survey import Survey


@dataclass(frozen=True)
class Unpaired:
    """The scans under `--unpaired`, as entries that are their own references, with a hash of each slice."""

    root: Path | None = None
    series: Sequence[Sequence[Slice]] = ()

    @cached_property
    def entries(self) -> list[Entry]:
        pairing = Pairing()
        for count, slices in enumerate(self.series, start=1):
            pairing.add(slices, slices, f"unpaired-{count}", "1", None)
        return pairing.entries

    @cached_property
    def hashes(self) -> list[tuple[str, bool]]:
        """Per entry: its hash, and whether that tells a subject."""
        return [(pixel_hash(hu), tells_a_subject(hu)) for hu in (read_hu(entry.low) for entry in self.entries)]

    @property
    def fingerprint(self) -> str:
        return digest([pixels for pixels, _ in self.hashes]) if self.series else ""

    def evidence(self) -> Iterator[Evidence]:
        """Yield what identifies each series. No data set has named their subjects, so any folder may name one."""
        for image in (slices[0] for slices in self.series):
            evidence = Evidence.of((), image.ref, self.root)
            named, patient = read_names([evidence.path])[evidence.path], evidence.patient_in_path()
            folders = [name for name in named.folders if not name.isdecimal() and not PATIENT_NAME.search(name)]
            yield replace(evidence, labels=(patient[0] if patient else subjects_of([(image, named)])[0], *folders))


def _entries_of(identity: Identity, *, in_public_data: bool) -> set[str]:
    return {*identity.hashes, *(as_public(identity.public_hashes(in_public_data=in_public_data)) or [PRIVATE_SUBJECTS])}


def seen_in_tuning(seen: str, subjects: Sequence[str]) -> set[str]:
    """Return the list (`data.seen`) of a `[tuned]` table. One without hashes goes by the names of its subjects."""
    return marked(seen.split()) or set(stated_hashes(subjects))


class Identities:
    """Whose each pair of a data set is."""

    def __init__(self, dataset: Dataset, survey: Survey, index: Index, inspection: Inspection) -> None:
        root = survey.root.parent if survey.root and survey.root.is_file() else survey.root
        home: object = (index.dataset, getattr(dataset.settings, "seed", None))  # tells it from other data sets
        if root:  # the folder of its scans, since one folder may hold the manifests of several
            folders = {Path(ref.path).parent for entry in index.entries for ref in (entry.low, entry.reference)}
            resolved = sorted(folder.resolve() for folder in folders)
            home = os.path.commonpath([folder for folder in resolved if folder.drive == resolved[0].drive])
        self._index, self._inspection, self._home = index, inspection, digest("data set", home)
        self._home_is_public = index.public and not root
        firsts = {(entry.subject, entry.series, entry.dose): entry for entry in reversed(index.entries)}
        series = [(entry.subject, ref) for entry in reversed(firsts.values()) for ref in (entry.reference, entry.low)]
        self._identities, self._shared_names = identify_subjects(series, root)

    def _pixels(self, number: int) -> set[str]:
        return {self._inspection.digests[number], self._inspection.low_digests[number]} - {""}

    def _labelled(self, number: int) -> str:
        """Hash a slice together with its subject's names.

        The same slice under the same name shows that two data sets are one, whatever their paths.
        """
        subject = self._identities[self._index.entries[number].subject]
        return digest(sorted(subject.here), self._inspection.digests[number] or self._home)

    def _held_out(self, split: Split) -> str:
        return digest("held out", [self._inspection.digests[number] for number in split.test])

    def _called(self, subject: str, name: str = "") -> str:
        name = name or self._identities[subject].name
        return subject if name.casefold() == subject.casefold() else f"{name} (here {subject})"

    def seen_in(self, split: Split) -> list[str]:
        """Return the list (`data.seen`) of all that a fit on this split may see."""
        numbers, is_public = (*split.train, *split.validation), self._index.public
        seen = as_public([self._home]) if self._home_is_public else {self._home}
        for subject in {self._index.entries[number].subject for number in numbers}:
            seen |= _entries_of(self._identities[subject], in_public_data=is_public)
        for number in numbers:
            seen |= {self._labelled(number), *as_public(self._pixels(number))}
            if is_public and self._inspection.digests[number]:
                seen |= as_public([self._labelled(number)])
        if split.kind in ("blocks", "leaking"):
            seen |= as_public([self._held_out(split)])
        return sorted(seen)

    def seen_unpaired(self, unpaired: Unpaired) -> list[str]:
        seen = as_public(pixels for pixels, tells in unpaired.hashes if tells)
        for evidence in unpaired.evidence():
            seen |= _entries_of(identify(evidence, self._shared_names), in_public_data=False)
        return sorted(seen)

    @cached_property
    def _of_this_data_set(self) -> set[str]:
        return {self._home, *map(self._labelled, range(len(self._index.entries)))}

    def seen_subjects(self, seen: Set[str], split: Split, *, same_data: bool = False) -> dict[str, str]:
        """Return the test subjects that have one of the hashes `seen`, each with what the user's files call it."""
        entries, leaked, is_seen = self._index.entries, dict[str, str](), lookup(seen)
        same_data = same_data or any(map(is_seen, self._of_this_data_set))
        # The only subject is cut into blocks. A fit on the same blocks has seen none of the test slices.
        same_blocks = is_seen(self._held_out(split))
        subjects = split.subjects(self._index, "test")
        for subject in () if same_blocks else subjects:
            identity = self._identities[subject]
            hashes = identity.anywhere | (identity.here if same_data else {})
            hashes |= {stated_hash(name): name for name in identity.hashes.values()}
            if name := next((name for hashed, name in hashes.items() if is_seen(hashed)), None):
                leaked[subject] = self._called(subject, name)
        if same_blocks or len(self._identities) == 1:
            numbers = list(split.test)
        else:
            numbers = [number for number, entry in enumerate(entries) if entry.subject in subjects]
        for number in numbers:
            if any(map(is_seen, self._pixels(number))):
                leaked.setdefault(entries[number].subject, self._called(entries[number].subject))
        return leaked

    def tested_among(self, seen: Set[str], splits: Iterable[Split], *, same_data: bool = False) -> str | None:
        """Return the first of `seen_subjects` in any split."""
        names = (name for split in splits for name in self.seen_subjects(seen, split, same_data=same_data).values())
        return next(names, None)

    def refuse_one_subject_twice(self, splits: Iterable[Split]) -> None:
        """Refuse one patient under two names, who would leak between the parts of a split, or count twice in a test."""
        owners: dict[str, dict[str, str]] = {}
        for number, entry in enumerate(self._index.entries):
            identity = self._identities[entry.subject]
            for hashed, name in (identity.anywhere | identity.here | dict.fromkeys(self._pixels(number), "")).items():
                owners.setdefault(hashed, {})[entry.subject] = name
        twins = [names for names in owners.values() if len(names) > 1]
        for split in splits:
            roles = {subject: role for role in ROLES for subject in split.subjects(self._index, role)}
            for names in twins:
                first, *others = [subject for subject in names if subject in roles] or [""]
                for other in others:
                    both = {roles[first], roles[other]}
                    if "test" in both or (len(both) > 1 and split.kind == "subjects"):
                        patient = f"one patient, {names[first]}" if names[first] else "one patient, by their pixels"
                        raise LeakageError(
                            f"{first} ({roles[first]}) and {other} ({roles[other]}) are {patient}: give both the same "
                            "subject and split, or leave one out"
                        )

    def refuse_tuned_on(self, key: str, seen: Set[str], splits: Sequence[Split]) -> None:
        if patient := self.tested_among(seen, splits):
            raise LeakageError(f"{key} was tuned on {patient}, which this run tests: keep the split of the tuning")

    def refuse_fitted_on(self, weights: str, seen: Set[str], splits: Sequence[Split]) -> None:
        if patient := self.tested_among(seen, splits):
            raise LeakageError(
                f"{weights} was fitted on subjects that this run tests, such as {patient}: test on others"
            )

    def refuse_unpaired(self, unpaired: Unpaired, splits: Sequence[Split]) -> None:
        if not self.tested_among(set(self.seen_unpaired(unpaired)), splits, same_data=True):
            return
        for slices in unpaired.series:
            seen = set(self.seen_unpaired(Unpaired(unpaired.root, [slices])))
            if patient := self.tested_among(seen, splits, same_data=True):
                raise LeakageError(f"{slices[0].path} is of a test subject, {patient}: keep it out of --unpaired")
