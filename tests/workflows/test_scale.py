"""Limits, many seeds, and a finished run that is run again."""

import os
import subprocess
import sys

import numpy as np
import pytest
from processes import config

import ldct_bench
from ldct_bench import registry
from ldct_bench.execution import resume
from ldct_bench.store.folder import JobFolder, RunFolder
from ldct_bench.store.records import JobRecord, MethodCard
from ldct_bench.workflows.steps import finished
from ldct_bench.workflows.steps.config import resolve_config


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("seeds = 100000", 1000),
        ("seed = 99999999999", 4294966295),
        ("threads = 5000", 1024),
        ("settings.redcnn.training.batch = 1000000", 8192),
        ("settings.redcnn.training.patch_px = 100000", 2048),
    ],
)
def test_what_is_beyond_a_limit_is_refused_at_once(line, limit, tmp_path, cli):
    outcome = cli("run", "--config", config(tmp_path, line), "--methods", "redcnn", "--out", tmp_path / "run")
    assert (outcome.status, f"equal to {limit}" in outcome.err, (tmp_path / "run").exists()) == (2, True, False)


def test_queueing_reads_each_job_a_fixed_number_of_times(tmp_path, monkeypatch):
    about = {"method": "m", "settings": {}, "source_hash": "", "data_fingerprint": "", "card": MethodCard(title="m")}
    jobs, reads, read = [JobRecord(seed=seed, **about) for seed in range(40)], [], JobFolder.read
    monkeypatch.setattr(JobFolder, "read", lambda folder: reads.append(folder) or read(folder))
    for _ in range(2):
        assert resume.states_of(RunFolder(tmp_path), jobs, "") == ["new"] * 40
        assert resume.enqueue(RunFolder(tmp_path), [(job, None) for job in jobs], "") == jobs
    assert len(reads) <= 4 * 40


@pytest.mark.slow
def test_a_finished_run_again_imports_no_torch_and_shows_the_same_table(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["run", "--config", str(config(tmp_path, "steps = 2")), "--methods", "redcnn"]
    script = "import sys\nfrom ldct_bench.cli.main import main\nmain(sys.argv[1:])\nprint('torch' in sys.modules)"
    cli(*arguments)
    first, again = (
        subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True) for _ in range(2)
    )
    assert "3 of them already done" in again.stderr
    assert again.stdout == first.stdout.replace("True\n", "False\n")
    assert again.stdout.endswith("False\n")


@pytest.mark.slow
@pytest.mark.usefixtures("own_registry")
def test_any_change_leads_to_the_ordinary_path(tmp_path, monkeypatch):
    (code := tmp_path / "code").mkdir()
    monkeypatch.setattr(registry, "own_folders", lambda: [code])
    options = {"methods": "input", "out": tmp_path / "run", "rois": tmp_path / "rois.csv"}
    (tmp_path / "rois.csv").write_text("name,row,column,height,width\na,1,1,20,20\n")
    file, scan = config(tmp_path, ""), tmp_path / "data/low/patient3.npy"

    def is_unchanged(**other):
        return bool(finished.unchanged(resolve_config(file, options | other), finished.Display(quiet=True)))

    changes = [
        lambda: (code / "new.py").touch(),
        lambda: (tmp_path / "run/scores.csv").unlink(),
        lambda: (tmp_path / "rois.csv").write_text("name,row,column,height,width\na,2,1,20,20\n"),
        lambda: (tmp_path / "data/notes.txt").touch(),
    ]
    for change in changes:
        ldct_bench.run(config=file, quiet=True, **options)
        assert (is_unchanged(), is_unchanged(seeds=2)) == (True, False)
        change()
        assert not is_unchanged()

    ldct_bench.run(config=file, quiet=True, **options)
    before = scan.stat()
    np.save(scan, np.load(scan) + 1)
    os.utime(scan, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ldct_bench.UsageError, match="differs in its data"):
        ldct_bench.run(config=file, quiet=True, **options)


@pytest.mark.slow
def test_scans_that_change_during_a_run_are_not_taken_for_those_that_it_read(tmp_path, monkeypatch):
    file, record = config(tmp_path, ""), finished.record
    monkeypatch.setattr(
        finished, "record", lambda *given: (tmp_path / "data/low/patient3.npy").touch() or record(*given)
    )
    run = ldct_bench.run("input", config=file, out=tmp_path / "run", quiet=True)
    assert not (run.path / finished.FILE).exists()
