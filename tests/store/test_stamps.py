"""Whatever happens to a run folder, a command shows the table of a fresh run, or refuses."""

import os
import shutil
from contextlib import suppress
from itertools import count, product
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from conftest import forgetting_plugins
from processes import config
from safetensors.numpy import save_file

import ldct_bench
from ldct_bench import Results, UsageError
from ldct_bench.workflows.pipeline import jobs

pytestmark = [pytest.mark.usefixtures("own_registry"), pytest.mark.slow]
PLUGIN = """
import os, signal
from pathlib import Path
import numpy as np
from safetensors.numpy import load_file
from scipy.ndimage import gaussian_filter
from helper import FITTED_PX
from ldct_bench import Denoiser, Metric, register

HERE = Path(__file__).parent

@register("mine")
class Mine(Denoiser):
    slicewise = True

    def fit(self, train, validation):
        self.sigma_px = FITTED_PX + 0.05 * self.context.seed

    def denoise(self, scan):
        if (HERE / "fuse").exists() and os.getpid() != TEST_PROCESS and list(HERE.glob("run/jobs/mine*/outputs/*")):
            (HERE / "fuse").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return gaussian_filter(scan.hu, (0, self.sigma_px, self.sigma_px)) + load_file(HERE / "side.safetensors")["hu"]

@register("scaled")
class Scaled(Metric):
    higher_is_better = False

    def score(self, reference_hu, test_hu, window_hu):
        return np.load(HERE / "gain.npy") * abs(test_hu - reference_hu).mean()
"""


def write_code(folder, state):
    """`state` says which of two versions the helper, the method's side file and the metric's file have."""
    helper, side, gain = state
    (folder / "helper.py").write_text(f"FITTED_PX = {('0.5', '0.75')[helper]}")
    save_file({"hu": np.full(1, 4 * side, np.float32)}, folder / "side.safetensors")
    np.save(folder / "gain.npy", 1 + gain)


def run_in(folder, state=None):
    if not (folder / "run.toml").exists():
        folder.mkdir(exist_ok=True)
        (folder / "mine.py").write_text(f"TEST_PROCESS = {os.getpid()}\n{PLUGIN}")
        config(folder, 'plugins = "mine.py"\nmethods = "mine"\nseeds = 2\nmetrics = "scaled"')
    if state:
        write_code(folder, state)
    return ldct_bench.run(config=folder / "run.toml", out=folder / "run", quiet=True)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    runs = {}
    for version in product((0, 1), (0, 1)):
        with forgetting_plugins():
            runs[version] = run_in(tmp_path_factory.mktemp("fresh"), (*version, 0))
    return lambda *version: runs[version]


def scores_of(results, job):
    return results.scores.query("method == @job.method and seed == @job.seed").reset_index(drop=True)


def assert_as_fresh(results, made_by, fresh, state=None):
    """Each job's rows are those of a fresh run of the code that `made_by` was fitted with, or of that of `state`."""
    versions = [state[:2]] if state else [(helper, side) for helper in (0, 1) for side in (0, 1)]
    done, gains = [job for job in results.jobs if job.status == "done"], set()
    assert set(zip(results.scores.method, results.scores.seed, strict=True)) == {(job.method, job.seed) for job in done}
    for job in done:
        (fit,) = (fit for fit in made_by.jobs if fit.name == job.name)
        twins = (fresh(*version) for version in versions)
        twin = next(run for run in twins if any(fit.validation_psnr == other.validation_psnr for other in run.jobs))
        ours, theirs = scores_of(results, job), scores_of(twin, job)
        is_added = ours.metric == "scaled"
        pd.testing.assert_series_equal(ours.value[~is_added], theirs.value[theirs.metric != "scaled"])
        gains |= set((ours.value / theirs.value)[is_added].round(6))
    assert gains <= {1 + state[2]} if state else len(gains) <= 1


def cut(file, rng):
    content = file.read_bytes()
    ends = [0, rng.integers(len(content) or 1), content.rfind(b"\n", 0, int(rng.integers(len(content) or 1))) + 1]
    file.unlink() if rng.random() < 0.25 else file.write_bytes(content[: rng.choice(ends)])


