"""The command as a user calls it."""

import json
import subprocess
import sys

import pytest
from scans import low_and_full, mayo_tree, save_array

from ldct_bench.store.results import Results


@pytest.mark.parametrize(
    ("arguments", "toml", "message"),
    [
        (["--methods", "redcn"], "", "unknown method 'redcn': did you mean 'redcnn'?"),
        (["--methods", "ours"], "", "Your own needs its --plugin or --config"),
        (["--methods", "redcnn:tide"], "", "did you mean 'tied'?"),
        (["--data", "nowhere"], "", "nowhere does not exist: check the path"),
        (["--data", "empty"], "", "holds nothing: name a folder of CT"),
        (["--data", "identical"], "", "identical pair"),
        (["--steps", "0"], "", "steps = 0: input should be greater than 0"),
        (["--steps", "many"], "", "many"),
        (["--stepz", "5"], "", "--stepz"),
        (["--preset", "fast"], "", "'quick', 'standard' or 'published'"),
        (["--device", "cuda:99"], "", "use --device cpu"),
        (["--test-subjects", "S99"], "", "unknown test subject 'S99'"),
        (["--protocol", "liver"], "", "unknown protocol 'liver'"),
        (["--baseline", "qae", "--methods", "redcnn"], "", "unknown baseline 'qae'"),
        (["--plugin", "none.py"], "", "is not a Python file"),
        (["--rois", "none.csv"], "", "cannot read"),
        (["--out", "identical"], "", "is not a run folder"),
        ([], "stesp = 5", "unknown setting 'stesp': did you mean 'steps'?"),
        ([], "steps = ", "is not valid TOML"),
        ([], "[settings.redcnn.training]\nlearning_rat = 1", "did you mean 'learning_rate'?"),
        ([], "[settings.qae]\nchannels = -1", "channels = -1"),
        ([], "[settings.ctformer.training]\npatch_px = 48", "patch_px at 64"),
        ([], "[dataset]\nsize = 64", "did you mean 'size_px'?"),
    ],
)
def test_bad_usage_gets_one_line_and_status_2_before_any_job(tmp_path, monkeypatch, cli, arguments, toml, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "c.toml").write_text(toml)
    for name in ("low/p1", "low/p2", "low/p3", "full/p1", "full/p2", "full/p3"):
        save_array(tmp_path / f"identical/{name}.npy", low_and_full(0)[0])
    outcome = cli("run", "--config", "c.toml", *arguments)
    assert (outcome.status, len(outcome.err.splitlines())) == (2, 1)
    assert message in outcome.err
    assert not list(tmp_path.rglob("job.json"))


@pytest.mark.slow
def test_the_command_works_outside_the_checkout(tmp_path):
    """Under tox this is the installed wheel."""

    def command(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "ldct_bench", *arguments], cwd=tmp_path, capture_output=True, text=True, check=True
        )

    listed = {method["name"]: method["parameters"] for method in json.loads(command("methods", "--json").stdout)}
    assert (len(listed), listed["redcnn"], listed["ksvd"]) == (23, 1_848_865, 0)
    mayo_tree(tmp_path / "mayo")
    printed = command("run", "--methods", "RED-CNN", "--steps", "5", "--data", "mayo").stdout
    (page,) = tmp_path.glob("runs/mayo-quick-*/report/index.html")
    assert all(message in printed for message in ("RED-CNN (compact)", "[−160, 240] HU", str(page)))
    assert set(Results(page.parent.parent).scores.region) == {"whole"}  # too small for regions
