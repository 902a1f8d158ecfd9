"""One subject has one identity, whatever a manifest, a folder or another data set calls it."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from conftest import forgetting_plugins
from scans import dicom, low_and_full, mayo_tree, save, save_array

import ldct_bench
from ldct_bench.store.weights import read_weights

pytestmark = pytest.mark.usefixtures("own_registry")
SELF_TAUGHT = """
import torch
from ldct_bench import Network, register

@register("self-taught")
class SelfTaught(Network):
    needs_references = False

    def build(self):
        layer = torch.nn.Conv2d(1, 1, 1)
        torch.nn.init.ones_(layer.weight), torch.nn.init.zeros_(layer.bias)
        return layer
"""


def series(folder, seed, **tags):
    for z in range(2):
        for side, hu in zip(("low", "full"), low_and_full(100 * seed + z), strict=True):
            save(dicom(hu, 2 * z, f"{folder}{side}", **tags), folder / side / f"{z}.dcm")
    return folder


def manifest(folder, *rows):
    """Each row is a label, a split, a seed for the pixels, and header tags."""
    lines = ["subject,low,full,split"]
    for count, (label, split, seed, tags) in enumerate(rows):
        series(folder / f"scan{count}", seed, **tags)
        lines.append(f"{label},scan{count}/low,scan{count}/full,{split}")
    (folder / "pairs.csv").write_text("\n".join(lines))
    return folder / "pairs.csv"


def arrays(folder, seeds):
    for name, seed in seeds.items():
        for side, hu in zip(("low", "full"), low_and_full(seed), strict=True):
            save_array(folder / side / f"{name}.npy", hu)
    return folder


@pytest.fixture
def refusal(cli, tmp_path):
    """What both a run and a dry run answer with; None if a dry run accepts it."""

    def refused(*arguments):
        dry = cli("run", *arguments, "--out", tmp_path / "refused", "--dry-run")
        if not dry.status:
            return None
        real = cli("run", *arguments, "--out", tmp_path / "refused")
        assert (dry.status, real.status, dry.err) == (2, 2, real.err)
        assert not list(tmp_path.glob("refused/jobs/*"))
        return dry.err

    return refused


OTHER = ("other", "validation", 9, {})


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (("L506_1mm", "train", 1, {}), ("L506_3mm", "test", 2, {}), "are one patient, L506"),
        (("a", "train", 1, {"PatientName": "L143_QD_3"}), ("b", "test", 2, {"PatientName": "L143_QD_3_SHARP"}), "L143"),
        (("a", "train", 1, {"PatientID": "H-2231"}), ("b", "test", 2, {"PatientID": "h-2231"}), "H-2231"),
        (("p01_soft", "train", 1, {}), ("P1_sharp", "test", 2, {}), "are one patient"),
        (("a", "train", 1, {}), ("b", "test", 1, {}), "by their pixels"),
        (("P01-001", "train", 1, {"PatientID": "C001-0007"}), ("P01-002", "test", 2, {"PatientID": "C001-0008"}), None),
        (("siteA_p01", "train", 1, {}), ("siteB_p01", "test", 2, {}), None),
        (
            ("a", "train", 1, {"PatientID": "7", "PatientName": "Li"}),
            ("b", "test", 2, {"PatientID": "8", "PatientName": "Li"}),
            None,
        ),
    ],
)
def test_one_patient_under_two_names_is_refused(tmp_path, refusal, first, second, message):
    found = refusal(
        "--methods", "input", "--keep-suspect-pairs", "--data", manifest(tmp_path / "data", first, second, OTHER)
    )
    assert found is None if message is None else message in found


def test_an_anonymisers_one_id_makes_nobody_the_same_and_one_patient_is_not_tested_twice(tmp_path, refusal):
    rows = [
        (name, split, seed, {"PatientID": "STUDY12"})
        for seed, (name, split) in enumerate(zip("abc", ("train", "val", "test"), strict=True))
    ]
    assert refusal("--methods", "input", "--data", manifest(tmp_path / "a", *rows)) is None
    twice = manifest(tmp_path / "b", *rows, ("L067_a", "test", 5, {}), ("L067_b", "test", 6, {}))
    assert "one patient, L067" in refusal("--methods", "input", "--data", twice)
    for command in (ldct_bench.describe, partial(ldct_bench.export_split, output=tmp_path / "split")):
        with pytest.raises(ldct_bench.UsageError, match="one patient, L067"):
            command(twice, quiet=True)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """Weights that saw L192 and p02 in pairs, and H-2231 unpaired."""
    folder = tmp_path_factory.mktemp("seen")
    (folder / "plugin.py").write_text(SELF_TAUGHT)
    rows = [("a", "train", 1, {"PatientName": "L192_QD_3"}), ("p02", "val", 2, {}), ("p03", "test", 3, {})]
    unpaired = series(folder / "ward", 4, PatientID="H-2231") / "low"
    options = {"data": manifest(folder / "data", *rows), "plugins": folder / "plugin.py", "unpaired": unpaired}
    with forgetting_plugins():
        assert not ldct_bench.run("self-taught", steps=1, out=folder / "run", quiet=True, **options).failed
    return folder, ldct_bench.export(folder / "run", "self-taught", folder / "w.safetensors")


@pytest.mark.parametrize(
    ("tested", "message"),
    [
        (("case-x", "test", 20, {"PatientName": "L192_FD_3_SHARP"}), "L192 (here case-x)"),
        (("x", "test", 20, {"PatientID": "H-2231"}), "H-2231 (here x)"),
        (("x", "test", 4, {}), "such as x"),
        (("x", "test", 2, {}), "such as x"),
        (("p02", "test", 20, {}), None),
        (("x", "test", 3, {}), None),
    ],
)
def test_starting_weights_may_not_have_seen_a_test_subject(seen, tmp_path, refusal, tested, message):
    folder, weights = seen
    data = manifest(tmp_path / "data", ("first", "train", 8, {}), OTHER, tested)
    found = refusal(
        "--data", data, "--plugin", folder / "plugin.py", "--methods", "self-taught", "--start-from", weights
    )
    assert found is None if message is None else message in found


def test_a_generic_name_counts_within_its_data_set_wherever_that_lies_and_weights_hold_no_name(seen, tmp_path, refusal):
    folder, weights = seen
    rows = [("a", "train", 1, {"PatientName": "L192_QD_3"}), OTHER, ("P2", "test", 20, {})]
    options = ["--plugin", folder / "plugin.py", "--methods", "self-taught", "--start-from", weights]
    assert "such as P2" in refusal("--data", manifest(tmp_path / "moved", *rows), *options)
    assert all(len(mark) == 16 for mark in read_weights(weights)[0].seen)
    assert not [name for name in (b"L192", b"p02", b"H-2231", bytes(folder)) if name in weights.read_bytes()]


@pytest.mark.parametrize(
    ("path", "message"), [("un/p005/x.npy", "p005"), ("un/P5_0.npy", "p005"), ("un/p001/x.npy", None)]
)
def test_unpaired_scans_may_not_be_a_test_subjects(tmp_path, refusal, path, message):
    data = arrays(tmp_path / "data", {f"p00{n}": n for n in (1, 2, 5)})
    file = save_array(tmp_path / path, low_and_full(50)[0])
    found = refusal("--data", data, "--methods", "input", "--unpaired", file.parent)
    assert found is None if message is None else f"is of a test subject, {message}" in found


def test_tuned_settings_may_not_have_seen_a_test_subject(tmp_path, refusal):
    (tmp_path / "plugin.py").write_text(SELF_TAUGHT)
    data = arrays(tmp_path / "data", {f"p00{n}": n for n in (3, 4, 5)})
    options = {"data": data, "plugins": tmp_path / "plugin.py", "steps": 1, "out": tmp_path / "tuning", "quiet": True}
    tuned = ldct_bench.tune("self-taught", trials=1, **options).attrs["config"]
    elsewhere = arrays(tmp_path / "elsewhere", {"P004": 14, "P006": 16, "P007": 17})
    assert refusal("--config", tuned, "--data", elsewhere, "--test-subjects", "P004") is None
    shutil.rmtree(data)
    shutil.copytree(elsewhere, data)
    assert "was tuned on P004" in refusal("--config", tuned, "--test-subjects", "P004")

    Path(by_name := tmp_path / "c.toml").write_text('[tuned.redcnn]\ntrials = 2\nsubjects = ["p004"]')
    assert "was tuned on P004" in refusal("--config", by_name, "--data", elsewhere, "--test-subjects", "P004")


@pytest.mark.slow
def test_the_only_subjects_blocks_can_be_trained_on_again(tmp_path, refusal):
    for z in range(40):
        for side, hu in zip(("low", "full"), low_and_full(z, (32, 32)), strict=True):
            save(dicom(hu, 5 * z, side, PatientID="H-2231"), tmp_path / f"data/{side}/{z}.dcm")
    results = ldct_bench.run("redcnn", data=tmp_path / "data", steps=1, out=tmp_path / "run", quiet=True)
    options = ["--methods", "redcnn", "--start-from", ldct_bench.export(results, "redcnn", tmp_path / "w.safetensors")]
    assert refusal("--data", tmp_path / "data", *options) is None
    other = manifest(tmp_path / "other", ("first", "train", 8, {}), OTHER, ("x", "test", 7, {"PatientID": "H-2231"}))
    assert "H-2231" in refusal("--data", other, *options)


def test_a_dry_run_refuses_suspect_pairs_and_missing_outputs_too(tmp_path, refusal):
    data = mayo_tree(tmp_path / "mayo")
    save_array(tmp_path / "theirs/x.npy", low_and_full(0)[0])
    assert "no image for test slice" in refusal(
        "--data", data, "--methods", "input", "--outputs", f"x={tmp_path}/theirs"
    )
    same = arrays(tmp_path / "same", {"p1": 1, "p2": 2, "p3": 3})
    np.save(same / "low/p1.npy", np.load(same / "full/p1.npy"))
    assert "identical pair" in refusal("--data", same, "--methods", "input")
