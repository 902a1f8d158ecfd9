"""Memory does not grow with the test set.

The command's resident size is no measure of that: its peak is the report's figures, and depends on the allocator, the
threads and the collector by more than a leak would add. So its live allocations are traced, in one thread.
"""

import gc
import tracemalloc

import pytest
from processes import config, tiny_pairs

import ldct_bench
from ldct_bench.core import threads
from ldct_bench.evaluation import score_table
from ldct_bench.reports import html_page
from ldct_bench.store import folder as run_folder
from ldct_bench.workflows.pipeline import jobs

FEW, MANY, SIDE_PX = 4, 40, 256
ONE_COPY_MB = (MANY - FEW) * SIDE_PX**2 * 4 / 1e6
"""The least that a leak adds: one image for each further slice."""
ALLOWED_MB = ONE_COPY_MB / 4
HOARDS = """
from ldct_bench import Denoiser, register

KEPT = []

@register("hoards")
class Hoards(Denoiser):
    slicewise = True

    def denoise(self, scan):
        KEPT.append(scan.hu)
        return scan.hu
"""


def peaks_mb(parent, slices, *, reports=True):
    """Of the command up to its scoring, in it and in its reports, and of each job's process."""
    tiny_pairs((folder := parent / str(slices)) / "data", slices, (SIDE_PX, SIDE_PX))
    (parent / "hoards.py").write_text(HOARDS)
    peaks, score_run = {}, jobs.score_on

    def close(phase):
        peaks[phase] = tracemalloc.get_traced_memory()[1] / 1e6
        gc.collect()
        tracemalloc.reset_peak()

    def scoring(*given):
        close("checks")
        score_run(*given)
        close("scores")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "cores", lambda: 1)
        patch.setattr(
            html_page, "PAGE_BYTES", 0
        )  # the viewer fills a fixed budget, which the few slices must reach too
        patch.setattr(html_page, "LEAST_VIEWER_BYTES", 800_000)
        patch.setattr(jobs, "score_on", scoring)
        if not reports:
            patch.setattr(jobs, "write_reports", lambda run, *_, **__: ldct_bench.Results(run.path))
        gc.collect()
        tracemalloc.start()
        try:
            file = config(folder, 'plugins = "../hoards.py"')
            results = ldct_bench.run("hoards", config=file, out=folder / "run", quiet=True)
            close("reports")
        finally:
            tracemalloc.stop()
    return peaks | results.costs.set_index("method").peak_memory_mb.to_dict()


@pytest.mark.usefixtures("own_registry", "real_processes", "simulated_run")  # which has imported all that a run needs
@pytest.mark.slow
def test_peak_memory_stays_flat_when_the_test_set_grows_tenfold_and_a_planted_leak_shows(tmp_path, monkeypatch):
    few, many = (peaks_mb(tmp_path, slices) for slices in (FEW, MANY))
    growth = {name: many[name] - few[name] for name in few}
    print(growth)
    assert growth.pop("hoards") > 2 * ALLOWED_MB, growth
    assert max(growth.values()) < ALLOWED_MB, growth

    kept = []
    for module, name in ((score_table, "read_array"), (run_folder, "read_output")):
        read = getattr(module, name)
        monkeypatch.setattr(module, name, lambda path, read=read: kept.append(read(path)) or kept[-1])
    for scores in tmp_path.glob(f"{MANY}/run/jobs/input.*/scores.csv"):
        scores.unlink()
    assert peaks_mb(tmp_path, MANY, reports=False)["scores"] - few["scores"] > 2 * ALLOWED_MB
