"""What `--dry-run` tells."""

import re

import pytest
from processes import config

from ldct_bench.workflows.pipeline import estimate


@pytest.mark.slow
def test_a_dry_run_shows_jobs_time_and_disk_and_writes_nothing(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "few.toml").write_text("dataset = { train_subjects = 1, validation_subjects = 1 }")
    outcome = cli("run", "--dry-run", "--config", file, "--methods", "redcnn", "--seeds", 3, "--steps", 100_000)
    assert (outcome.status, list(tmp_path.iterdir())) == (0, [file])
    assert re.search(
        r"5 jobs on .*redcnn +100,000 steps +\d+ (min|h|days) +1\.\d GB of memory +3 new", outcome.err, re.DOTALL
    )
    # Five jobs' outputs and the float32 images, for 40 test slices of 256×256, the report, and 3 MB of weights.
    expected_mb = (5 * 1.2 + 2 * 4) * 40 * 256**2 / 1e6 + 40 + 3
    assert int(re.search(r"; (\d+) MB of disk", outcome.err)[1]) == pytest.approx(expected_mb, abs=1)


def test_a_real_run_lists_its_jobs_and_times_none_beforehand(tmp_path, monkeypatch, cli):
    monkeypatch.setattr(estimate, "time_methods", lambda *_: pytest.fail("it was timed"))
    outcome = cli("run", "--config", config(tmp_path, "steps = 2"), "--methods", "redcnn", "--out", tmp_path / "run")
    assert (outcome.status, bool(re.search(r"redcnn +2 steps +1 new", outcome.err))) == (0, True)
