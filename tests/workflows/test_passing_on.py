"""Files that are passed on hold no path and confirm no private ID. Their owner stays guarded."""

import io
import json
import re
import shutil
import stat
import sys
import tomllib
from contextlib import redirect_stderr
from pathlib import Path

import foreign
import numpy as np
import pytest
import torch
from conftest import forgetting_plugins
from processes import config, stamp_again
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scans import dicom, low_and_full, mayo_tree, pairs, save

import ldct_bench
from ldct_bench import Scan, UsageError
from ldct_bench.cli.main import main
from ldct_bench.core.files import digest
from ldct_bench.core.private_key import private_folder, user_key
from ldct_bench.data.naming import same_name
from ldct_bench.data.seen import plain_hashes
from ldct_bench.store.private_paths import is_path, prose_without_paths
from ldct_bench.store.weights import read_header
from ldct_bench.workflows.weights import simulated_trial

pytestmark = pytest.mark.usefixtures("own_registry")
PATIENTS = {"Smith": "4711001", "C777": "4711002", "Jones": "4711003"}
SCAN = Scan(low_and_full(0)[0])
PLUGIN = """
from pathlib import Path
import torch
from ldct_bench import Network, NetworkSettings, register

class MineSettings(NetworkSettings):
    offset_file: Path | None = None

@register("mine")
class Mine(Network):
    settings: MineSettings

    def build(self):
        file = self.settings.offset_file
        self.offset, self.primary_block = float(file.read_text()) if file else 0.0, str(Path(__file__).parent)
        return torch.nn.Conv2d(1, 1, 1)

    def predict(self, low, doses):
        return low + self.module(low) / 100 + self.offset * bool(self.primary_block)

    def departures(self):
        return [f"It reads {self.settings.offset_file}, beside {__file__}."]
"""
MODULE = """
from pathlib import Path
import torch

class Net(torch.nn.Conv2d):
    def __init__(self, files, side=1):
        super().__init__(1, 1, side, padding="same")
        self.gain = float(Path(files["gain"][0]).read_text())

    def forward(self, x):
        return x + self.gain * super().forward(x)
"""


def ward(folder, patients, seed=0):
    """A folder per patient. The last is tested, and the one before validates."""
    rows = ["subject,low,full,split"]
    splits = ["train"] * (len(patients) - 2) + ["validation", "test"]
    for number, ((name, patient_id), split) in enumerate(zip(patients.items(), splits[-len(patients) :], strict=True)):
        for side, hu in zip(("low", "full"), low_and_full(seed + number), strict=True):
            save(dicom(hu, series=name + side, PatientID=patient_id), folder / name / side / "1.dcm")
        rows.append(f"{name},{name}/low,{name}/full,{split}")
    (folder / "pairs.csv").write_text("\n".join(rows))
    return folder / "pairs.csv"


