"""Run folders that are refused."""

import json
from pathlib import Path

from ldct_bench import Results


def test_a_job_folder_under_another_name_is_refused(run_copy, cli):
    path = Path(run_copy, "jobs/redcnn.fold0.seed0/job.json")
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"variant": "x/../../../elsewhere"}))
    outcome = cli("report", run_copy)
    assert (outcome.status, "move it out of the run folder" in outcome.err) == (2, True)


def test_a_newer_format_and_a_folder_in_use_are_refused(run_copy, cli):
    with Results(run_copy).folder.locked():
        assert "another process" in cli("report", run_copy).err
    (run_copy / "run.json").write_text('{"format_version": 99}')
    assert "upgrade ldct-bench" in cli("report", run_copy).err
