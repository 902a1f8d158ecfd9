"""Methods of one run or of several, on the test slices that those share."""

import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.names import canonical, counted
from ldct_bench.data.index import dose_label
from ldct_bench.data.io.images import pixel_hash
from ldct_bench.evaluation.summary import PLACE, Block, Method, Summary
from ldct_bench.metrics.optional import CNR, OPTIONAL, SFRC_NAMES
from ldct_bench.store.folder import read_array
from ldct_bench.store.records import INPUT


class Pick(NamedTuple):
    """A method, by its run's place among the runs and its key there."""

    run: int
    key: str

    @property
    def name(self) -> str:
        return f"{self.run + 1}/{self.key}"


def find_method(name: str, runs: Sequence[Summary]) -> Pick:
    """Find a method by `KEY`, or by `RUN/KEY` with a run's folder or its number from 1.

    A control is that of the first run which has it.
    """
    picks = [Pick(n, key) for n, run in enumerate(runs) for key in (*run.methods, *run.left_out)]
    matches = [pick for pick in picks if canonical(pick.key) == canonical(name)] or [
        pick
        for pick in picks
        if canonical(name) in map(canonical, (pick.name, f"{runs[pick.run].results.path.name}/{pick.key}"))
    ]
    if not matches:
        raise unknown("method in these runs", name, dict.fromkeys(pick.key for pick in picks))
    if matches[0].key == INPUT:
        return Pick(0, INPUT)
    if not (method := runs[matches[0].run].methods.get(matches[0].key)):
        raise UsageError(
            f"{name} failed or is unfinished in {runs[matches[0].run].results.path}: run it again, or leave it out"
        )
    if len(matches) > 1 and not method.card.control:
        raise UsageError(f"{name} is in {len(matches)} of the runs: write {' or '.join(pick.name for pick in matches)}")
    return matches[0]


def find_shown(name: str, runs: Sequence[Summary], shown: Collection[Pick]) -> Pick | None:
    """Find a method among `shown`, or return None if it is not among them.

    Names are as for `find_method`, but a key that only one of `shown` has needs no run.
    """
    alike = [pick for pick in shown if canonical(pick.key) == canonical(name)]
    pick = alike[0] if len(alike) == 1 else find_method(name, runs)
    return pick if pick in shown else None


def titles_of(runs: Sequence[Summary], names: Sequence[str], rename: Mapping[str, str]) -> dict[Pick, str]:
    """Return the titles of the named methods in the order given, or else of every method.

    The input comes first unless it is named.
    """
    picks = [find_method(name, runs) for name in names]
    if len(set(picks)) < len(picks):
        raise UsageError("--methods names a method twice: name each once")
    for n, run in enumerate(runs if not names else ()):
        picks += [
            find_method(key, runs) if method.card.control else Pick(n, key) for key, method in run.methods.items()
        ]
    if Pick(0, INPUT) not in picks:
        picks.insert(0, find_method(INPUT, runs))
    titles = {pick: runs[pick.run].methods[pick.key].card.title for pick in picks}
    counts = Counter(titles.values())
    titles = {pick: f"{title}, run {pick.run + 1}" if counts[title] > 1 else title for pick, title in titles.items()}
    for name, title in rename.items():
        if not (pick := find_shown(name, runs, titles)):
            raise UsageError(f"--rename names {name}, which is not among --methods: add it there, or leave it out")
        titles[pick] = title
    if twice := next((title for title, count in Counter(titles.values()).items() if count > 1), None):
        raise UsageError(f"two methods would be called {twice!r}: give one another name with --rename")
    return titles


def _by_pixels(run: Summary, dose: float | None) -> dict[tuple[str, str], int]:
    results = run.results
    return {
        (pixel_hash(results.reference_hu(number)), pixel_hash(read_array(results.folder.input(number)))): number
        for number, entry in run.tested.items()
        if entry.dose == dose
    }


def shared_pairs(first: Summary, other: Summary, doses: Sequence[float | None]) -> dict[int, int]:
    """Map the first run's test pairs to the other's numbers. Pixels decide, since names may differ or deceive."""
    numbers: dict[int, int] = {}
    for dose in doses:
        ours, theirs = _by_pixels(first, dose), _by_pixels(other, dose)
        if ours.keys() != theirs.keys():
            references = len({key[0] for key in ours} & {key[0] for key in theirs})
            shared = len(ours.keys() & theirs.keys())
            noise = f" ({references} have the same reference and another low dose)" if references > shared == 0 else ""
            raise UsageError(
                f"{first.results.path} and {other.results.path} do not share their test slices: at "
                f"{dose_label(dose)} they "
                f"test {len(ours)} and {len(theirs)}, of which {shared} are the same{noise}. Score both on one "
                "test set with "
                "`ldct-bench evaluate`"
            )
        numbers |= {number: theirs[key] for key, number in ours.items()}
    return numbers


