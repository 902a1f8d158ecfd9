"""The device that jobs run on, and what they use of it."""

import platform
import re
import sys
from importlib import metadata
from pathlib import Path

import psutil

from ldct_bench.core.errors import UsageError
from ldct_bench.core.threads import cores


def resolve_devices(names: str) -> list[str]:
    """`cuda` is every GPU, and so is `auto` where there is one."""
    names = names.lower().replace(" ", "")
    if names == "cpu":
        return [names]
    if not re.fullmatch(r"auto|cuda|cuda:\d+(,(cuda:)?\d+)*", names):
        raise UsageError(f"unknown device {names!r}: use auto, cpu, cuda, cuda:N or cuda:N,M")
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if names == "auto" and not count:
        return ["cpu"]
    numbers = [int(number) for number in re.findall(r"\d+", names)] or range(max(1, count))
    if max(numbers) >= count:
        raise UsageError(f"there is no device {names} (CUDA devices found: {count}): use --device cpu")
    return [f"cuda:{number}" for number in dict.fromkeys(numbers)]


def resolve_device(names: str) -> str:
    return resolve_devices(names)[0]


def device_name(device: str) -> str:
    if device.startswith("cuda"):
        import torch

        return str(torch.cuda.get_device_name(device))
    model = None
    if sys.platform == "linux":
        model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.processor() or platform.machine()}, {cores()} cores"


def peak_gpu_mb(device: str) -> float:
    """Zero for a method that never used the GPU that it was offered."""
    if device == "cpu" or "torch" not in sys.modules:
        return 0.0
    return float(sys.modules["torch"].cuda.max_memory_allocated(device)) / 1e6


def peak_resident_mb() -> float:
    """This process's peak, libraries included."""
    if sys.platform == "linux":  # getrusage would report the parent's peak where that is higher
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    if sys.platform == "win32":
        return float(psutil.Process().memory_info().peak_wset) / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def versions() -> dict[str, str]:
    packages = ("ldct-bench", "torch", "numpy", "scipy", "scikit-image", "pydicom", "numba")
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in packages}


def describe(device: str) -> dict[str, str]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": device_name("cpu"),
        "device": device_name(device),
    }
