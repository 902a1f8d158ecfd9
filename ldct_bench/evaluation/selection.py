"""Methods of one run or of several, on the test slices that those share."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.masks import WHOLE
from ldct_bench.core.names import canonical
from ldct_bench.core.system import command_line
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation import same_slices
from ldct_bench.evaluation.summary import PLACE, Block, Method, Summary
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


def find_ours(names: Sequence[str], runs: Sequence[Summary], shown: Collection[Pick]) -> list[Pick]:
    """Find the author's methods among `shown`. A method's name stands for its variants too."""
    ours = []
    for name in names:
        named_so = [pick for pick in shown if canonical(pick.key) == canonical(name)]
        variants = [pick for pick in shown if canonical(_without_variant(runs, pick)) == canonical(name)]
        if variants and not named_so:
            ours += variants
        elif named := find_shown(name, runs, shown):
            ours += [named, *(pick for pick in shown if (pick.run, _without_variant(runs, pick)) == named)]
        else:
            raise UsageError(f"--ours names {name}, which is not among --methods: add it there, or leave it out")
    return list(dict.fromkeys(ours))


def _without_variant(runs: Sequence[Summary], pick: Pick) -> str:
    return runs[pick.run].methods[pick.key].jobs[0].method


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


def shared_pairs(first: Summary, other: Summary, doses: Sequence[float | None]) -> dict[int, int]:
    """Map the first run's test pairs to the other's numbers. Pixels decide, since names may differ or deceive."""
    numbers: dict[int, int] = {}
    for dose in doses:
        ours, theirs = (
            {number: pair for number, pair in same_slices.tested_pairs(run.results).items() if pair.entry.dose == dose}
            for run in (first, other)
        )
        same = same_slices.matched(ours, theirs)
        if differences := same_slices.differences_both_ways(ours, theirs, same):
            raise UsageError(
                f"{first.results.path} and {other.results.path} do not share their test slices: at {dose_label(dose)} "
                f"they test {len(ours)} and {len(theirs)}, of which {len(same)} are the same. The second has "
                f"{differences}. Score both on one test set with `ldct-bench evaluate`"
            )
        numbers |= same
    return numbers


def command_on(command: str, run: Path, *flags: str) -> str:
    """Write a command on a run, for a message."""
    return f"`{command_line('ldct-bench', command, run, *flags)}`"


def report_command(run: Path, *flags: str) -> str:
    """Write the command that scores a run, for a message."""
    return command_on("report", run, *flags)


def has_dose(block: Block, text: str) -> bool:
    """Tell whether a block is at the dose that is written as `0.25` or `25%`."""
    try:
        return f"{float(text[:-1]) / 100 if text.endswith('%') else float(text):g}" == f"{block.dose or 0:g}" != "0"
    except ValueError:
        return False


@dataclass(frozen=True, eq=False)
class Selection:
    """The methods of a table, on one data set. Slices have the first run's names and numbers.

    Attributes:
        runs: With all their methods, under their own titles.
        blocks: The first run's scores of whole slices, at each dose that is shown.
        titles: Of the methods that are shown, in order.
        pairs: By run, its own number for each of the first run's test pairs.
    """

    runs: Sequence[Summary]
    blocks: Sequence[Block]
    titles: Mapping[Pick, str]
    pairs: Sequence[Mapping[int, int]]
    _joined: dict[tuple[Block, str], Block] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, runs: Sequence[Summary], blocks: Sequence[Block], titles: Mapping[Pick, str]) -> "Selection":
        """Select from runs that test the same slices at the blocks' doses, and refuse others."""
        first, doses = runs[0], [block.dose for block in blocks]
        pairs = [{number: number for number in first.tested}, *(shared_pairs(first, run, doses) for run in runs[1:])]
        return cls(runs, blocks, titles, pairs)

    @property
    def picks(self) -> list[Pick]:
        return list(self.titles)

    def method(self, pick: Pick) -> Method:
        return self.runs[pick.run].methods[pick.key]

    @property
    def dataset(self) -> str:
        """The data set's name."""
        index = self.runs[0].results.data.index
        return index.selected or index.dataset

    @cached_property
    def picks_by_run(self) -> dict[int, list[Pick]]:
        """The runs that give a method, by place. All runs have the same input, so it goes with the first of these."""
        places = sorted({pick.run for pick in self.titles if pick.key != INPUT}) or [0]
        return {
            n: [pick for pick in self.titles if (places[0] if pick.key == INPUT else pick.run) == n] for n in places
        }

    @property
    def hidden(self) -> int:
        """How many methods the runs have scored beside these and the controls."""
        return sum(
            not method.card.control and Pick(n, key) not in self.titles
            for n, run in enumerate(self.runs)
            for key, method in run.methods.items()
        )

    def block_of(self, n: int, like: Block) -> Block:
        """Return the block of the run at place `n` that has the protocol, dose and region of the first run's `like`."""
        run, path = self.runs[n], self.runs[n].results.path
        alike = [b for b in (*run.blocks, *run.region_blocks) if (b.family, b.dose) == (like.family, like.dose)]
        if not alike:
            raise UsageError(
                f"{path} is not scored under {like.protocol}: run {report_command(path, '--protocol', like.protocol)}"
            )
        if like.region != WHOLE:
            self.check_regions(n)
        return next(block for block in alike if block.region == like.region)

    def check_regions(self, n: int) -> None:
        """Refuse the run at place `n` unless it has the first run's regions and masks."""
        first, other = self.runs[0].results, self.runs[n].results
        pairs = self.pairs[n].items()
        if any(first.scoring.regions_of(ours) != other.scoring.regions_of(theirs) for ours, theirs in pairs):
            raise UsageError(f"{other.path} has other regions than the first run: give both one --rois and --masks")

    def _rows(self, n: int, like: Block, metric: str) -> pd.DataFrame:
        """Return one run's scores under the first run's names for the slices, less those that its report leaves out."""
        block, picks = self.block_of(n, like), {pick.key: pick.name for pick in self.picks_by_run[n]}
        rows = block.rows[block.rows["key"].isin(picks) & (block.rows["metric"] == metric)]
        places = pd.MultiIndex.from_frame(rows[PLACE])
        rows = rows.assign(
            key=rows["key"].map(picks), value=rows["value"].where(places.isin(block.shared[metric].index))
        )
        first, other = self.runs[0].tested, self.runs[n].tested
        renamed = {other[theirs].place: first[ours].place for ours, theirs in self.pairs[n].items()}
        return rows.assign(**{column: [renamed[place][at] for place in places] for at, column in enumerate(PLACE)})

    def joined(self, like: Block, metric: str) -> Block:
        """Return the shown methods' scores by one metric, as a block whose keys are the picks' names."""
        if (like, metric) not in self._joined:
            cards = [self.block_of(n, like).metrics[metric] for n in self.picks_by_run]
            if len({(card.source, card.title) for card in cards}) > 1:
                raise UsageError(
                    f"the runs have different definitions of {metric}: score them alike with `ldct-bench report`"
                )
            rows = pd.concat([self._rows(n, like, metric) for n in self.picks_by_run])
            self._joined[like, metric] = replace(like, rows=rows, metrics={metric: cards[0]})
        return self._joined[like, metric]
