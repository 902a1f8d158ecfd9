"""What the driver says of an NVIDIA card that torch cannot use, and the command that mends that.

PyPI's torch has no CUDA on Windows. On Linux it has, but not for older cards and drivers.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from ldct_bench.core.system import command_line

_DEVICE_FILE = Path("/dev/nvidia0")
_INDEX = "https://download.pytorch.org/whl/"
_LEAST_CAPABILITY, _LEAST_FOR_CUDA_13, _LEAST_WITHOUT_CUDA_12 = 5.0, 7.5, 10.0
"""Compute capabilities, by `torch.cuda.PYTORCH_RELEASES_CODE_CC`."""
_DRIVER_FOR_CUDA_12, _DRIVER_FOR_CUDA_13 = 525, 580


def _query(field: str) -> list[str]:
    """Return a field of each card, or nothing if no driver answers."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    command = [program, f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return answer.stdout.decode(errors="replace").strip().splitlines()


def _lowest(field: str) -> float | None:
    """Return the lowest of the cards' versions, to its first decimal point."""
    return min((float(match[0]) for text in _query(field) if (match := re.match(r"\d+\.\d+", text))), default=None)


def has_unused_card(*, torch_has_cuda: bool) -> bool:
    """Tell whether a torch that finds no GPU should have found one. The user may have hidden it."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None and (
        torch_has_cuda or not re.match(r"\d|GPU-|MIG-", visible)
    ):
        return False
    return _DEVICE_FILE.exists() or bool(_query("name"))


def remedy() -> str:
    """Say how to get a torch that fits the cards and their driver."""
    driver, capability = _lowest("driver_version"), _lowest("compute_cap")
    if capability is not None and capability < _LEAST_CAPABILITY:
        return f"No current torch supports a card of compute capability {capability}"
    takes_cuda_13 = (capability or 0) >= _LEAST_FOR_CUDA_13 and (driver or 0) >= _DRIVER_FOR_CUDA_13
    needs_cuda_13 = (capability or 0) >= _LEAST_WITHOUT_CUDA_12
    least_driver = _DRIVER_FOR_CUDA_13 if needs_cuda_13 else _DRIVER_FOR_CUDA_12
    pip, packages = (sys.executable, "-m", "pip"), ("torch", "torchvision")
    index = _INDEX + ("cu130" if takes_cuda_13 or needs_cuda_13 else "cu126")
    install = (
        f"`{command_line(*pip, 'uninstall', '-y', *packages)}` and then "
        f"`{command_line(*pip, 'install', *packages, '--index-url', index)}`"
    )
    if driver is None:
        return f"`nvidia-smi` gives no answer: restart, or install NVIDIA's driver. If need be, run {install}"
    if driver < least_driver:
        return f"Update NVIDIA's driver from {int(driver)} to {least_driver} or later, and run {install}"
    return f"To mend that, run {install}"
