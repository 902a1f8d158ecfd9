"""A run under `torchrun`. Rank 0 leads it, and the other ranks join in the training of each network.

Every rank still trains in a process of its own, so that a crash fails one job and not the launch. The ranks agree
through the key-value store that `torchrun` keeps.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pydantic import TypeAdapter
from pydantic_core import to_json

from ldct_bench.core.errors import UsageError
from ldct_bench.execution.devices import Warn, listed_devices, resolve_devices
from ldct_bench.execution.job.worker import JobProcess, JobRequest


def ranks() -> int:
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def rank_device(names: str, warn: Warn) -> str:
    """Return this rank's device, of those that the user names."""
    listed, local_ranks = listed_devices(names, warn), int(os.environ["LOCAL_WORLD_SIZE"])
    if listed == ["cpu"]:
        return "cpu"
    if len(listed) < local_ranks or listed == ["mps"]:
        raise UsageError(
            f"each of {local_ranks} ranks needs a CUDA device, and has {', '.join(listed)} to share: use fewer"
        )
    return resolve_devices(listed[int(os.environ["LOCAL_RANK"])], warn)[0]


class RankGroup:
    def __init__(self, device: str) -> None:
        from torch import distributed

        self._store, self.rank, _ = next(distributed.rendezvous("env://"))
        self._name = f"ldct-bench/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        self._jobs = 0
        self.device = device

    def _next_key(self) -> str:
        self._jobs += 1
        return f"{self._name}/{self._jobs}"

    def start(self, request: JobRequest) -> JobRequest:
        """Have the other ranks start this job too."""
        request = replace(request, rendezvous=self._next_key())
        self._store.set(request.rendezvous, to_json(request).decode())
        return request

    def has_lost_a_rank(self, request: JobRequest) -> bool:
        return bool(self._store.check([f"{request.rendezvous}/lost"]))

    def stop(self, request: JobRequest) -> str:
        """End the job on the other ranks. Return how one of them failed, if one did."""
        cause = self._store.get(f"{request.rendezvous}/lost").decode() if self.has_lost_a_rank(request) else ""
        self._store.set(f"{request.rendezvous}/over", "")
        return cause

    def close(self) -> None:
        self._store.set(self._next_key(), "")

    def _serve(self, request: JobRequest) -> None:
        process = JobProcess(replace(request, rank=self.rank, device=self.device))
        try:
            while not self._store.check([f"{request.rendezvous}/over"]):
                if process.has_ended(0.2):
                    if process.status:
                        self._store.set(f"{request.rendezvous}/lost", f"on rank {self.rank}, {process.cause()}")
                    return
        except KeyboardInterrupt:  # rank 0 needs this one to finish the step that it will save
            process.has_ended(20)
            raise
        finally:
            process.kill()

    def follow(self) -> None:
        """Serve rank 0's jobs until the run ends. Every other rank calls this."""
        while True:
            key = self._next_key()
            while not self._store.check([key]):
                time.sleep(0.2)
            if not (request_json := self._store.get(key)):
                return
            self._serve(TypeAdapter(JobRequest).validate_json(request_json))


@contextmanager
def leading(device: str, warn: Warn) -> Iterator[RankGroup | None]:
    """Run the block on rank 0, or without torchrun. The other ranks serve it, and exit when it ends."""
    if ranks() == 1:
        yield None
        return
    group = RankGroup(rank_device(device, warn))
    if group.rank:
        group.follow()
        raise SystemExit(0)
    try:
        yield group
    finally:
        group.close()
