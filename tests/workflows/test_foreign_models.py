"""Another program's model is measured as it is, and the report says what was done around it."""

import foreign
import numpy as np
import pandas as pd
import pytest
import torch
from scans import dicom, low_and_full, save, save_array

import ldct_bench
from ldct_bench import Results, Scan
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.survey import survey_path
from ldct_bench.methods.qae import QAE
from ldct_bench.store.weights import read_header


@pytest.fixture
def imported(tmp_path, cli, small_trial):
    def make(name, state, *flags):
        torch.save(state, tmp_path / f"{name}.pth")
        weights = tmp_path / f"{name}.safetensors"
        assert cli("import", tmp_path / f"{name}.pth", weights, "--method", name, *flags).status == 0
        return weights

    return make


def scans_with_metal(folder):
    lows_hu = []
    for subject in range(2):
        low_hu, full_hu = (hu.copy() for hu in low_and_full(subject))
        low_hu[30:34, 30:34] = full_hu[30:34, 30:34] = 3000
        save_array(folder / f"low/p{subject}.npy", low_hu), save_array(folder / f"full/p{subject}.npy", full_hu)
        lows_hu.append(low_hu)
    return lows_hu


@pytest.mark.parametrize(("shift", "is_marked"), [(0.0, False), (1e-6, False), (-1e-6, False), (0.01, True)])
def test_a_model_that_makes_a_slice_worse_is_marked_in_every_table(imported, shift, is_marked):
    state = {key: torch.zeros_like(tensor) for key, tensor in foreign.redcnn()[0].items()}
    state["tconv5.bias"] += shift
    header = read_header(imported("redcnn", state, "--hu-range=0,4096"))
    assert ("scale in doubt" in header.summary.card.labels) == is_marked


def test_an_imported_qae_costs_one_pass(imported):
    method = ldct_bench.load(imported("qae", foreign.qae()[0], "--hu-range=-1024,3072"))
    scan = Scan(low_and_full(0)[0])
    assert method.macs(scan) == QAE(QAE.configure({"channels": 3})).macs(scan)


@pytest.mark.slow
def test_the_pixels_that_a_guard_keeps_are_counted_in_the_report_and_by_denoise(imported, tmp_path, cli):
    state, forward = foreign.qae()
    for key in ("encoder.0.W_b", "decoder.3.W_b", "decoder.4.W_b"):
        state[key].abs_().mul_(2)
    weights, lows_hu = imported("qae", state, "--hu-range=0,1000"), scans_with_metal(tmp_path / "scans")
    theirs_hu = np.array([foreign.output_hu(forward, hu, 0, 1000) for hu in lows_hu]).reshape(np.shape(lows_hu))
    exploded = ~(np.abs(theirs_hu - lows_hu) < 600)
    assert 0 < exploded.mean() < 0.5
    results = ldct_bench.evaluate([weights], data=tmp_path / "scans", out=tmp_path / "out", quiet=True)
    (job,) = (job for job in results.jobs if job.method == "qae")
    ours_hu = [results.output_hu(job, number) for number in results.data.tested]
    np.testing.assert_allclose(ours_hu, np.where(exploded, lows_hu, theirs_hu), atol=0.2)
    for page in ("index.html", "report.tex"):
        assert f"{exploded.sum():,} pixels guarded" in (results.path / "report" / page).read_text(encoding="utf-8")
    denoised = cli("denoise", tmp_path / "scans/low", tmp_path / "denoised", "--weights", weights)
    assert f"{exploded.sum():,} pixels" in denoised.err


@pytest.mark.parametrize(("flag", "highest_hu"), [("--clip", 240), ("--final-relu", np.inf)])
def test_denoise_keeps_what_lies_beyond_a_networks_window(imported, tmp_path, cli, flag, highest_hu):
    identity = {key: torch.zeros_like(tensor) for key, tensor in foreign.redcnn()[0].items()}
    weights, low_hu = imported("redcnn", identity, "--hu-range=-160,240", flag), low_and_full(0)[0].round().clip(-1023)
    assert low_hu.min() < -900 < 300 < low_hu.max()
    save(dicom(low_hu), tmp_path / "low/0.dcm")
    beyond = f"{((low_hu < -160) | (low_hu > highest_hu)).sum():,} pixels lie beyond"
    assert beyond in cli("denoise", tmp_path / "low", tmp_path / "out", "--weights", weights).err
    np.testing.assert_array_equal(read_hu(survey_path(tmp_path / "out").slices[0].ref), low_hu)
    assert ldct_bench.load(weights).denoise(Scan(low_hu)).min() == -160  # what is scored is the model's own answer


@pytest.mark.slow
def test_the_cost_table_says_who_had_a_fast_path_and_gives_the_time_without_it(imported, tmp_path):
    wide = imported("redcnn", foreign.redcnn(width=24)[0], "--hu-range=-1024,3072")
    narrow = imported("qae", foreign.qae()[0], "--hu-range=-1024,3072")
    scans_with_metal(tmp_path / "scans")
    ldct_bench.evaluate([wide, narrow], data=tmp_path / "scans", out=tmp_path / "out", quiet=True)
    costs = Results(tmp_path / "out").costs.set_index("method")
    assert costs.fast_paths[["redcnn", "qae", "gaussian"]].tolist() == ["Winograd, tap by tap", "none", "none"]
    assert costs.plain_seconds_per_slice.notna().to_dict() == {key: key == "redcnn" for key in costs.index}
    table = pd.read_csv(tmp_path / "out/report/tables/costs.csv").set_index("Fast path")
    assert table["s/slice without it"]["Winograd, tap by tap"] == pytest.approx(
        costs.plain_seconds_per_slice["redcnn"], abs=1e-3
    )
    assert table["s/slice without it"]["none"].tolist() == table["s/slice"]["none"].tolist()
