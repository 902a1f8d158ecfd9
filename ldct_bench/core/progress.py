"""Progress with time left, on standard error: live bars in a terminal, and a line now and then in a log."""

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, NamedTuple, Self

from ldct_bench.core.files import write_status

if TYPE_CHECKING:
    from rich.progress import TaskID

LOG_EVERY_S = 20.0
WARNINGS_SHOWN = 20


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60} h {minutes % 60} min" if minutes >= 60 else f"{minutes}:{rest:02d}"


def duration(seconds: float) -> str:
    """Format a time as roughly as an estimate deserves."""
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(1, seconds):.0f} s"


class _Row(NamedTuple):
    """A bar, and the time and the count at which it appeared."""

    bar: "TaskID"
    since: float
    first: int


class Display:
    def __init__(self, quiet: bool = False) -> None:
        from rich.console import Console  # a job's process shows nothing, and starts sooner without it
        from rich.progress import BarColumn, Progress, TextColumn

        self.quiet = quiet
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
        columns = (TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[left]}"))
        live = self._console.is_terminal and not quiet
        self._bars = Progress(*columns, console=self._console, transient=True, disable=not live, refresh_per_second=2)
        self._rows: dict[str, _Row] = {}
        self._logged = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    def warn(self, warnings: Sequence[str]) -> None:
        for warning in warnings[:WARNINGS_SHOWN]:
            self.say(f"note: {warning}")
        if len(warnings) > WARNINGS_SHOWN:
            self.say(f"note: and {len(warnings) - WARNINGS_SHOWN} more, which `ldct-bench data` lists")

    def step(self, phase: str, done: int, total: int) -> None:
        self.show({phase: (done, total)})

    def show(self, phases: Mapping[str, tuple[int, int]]) -> None:
        """Show a bar for each phase, with how much of it is done, and of how much. All others go."""
        now, texts = time.monotonic(), []
        for phase in self._rows.keys() - phases.keys():
            self._bars.remove_task(self._rows.pop(phase).bar)
        for phase, (done, total) in phases.items():
            if phase not in self._rows:
                self._rows[phase] = _Row(self._bars.add_task(phase, left=""), now, done)
            bar, since, first = self._rows[phase]
            left = f"{done}/{total}"
            if done > first:
                left += f", {_clock((now - since) / (done - first) * (total - done))} left"
                texts.append(f"{phase} {left}")
            self._bars.update(bar, completed=done, total=total, left=left)
        if self._bars.disable and texts and now > self._logged + LOG_EVERY_S:
            self._logged = now
            self.say("; ".join(texts))


class ProgressFile:
    """Tells whoever looks, a few times a second, how far the job is."""

    def __init__(self, path: Path) -> None:
        self._path, self._last = path, ("", 0.0)

    def __call__(self, phase: str, done: int, total: int) -> None:
        if phase != self._last[0] or time.monotonic() > self._last[1] + 0.5:
            self._last = (phase, time.monotonic())
            write_status(self._path, [phase, done, total])


class PhaseProgress(NamedTuple):
    """What a process is doing, how much of that is done, and of how much."""

    phase: str
    done: int
    total: int


def read_progress(path: Path) -> PhaseProgress | None:
    try:
        phase, done, total = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return PhaseProgress(phase, done, total)


def progress_of(title: str, path: Path) -> tuple[str, tuple[int, int]]:
    """Return a process's entry for `Display.show`."""
    phase, done, total = read_progress(path) or ("starting", 0, 1)
    return f"{title}: {phase}", (done, total)
