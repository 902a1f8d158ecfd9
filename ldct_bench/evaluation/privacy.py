"""What a report may repeat of a job. Reports are passed on, and a path or a message can name a patient."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ldct_bench.store.records import JobRecord

_DIVERGED = re.compile(r"FloatingPointError: training diverged at step \d+: lower learning_rate")
_PATH = re.compile(r"[/\\]|\.[A-Za-z]\w*$")


def public_cause(cause: str) -> str:
    """Keep the engine's own words, or an exception's kind. Nothing tells whether its message holds a name or an ID."""
    kind, *message = re.split(r": | \((?=\w+: )", cause, maxsplit=1)
    return cause if not message or _DIVERGED.fullmatch(cause) else f"{kind} (the job's log has the message)"


def _paths_in(setting: Any) -> Iterator[str]:
    if isinstance(setting, Mapping | list):
        for inner in setting.values() if isinstance(setting, Mapping) else setting:
            yield from _paths_in(inner)
    elif isinstance(setting, str) and _PATH.search(setting) and re.search(r"\w", setting):
        yield setting


def without_paths(job: JobRecord) -> JobRecord:
    """Replace the paths among a job's settings wherever its method's own words quote them."""
    if not (paths := sorted(set(_paths_in(job.settings)), key=len, reverse=True)):
        return job
    quoted = re.compile("|".join(map(re.escape, paths)))

    def hidden(text: str) -> str:
        return quoted.sub("a file of the user's", text)

    words = {name: list(map(hidden, getattr(job.card, name))) for name in ("labels", "departures")}
    exhibits = {name: hidden(caption) for name, caption in job.exhibits.items()}
    return job.model_copy(update={"card": job.card.model_copy(update=words), "exhibits": exhibits})
