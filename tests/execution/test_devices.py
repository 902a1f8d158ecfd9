"""Which devices are chosen, and what the user is told."""

import pytest
import torch

from ldct_bench import UsageError, registry
from ldct_bench.execution import devices, gpu_check, torchrun
from ldct_bench.execution.gpu_check import Verdict

GOOD, SHARED, FULL = Verdict("", 80e9, 80e9), Verdict("", 5e9, 80e9), Verdict("", 1e8, 80e9)


@pytest.fixture
def gpus(monkeypatch):
    def pretend(*verdicts):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(verdicts))
        monkeypatch.setattr(
            gpu_check, "check_in_subprocesses", lambda names: [verdicts[int(name[5:])] for name in names]
        )

    return pretend


def test_a_card_without_kernels_is_left_for_the_cpu_with_what_to_install(gpus, monkeypatch):
    def no_kernels(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nmore")

    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (8e9, 8e9))
    assert gpu_check.check_in_this_process("cpu") == Verdict("", 8e9, 8e9)
    monkeypatch.setattr(torch, "ones", no_kernels)
    gpus(gpu_check.check_in_this_process("cuda:0"))
    notes = []
    assert devices.resolve_devices("auto", notes.extend) == ["cpu"]
    assert all(part in notes[0] for part in ("cuda:0", "no kernel image", "pip install torch", "The CPU is used"))
    with pytest.raises(UsageError, match="no kernel image"):
        devices.resolve_devices("cuda", notes.extend)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_the_check_in_its_own_process_reports_a_missing_driver():
    assert "does not compute" in gpu_check.check_in_subprocesses(["cuda:0"])[0].fault


def test_auto_passes_over_shared_gpus_and_only_a_full_one_is_refused_by_name(gpus):
    gpus(FULL, GOOD, SHARED)
    notes = []
    assert devices.resolve_devices("auto", notes.extend) == ["cuda:1"]
    assert [note[:27] for note in notes] == ["cuda:0 has only 0.1 GB free", "cuda:2 has only 5.0 GB free"]
    assert devices.resolve_devices("cuda", notes.extend) == devices.resolve_devices("cuda:1,2", notes.extend)
    with pytest.raises(UsageError, match="cuda:0 has only"):
        devices.resolve_devices("cuda:0,1", notes.extend)


def test_ranks_take_the_named_gpus(gpus, monkeypatch):
    gpus(*[GOOD] * 4)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert [torchrun.rank_device(names, print) for names in ("cuda:2,3", "auto", "cpu")] == ["cuda:3", "cuda:1", "cpu"]
    with pytest.raises(UsageError, match="each of 2 ranks"):
        torchrun.rank_device("cuda:3", print)


def test_apples_gpu_is_taken_on_request_called_untried_and_spared_float64(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    notes = []
    assert devices.resolve_devices("MPS", notes.extend) == ["mps"]
    assert "untried" in notes[0]
    assert "untried" in devices.device_name("mps")
    placed = [devices.device_for(registry.method(name), "mps") for name in ("redcnn", "tld-cdl", "gaussian")]
    assert placed == ["mps", "cpu", "cpu"]


def test_the_check_works_where_gradients_are_off_and_tells_a_full_card_from_a_broken_one(monkeypatch):
    def full(_):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (8e9, 8e9))
    with torch.inference_mode():
        assert gpu_check.check_in_this_process("cpu") == Verdict("", 8e9, 8e9)
    monkeypatch.setattr(torch.cuda, "mem_get_info", full)
    assert gpu_check.check_in_this_process("cuda:0") == Verdict("", 0, 0)