@pytest.mark.parametrize("seed", range(int(os.environ.get("LDCT_TEST_SEQUENCES", 3))))
def test_after_any_edits_kills_replaced_weights_and_cut_files_a_table_is_right_or_refused(seed, fresh, tmp_path):
    rng, state, run = np.random.default_rng(seed), [0, 0, 0], tmp_path / "run"
    run_in(tmp_path, state)

    def edit():
        state[rng.integers(3)] ^= 1
        write_code(tmp_path, state)

    def interrupt():
        """Stop a run of edited code just before one of its files gets its name."""
        edit()
        last, calls, rename = rng.integers(3, 30), count(), Path.replace

        def interrupted(source, target):
            if next(calls) == last:
                raise KeyboardInterrupt
            return rename(source, target)

        with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt, UsageError):
            patch.setattr(Path, "replace", interrupted)
            run_in(tmp_path)

    def kill_a_job():
        edit()
        (tmp_path / "fuse").touch()
        with suppress(UsageError):
            run_in(tmp_path)
        (tmp_path / "fuse").unlink(missing_ok=True)

    def replace_weights():
        other = fresh(1 - state[0], state[1]).path / "jobs/mine.fold0.seed0/weights.safetensors"
        for folder in run.glob(f"jobs/mine.*.seed{rng.integers(2)}"):
            shutil.copy(other, folder)

    def cut_a_file():
        """The run's and the jobs' own records are left, since every command refuses a folder with a damaged one."""
        kinds = ["*.csv", "stamps/*", "images/*", "report/index.html", "jobs/*/*.safetensors", "jobs/*/outputs/*"]
        kinds += ["jobs/*/**/*.csv", "jobs/*/stamps/**/*.json", "jobs/*/dependencies.json"]
        if files := sorted(run.glob(str(rng.choice(kinds)))):
            cut(files[rng.integers(len(files))], rng)

    def paper():
        ldct_bench.paper(run, out=tmp_path / f"paper{step}")
        return Results(run)

    def evaluate():
        options = {"plugins": tmp_path / "mine.py", "unseen_only": True, "dataset": {"slice_axis": 0}}
        return ldct_bench.evaluate(
            run, data=tmp_path / "data", out=tmp_path / f"evaluation{step}", metrics="scaled", quiet=True, **options
        )

    readers = [paper, evaluate, lambda: ldct_bench.report(run, plugins=tmp_path / "mine.py", quiet=True)]
    for step in range(10):
        for harm in rng.choice([edit, interrupt, kill_a_job, replace_weights, cut_a_file, cut_a_file], 2):
            harm()
        for reader in (lambda: Results(run), rng.choice(readers)):
            with suppress(UsageError):
                results = reader()
                assert_as_fresh(results, Results(run), fresh)
        if step % 3 == 0:
            results = run_in(tmp_path)
            assert [job.status for job in results.jobs] == ["done"] * 4
            assert_as_fresh(results, results, fresh, state)
            if step == 9:  # a reader that refused everything would pass all of the above
                for reader in readers:
                    assert_as_fresh(reader(), results, fresh, state)
            assert (run / "report/index.html").read_bytes().rstrip().endswith(b"</html>")


def test_paper_refuses_the_score_of_a_model_that_was_replaced_before_its_scoring(fresh, tmp_path, cli):
    run_in(tmp_path, (0, 0, 0))
    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(jobs, "score_on", Mock(side_effect=KeyboardInterrupt))
        run_in(tmp_path, (1, 0, 0))
    outcome = cli("paper", tmp_path / "run", "--out", tmp_path / "paper")
    assert (outcome.status, "is out of date" in outcome.err, "`ldct-bench report " in outcome.err) == (2, True, True)
    results = ldct_bench.report(tmp_path / "run", plugins=tmp_path / "mine.py", quiet=True)
    assert_as_fresh(results, results, fresh, (1, 0, 0))


@pytest.mark.parametrize("share", [0, 0.6])
def test_tables_that_are_cut_short_are_refused_and_report_makes_them_whole(share, simulated_run, run_copy, cli):
    for file in (run_copy / "scores.csv", run_copy / "jobs/redcnn.fold0.seed1/scores.csv"):
        lines = file.read_bytes().splitlines(keepends=True)
        file.write_bytes(b"".join(lines[: int(share * len(lines))]))
    outcome = cli("paper", run_copy, "--out", run_copy / "paper")
    assert (outcome.status, "scores.csv is missing, cut short" in outcome.err) == (2, True)
    pd.testing.assert_frame_equal(ldct_bench.report(run_copy, quiet=True).scores, simulated_run.scores)


def test_running_again_makes_what_is_missing_and_fits_nothing_that_is_whole(tmp_path):
    first = run_in(tmp_path, (0, 0, 0))
    scores, weights = first.scores, (first.path / "jobs/mine.fold0.seed0/weights.safetensors").stat()
    lost = [first.path / "report/index.html"]
    for files in (
        lost,
        [*first.path.glob("jobs/mine.*seed0/outputs/*")][:1],
        [first.folder.input(first.data.tested[0])],
    ):
        files[0].unlink()
        pd.testing.assert_frame_equal(run_in(tmp_path).scores, scores)
        assert files[0].exists()
    assert (first.path / "jobs/mine.fold0.seed0/weights.safetensors").stat().st_mtime_ns == weights.st_mtime_ns


def test_replaced_weights_are_refused_by_every_reader(run_copy, tmp_path):
    shutil.copy(run_copy / "jobs/redcnn.fold0.seed1/weights.safetensors", run_copy / "jobs/redcnn.fold0.seed0")
    for read in (
        lambda: ldct_bench.load(run_copy, "redcnn"),
        lambda: ldct_bench.export(run_copy, "redcnn", tmp_path / "w.safetensors"),
        lambda: ldct_bench.evaluate(run_copy, data="simulated", out=tmp_path / "evaluation"),
        lambda: ldct_bench.run(continue_from=run_copy, out=tmp_path / "continued"),
    ):
        with pytest.raises(UsageError, match="not the file that the run wrote"):
            read()
