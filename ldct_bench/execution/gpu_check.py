"""Proof that a GPU computes and has room. torch also lists those that it has no kernels for, and full ones."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter
from pydantic_core import to_json

from ldct_bench.core.held_files import temporary_folder
from ldct_bench.execution import nvidia
from ldct_bench.execution.process import Process

LIMIT_SECONDS = 300


@dataclass(frozen=True)
class Verdict:
    """What the check found of one GPU. `fault` is empty if it computes."""

    fault: str = ""
    free_bytes: int = 0
    total_bytes: int = 0


def _fault(what: str) -> Verdict:
    return Verdict(f"does not compute ({what}). {nvidia.remedy()}")


def check_in_this_process(device: str) -> Verdict:
    """Check a convolution, its gradient and a matrix multiplication on a GPU against their known values."""
    import torch

    try:
        free_bytes, total_bytes = torch.cuda.mem_get_info(device)
        with torch.inference_mode(False), torch.enable_grad():
            unit_weights = torch.ones(8, 8, 3, 3, device=device, requires_grad=True)
            sums = torch.nn.functional.conv2d(unit_weights.detach(), unit_weights).flatten(1)
            (gradient,) = torch.autograd.grad((sums @ sums).sum(), unit_weights)
        right = bool(((gradient / (2 * 8 * 8 * 72) - 1).abs() < 0.01).all())
    except RuntimeError as error:
        # While CUDA starts, torch has no class of error for a card that is full or reserved.
        is_taken = re.search("out of memory|ALLOC_FAILED|busy or unavailable", str(error))
        return Verdict() if is_taken else _fault(str(error).partition("\n")[0])
    return Verdict("", int(free_bytes), int(total_bytes)) if right else _fault("a test sum came out wrong")


@dataclass(frozen=True)
class _Request:
    device: str
    answer: Path


def _work(request: _Request) -> None:
    request.answer.write_bytes(to_json(check_in_this_process(request.device)))


def _verdict(process: Process, answer: Path) -> Verdict:
    if not process.has_ended(LIMIT_SECONDS):
        return _fault(f"no answer in {LIMIT_SECONDS} s")
    return _fault(process.cause()) if process.status else TypeAdapter(Verdict).validate_json(answer.read_bytes())


def check_in_subprocesses(devices: Sequence[str]) -> list[Verdict]:
    """Check each GPU in a process of its own, so that this one holds no memory there, and survives a crash."""
    with temporary_folder() as scratch:
        requests = [_Request(device, scratch / f"{number}.json") for number, device in enumerate(devices)]
        processes = [Process(_work, request, scratch / "log.txt", 1) for request in requests]
        try:
            return [_verdict(process, request.answer) for process, request in zip(processes, requests, strict=True)]
        finally:
            for process in processes:
                process.kill()
