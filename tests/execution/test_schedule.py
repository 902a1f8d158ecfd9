"""Which job starts next."""

import numpy as np
import pytest

from ldct_bench import Denoiser, Network, registry
from ldct_bench.core.progress import Display
from ldct_bench.execution.job.helpers import can_run_twice
from ldct_bench.execution.schedule import CORES_PER_GPU, Machine, Needs


@pytest.mark.parametrize("seed", range(20))
def test_every_job_starts_and_none_shares_a_core_a_gpu_memory_or_its_plugins_files(seed):
    rng = np.random.default_rng(seed)
    machine, running = Machine(int(rng.integers(1, 17)), rng.uniform(4, 64), int(rng.integers(1, 3))), []
    waiting = [
        Needs(
            int(rng.choice([1, 8])), rng.choice([1, 16]), rng.random() < 0.2, str(rng.choice(["", "a"])), rng.random()
        )
        for _ in range(30)
    ]
    while waiting:
        if (place := machine.next_to_start(waiting, running)) is None:
            running.pop(rng.integers(len(running)))  # it raises if nothing runs, and so nothing ever would
            continue
        running.append(started := waiting.pop(place))
        on_cpu = [needs for needs in running if not needs.uses_gpu]
        assert len(running) - len(on_cpu) <= machine.gpus
        assert sum(needs.plugin == "a" for needs in on_cpu) <= 1
        if not started.uses_gpu and len(running) > 1:
            assert sum(needs.cores for needs in on_cpu) + CORES_PER_GPU * (len(running) - len(on_cpu)) <= machine.cores
            assert sum(needs.memory_bytes for needs in running) <= machine.memory_bytes


def test_the_longest_fit_that_has_room_goes_first():
    waiting = [Needs(1, 1, fit_length=1), Needs(1, 9, fit_length=3), Needs(1, 1, fit_length=2)]
    assert [Machine(4, 9).next_to_start(waiting, running) for running in ([], waiting[:1])] == [1, 2]


def test_a_plugin_with_code_of_its_own_runs_once_at_a_time_unless_it_says_otherwise():
    own = type("Own", (Denoiser,), {"denoise": print, "__module__": "mine"})
    kinds = [
        own,
        type("Declared", (own,), {"single_threaded": True}),
        type("Plain", (Network,), {"__module__": "mine"}),
    ]
    assert list(map(can_run_twice, [*kinds, registry.method("tld-cdl")])) == [False, True, True, True]


def test_a_log_shows_all_running_jobs_on_one_line(capsys, monkeypatch):
    monkeypatch.setattr("ldct_bench.core.progress.LOG_EVERY_S", -1)
    display = Display()
    for done in (1, 2):
        display.show({"A: training": (done, 9), "B: denoising": (done, 5)})
    assert capsys.readouterr().err == "A: training 2/9, 0:00 left; B: denoising 2/5, 0:00 left\n"
