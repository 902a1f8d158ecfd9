"""A run under `torchrun`. Rank 0 leads it, and the other ranks join in the training of each network.

Every rank still trains in a process of its own, so that a crash fails one job and not the launch. The ranks agree
through the key-value store that `torchrun` keeps.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import timedelta

from ldct_bench.jobs.process import JobProcess, Launch, how_it_ended

PATIENCE = timedelta(hours=2)
"""For rank 0 to validate, or to save."""


def ranks() -> int:
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1


class Team:
    def __init__(self, device: str) -> None:
        from torch import distributed

        store, self.rank, self.size = next(distributed.rendezvous("env://"))
        self._name = f"ldct-bench/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        self._store, self._calls = store, 0
        self.device = device if device == "cpu" else f"cuda:{os.environ['LOCAL_RANK']}"

    def _next_call(self) -> str:
        self._calls += 1
        return f"{self._name}/{self._calls}"

    def call(self, launch: Launch) -> Launch:
        """Have the other ranks start this job too."""
        launch = replace(launch, team=self._next_call())
        self._store.set(launch.team, json.dumps(asdict(launch)))
        return launch

    def has_lost(self, launch: Launch) -> bool:
        return bool(self._store.check([f"{launch.team}/lost"]))

    def dismiss(self, launch: Launch) -> str:
        """End the job on the other ranks. Returns how one of them failed, if one did."""
        cause = self._store.get(f"{launch.team}/lost").decode() if self.has_lost(launch) else ""
        self._store.set(f"{launch.team}/over", "")
        return cause

    def disband(self) -> None:
        self._store.set(self._next_call(), "null")

    def _serve(self, launch: Launch) -> None:
        process = JobProcess(replace(launch, rank=self.rank, device=self.device))
        try:
            while not self._store.check([f"{launch.team}/over"]):
                if process.has_ended(0.2):
                    if status := process.process.returncode:
                        self._store.set(f"{launch.team}/lost", f"on rank {self.rank}, {how_it_ended(status)}")
                    return
        except KeyboardInterrupt:  # rank 0 needs this one to finish the step that it will save
            process.has_ended(20)
            raise
        finally:
            process.kill()

    def follow(self) -> None:
        """On every rank but the first, until the run ends."""
        while True:
            key = self._next_call()
            while not self._store.check([key]):
                time.sleep(0.2)
            if not (told := json.loads(self._store.get(key))):
                return
            self._serve(Launch(**told))


@contextmanager
def joined(launch: Launch, count: int) -> Iterator[None]:
    """For a worker: the process group of its job."""
    if count == 1:
        yield
        return
    from torch import distributed

    store = distributed.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=PATIENCE)
    distributed.init_process_group(
        "gloo" if launch.device == "cpu" else "nccl",
        store=distributed.PrefixStore(f"{launch.team}/group", store),
        rank=launch.rank,
        world_size=count,
        timeout=PATIENCE,
    )
    yield
    distributed.destroy_process_group()
