"""No method turns a possible scan into an impossible one, and the engine lets no impossible image through."""

import json

import numpy as np
import pytest
import torch
from processes import config
from scans import low_and_full, pairs, save_array

import ldct_bench
from ldct_bench import Denoiser, Results, Scan, registry
from ldct_bench.denoisers.outputs import OutputError, checked_denoise
from ldct_bench.evaluation.summary import Summary
from ldct_bench.imaging.toy_scans import hard_scans
from ldct_bench.methods.qae import QAE, Quadratic

EXPLODES = """
import numpy as np
from ldct_bench import Denoiser, register

@register("explodes")
class Explodes(Denoiser):
    slicewise = True

    def denoise(self, scan):
        return np.where(scan.hu > 1500, 100 * scan.hu, scan.hu)
"""


def trained(kind, steps):
    method = kind(kind.configure(kind.preset("quick"), {"training": {"steps": steps, "batch": 4}} if steps else {}))
    method.fit(pairs(range(3), noise_hu=30), pairs([3], noise_hu=30))
    return method


@pytest.mark.parametrize("kind", registry.methods(), ids=lambda kind: kind.name)
def test_a_trained_method_keeps_bone_metal_sharp_kernels_and_air_possible(kind):
    if fix := registry.missing_requirement(kind):
        pytest.skip(fix)
    method = trained(kind, 80 * hasattr(kind.configure(), "training"))
    (pair,) = pairs([4], noise_hu=30)
    assert (method.denoise(pair.low) - pair.low.hu).std() > 2 or kind.name in ("input", "noise2sim")
    for name, scan in hard_scans().items():
        change_hu = np.abs(checked_denoise(method, scan) - scan.hu).max()
        assert change_hu < 600 or kind.name in ("gaussian", "mbir-tv"), name  # these flatten thin, bright edges


@pytest.mark.parametrize("name", ["cncl", "ecdaw-net", "edcnn", "wavresnet", "tld-cdl", "qae"])
def test_the_error_at_an_edge_does_not_grow_with_the_metal(name):
    method, (pair,) = trained(registry.method(name), 10), pairs([4], noise_hu=30)
    changes_hu = []
    for metal_hu in (1200, 3071):
        hu = pair.low.hu.copy()
        hu[0, 20:30, 20:30] = metal_hu
        changes_hu.append(method.denoise(Scan(hu)) - hu)
    assert np.abs(changes_hu[0]).max() > 1
    np.testing.assert_allclose(*changes_hu, atol=0.01)
    assert any("sees HU up to" in line for line in method.common_departures() + method.departures())


def test_qae_weights_without_limits_explode_and_are_changed_only_there():
    method, scan = (
        QAE(QAE.configure(QAE.preset("quick"), QAE.format_1_settings, {"training": {"steps": 150}})),
        hard_scans()["metal"],
    )
    method.fit(pairs(range(3), noise_hu=30), [])
    with torch.no_grad():
        plain_hu = (400 * method.module(torch.tensor(scan.hu[None] / 400)))[0].numpy()
    guarded_hu, possible = method.denoise(scan), np.abs(plain_hu - scan.hu) < 599
    assert not np.abs(plain_hu).max() < 1e4
    assert possible.mean() > 0.3
    np.testing.assert_allclose(guarded_hu[possible], plain_hu[possible], atol=0.1)
    assert np.abs(guarded_hu - scan.hu).max() < 600


def test_a_saturating_neuron_is_the_quadratic_one_within_its_limit_and_grows_linearly_beyond():
    torch.manual_seed(0)
    limited, plain = (Quadratic(torch.nn.Conv2d, 2, 2, limit) for limit in (1.0, None))
    for weight in limited.parameters():
        torch.nn.init.normal_(weight)
    plain.load_state_dict(limited.state_dict())
    z = torch.rand(1, 2, 6, 6) + 0.1
    torch.testing.assert_close(limited(0.9 * z), plain(0.9 * z))
    torch.testing.assert_close(
        limited(300 * z) - limited(200 * z), limited(200 * z) - limited(100 * z), atol=0.1, rtol=0
    )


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
    del record["outputs_checked"]
    (job.path / "job.json").write_text(json.dumps(record))
    np.save(output := job.output(results.data.tested[3]), np.load(output) * 1e5)
    again = ldct_bench.report(run_copy, quiet=True)
    assert set(again.scores.query("method == 'redcnn'").seed) == {0, 1}
    assert Summary(again).methods["redcnn"].marks == ["compact", "only 1 of 2 seeds"]
    assert "seed 1) is not ranked: on S02" in (run_copy / "report/report.tex").read_text()
