"""One training on several ranks."""

import subprocess
import sys

import numpy as np
import pytest
from processes import config, record
from safetensors.numpy import load_file

import ldct_bench
from ldct_bench import Results

SHARED = """
import os
import torch
from ldct_bench import Network, register

@register("loses-a-rank")
class LosesARank(Network):
    def build(self):
        return torch.nn.Conv2d(1, 1, 1)

    def loss(self, batch):
        if self.context.rank:
            os.abort()
        return super().loss(batch)

@register("two-optimisers")
class TwoOptimisers(Network):
    def build(self):
        return torch.nn.Sequential(*(torch.nn.Conv2d(a, b, 3, padding=1) for a, b in ((1, 4), (4, 1))))

    def optimizers(self):
        return [torch.optim.SGD(layer.parameters(), 0.05) for layer in self.module]

    def losses(self, batch):
        yield self.loss(batch)
        yield torch.nn.functional.smooth_l1_loss(self.module(batch.low), batch.reference, beta=0.5)
        self.context.facts["steps ended"] = self.context.facts.get("steps ended", 0) + 1
"""


@pytest.mark.usefixtures("own_registry")
@pytest.mark.slow
def test_two_ranks_train_what_one_does_and_a_lost_rank_fails_one_job(tmp_path):
    (tmp_path / "shared.py").write_text(SHARED)
    # A batch of three does not divide evenly, and the ranks take different numbers of micro-batches.
    settings = "[settings]\ntwo-optimisers.training = {batch = 3, micro_batch = 1}\ncncl.channels = 2"
    file = config(tmp_path, f'plugins = "shared.py"\nsteps = 20\n{settings}')
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d")
    torchrun += ("--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1")
    methods = ("--methods", "loses-a-rank,two-optimisers,cncl")
    command = [sys.executable, *torchrun, "-m", "ldct_bench", "run", "--config", file, "--out", tmp_path / "two"]
    done = subprocess.run([*command, *methods], capture_output=True, text=True, timeout=400)
    status, message = done.returncode, done.stderr
    two = Results(tmp_path / "two")
    assert (status, [job.method for job in two.failed]) == (1, ["loses-a-rank"]), message
    assert [(job.method, job.ranks) for job in two.jobs if job.ranks > 1 and job.costs] == [
        ("cncl", 2),
        ("two-optimisers", 2),
    ]

    one = ldct_bench.run("two-optimisers", config=file, out=tmp_path / "one", quiet=True)
    shared, single = (load_file(run.path / "jobs/two-optimisers.fold0.seed0/weights.safetensors") for run in (two, one))
    assert max(np.abs(shared[key] - single[key]).max() for key in single if not key.startswith("probe/")) < 1e-5
    first, *_, last = record(two.path, "two-optimisers")["curve"]
    assert last["loss"] < first["loss"] / 2
    assert record(two.path, "two-optimisers")["facts"]["steps ended"] == 20
