"""A file that another program holds open costs no work, and never passes for a new one."""

import json
import shutil
import threading

import numpy as np
import pytest
import torch
from processes import results_of
from windows import held

from ldct_bench import Results
from ldct_bench.core import held_files
from ldct_bench.core.files import remove_leftovers, write_text
from ldct_bench.core.progress import ProgressFile, read_progress
from ldct_bench.denoisers.training.checkpoints import Checkpoint, Checkpoints
from ldct_bench.evaluation.privacy import public_cause
from ldct_bench.evaluation.reporting import replace_reports
from ldct_bench.execution import process, resume
from ldct_bench.execution.job import watching
from ldct_bench.store.folder import JobFolder, RunFolder


def test_progress_goes_on_while_it_is_read(tmp_path):
    tell = ProgressFile(path := tmp_path / "progress.json")
    tell("training", 1, 9)
    with held(path, patience_seconds=600):  # so it does not wait either
        tell("denoising", 1, 5)
    assert read_progress(path) == ("training", 1, 9)
    tell("timing", 0, 1)
    assert (read_progress(path), list(tmp_path.iterdir())) == (("timing", 0, 1), [path])


def test_a_training_goes_on_while_its_validation_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "find_spec", lambda _: None)
    watching.watch(folder := JobFolder(tmp_path), 0, {"step": 1}, np.zeros((8, 8)))
    with held(folder.validation):
        watching.watch(folder, 0, {"step": 2}, np.zeros((8, 8)))
    assert json.loads(folder.validation.read_bytes()) == {"step": 1}


def test_a_write_waits_for_a_reader_that_soon_lets_go(tmp_path):
    write_text(path := tmp_path / "job.json", "old")
    with held(path, patience_seconds=60) as reader:
        threading.Timer(0.1, reader.close).start()
        write_text(path, "new")
    assert path.read_bytes() == b"new"


def test_a_read_waits_for_a_file_that_is_being_replaced(simulated_run, monkeypatch):
    read, denied = type(simulated_run.path).read_bytes, set()

    def denied_once(path):
        if path not in denied:
            denied.add(path)
            raise PermissionError(13, "Permission denied", str(path))
        return read(path)

    monkeypatch.setattr(type(simulated_run.path), "read_bytes", denied_once)
    jobs = (run := RunFolder.existing(simulated_run.path)).jobs()
    assert jobs == simulated_run.jobs
    assert run.weights_of(jobs[0]).is_current()


def test_a_held_file_is_named_and_kept_unless_it_is_the_same(tmp_path):
    write_text(path := tmp_path / "scores.csv", "old")
    with held(path):
        write_text(path, "old")
        with pytest.raises(PermissionError) as denial:
            write_text(path, "new")
    cause = process._one_line(denial.value)  # as a job that fails by it would say
    assert cause.startswith(f"PermissionError: {path} is open in another program")
    assert public_cause(cause) == "PermissionError (the job's log has the message)"
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])
    assert not held_files.held_open_message(PermissionError(13, "Permission denied", str(tmp_path / "cannot be made")))


def test_scores_that_are_open_in_excel_are_named_and_the_same_command_then_finishes(run_copy, cli):
    before, command = results_of(run_copy), ("report", run_copy, "--rois", "auto")
    with held(scores := run_copy / "scores.csv"):
        refused = cli(*command)
    assert (refused.status, results_of(run_copy)) == (1, before)
    assert refused.err.splitlines()[-1].startswith(f"error: {scores} is open in another program. Saved work is intact")
    assert cli("paper", run_copy, "--out", run_copy.parent / "paper").status == 2  # its scores are out of date
    assert cli(*command).status == 0
    assert scores.read_bytes() != before["scores.csv"]
    assert not Results(run_copy).scores.empty


@pytest.mark.parametrize("name", ["b.pdf", "dropped.csv"])
def test_one_held_file_leaves_the_rest_of_a_report_up_to_date(tmp_path, name):
    def writing(text, *names):
        return lambda draft: [write_text(draft / name, text) for name in names]

    def contents():
        return {path.name: path.read_bytes() for path in report.glob("[!.]*")}

    replace_reports(report := tmp_path / "report", writing("old", "a.html", "b.pdf", "肝.tex", "dropped.csv"))
    write_new, new = writing("new", "a.html", "b.pdf", "肝.tex"), dict.fromkeys(("a.html", "b.pdf", "肝.tex"), b"new")
    with held(report / name), pytest.raises(PermissionError, match=name):
        replace_reports(report, write_new)
    assert contents() == new | {name: b"old"}
    replace_reports(report, write_new)
    assert contents() == new


def test_an_old_output_that_cannot_be_deleted_is_never_taken_for_a_new_fits(run_copy):
    job = (run := RunFolder(run_copy)).jobs("redcnn")[0]
    job.costs = None
    output = next(run.job(job).outputs.iterdir())
    with held(output), pytest.raises(PermissionError, match=output.name):
        resume.discard_unusable(run.job(job), job)
    resume.discard_unusable(run.job(job), job)
    assert not run.job(job).outputs.exists()


def test_a_job_with_an_open_log_is_not_half_superseded(run_copy):
    job = (run := RunFolder(run_copy)).jobs("redcnn")[0]
    changed, before = job.model_copy(update={"source_hash": "edited"}), results_of(run_copy)
    with held(run.job(job).log), pytest.raises(PermissionError, match=job.name):
        resume.Reuse(run, [changed]).enqueue([(changed, None)])
    assert results_of(run_copy) == before


def test_a_training_goes_on_while_a_backup_holds_its_old_checkpoint(tmp_path):
    def save(step):
        checkpoints.save(Checkpoint(step, {"weight": torch.ones(2)}, {"seconds": 1}))
        return [int(path.stem[-3:]) for path in sorted(tmp_path.iterdir())]

    checkpoints = Checkpoints(tmp_path, 0, print)
    assert (save(1), save(2)) == ([1], [1, 2])
    with held(min(tmp_path.iterdir())):
        assert save(3) == [1, 2, 3]
    assert save(4) == [3, 4]


def test_scratch_files_that_are_held_fail_nothing(tmp_path):
    write_text(leftover := tmp_path / ".123-scores.csv", "")
    with held(leftover):
        remove_leftovers(tmp_path)
    assert leftover.exists()

    folder = (making := held_files.temporary_folder()).__enter__()
    write_text(file := folder / "weights", "")
    with held(file):
        making.__exit__(None, None, None)
    assert file.exists()
    shutil.rmtree(folder)
