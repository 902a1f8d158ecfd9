"""`hub:NAME`: ldct-benchmark's published weights, from a local server."""

import socket
from functools import partial

import foreign
import numpy as np
import pytest
from scans import low_and_full, mayo_tree, save_array

import ldct_bench
from ldct_bench import Results, Scan

LOW_HU = low_and_full(0)[0]


@pytest.mark.slow
def test_hub_weights_are_fetched_once_run_on_their_scale_and_know_their_patients(hub_server, tmp_path, cli):
    low = 481.45419786099086 - 1024
    for name, forward in hub_server.items():
        np.testing.assert_allclose(
            ldct_bench.load(f"hub:{name}").denoise(Scan(LOW_HU)),
            foreign.output_hu(forward, LOW_HU, low, low + 502.18507379395044),
            atol=0.1,
        )
        (tmp_path / f"served/{name}.pt").unlink()
    data = mayo_tree(tmp_path / "mayo", patients=("L004", "L107", "L220", "L241"))
    given = ["evaluate", "hub:RED-CNN", "hub:qae", "--data", data, "--out", tmp_path / "out"]
    assert "has seen L004" in cli(*given).err
    outcome = cli(*given, "--unseen-only")
    assert (outcome.status, "no licence statement" in outcome.err) == (0, True)
    assert set(Results(tmp_path / "out").scores.method) == {"input", "gaussian", "hub:redcnn", "hub:qae"}
    assert "eulig2024" in (tmp_path / "out/report/references.bib").read_text()
    assert "are unknown" not in (tmp_path / "out/report/report.tex").read_text()
    warm = [
        "run",
        "--data",
        data,
        "--methods",
        "qae",
        "--start-from",
        "hub:qae",
        "--steps",
        1,
        "--out",
        tmp_path / "warm",
    ]
    assert "such as L004" in cli(*warm, "--test-subjects", "L004").err
    assert cli(*warm).status == 0
    methods = (tmp_path / "warm/report/methods.tex").read_text()
    assert ("cite{eulig2024" in methods, "starts at zero" in methods) == (True, False)
    assert ldct_bench.load(tmp_path / "warm", "qae").settings.scaling.offset_hu == low


def test_a_hub_file_is_checked_on_every_load_and_offline_the_message_says_where_to_put_it(
    hub_server, tmp_path, cli, monkeypatch
):
    denoise = partial(cli, "denoise", save_array(tmp_path / "a.npy", LOW_HU), tmp_path / "out", "--weights")
    cached = tmp_path / "cache/hub/qae.pt"
    ldct_bench.load("hub:qae")
    cached.write_bytes(cached.read_bytes() + b"\0")
    assert f"{cached} does not have the published SHA-256" in denoise("hub:qae").err
    (tmp_path / "served/redcnn.pt").write_bytes(b"another file")
    assert "was not kept" in denoise("hub:redcnn").err
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("LDCT_BENCH_HUB_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        offline = denoise("hub:redcnn")
    assert (offline.status, f"put it at {cached.with_name('redcnn.pt')}" in offline.err) == (2, True)
    assert [path.name for path in cached.parent.glob("*redcnn*")] == []
