"""Jobs fail alone, spread over devices, and end with their run."""

import json
import re
import sys
import time
from pathlib import Path

import pytest
import torch
from processes import config, results_of, started, tiny_pairs, wait_until
from scans import mayo_tree

import ldct_bench
from ldct_bench import Results
from ldct_bench.execution import devices, gpu_check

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
CRASHING_NETWORK = """
import ctypes
from ldct_bench import Network, register

@register("crashing")
class Crashing(Network):
    def build(self):
        ctypes.string_at(0)
"""
WAITING_FOR_THE_CPU = """Path(__file__).with_name(self.name).touch()
        while not Path(__file__).with_name("alone").exists() and time.time() < started + 60:
            time.sleep(0.05)
        time.sleep(1)"""
SPREAD = """
import os, time
from pathlib import Path
import numpy as np
from ldct_bench import Denoiser, register

@register("spread")
class Spread(Denoiser):
    slicewise = single_threaded = True

    def denoise(self, scan):
        here, is_a_test_slice = Path(__file__).parent, list(Path(__file__).parent.glob("three/jobs/spread.*/claims"))
        if is_a_test_slice and scan.hu.shape[1] == 48 and (here / "wait").exists():
            (here / f"{os.getpid()}.pid").touch()
            deadline = time.time() + 20
            while len(list(here.glob("*.pid"))) < 2 and time.time() < deadline:
                time.sleep(0.05)
            if isinstance(self.context.progress, type(lambda: 0)) and (here / "broken").exists():
                os._exit(9)  # a helper, in the middle of a slice
        return scan.hu + np.random.normal(size=scan.hu.shape)
"""


@pytest.fixture
def three_gpus(monkeypatch):
    """The GPUs are pretended, and the processes real."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(devices, "device_name", str)
    monkeypatch.setattr(
        gpu_check, "check_in_subprocesses", lambda names: [gpu_check.Verdict("", 80e9, 80e9)] * len(names)
    )
    monkeypatch.setattr("ldct_bench.workflows.pipeline.estimate.device_name", str)
    monkeypatch.setattr("ldct_bench.metrics.scores.on_device", lambda image, _: image)


@pytest.mark.usefixtures("own_registry")
@pytest.mark.skipif(sys.platform != "linux", reason="limits memory as Linux does")
@pytest.mark.slow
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


@pytest.mark.usefixtures("own_registry", "real_processes")
@pytest.mark.slow
def test_jobs_spread_over_gpus_and_the_cpu_and_each_has_a_device_of_its_own(tmp_path, three_gpus):
    assert devices.resolve_devices("auto", print) == ["cuda:0", "cuda:1", "cuda:2"]
    (tmp_path / "placed.py").write_text(ON_A_GPU.replace("time.sleep(1.5)", WAITING_FOR_THE_CPU))
    file = config(tmp_path, 'plugins = "placed.py"\nseeds = 3\ncores = 5')
    assert not ldct_bench.run("placed,alone", config=file, out=tmp_path / "run", device="cuda:0,2", quiet=True).failed
    alone, *placed = (json.loads(path.read_bytes()) for path in sorted(tmp_path.glob("*.json")))

    def overlap(a, b):
        return a[1] < b[2] and b[1] < a[2]

    assert [placed[0][0], placed[1][0], overlap(*placed[:2])] == ["cuda:0", "cuda:2", True]
    assert alone[0] == "cpu"
    assert any(overlap(alone, one) for one in placed)
    assert not any(overlap(placed[2], one) for one in placed[:2] if one[0] == placed[2][0])


@pytest.mark.usefixtures("own_registry")
@pytest.mark.slow
def test_a_job_whose_code_changed_while_it_waited_does_not_run(tmp_path):
    (plugin := tmp_path / "placed.py").write_text(ON_A_GPU)
    with started(
        "run", "--config", config(tmp_path, 'plugins = "placed.py"'), "--out", tmp_path / "run", "--methods", "alone"
    ) as process:
        wait_until((tmp_path / "run/jobs/alone.fold0.seed0/job.json").exists, process)
        plugin.write_text(ON_A_GPU.replace("return scan.hu", "return scan.hu + 1"))
        assert process.wait() == 1
        assert "has changed since this job was planned" in process.errors()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_a_job_does_not_outlive_its_killed_run(tmp_path):
    body = f"open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid())); time.sleep(100)"
    head = "import os, time\nfrom ldct_bench import Denoiser, register\n@register('slow')\nclass Slow(Denoiser):"
    (tmp_path / "slow.py").write_text(f"{head}\n def denoise(self, scan): {body}")
    command = ["run", "--plugin", tmp_path / "slow.py", "--methods", "slow", "--data", mayo_tree(tmp_path / "mayo")]
    with started(*command, "--out", tmp_path / "run") as run:
        wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text(), run)
        run.kill()
        time.sleep(1)
        status = Path("/proc", (tmp_path / "pid").read_text(), "status")
        assert not status.exists() or "zombie" in status.read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("own_registry", "real_processes", "three_gpus")
def test_an_evaluation_spreads_over_gpus_too(tmp_path, cli):
    (tmp_path / "placed.py").write_text(ON_A_GPU.replace("time.sleep(1.5)", ""))
    file = config(tmp_path, 'plugins = "placed.py"\nseeds = 2')
    source = ldct_bench.run("placed", config=file, out=tmp_path / "run", quiet=True)
    given = [source.path, "--data", tmp_path / "data", "--slice-axis", 0, "--plugin", tmp_path / "placed.py"]
    outcome = cli("evaluate", *given, "--unseen-only", "--device", "cuda:0,2", "--out", tmp_path / "out")
    assert sorted(re.findall(r"placed .*: done .* on (\S+)", outcome.err)) == ["cuda:0", "cuda:2"]


@pytest.mark.slow
@pytest.mark.usefixtures("own_registry")
@pytest.mark.parametrize("helpers_die", [False, True])
def test_idle_cores_share_a_jobs_slices_and_they_come_out_the_same(helpers_die, tmp_path):
    (tmp_path / "spread.py").write_text(SPREAD)
    tiny_pairs(tmp_path / "data", test_slices=9)
    options = {"config": config(tmp_path, 'plugins = "spread.py"'), "quiet": True}
    one = ldct_bench.run("spread", out=tmp_path / "one", cores=1, **options)
    for name in ("wait", "broken")[: 1 + helpers_die]:
        (tmp_path / name).touch()
    three = ldct_bench.run("spread", out=tmp_path / "three", cores=3, **options)
    assert len(list(tmp_path.glob("*.pid"))) > 1
    assert (three.failed, results_of(one.path)) == ([], results_of(three.path))


@pytest.mark.slow
@pytest.mark.usefixtures("own_registry", "real_processes")
def test_jobs_side_by_side_give_the_bits_of_jobs_in_turn_and_a_crash_stays_alone(tmp_path, monkeypatch):
    (tmp_path / "crash.py").write_text(CRASHING_NETWORK)
    options = {"config": config(tmp_path, 'plugins = "crash.py"\nsteps = 6'), "quiet": True}
    in_turn = ldct_bench.run("redcnn,qae,ksvd,crashing", out=tmp_path / "one", cores=1, **options)
    monkeypatch.setenv("OMP_NUM_THREADS", "4")  # a `quick` job takes no notice
    together = ldct_bench.run("redcnn,qae,ksvd,crashing", out=tmp_path / "four", cores=4, **options)
    assert results_of(together.path) == results_of(in_turn.path)
    assert [(job.key, job.cause) for job in together.failed] == [("crashing", "its process was killed by SIGSEGV")]
    assert {job.threads for job in together.jobs} == {1}
