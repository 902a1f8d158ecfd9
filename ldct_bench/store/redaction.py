"""Taking paths and private subjects' names out of the words that users and their plugins choose."""

import re
from collections.abc import Iterable, Mapping

from ldct_bench.store.private_paths import prose_without_paths

CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""A terminal obeys these, and does not print them."""
_NAMES_NOBODY = re.compile(
    r".{,3}|\d{,4}|input|whole|train(ing)?|val(idation)?|test(ing)?|phantom|subject|patient|data|scans?|pairs",
    re.IGNORECASE,
)


class Redactor:
    """Replaces text alike wherever it stands, so that a method or a region has one name in all records and tables.

    Args:
        pseudonyms: By each private subject's own name.
        paths: Those that the run's settings and its methods' hold. Other paths are told by their form.
    """

    def __init__(self, pseudonyms: Mapping[str, str], paths: Iterable[str]) -> None:
        self.has_private_subjects = bool(pseudonyms)
        self._paths, self._redacted = sorted(set(paths), key=lambda path: (-len(path), path)), dict[str, str]()
        # An earlier version named a sweep's methods after their paths, with `_` for all but letters and digits.
        spelled = (re.sub(r"[^a-z0-9]+", "_", path.lower()) for path in self._paths)
        self._rules = [
            (re.compile(rf"(?<=[-x]){path}(?![a-wyz0-9_])"), f"path{number}")
            for number, path in enumerate(spelled, start=1)
            if path.strip("_")
        ]
        self._rules += [
            (re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", re.IGNORECASE), pseudonyms[name])
            for name in sorted(pseudonyms, key=len, reverse=True)
            if not _NAMES_NOBODY.fullmatch(name)
        ]

    def __call__(self, text: str) -> str:
        if text not in self._redacted:
            redacted = prose_without_paths(CONTROL_CHARACTER.sub(" ", text), self._paths)
            for pattern, replacement in self._rules:
                redacted = pattern.sub(replacement, redacted)
            self._redacted[text] = redacted
        return self._redacted[text]