def report_command(run: Path, *flags: str) -> str:
    """Write the command that scores a run, for a message."""
    return f"`{shlex.join(['ldct-bench', 'report', str(run), *flags])}`"


def _block_of(run: Summary, like: Block, metrics: Sequence[str]) -> Block:
    path = run.results.path
    if not (block := next((b for b in run.blocks if (b.family, b.dose) == (like.family, like.dose)), None)):
        raise UsageError(
            f"{path} is not scored under {like.protocol}: run {report_command(path, '--protocol', like.protocol)}"
        )
    for metric in metrics:
        if metric not in block.metrics:
            plugin = () if metric in (*OPTIONAL, *SFRC_NAMES) else ("--plugin", "FILE")
            flags = ("--cnr", "SIGNAL,BACKGROUND") if metric == CNR else ("--metrics", metric, *plugin)
            raise UsageError(
                f"{path} has no scores by {metric!r}, only by {', '.join(block.metrics)}: add them with "
                f"{report_command(path, *flags)}"
            )
        if (block.metrics[metric].source, block.metrics[metric].title) != (
            like.metrics[metric].source,
            like.metrics[metric].title,
        ):
            raise UsageError(
                f"{path} has another definition of {metric} than the first run: score both alike with "
                "`ldct-bench report`"
            )
    return block


@dataclass(frozen=True)
class Selection:
    """Slices have the first run's names and numbers.

    Attributes:
        runs: By place, those that give a method, each with the chosen methods alone and under their new titles.
        pairs: By run, its own number for each of the first run's test pairs.
        blocks: One for each dose. Their keys are the picks' names.
        hidden: How many methods the runs have scored beside these and the controls.
    """

    runs: Mapping[int, Summary]
    picks: Sequence[Pick]
    pairs: Mapping[int, Mapping[int, int]]
    blocks: Sequence[Block]
    hidden: int

    def method(self, pick: Pick) -> Method:
        return self.runs[pick.run].methods[pick.key]

    def without(self, pick: Pick) -> "Selection":
        if not (picks := [other for other in self.picks if other != pick]):
            raise UsageError("that leaves nothing to show: name a method")
        return replace(
            self, picks=picks, blocks=[replace(b, rows=b.rows[b.rows["key"] != pick.name]) for b in self.blocks]
        )

    @property
    def not_shown(self) -> list[str]:
        """A sentence, since choosing by the test scores flatters those that stay."""
        verb = "was scored on these slices and is" if self.hidden == 1 else "were scored on these slices and are"
        return [f"{counted(self.hidden, 'other method')} {verb} not shown."] if self.hidden else []

    @classmethod
    def of(
        cls, runs: Sequence[Summary], titles: Mapping[Pick, str], like: Sequence[Block], metrics: Sequence[str]
    ) -> "Selection":
        """Select the methods in `titles` from the runs, in blocks that match `like`, which are the first run's."""
        first, doses = runs[0], [block.dose for block in like]
        pairs = {
            n: shared_pairs(first, run, doses) if n else {number: number for number in first.tested}
            for n, run in enumerate(runs)
        }
        blocks = []
        for block in like:
            parts = []
            for n, run in enumerate(runs):
                rows = _block_of(run, block, metrics).rows
                rows = rows[
                    rows["key"].isin([pick.key for pick in titles if pick.run == n]) & rows["metric"].isin(metrics)
                ]
                if n:
                    places = {
                        run.tested[other_number].place: first.tested[number].place
                        for number, other_number in pairs[n].items()
                    }
                    ours = [places[place] for place in rows[PLACE].itertuples(index=False, name=None)]
                    rows = rows.assign(**{column: [place[at] for place in ours] for at, column in enumerate(PLACE)})
                    if "cnr" in metrics and any(
                        run.results.scoring.regions_of(other_number) != first.results.scoring.regions_of(number)
                        for number, other_number in pairs[n].items()
                    ):
                        raise UsageError(
                            f"{run.results.path} has other regions than the first run: give both one --rois and --masks"
                        )
                parts += [rows.assign(key=f"{n + 1}/" + rows["key"])] if len(rows) else []
            blocks.append(
                replace(block, rows=pd.concat(parts), metrics={name: block.metrics[name] for name in metrics})
            )
        chosen = {
            n: Summary(runs[n].results, {pick.key: title for pick, title in titles.items() if pick.run == n})
            for n in sorted({pick.run for pick in titles})
        }
        others = [
            Pick(n, key) for n, run in enumerate(runs) for key, method in run.methods.items() if not method.card.control
        ]
        return cls(chosen, list(titles), pairs, blocks, len(set(others) - set(titles)))
