"""The device that jobs run on, and what they use of it."""

import ctypes
import platform
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

from ldct_bench.core.errors import UsageError
from ldct_bench.core.threads import cores
from ldct_bench.core.version import __version__
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.execution import gpu_check, nvidia

Warn = Callable[[Sequence[str]], None]
LEAST_FREE_BYTES, RECIPE_BYTES = 1e9, 16e9
"""The free memory that a GPU needs to denoise, and to train by any built-in recipe."""


def listed_devices(names: str, warn: Warn) -> list[str]:
    """Return the named devices that torch lists. `cuda` is every GPU, and so is `auto` where there is one."""
    names = names.lower().replace(" ", "")
    if names == "cpu":
        return [names]
    if not re.fullmatch(r"auto|mps|cuda|cuda:\d+(,(cuda:)?\d+)*", names):
        raise UsageError(f"unknown device {names!r}: use auto, cpu, cuda, cuda:N, cuda:N,M or mps")
    import torch

    if names == "mps":
        if not torch.backends.mps.is_available():
            raise UsageError("torch finds no Apple GPU here: use --device cpu")
        warn(["Apple's GPU is untried: compare a short run with one on --device cpu"])
        return [names]
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count and nvidia.has_unused_card(torch_has_cuda=bool(torch.version.cuda)):
        cannot = f"torch {torch.__version__} cannot use this machine's NVIDIA card"
        if names != "auto":
            raise UsageError(f"{cannot}. {nvidia.remedy()}, or use --device cpu")
        warn([f"{cannot}, so the CPU is used. {nvidia.remedy()}"])
    if names == "auto" and not count:
        return ["cpu"]
    numbers = [int(number) for number in re.findall(r"\d+", names)] or range(max(1, count))
    if max(numbers) >= count:
        raise UsageError(f"there is no device {names} (CUDA devices found: {count}): use --device cpu")
    return [f"cuda:{number}" for number in dict.fromkeys(numbers)]


def _obstacle(verdict: gpu_check.Verdict, *, for_a_run: bool) -> str:
    """Say why a GPU cannot be used, if there is a reason.

    One that is chosen for a run must be mostly free: its times would otherwise be those of a shared one.
    """
    needed = max(LEAST_FREE_BYTES, min(RECIPE_BYTES, verdict.total_bytes / 2) if for_a_run else 0)
    if verdict.fault or verdict.free_bytes >= needed:
        return verdict.fault
    return f"has only {verdict.free_bytes / 1e9:.1f} GB free. Wait for the programs that use it"


def resolve_devices(names: str, warn: Warn, *, in_this_process: bool = False) -> list[str]:
    """Return those of `listed_devices` that compute and have room. Refuse one named by its number that does not.

    Args:
        in_this_process: For a caller that computes on the first of them itself, and needs no other.
    """
    listed, by_number, usable = listed_devices(names, warn), ":" in names, []
    if not listed[0].startswith("cuda"):
        return listed
    verdicts = (
        map(gpu_check.check_in_this_process, listed) if in_this_process else gpu_check.check_in_subprocesses(listed)
    )
    is_auto, passed_over = names.lower().strip() == "auto", []
    for device, verdict in zip(listed, verdicts, strict=True):
        if obstacle := _obstacle(verdict, for_a_run=is_auto and not in_this_process):
            passed_over.append(f"{device} {obstacle}")
            continue
        usable.append(device)
        if in_this_process:
            break
    if passed_over and not is_auto and (by_number or not usable):
        raise UsageError(f"{passed_over[0]}, or use --device cpu")
    warn([f"{reason}. {'It is left out' if usable else 'The CPU is used'}" for reason in passed_over])
    return usable or ["cpu"]


def device_for(kind: type[Denoiser], offered: str) -> str:
    """Return the offered device, or the CPU if the method cannot use it. Apple's GPU has no float64."""
    return offered if kind.uses_device and not (offered == "mps" and kind.needs_float64) else "cpu"


def _processor_name() -> str:
    if sys.platform == "win32":
        import winreg

        place = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, place) as key:
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
    description = Path("/proc/cpuinfo").read_text(encoding="utf-8") if sys.platform == "linux" else ""
    return model[1] if (model := re.search(r"model name\s*: (.+)", description)) else ""


def device_name(device: str) -> str:
    if device == "mps":
        return "Apple GPU (untried)"
    if device.startswith("cuda"):
        import torch

        return str(torch.cuda.get_device_name(device))
    name = _processor_name() or platform.processor() or platform.machine()
    return f"{name}, 1 core" if cores() == 1 else f"{name}, {cores()} cores"


def peak_gpu_mb(device: str) -> float:
    """Return the peak of GPU memory. It is zero for a method that never used the GPU that it was offered."""
    if device == "cpu" or "torch" not in sys.modules:
        return 0.0
    if device == "mps":  # it keeps no peak, but returns little of what it has taken
        return float(sys.modules["torch"].mps.driver_allocated_memory()) / 1e6
    return float(sys.modules["torch"].cuda.max_memory_allocated(device)) / 1e6


def peak_resident_mb() -> float:
    """Return this process's peak of memory, libraries included."""
    if sys.platform == "linux":  # getrusage would report the parent's peak where that is higher
        return int(re.findall(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())[0]) * 1024 / 1e6
    if sys.platform == "win32":
        return float(psutil.Process().memory_info().peak_wset) / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def peak_mb(device: str) -> float:
    return peak_gpu_mb(device) or peak_resident_mb()


def forget_peak(device: str) -> None:
    if device.startswith("cuda"):
        sys.modules["torch"].cuda.reset_peak_memory_stats(device)
    elif platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_bytes(b"5")  # proc(5)


def versions() -> dict[str, str]:
    packages = ("torch", "numpy", "scipy", "scikit-image", "pydicom", "numba")
    known_versions = {
        "python": platform.python_version(),
        "ldct-bench": __version__,
    }  # an editable install's metadata lags
    return known_versions | {name: metadata.version(name) for name in packages}


def describe(device: str) -> dict[str, str]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": device_name("cpu"),
        "device": device_name(device),
    }
