"""What a report may repeat of a job. Reports are passed on, and a path or a message can name a patient."""

import re
from functools import partial

from ldct_bench.store.private_paths import is_path, leaves, prose_without_paths
from ldct_bench.store.records import JobRecord

_DIVERGED = re.compile(r"FloatingPointError: training diverged at step \d+: lower [a-zN_., ]+")


def public_cause(cause: str) -> str:
    """Keep the engine's own words, or an exception's kind. Nothing tells whether its message holds a name or an ID."""
    kind, *message = re.split(r": | \((?=\w+: )", cause, maxsplit=1)
    return cause if not message or _DIVERGED.fullmatch(cause) else f"{kind} (the job's log has the message)"


def without_paths(job: JobRecord) -> JobRecord:
    """Replace the paths in the words of a job's method, which may quote its settings."""
    hidden = partial(prose_without_paths, known_paths=list(filter(is_path, leaves(job.settings))))
    words = {name: list(map(hidden, getattr(job.card, name))) for name in ("labels", "departures")}
    exhibits = {name: hidden(caption) for name, caption in job.exhibits.items()}
    return job.model_copy(update={"card": job.card.model_copy(update=words), "exhibits": exhibits})
