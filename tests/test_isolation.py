"""Jobs fail alone, spread over devices, say what they will need, and need no more memory for more slices."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from processes import config, finished, record, started, wait_until
from safetensors.numpy import load_file

import ldct_bench
from ldct_bench import Results
from ldct_bench.execution import devices

FAULTY = """
import ctypes, os, resource, signal
from pathlib import Path
import numpy as np
from ldct_bench import Denoiser, register

def exhaust():
    resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
    return np.ones(4 << 30)

FAULTS = {
    "raises": lambda: 1 / 0,
    "nan": lambda: np.nan,
    "segfaults": lambda: ctypes.string_at(0),
    "exhausts": exhaust,
    "oom-killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
}
for name, fault in FAULTS.items():
    def denoise(self, scan, fault=fault):
        return scan.hu + (fault() if Path(__file__).with_name("broken").exists() else 1)
    register(name)(type(name, (Denoiser,), {"denoise": denoise, "__module__": __name__}))
"""

ON_A_GPU = """
import json, time
from pathlib import Path
from ldct_bench import Denoiser, register

@register("placed")
class Placed(Denoiser):
    uses_device = True

    def fit(self, train, validation):
        started = time.time()
        time.sleep(1.5)
        Path(__file__).with_name(f"{self.name}{self.context.seed}.json").write_text(
            json.dumps([self.context.device, started, time.time()])
        )

    def denoise(self, scan):
        return scan.hu

@register("alone")
class Alone(Placed):
    uses_device = seeded = False
"""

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
        yield (self.module(batch.low) - batch.reference).abs().mean()
        self.context.facts["steps ended"] = self.context.facts.get("steps ended", 0) + 1
"""


@pytest.mark.usefixtures("own_registry")
@pytest.mark.skipif(sys.platform != "linux", reason="limits memory as Linux does")
def test_each_fault_fails_one_job_and_only_those_run_again(tmp_path, cli):
    (tmp_path / "faulty.py").write_text(FAULTY)
    (tmp_path / "broken").touch()
    file = config(tmp_path, 'plugins = "faulty.py"\nsteps = 5\nsettings.redcnn.training.learning_rate = 1e30')
    run, faults = tmp_path / "run", "raises,nan,segfaults,exhausts,oom-killed"
    assert cli("run", "--config", file, "--out", run, "--methods", f"redcnn,{faults}").status == 1

    causes = {job.method: job.cause for job in Results(run).failed}
    expected = {
        "redcnn": "training diverged",
        "raises": "ZeroDivisionError",
        "nan": "returned NaN",
        "segfaults": "killed by SIGSEGV",
        "exhausts": "out of memory",
        "oom-killed": "killed by SIGKILL, perhaps for lack of memory",
    }
    page = (run / "report/index.html").read_text(encoding="utf-8")
    assert causes.keys() == expected.keys()
    assert all(cause in causes[name] and cause in page for name, cause in expected.items())
    assert set(Results(run).scores.method) == {"input", "gaussian"}
    assert [job["state"] for job in json.loads(cli("status", run, "--json").out)].count("failed") == 6

    (tmp_path / "broken").unlink()
    again = cli("run", "--config", file, "--out", run, "--methods", faults)
    assert re.findall(r"\] (\S+): done", again.err) == faults.split(",")
    assert [job.method for job in Results(run).failed] == ["redcnn"]


@pytest.mark.usefixtures("own_registry")
def test_jobs_spread_over_gpus_and_never_share_one(tmp_path, monkeypatch):
    """The GPUs are pretended, and the processes real."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(hardware, "device_name", str)
    monkeypatch.setattr("ldct_bench.scoring.metrics.on_device", lambda image, _: image)
    assert devices.resolve_devices("auto") == ["cuda:0", "cuda:1", "cuda:2"]
    (tmp_path / "placed.py").write_text(ON_A_GPU)
    file = config(tmp_path, 'plugins = "placed.py"\nseeds = 3')
    assert not ldct_bench.run("placed,alone", config=file, out=tmp_path / "run", device="cuda:0,2", quiet=True).failed
    alone, *placed = (json.loads(path.read_bytes()) for path in sorted(tmp_path.glob("*.json")))

    def overlap(a, b):
        return a[1] < b[2] and b[1] < a[2]

    assert [placed[0][0], placed[1][0], overlap(*placed[:2])] == ["cuda:0", "cuda:2", True]
    assert not any(overlap(alone, one) for one in placed)
    assert not any(overlap(placed[2], one) for one in placed[:2] if one[0] == placed[2][0])


@pytest.mark.usefixtures("own_registry")
def test_two_ranks_train_what_one_does_and_a_lost_rank_fails_one_job(tmp_path):
    (tmp_path / "shared.py").write_text(SHARED)
    # A batch of three does not divide evenly.
    file = config(tmp_path, 'plugins = "shared.py"\nsteps = 20\nsettings.two-optimisers.training.batch = 3')
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d")
    torchrun += ("--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1")
    methods = ("--methods", "loses-a-rank,two-optimisers,cncl")
    status, message = finished("run", "--config", file, "--out", tmp_path / "two", *methods, launcher=torchrun)
    two = Results(tmp_path / "two")
    assert (status, [job.method for job in two.failed]) == (1, ["loses-a-rank"]), message
    assert [(job.method, job.ranks) for job in two.jobs if job.ranks > 1 and job.costs] == [
        ("cncl", 2),
        ("two-optimisers", 2),
    ]

    one = ldct_bench.run("two-optimisers", config=file, out=tmp_path / "one", quiet=True)
    shared, single = (load_file(run.path / "jobs/two-optimisers.fold0.seed0/weights.safetensors") for run in (two, one))
    assert max(np.abs(shared[key] - single[key]).max() for key in single) < 1e-5
    first, *_, last = record(two.path, "two-optimisers")["curve"]
    assert last["loss"] < first["loss"] / 2
    assert record(two.path, "two-optimisers")["facts"]["steps ended"] == 20


@pytest.mark.usefixtures("own_registry")
def test_a_job_whose_code_changed_while_it_waited_does_not_run(tmp_path):
    (plugin := tmp_path / "placed.py").write_text(ON_A_GPU)
    with started(
        "run", "--config", config(tmp_path, 'plugins = "placed.py"'), "--out", tmp_path / "run", "--methods", "alone"
    ) as process:
        wait_until((tmp_path / "run/jobs/alone.fold0.seed0/job.json").exists, process)
        plugin.write_text(ON_A_GPU.replace("return scan.hu", "return scan.hu + 1"))
        assert "has changed since this job was planned" in process.communicate()[1]
    assert process.returncode == 1


def test_a_dry_run_shows_jobs_time_and_disk_and_writes_nothing(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    outcome = cli("run", "--dry-run", "--methods", "redcnn", "--seeds", 3, "--steps", 100_000, "--device", "cpu")
    assert (outcome.status, list(tmp_path.iterdir())) == (0, [])
    assert re.search(r"5 jobs on .*redcnn +100,000 steps +\d+ (min|h|days) +3 new", outcome.err, re.DOTALL)
    # Five jobs' outputs and the images, for 40 test slices of 256×256 in float32, and the report.
    assert 7 * 40 * 256**2 * 4 / 1e6 < int(re.search(r"; (\d+) MB of disk", outcome.err)[1]) < 130


def test_a_job_folder_under_another_name_is_refused(run_copy, cli):
    path = Path(run_copy, "jobs/redcnn.fold0.seed0/job.json")
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"variant": "x/../../../elsewhere"}))
    outcome = cli("report", run_copy)
    assert (outcome.status, "move it out of the run folder" in outcome.err) == (2, True)
