"""The list of what a fit has seen: as a run folder keeps it, and as a file that is passed on may hold it.

Lists are joined by their union, so each entry says in its 16 characters what it is:

- `HASH`: from `data.identity`, or of a slice's pixels. That of an ID, a name or a folder can be found by trying.
- `p:HASH`: says that `HASH` gives nobody away. Any hash without this mark is taken to be private.
- `k:HASH`: a private hash, hashed again with its owner's key.
- `private-subjects`: some subject has no public name.
- `key:NAME`: what `private-subjects` becomes, since only that key then tells such a subject by ID.
"""

from collections.abc import Callable, Collection, Iterable

from ldct_bench.core.private_key import existing_key, user_key

PRIVATE_SUBJECTS = "private-subjects"
_PUBLIC, _KEYED, _KEY = "p:", "k:", "key:"


def _entry(kind: str, hashed: str) -> str:
    return (kind + hashed)[:16]


def plain_hashes(seen: Iterable[str]) -> set[str]:
    return {entry for entry in seen if ":" not in entry and entry != PRIVATE_SUBJECTS}


def as_public(hashes: Iterable[str]) -> set[str]:
    """Return the entries for hashes that may be passed on."""
    return {entry for hashed in hashes for entry in (hashed, _entry(_PUBLIC, hashed))}


def with_marks(seen: Collection[str], public_hashes: Iterable[str]) -> set[str]:
    """Mark a list that was written without marks. All in it but `public_hashes` may be a private patient's ID."""
    if (entries := set(seen)) != plain_hashes(seen):
        return entries
    public = entries.intersection(public_hashes)
    return entries | as_public(public) | ({PRIVATE_SUBJECTS} if entries - public else set())


def to_pass_on(seen: Collection[str]) -> list[str]:
    """Return the list with each private hash keyed. Its owner is guarded as before, and nobody else learns an ID."""
    entries = set(seen)
    if private := {hashed for hashed in plain_hashes(entries) if _entry(_PUBLIC, hashed) not in entries}:
        key = user_key()
        entries = entries - private | {_entry(_KEYED, key.hash(hashed)) for hashed in private}
        if PRIVATE_SUBJECTS in entries:
            entries.add(_entry(_KEY, key.name))
    return sorted(entries - {PRIVATE_SUBJECTS})


def lookup(seen: Collection[str]) -> Callable[[str], bool]:
    """Return a function that tells whether the list holds a hash, plainly or under this user's key."""
    key = existing_key() if any(entry.startswith(_KEYED) for entry in seen) else None
    return lambda hashed: hashed in seen or (key is not None and _entry(_KEYED, key.hash(hashed)) in seen)


def needs_anothers_key(seen: Iterable[str]) -> bool:
    """Tell whether `seen` holds private subjects that this user can recognise by their exact pixels alone."""
    names = {entry for entry in seen if entry.startswith(_KEY)}
    return bool(names) and not ((key := existing_key()) and names == {_entry(_KEY, key.name)})
