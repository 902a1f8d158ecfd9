"""A card that torch cannot use is never passed over in silence. The driver's `nvidia-smi` is pretended."""

import os
import sys

import pytest
import torch

from ldct_bench import UsageError
from ldct_bench.execution import devices, gpu_check, nvidia


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Call it with what the driver says of each card. Its torch has no CUDA."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(nvidia, "_DEVICE_FILE", tmp_path / "nvidia0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(driver_version, *capabilities):
        answers = {"name": ["NVIDIA RTX"], "driver_version": [driver_version], "compute_cap": capabilities}
        script = tmp_path / "answer.py"
        script.write_text(f"import sys; print(*{answers}[sys.argv[1].split('=')[1]], sep='\\n')", encoding="utf-8")
        name, text = (
            ("nvidia-smi.bat", '@"{}" "{}" %*') if os.name == "nt" else ("nvidia-smi", '#!/bin/sh\n"{}" "{}" "$@"')
        )
        (tmp_path / name).write_text(text.format(sys.executable, script), encoding="utf-8")
        (tmp_path / name).chmod(0o755)

    return install


def notes_of_auto():
    notes = []
    assert devices.resolve_devices("auto", notes.extend) == ["cpu"]
    return " ".join(notes)


@pytest.mark.parametrize(
    ("card", "begins", "build"),
    [
        (("581.15", "8.9"), "To mend that", "cu130"),
        (("560.35.03", "8.6"), "To mend that", "cu126"),
        (("581.15", "8.6", "6.1"), "To mend that", "cu126"),
        (("572.16", "12.0"), "Update NVIDIA's driver from 572 to 580", "cu130"),
        (("472.12",), "Update NVIDIA's driver from 472 to 525", "cu126"),
    ],
)
def test_the_note_gives_the_build_that_fits_the_cards_and_the_driver(machine, card, begins, build):
    machine(*card)
    assert f"cannot use this machine's NVIDIA card, so the CPU is used. {begins}" in (note := notes_of_auto())
    assert " -m pip uninstall -y torch torchvision` and then " in note
    assert note.endswith(f" -m pip install torch torchvision --index-url https://download.pytorch.org/whl/{build}`")
    assert sys.executable in note


def test_a_card_that_is_asked_for_or_that_does_not_compute_gets_the_command_too(machine):
    machine("581.15", "6.1")
    with pytest.raises(UsageError, match=r"whl/cu126`, or use --device cpu"):
        devices.resolve_devices("cuda", print)
    assert "whl/cu126" in gpu_check._fault("no kernel image").fault


def test_no_card_is_no_note_and_a_silent_driver_or_an_old_card_is_told(machine):
    assert notes_of_auto() == ""
    nvidia._DEVICE_FILE.touch()
    assert "`nvidia-smi` gives no answer" in notes_of_auto()
    machine("470.256.02", "3.7")
    assert notes_of_auto().endswith("No current torch supports a card of compute capability 3.7")


@pytest.mark.parametrize(("visible", "cuda", "is_told"), [("-1", None, False), ("0", None, True), ("7", "13.0", False)])
def test_a_card_that_the_user_has_hidden_is_no_note(machine, monkeypatch, visible, cuda, is_told):
    machine("581.15", "8.9")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert bool(notes_of_auto()) == is_told