def raw_header(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()["ldct_bench"]


def hashes_in(text):
    return set(re.findall(r"\b[0-9a-f]{16}\b", text))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospital")
    (folder / "mine.py").write_text(PLUGIN)
    (folder / "offset").write_text("0.01")
    options = {"plugins": folder / "mine.py", "settings": {"mine": {"offset_file": str(folder / "offset")}}}
    with forgetting_plugins():
        data = ward(folder / "ward", PATIENTS)
        return ldct_bench.run("mine,redcnn", data=data, steps=1, out=folder / "run", quiet=True, **options)


def assert_names_nobody(text, run):
    """All that is left of the run's own hashes is those of its four slices."""
    assert len(hashes_in(text) & plain_hashes(run.data.seen[0])) == 4
    assert {run.data.digests[n] for n in run.data.splits[0].train} <= hashes_in(text)
    for name in (*PATIENTS, *PATIENTS.values()):
        guesses = [digest(name), *(digest(kind, same_name(name)) for kind in ("header", "name", "stated"))]
        assert not [guess for guess in (name, *(guess[:14] for guess in guesses)) if guess in text]
    assert run.path.parent.name not in text


def as_an_earlier_version_wrote(weights, target):
    header = json.loads(raw_header(weights))
    header["seen"] = sorted(plain_hashes(header["seen"]))
    save_file(load_file(weights), target, {"ldct_bench": json.dumps(header)})
    return target


def is_refused(weights, tmp_path, patients, seed=50):
    """Whether a run that tests the last of these patients may not start from the weights."""
    shutil.rmtree(tmp_path / "other", ignore_errors=True)
    data = ward(tmp_path / "other", {"a": "900001", "b": "900002"} | patients, seed)
    with redirect_stderr(io.StringIO()) as errors:
        status = main(["run", "--methods=redcnn", f"--data={data}", f"--start-from={weights}", "--dry-run"])
    assert not status or "was fitted on subjects that this run tests" in errors.getvalue(), errors.getvalue()
    return bool(status)


@pytest.mark.slow
def test_the_owner_is_guarded_by_id_and_a_receiver_by_pixels_and_is_told(run, tmp_path, become_receiver, capsys):
    weights = ldct_bench.export(run, "redcnn", tmp_path / "w")
    assert_names_nobody(raw_header(weights), run)
    assert ldct_bench.export(weights, file=tmp_path / "again").read_bytes() == weights.read_bytes()
    assert [is_refused(weights, tmp_path, {"x": one}) for one in ("4711001", "4711003")] == [True, False]
    data = ward(tmp_path / "new", {"x": "555000"}, 70)

    def labels(out):
        evaluation = ldct_bench.evaluate(weights, data=data, out=tmp_path / out)
        return next(job.card.all_labels for job in evaluation.jobs if job.key == "redcnn")

    assert labels("owner") == []
    become_receiver()
    assert labels("receiver") == ["training subjects unknown"]
    assert "a private key that this machine lacks" in capsys.readouterr().err
    assert not is_refused(weights, tmp_path, {"x": "4711001"})
    with pytest.raises(UsageError, match="has seen"):
        ldct_bench.evaluate(weights, data=ward(tmp_path / "same", {"x": "555000"}), out=tmp_path / "no", quiet=True)
    assert not private_folder().exists()


@pytest.mark.slow
def test_earlier_weights_keep_their_guard_and_are_exported_clean_however_they_are_inherited(run, tmp_path, cli):
    old = as_an_earlier_version_wrote(run.path / "jobs/redcnn.fold0.seed0/weights.safetensors", tmp_path / "old")
    id_hash = digest("header", "4711001")
    assert id_hash in raw_header(old)
    data = ward(tmp_path / "new", {"k": "800001", "l": "800002", "m": "800003"}, 70)
    warm = ldct_bench.run("redcnn", data=data, start_from=old, steps=1, out=tmp_path / "warm", quiet=True)
    evaluation = ldct_bench.evaluate(old, data=data, out=tmp_path / "evaluation", quiet=True)
    assert cli("export", old, tmp_path / "0").status == 0
    for name, source in (("1", warm), ("2", evaluation)):
        ldct_bench.export(source, "redcnn", tmp_path / name)
    for name in ("old", "0", "1", "2"):
        assert (id_hash[:14] in raw_header(tmp_path / name)) == (name == "old")
        assert is_refused(tmp_path / name, tmp_path, {"x": "4711001"})


@pytest.mark.slow
def test_a_receivers_own_training_says_that_its_start_is_unknown_and_still_guards_the_owner(run, tmp_path, monkeypatch):
    weights = ldct_bench.export(run, "redcnn", tmp_path / "w")
    with monkeypatch.context() as patch:
        patch.setenv("LDCT_BENCH_PRIVATE", str(tmp_path / "receiver"))
        data = ward(tmp_path / "new", {"k": "800001", "l": "800002", "m": "800003"}, 70)
        warm = ldct_bench.run("redcnn", data=data, start_from=weights, steps=1, out=tmp_path / "warm", quiet=True)
        returned = ldct_bench.export(warm, "redcnn", tmp_path / "returned")
    assert "training subjects unknown" in read_header(returned).summary.card.all_labels
    assert is_refused(returned, tmp_path, {"x": "4711001"})


@pytest.mark.slow
@pytest.mark.parametrize("is_earlier", [False, True])
def test_public_patients_are_known_to_every_receiver(tmp_path, become_receiver, is_earlier):
    mayo = ldct_bench.run("redcnn", data=mayo_tree(tmp_path / "mayo"), steps=1, out=tmp_path / "run", quiet=True)
    if is_earlier:
        stored = mayo.path / "jobs/redcnn.fold0.seed0/weights.safetensors"
        as_an_earlier_version_wrote(stored, stored)
    stamp_again(mayo)
    weights = ldct_bench.export(mayo, "redcnn", tmp_path / "w")
    become_receiver()
    assert read_header(weights).subjects_are_known
    assert mayo.data.digests[0] in raw_header(weights)
    assert [is_refused(weights, tmp_path, {name: "555000"}) for name in ("L067", "L506")] == [True, False]


def test_stated_training_subjects_are_keyed_unless_they_are_public(tmp_path, become_receiver, monkeypatch):
    monkeypatch.setattr(simulated_trial, "simulated_pair", lambda: pairs([1])[0])
    torch.save(foreign.redcnn()[0], tmp_path / "c.pth")
    public, mixed = (
        ldct_bench.import_checkpoint(
            tmp_path / "c.pth", tmp_path / f"{n}", method="redcnn", hu_range="0,1", trained_on=names, quiet=True
        )
        for n, names in enumerate(("L067", "L067,4711001,C777"))
    )
    assert hashes_in(raw_header(mixed)) == hashes_in(raw_header(public)) == {digest("L067"), digest("stated", "l67")}
    assert is_refused(mixed, tmp_path, {"x": "4711001"})
    become_receiver()
    assert [read_header(weights).subjects_are_known for weights in (public, mixed)] == [True, False]
    assert is_refused(mixed, tmp_path, {"L067": "555000"})


@pytest.mark.slow
def test_a_plugins_paths_stay_with_their_owner(run, tmp_path, become_receiver):
    weights, plugin = ldct_bench.export(run, "mine", tmp_path / "w"), run.path.with_name("mine.py")
    assert_names_nobody(raw_header(weights), run)
    assert "It reads (a path), beside (a path)." in read_header(weights).summary.card.departures
    expected_hu = ldct_bench.load(run, "mine", plugin=plugin).denoise(SCAN)
    np.testing.assert_array_equal(ldct_bench.load(weights, plugin=plugin).denoise(SCAN), expected_hu)
    become_receiver()
    with pytest.raises(UsageError, match="leaves out its owner's path in offset_file"):
        ldct_bench.load(weights)
    (tmp_path / "own").write_text("0.01")
    plugin.write_text(PLUGIN.replace("= None", f"= Path({str(tmp_path / 'own')!r})"))
    try:
        np.testing.assert_array_equal(ldct_bench.load(weights, plugin=plugin).denoise(SCAN), expected_hu)
    finally:
        plugin.write_text(PLUGIN)


@pytest.mark.parametrize("images", ["/home/ann/photos", "annas_photos"])
def test_a_built_in_methods_folder_of_images_is_not_needed_by_a_receiver(tmp_path, become_receiver, images):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-3.zip", tmp_path / "run")
    stored = tmp_path / "run/jobs/tld-cdl.fold0.seed0/weights.safetensors"
    header = json.loads(raw_header(stored))
    header["settings"] |= {"pretrain": True, "pretrain_images": images}
    save_file(load_file(stored), tmp_path / "old", {"ldct_bench": json.dumps(header)})
    assert "photos" not in raw_header(ldct_bench.export(tmp_path / "old", file=tmp_path / "new"))
    become_receiver()
    assert ldct_bench.load(tmp_path / "new").settings.pretrain_images is None


@pytest.mark.slow
def test_a_receiver_evaluates_defined_weights_with_their_own_config_and_module(tmp_path, become_receiver, cli):
    def project(name):
        (folder := tmp_path / name).mkdir()
        (folder / "model.py").write_text(MODULE)
        (folder / "gain").write_text("0.02")
        table = f"module = '{folder / 'model.py'}:Net'\nsweep.arguments.files.gain = [['{folder / 'gain'}']]"
        text = f'methods = ["ours", "redcnn"]\nsteps = 1\n[settings.redcnn]\nchannels = 4\n[define.ours]\n{table}'
        return config(folder, text)

    trained = ldct_bench.run("ours", config=project("annas_home"), out=tmp_path / "run", quiet=True)
    weights = ldct_bench.export(trained, "ours:gain-path1", tmp_path / "ours.safetensors")
    assert not re.search(r"annas_home|model\.py", raw_header(weights))
    shutil.rmtree(tmp_path / "annas_home")
    become_receiver()
    ldct_bench.registry._registered[ldct_bench.Denoiser].pop("ours")  # as in a new process
    outcome = cli("evaluate", weights, "--config", project("bob"), "--unseen-only", "--out", tmp_path / "out")
    assert outcome.status == 0, outcome.err
    theirs, ours = (
        results.scores.query("method == 'ours'").value.tolist()
        for results in (ldct_bench.Results(tmp_path / "out"), trained)
    )
    assert theirs
    np.testing.assert_array_equal(theirs, ours)


@pytest.mark.slow
def test_tuned_settings_name_nobody_and_still_feed_a_run(run, tmp_path, cli, become_receiver):
    home = run.path.parent
    options = {"plugins": home / "mine.py", "settings": {"mine": {"offset_file": str(home / "offset")}}, "steps": 1}
    options |= {"data": home / "ward/pairs.csv", "test_subjects": "Jones", "validation_subjects": "C777"}
    options |= {"tuned": {"redcnn": {"trials": 2, "subjects": ["Smith"]}}}
    tuned = ldct_bench.tune("mine", trials=1, out=tmp_path / "tuning", quiet=True, **options).attrs["config"]
    assert_names_nobody(tuned.read_text(), run)
    assert tomllib.loads(tuned.read_text())["settings"] == {"mine": {"training": {"learning_rate": 0.003}}}
    final = ldct_bench.run(config=tuned, out=tmp_path / "final", quiet=True)
    assert ldct_bench.load(final, "mine").settings.offset_file == home / "offset"
    assert_names_nobody(raw_header(ldct_bench.export(final, "mine", tmp_path / "w")), run)

    copy = ["run", "--config", shutil.copy(tuned, tmp_path), "--plugin", home / "mine.py", "--dry-run"]
    assert "give --data" in cli(*copy).err
    other = ["--data", ward(tmp_path / "other", {"a": "900001", "b": "900002", "x": "4711001"}, 50)]
    assert "mine was tuned on 4711001" in cli(*copy, *other).err
    become_receiver()
    assert cli(*copy, *other).status == 0


def test_the_key_is_random_kept_and_the_owners_alone(become_receiver):
    first = user_key()
    become_receiver()
    assert user_key() == user_key() != first
    assert sys.platform == "win32" or stat.S_IMODE((private_folder() / "key").stat().st_mode) == 0o600
    (private_folder() / "key").write_text("")
    with pytest.raises(UsageError, match="is damaged"):
        user_key()


def test_what_is_taken_for_a_path():
    assert all(map(is_path, ["/a", "a/b", r"C:\a", "~", "s3://a/b", "start.PTH", Path("a")]))
    assert not any(map(is_path, ["1/2", "nn.ReLU", "torch.nn:Conv2d", "same", "", 3]))
    formulas = "Sees (HU +1024)/4096 and √(0.25/dose), in HU / 400 (https://a.org/b/c)."
    assert prose_without_paths(formulas, []) == formulas
    assert (
        prose_without_paths(r"From 'C:\a\b', ~/c and /d/e f.", ["/d/e f"]) == "From '(a path)', (a path) and (a path)."
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("asked", "message"),
    [({"method": "redcnn:tied"}, "holds redcnn, not"), ({"seed": 3}, "of seed 0"), ({"fold": 1}, "one fit")],
)
def test_a_weights_file_is_not_taken_for_another_fit(run, tmp_path, cli, asked, message):
    weights = ldct_bench.export(run, "redcnn", tmp_path / "w")
    with pytest.raises(UsageError, match=message):
        ldct_bench.load(weights, **asked)
    with pytest.raises(UsageError, match=message):
        ldct_bench.export(weights, file=tmp_path / "new", **asked)
    assert message in cli("export", weights, tmp_path / "new", *(f"--{k}={v}" for k, v in asked.items())).err
    assert "name a method" in cli("export", run.path, tmp_path / "new").err


@pytest.mark.parametrize("trials", [0, 2.5, "3"])
def test_trials_are_a_whole_number_from_python_too(trials):
    with pytest.raises(UsageError, match="whole number of trials"):
        ldct_bench.tune("redcnn", trials=trials)
