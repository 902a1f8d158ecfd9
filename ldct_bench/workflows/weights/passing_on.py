"""The header of weights that are meant to be passed on: it holds no path, and confirms no private patient's ID."""

import re
from pathlib import PurePath

from ldct_bench import registry
from ldct_bench.core.progress import Display
from ldct_bench.core.settings import flattened
from ldct_bench.data.identity import public_hash
from ldct_bench.data.seen import PRIVATE_SUBJECTS, as_public, plain_hashes, to_pass_on
from ldct_bench.denoisers.denoiser import State
from ldct_bench.store import private_paths
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.migrations import stored_settings
from ldct_bench.store.records import DataRecord, JobRecord
from ldct_bench.store.weights import FitSummary, WeightsRecord, read_weights


def _marked_by_its_run(seen: list[str], job: JobRecord, data: DataRecord) -> list[str]:
    """Mark the hashes that the run folder knows to be public. Earlier versions did not mark any."""
    names = map(public_hash, data.index.subjects) if data.index.public else ()
    entries = {*seen, *as_public({*data.digests, *names}.intersection(seen))}
    if data.index.public and data.seen and plain_hashes(seen) <= set(data.seen[job.fold]):
        entries.discard(PRIVATE_SUBJECTS)
    return sorted(entries)


def weights_of_job(folder: RunFolder, job: JobRecord, data: DataRecord) -> tuple[WeightsRecord, State]:
    """Read a job's weights, and add to their header what only their run knows."""
    header, state = read_weights(folder.weights(job))
    header.summary = FitSummary.of(job, data.index.title)
    header.seen = _marked_by_its_run(header.seen, job, data)
    return header, state


def _paths_in(header: WeightsRecord) -> set[str]:
    """Return the values that look like paths, and those that a built-in method declares as such."""
    values = [header.settings, header.attributes]
    kind = registry.find_method(header.method)
    if kind and registry.is_built_in(kind) and header.is_built_in and header.settings:
        declared = kind.configure(stored_settings(kind, header.settings, header.format_version)).model_dump()
        stored = flattened(header.settings)
        values.append({key: PurePath(stored[key]) for key, v in flattened(declared).items() if isinstance(v, PurePath)})
    return {str(leaf) for leaf in private_paths.leaves(values) if private_paths.is_path(leaf)}


def _variant_without(paths: set[str], variant: str) -> str:
    """Take paths out of a variant's name.

    An earlier version named a sweep's methods after their paths, with `_` for all but letters and digits.
    """
    for spelled in sorted((re.sub(r"[^a-z0-9]+", "_", path.lower()) for path in paths), key=len, reverse=True):
        variant = re.sub(rf"(?<=[-x]){spelled}(?=[-x]|$)", "path", variant)
    return variant


def header_to_pass_on(header: WeightsRecord, display: Display) -> WeightsRecord:
    paths = _paths_in(header)
    variant = _variant_without(paths, header.variant)

    def without_paths(text: str) -> str:
        return private_paths.prose_without_paths(text.replace(header.variant, variant), paths)

    passed_on = header.model_copy(
        update={
            "variant": variant,
            "settings": private_paths.withheld(header.settings, paths),
            "attributes": private_paths.withheld(header.attributes),
            "seen": to_pass_on(header.seen),
        }
    )
    if header.summary:
        passed_on.summary = FitSummary(**private_paths.mapped_texts(header.summary.model_dump(), without_paths))
    values = flattened(passed_on.settings) | passed_on.attributes
    if keys := [key for key, value in values.items() if private_paths.holds_placeholder(value)]:
        display.say(
            f"The file leaves out the paths in {', '.join(keys)}. They are kept on this machine; a receiver's come "
            "from their own config or plugin."
        )
    return passed_on
