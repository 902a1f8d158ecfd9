"""The engine lets no impossible image through."""

import json
import shutil

import numpy as np
import pytest
from processes import config
from scans import low_and_full, save_array

import ldct_bench
from ldct_bench import Denoiser, Results, Scan
from ldct_bench.denoisers.outputs import OutputError, checked_denoise
from ldct_bench.evaluation.summary import Summary
from ldct_bench.store.outputs import exact, read_output, write_output

EXPLODES = """
import numpy as np
from ldct_bench import Denoiser, register

@register("explodes")
class Explodes(Denoiser):
    slicewise = True

    def denoise(self, scan):
        return np.where(scan.hu > 1500, 100 * scan.hu, scan.hu)
"""


@pytest.mark.parametrize(
    ("hu", "message"),
    [(2700, None), (2701, "2,701 HU"), (-3001, "-3,001 HU"), (np.inf, "NaN or infinite"), (1e300, "NaN")],
)
def test_an_output_may_leave_its_inputs_range_by_2000_hu(hu, message):
    class Spike(Denoiser):
        slicewise = True

        def denoise(self, scan):
            output = scan.hu.astype(np.float64)
            output[1, 0, 0] = hu
            return output

    scan = Scan(np.array([[[3000, -1000]], [[700, -1000]]]))
    if message is None:
        assert checked_denoise(Spike(), scan)[1, 0, 0] == hu
    else:
        with pytest.raises(OutputError, match=f"on second, denoise returned {message}"):
            checked_denoise(Spike(), scan, ["first", "second"])


@pytest.mark.usefixtures("own_registry")
def test_impossible_hu_fail_the_job_the_check_and_denoise_and_nothing_is_written(tmp_path, cli):
    (plugin := tmp_path / "explodes.py").write_text(EXPLODES)
    file = config(tmp_path, 'plugins = "explodes.py"')
    for side in ("low", "full"):
        stack = np.load(path := tmp_path / f"data/{side}/patient3.npy")
        stack[1, 20:24, 20:24] += 2000
        np.save(path, stack)
    assert cli("run", "--config", file, "--out", tmp_path / "run", "--methods", "explodes").status == 1
    results = Results(tmp_path / "run")
    assert "on subject-03, slice 1, unstated dose, denoise returned" in results.failed[0].cause
    assert set(results.scores.method) == {"input", "gaussian"}

    checked = cli("plugin", "check", plugin)
    assert (checked.status, "impossible HU: on metal" in checked.out) == (1, True)

    save_array(tmp_path / "scans/a.npy", low_and_full(0)[0])
    save_array(tmp_path / "scans/b.npy", stack[1])
    outcome = cli("denoise", tmp_path / "scans", tmp_path / "new/out", "--method", "explodes", "--plugin", plugin)
    assert (outcome.status, len(outcome.err.splitlines()), "b.npy" in outcome.err) == (1, 1, True)
    assert not (tmp_path / "new").exists()


def test_a_job_of_format_1_with_impossible_hu_keeps_its_scores_and_loses_its_rank(run_copy):
    results = Results(run_copy)
    job = results.folder.job(next(job for job in results.jobs if job.name == "redcnn.fold0.seed1"))
    record = json.loads((job.path / "job.json").read_bytes())
    del record["outputs_checked"], record["format_version"]
    shutil.rmtree(job.path / "stamps")
    (job.path / "job.json").write_text(json.dumps(record))
    write_output(output := job.output(results.data.tested[3]), exact(read_output(output) * 1e5))
    again = ldct_bench.report(run_copy, quiet=True)
    assert set(again.scores.query("method == 'redcnn'").seed) == {0, 1}
    assert Summary(again).methods["redcnn"].marks == ["compact", "only 1 of 2 seeds"]
    assert "seed 1) is not ranked: on S02" in (run_copy / "report/report.tex").read_text()
