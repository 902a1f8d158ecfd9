import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from matplotlib.figure import Figure

from ldct_bench.reports import html_page
from ldct_bench.reports.content import Content
from ldct_bench.reports.images.pictures import mosaic
from ldct_bench.reports.layout import document, saving
from ldct_bench.reports.layout.style import drawing
from ldct_bench.reports.scores.charts import log_x, panels_of

pytestmark = [pytest.mark.usefixtures("real_figures"), pytest.mark.slow]


@pytest.fixture
def further_processes(monkeypatch):
    """Call it to have two further processes take all figures."""

    def start():
        monkeypatch.delenv("OMP_NUM_THREADS")
        monkeypatch.setattr(saving, "cores", lambda: 3)
        monkeypatch.setattr(saving.FigureSaver, "_take_waiting", lambda _: iter(()))

    return start


def saved_figures():
    with drawing(), saving.FigureSaver() as saver:
        chart, (axes,) = panels_of(1, 2)
        axes.plot([1, 1000], [2, 3])
        axes.set_title("$ 肝")
        log_x(axes)
        saver.add("chart", chart)
        noise_hu = np.random.default_rng(0).normal(size=(32, 32))
        saver.add("scans", mosaic([("Noise", noise_hu)], (-2, 2), 1, 0)[0])
        return saver.finish()


def test_further_processes_save_the_same_bytes_and_end(further_processes, monkeypatch, tmp_path):
    alone, children = saved_figures(), psutil.Process().children()
    further_processes()
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: pytest.fail("a process did not save its figure"))
    (tmp_path / "matplotlib.py").write_text("raise SystemExit('the current folder was searched')")
    monkeypatch.setattr(sys, "path", list(filter(None, sys.path)))
    monkeypatch.chdir(tmp_path)
    assert saved_figures() == alone
    assert set(psutil.Process().children()) <= set(children)


def test_no_figure_is_lost_if_a_process_cannot_start(further_processes, monkeypatch, tmp_path):
    alone = saved_figures()
    further_processes()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    assert saved_figures() == alone


def test_a_figure_that_cannot_be_drawn_raises_its_own_error(further_processes):
    further_processes()
    with drawing(), saving.FigureSaver() as saver:
        (faulty := Figure()).text(0, 0, r"$\nosuchsymbol$", parse_math=True)
        saver.add("faulty", faulty)
        with pytest.raises(ValueError, match="nosuchsymbol"):
            saver.finish()


def test_a_figure_that_does_not_fit_the_page_pushes_out_no_other(monkeypatch):
    sizes = {"first": 4, "large": 20, "last": 4}
    figures = [document.Figure(name, "", Path()) for name in sizes]
    saved = {name: saving.SavedFigure(b"", "x" * size, 1, 1) for name, size in sizes.items()}
    report = Content({}, document.Document("", "", [document.Section("s", "", figures)], ""), saved_figures=saved)
    monkeypatch.setattr(html_page, "FIGURE_BYTES", 10)
    assert list(html_page._figures(report)) == ["first", "last"]
