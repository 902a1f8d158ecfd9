"""A job's process stops when it is asked, and ends with its command, by means that every system has."""

import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import children
import psutil
import pytest
from processes import wait_until
from torch import distributed

from ldct_bench.core import system
from ldct_bench.execution.job import worker
from ldct_bench.execution.process import STOPPED, Process

pytestmark = pytest.mark.usefixtures("real_processes")


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_killed_command_takes_its_job_and_the_jobs_own_programs_with_it(tmp_path):
    with subprocess.Popen([sys.executable, children.__file__, file := tmp_path / "pids"]) as command:
        wait_until(file.exists)
        family = [psutil.Process(int(pid)) for pid in file.read_bytes().split()]
        command.kill()
        assert wait_until(lambda: all(map(has_ended, family)), seconds=20)  # though nobody has waited for the command


def test_a_job_saves_when_it_is_asked_without_a_signal(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "IS_WINDOWS", True)
    process = Process(children.save_when_stopped, file := tmp_path / "state", tmp_path / "log.txt", 1)
    wait_until(lambda: file.exists() and file.read_bytes())
    process.stop()
    assert (process.status, file.read_bytes()) == (STOPPED, b"saved")


def test_a_request_may_be_long_and_a_job_may_print_anything(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    process = Process(children.fail_with_its_length, "肝" * 100_000, log := tmp_path / "log.txt", 1)
    assert process.has_ended(100)
    assert (process.cause(), "σ 肝" in log.read_text(encoding="utf-8")) == ("ValueError: 100000 times 肝", True)


@pytest.mark.parametrize(
    ("status", "cause"),
    [(0xC0000005, "crashed with an access violation (0xC0000005)"), (0xC000013A, "was told to stop")],
)
def test_windows_exit_statuses_are_put_into_words(status, cause):
    assert Process.cause(SimpleNamespace(status=status)) == f"its process {cause}"


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_ranks_on_gpus_do_without_nccl_where_torch_lacks_it(monkeypatch, has_nccl, backend):
    chosen = []
    monkeypatch.setenv("MASTER_ADDR", "unused")
    monkeypatch.setenv("MASTER_PORT", "0")
    monkeypatch.setattr(distributed, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(distributed, "init_process_group", lambda name, **_: chosen.append(name))
    for name in ("TCPStore", "PrefixStore", "destroy_process_group"):
        monkeypatch.setattr(distributed, name, lambda *_, **__: None)
    with worker._process_group(SimpleNamespace(device="cuda:0", rendezvous="", rank=0), 2):
        assert chosen == [backend]
