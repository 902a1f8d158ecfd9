import os

os.environ["OMP_NUM_THREADS"] = "1"  # before NumPy and torch read it
os.environ["LDCT_BENCH_DATA_URL"] = "no server"  # a test that downloads needs the fixture `archive`

import argparse
import hashlib
import http.server
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import foreign
import pytest
import shortcuts
import torch
from filelock import FileLock
from matplotlib.figure import Figure
from pages import started_firefox
from playwright.sync_api import sync_playwright
from s3_server import _filled_archive, archive  # noqa: F401
from scans import pairs

import ldct_bench
from ldct_bench import registry
from ldct_bench.cli.main import main
from ldct_bench.execution import fork_server, process
from ldct_bench.workflows.weights import hub, simulated_trial

AWKWARD_NAMES = ("a_b & <i>50%", "=1+1", "$x$ \\é肝")
TINY_SIMULATION = {"size_px": 80, "doses": [0.5, 0.25], "train_subjects": 3, "validation_subjects": 1}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"program", "two_sets"} & set(item.fixturenames):  # so the fast tests need no system program
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _shortcuts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(process, "Popen", shortcuts.start_job)
        patch.setattr(fork_server, "IS_AVAILABLE", False)  # one server for all tests takes its place
        patch.setattr(Figure, "savefig", shortcuts.blank_savefig)
        yield


@pytest.fixture(scope="session", autouse=True)
def _own_private_key(tmp_path_factory):
    """The tests never touch the key of whoever runs them. Workers share one, as they share `simulated_run`."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "private"
        patch.setenv("LDCT_BENCH_PRIVATE", str(folder))
        yield


@pytest.fixture
def become_receiver(tmp_path, monkeypatch):
    """Call it to go on as another user, who lacks the private key."""
    return lambda: monkeypatch.setenv("LDCT_BENCH_PRIVATE", str(tmp_path / "receiver's key"))


@pytest.fixture
def real_processes(monkeypatch):
    monkeypatch.setattr(process, "Popen", subprocess.Popen)
    monkeypatch.setattr(fork_server, "IS_AVAILABLE", sys.platform == "linux")


@pytest.fixture
def real_figures(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", shortcuts.REAL_SAVEFIG)


@pytest.fixture(scope="session")
def shared():
    """Real CT and the authors' reference values, which may not be passed on with the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the reference data in ../shared")
    return folder


@pytest.fixture(scope="session")
def program():
    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs the program {name}")
        return path

    return find


@pytest.fixture(scope="session")
def journal_classes(program):
    if subprocess.run(
        [program("kpsewhich"), "IEEEtran.cls", "elsarticle.cls"], capture_output=True, check=False
    ).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs LaTeX's IEEEtran and elsarticle")


@pytest.fixture(scope="session")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(scope="session")
def _firefox(program, tmp_path_factory):
    with started_firefox(program("firefox-esr"), tmp_path_factory.mktemp("firefox")) as page:
        yield page


@pytest.fixture
def firefox(_firefox):
    """A `pages.FirefoxPage` of a laptop's size. It fails on a script's error."""
    _firefox.set_viewport_size({"width": 1366, "height": 768})
    yield _firefox
    _firefox.goto("about:blank")
    errors, _firefox.errors = _firefox.errors, []
    assert not errors


@contextmanager
def forgetting_plugins():
    registry.methods(), registry.datasets(), registry.reports()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "broken", {})
        patch.setattr(registry, "_registered", {base: dict(known) for base, known in registry._registered.items()})
        yield


@pytest.fixture
def small_trial(monkeypatch):
    """`import` tries a model on a tiny slice, and torch is seeded."""
    torch.manual_seed(0)
    monkeypatch.setattr(simulated_trial, "simulated_pair", lambda: pairs([1])[0])


@pytest.fixture
def own_registry():
    """Plugins that a test loads are forgotten afterwards."""
    with forgetting_plugins():
        yield


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return call


@pytest.fixture(scope="session")
def simulated_run(tmp_path_factory):
    """Ten test subjects, two doses, two seeds, and regions with awkward names. Tests must not change it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "simulated"  # one for all workers
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"), pytest.MonkeyPatch.context() as patch:
        if not (folder / "run/report").exists():
            patch.setattr(Figure, "savefig", shortcuts.REAL_SAVEFIG)
            rois = "".join(f'"{name}",{10 * n},20,{6 + 18 * n},44\n' for n, name in enumerate(AWKWARD_NAMES))
            (folder / "rois.csv").write_text("name,row,column,height,width\n" + rois, encoding="utf-8")
            options = {"steps": 12, "seeds": 2, "rois": folder / "rois.csv", "dataset": TINY_SIMULATION}
            ldct_bench.run("redcnn", out=folder / "run", quiet=True, **options)
    return ldct_bench.Results(folder / "run")


@pytest.fixture
def run_copy(simulated_run, tmp_path):
    return Path(shutil.copytree(simulated_run, tmp_path / "moved"))


@pytest.fixture
def hub_server(tmp_path, monkeypatch):
    """Files of the hub's structure on a local port. It yields their networks, by name."""
    (files := tmp_path / "served").mkdir()
    torch.manual_seed(0)
    networks = {"redcnn": foreign.redcnn(), "qae": foreign.qae(), "dugan": foreign.redcnn()}
    networks["cnn10"] = foreign.chain("layers", (9, 3, 5), (1, 8, 4, 1))
    networks["wganvgg"] = foreign.chain("net", [3] * 8, (1, *[4] * 7, 1))
    for name, (state, _) in networks.items():
        torch.save({"args": argparse.Namespace(lr=1), "iteration": 5, "model_state_dict": state}, files / f"{name}.pt")
        monkeypatch.setitem(hub.SHA256, name, hashlib.sha256((files / f"{name}.pt").read_bytes()).hexdigest())
    handler = type("Quiet", (http.server.SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
    with http.server.HTTPServer(("127.0.0.1", 0), partial(handler, directory=files)) as serving:
        threading.Thread(target=serving.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("LDCT_BENCH_HUB_URL", f"http://127.0.0.1:{serving.server_port}")
        monkeypatch.setenv("LDCT_BENCH_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield {name: forward for name, (_, forward) in networks.items()}
        serving.shutdown()
