"""Limits, many seeds, and a finished run that is run again."""

import os

import numpy as np
import pytest
from processes import config

import ldct_bench
from ldct_bench.execution import resume
from ldct_bench.store.folder import JobFolder, RunFolder
from ldct_bench.store.records import JobRecord, MethodCard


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
        reuse = resume.Reuse(RunFolder(tmp_path), jobs)
        assert list(map(reuse.state, jobs)) == ["new"] * 40
        assert reuse.enqueue([(job, None) for job in jobs]) == jobs
    assert len(reads) <= 4 * 40


def test_scans_that_change_with_their_size_and_time_kept_are_refused(tmp_path):
    options = {"methods": "input", "config": config(tmp_path, ""), "out": tmp_path / "run", "quiet": True}
    ldct_bench.run(**options)
    before = (scan := tmp_path / "data/low/patient3.npy").stat()
    np.save(scan, np.load(scan) + 1)
    os.utime(scan, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ldct_bench.UsageError, match="differs in its data"):
        ldct_bench.run(**options)
