"""Saving a report's figures for print and for the page, on all cores.

matplotlib holds Python's lock while it draws, so each further core gets a process, which starts in this module.
multiprocessing would not do: without fork, it runs the user's script again.
"""

import base64
import io
import os
import pickle
import re
import subprocess
import sys
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryFile
from threading import Thread
from typing import IO, Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure as Drawing
from PIL import Image

from ldct_bench.core.memory import reuse_pages
from ldct_bench.core.threads import cores, stated_threads

from .theme import with_dark_style

PAGE_DPI = 240
MOST_PROCESSES = 16
"""One process makes the figures, and could not keep more of them busy."""


class SavedFigure(NamedTuple):
    """A figure for print, and for the page as SVG: raw deflate, then base64. Scans in it are lossless WebP."""

    pdf: bytes
    packed_svg: str
    width_px: int
    height_px: int


class _Task(NamedTuple):
    name: str
    drawing: Drawing | Path


@contextmanager
def styled(style: Mapping[Any, Any]) -> Iterator[None]:
    """Apply matplotlib's settings. A letter that the font lacks becomes a box, without a warning."""
    with matplotlib.rc_context(dict(style)), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _lossless_url(raster: io.BytesIO | Path) -> str:
    """Encode scans without loss, since a lossy codec denoises."""
    Image.open(raster).convert("RGB").save(webp := io.BytesIO(), "webp", lossless=True, method=2, quality=20)
    return f"data:image/webp;base64,{base64.b64encode(webp.getvalue()).decode()}"


def _packed(svg: str) -> str:
    return base64.b64encode(zlib.compress(svg.encode(), wbits=-15)).decode()


def _stored(pdf: Path) -> SavedFigure:
    """Take a PDF that a job stored, and wrap the PNG beside it as SVG."""
    with Image.open(png := pdf.with_suffix(".png")) as picture:
        width_px, height_px = picture.size
    size = f'width="{width_px}" height="{height_px}"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width_px} {height_px}">'
    return SavedFigure(
        pdf.read_bytes(), _packed(f'{svg}<image {size} href="{_lossless_url(png)}"/></svg>'), width_px, height_px
    )


def _page_svg(drawing: Drawing) -> str:
    """Draw a figure for the page. A scan keeps its own pixels, unless they are finer than `PAGE_DPI`."""
    for image in (image for axes in drawing.axes for image in axes.images):
        if image.get_size()[1] > image.axes.get_position().width * drawing.get_figwidth() * PAGE_DPI:
            image.set_interpolation("nearest")
    drawing.savefig(svg := io.BytesIO(), format="svg", dpi=PAGE_DPI, metadata={"Date": None})
    return re.sub(
        r'data:image/png;base64,([^"]+)',
        lambda png: _lossless_url(io.BytesIO(base64.b64decode(png[1].replace("&#10;", "")))),
        with_dark_style(svg.getvalue().decode()),
    )


def _saved(task: _Task) -> SavedFigure:
    if isinstance(drawing := task.drawing, Path):
        return _stored(drawing)
    if engine := drawing.get_layout_engine():  # `savefig` would lay it out anew for each format, and draw it twice
        engine.execute(drawing)
        drawing.set_layout_engine(None)
    drawing.savefig(pdf := io.BytesIO(), format="pdf", dpi=300, metadata={"CreationDate": None})
    width_px, height_px = (round(96 * inches) for inches in drawing.get_size_inches())
    return SavedFigure(pdf.getvalue(), _packed(_page_svg(drawing)), width_px, height_px)


def _unpickled(stream: IO[bytes]) -> Iterator[Any]:
    with suppress(EOFError):
        while True:
            yield pickle.load(stream)


def serve() -> None:
    """Read a style and then figures from the standard input, and write them saved to the standard output."""
    reuse_pages()
    messages = _unpickled(sys.stdin.buffer)
    with styled(next(messages)):
        for task in messages:
            pickle.dump((task.name, _saved(task)), sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # freeing the figures one by one would keep the command waiting


class FigureSaver:
    """Saves figures in the present style, while its caller makes the next ones. No process outlasts its block."""

    def __init__(self) -> None:
        self._style = {key: matplotlib.rcParams[key] for key in matplotlib.rcParams if key != "backend"}
        self._tasks, self._waiting = list[_Task](), SimpleQueue[_Task | None]()
        self._saved: dict[str, SavedFigure] = {}
        processes = min(stated_threads() or cores(), cores(), MOST_PROCESSES)
        self._feeders = [Thread(target=self._feed_a_process, daemon=True) for _ in range(processes - 1)]

    def __enter__(self) -> "FigureSaver":
        for feeder in self._feeders:
            feeder.start()
        return self

    def __exit__(self, *_: object) -> None:
        for _task in self._take_waiting():  # an error or an interrupt drops them
            pass
        self._end_processes()

    def add(self, name: str, drawing: Drawing | Path) -> None:
        """Queue a finished drawing, or a PDF that has a PNG beside it."""
        self._tasks.append(task := _Task(name, drawing))
        self._waiting.put(task)

    def finish(self) -> dict[str, SavedFigure]:
        """Take a share of the work, and return all figures by name.

        The figures of a process that failed are saved here too, so that an error is raised as it is on one core.
        """
        for task in self._take_waiting():
            self._saved[task.name] = _saved(task)
        self._end_processes()
        return {task.name: self._saved.get(task.name) or _saved(task) for task in self._tasks}

    def _take_waiting(self) -> Iterator[_Task]:
        with suppress(Empty):
            yield from iter(self._waiting.get_nowait, None)

    def _end_processes(self) -> None:
        for _ in self._feeders:
            self._waiting.put(None)
        for feeder in self._feeders:
            feeder.join()

    def _feed_a_process(self) -> None:
        """Hand waiting figures to a new process. A full pipe holds each back until the process is free."""
        if (task := self._waiting.get()) is None:
            return
        search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        environment = os.environ | {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-P", "-c", f"import {__name__} as saving; saving.serve()"]
        with suppress(OSError, pickle.UnpicklingError), TemporaryFile() as replies:
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=replies, stderr=subprocess.DEVNULL, env=environment
            ) as process:
                assert process.stdin is not None
                process.stdin.write(pickle.dumps(self._style))
                while task is not None:
                    process.stdin.write(pickle.dumps(task))
                    process.stdin.flush()
                    task = self._waiting.get()
            replies.seek(0)
            self._saved.update(_unpickled(replies))
