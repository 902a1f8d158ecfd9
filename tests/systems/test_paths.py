"""Paths that Windows cannot take are refused there, and a run folder has only names that every system takes."""

import locale
import ntpath
import re
import runpy
import shutil
from dataclasses import replace
from pathlib import PureWindowsPath

import numpy as np
import pytest
from processes import config, tiny_pairs
from scans import save_array

import ldct_bench
from ldct_bench import Results, UsageError
from ldct_bench.core import system, windows_paths
from ldct_bench.core.spreadsheet import parse_toml
from ldct_bench.core.windows_paths import portable, relative_name
from ldct_bench.store.folder import JOB_CHARACTERS, RUN_CHARACTERS, JobFolder, RunFolder
from ldct_bench.store.records import DataRecord
from ldct_bench.workflows.pipeline import staging

AUXILIARY = """
from ldct_bench import Denoiser, register

@register("aux")
class Auxiliary(Denoiser):
    variants = {"a*b": {}}

    def denoise(self, scan):
        print("σ 肝")
        return scan.hu + 1
"""


@pytest.fixture
def on_windows(monkeypatch):
    monkeypatch.setattr(system, "IS_WINDOWS", True)
    monkeypatch.setattr(windows_paths, "allows_long_paths", lambda: False)


def is_forbidden(name):
    """By Microsoft's list, and apart from the code under test."""
    devices = ["CON", "PRN", "AUX", "NUL", *(f"{port}{n}" for port in ("COM", "LPT") for n in "123456789¹²³")]
    has_bad_character = any(character in '<>:"/\\|?*' or character < " " for character in name)
    return has_bad_character or name[-1] in ". " or name.split(".")[0].rstrip().upper() in devices


def test_a_portable_name_is_never_forbidden_and_an_allowed_one_stays():
    rng, parts = np.random.default_rng(0), ["aux", "CON", "com1", "lpt²", "com", ".", " ", "x", "肝", *':*?"<\\/\t']
    for name in ("".join(rng.choice(parts, rng.integers(1, 4))) for _ in range(3000)):
        assert not is_forbidden(portable(name))
        assert (portable(name) == name) != is_forbidden(name)


@pytest.mark.usefixtures("on_windows")
@pytest.mark.parametrize(("name", "cause"), [("nul", "for a device"), ("ab:c", "no ':' in"), ("a?", r"no '\?' in")])
def test_every_command_refuses_an_output_that_windows_forbids(simulated_run, tmp_path, cli, name, cause):
    scan, run = save_array(tmp_path / "in/a.npy", np.zeros((16, 16))), simulated_run.path
    for *command, suffix in (
        ("run", "--methods", "gaussian", "--out", ""),
        ("evaluate", run, "--data", "simulated", "--out", ""),
        ("denoise", "--method", "input", scan, ""),
        ("simulate", scan, ""),
        ("download", "tcia-sample", "--out", ""),
        ("physics", "--phantom", scan.parent, "--out", ""),
        ("export", "--method", "gaussian", run, ".safetensors"),
        ("share", run, ".zip"),
    ):
        outcome = cli(*command, f"{tmp_path}/{name}{suffix}")
        assert (outcome.status, bool(re.search(cause, outcome.err))) == (2, True), (command, outcome.err)
    assert list(tmp_path.iterdir()) == [scan.parent]


@pytest.mark.usefixtures("on_windows")
def test_a_device_is_not_mistaken_for_an_earlier_output(simulated_run, tmp_path, cli):
    for *command, name in (
        ("export", "--method", "gaussian", simulated_run.path, "nul.safetensors"),
        ("import", "--method", "redcnn", tmp_path / "net.pth", "nul.safetensors"),
        ("share", simulated_run.path, "nul.zip"),
    ):
        (tmp_path / name).write_bytes(b"")  # on Windows, it is there in every folder
        assert "for a device" in cli(*command, tmp_path / name).err


@pytest.mark.usefixtures("on_windows")
def test_a_path_that_is_too_long_is_refused_before_any_work(simulated_run, tmp_path, cli, monkeypatch):
    def of_length(length):
        return tmp_path / ("d" * 30) / ("e" * (length - len(str(tmp_path)) - 32))

    refused = cli("run", "--methods", "gaussian", "--out", of_length(160))
    assert (refused.status, list(tmp_path.iterdir())) == (2, [])
    assert "it has 160 characters, and may have 159. " in refused.err
    assert "LongPathsEnabled" in refused.err
    assert "too long for Windows" in cli("status", of_length(160)).err

    scan = save_array(tmp_path / "in" / ("s" * 40 + ".npy"), np.zeros((16, 16)))
    monkeypatch.setattr(windows_paths, "MOST_CHARACTERS", len(str(scan)) - 1)
    assert f"{scan} is too long for Windows" in cli("data", scan.parent).err
    monkeypatch.setattr(windows_paths, "allows_long_paths", lambda: True)
    assert "too long" not in cli("data", scan.parent).err


def test_the_room_that_is_asked_for_is_enough(simulated_run):
    run = RunFolder(simulated_run.path)
    for folder, room in [(run.path, RUN_CHARACTERS), *((run.job(job).path, JOB_CHARACTERS) for job in run.jobs())]:
        # TensorBoard's files have the host's name, which has 15 characters at most on Windows.
        paths = [re.sub(r"(tfevents\.\d+).*", rf"\1.{'h' * 15}.12345.99", str(path)) for path in folder.rglob("*")]
        assert max(map(len, paths)) - len(str(folder)) <= room


@pytest.mark.usefixtures("on_windows")
def test_importing_the_package_has_c_libraries_take_paths_as_utf8(monkeypatch):
    locales = []
    monkeypatch.setattr(locale, "setlocale", lambda *arguments: locales.append(arguments))
    runpy.run_path(ldct_bench.__file__, {"__path__": []})
    assert locales == [(locale.LC_CTYPE, ".UTF-8")]


def test_a_path_on_another_drive_has_a_name(monkeypatch):
    monkeypatch.setattr(windows_paths, "os", type("OfWindows", (), {"path": ntpath}))
    path = type("Absolute", (PureWindowsPath,), {"absolute": lambda self: self})
    assert relative_name(path(r"C:\me\lib\a.py"), path(r"C:\me\plugins")) == "../lib/a.py"
    assert relative_name(path(r"D:\lib\a.py"), path(r"C:\me")) == "D:/lib/a.py"


@pytest.mark.parametrize("text", [r'data = "D:\new\test"', r'data = "C:\Users\me"', r'runs = ["a", ".\runs"]'])
def test_backslashes_in_a_toml_path_are_never_taken_for_a_tab_or_a_line_break(text):
    with pytest.raises(UsageError, match="write paths with / or in 'single quotes'"):
        parse_toml(text, "run.toml")
    assert parse_toml(text.replace('"', "'"), "run.toml")
    assert parse_toml(text.replace("\\", "\\\\") + f"\n# {text}", "run.toml")


@pytest.mark.usefixtures("own_registry")
def test_a_run_with_awkward_names_has_portable_files_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    tiny_pairs((home := tmp_path / "my scans é 肝") / "data")
    (home / "mine.py").write_text(AUXILIARY, encoding="utf-8")
    options = {"config": config(home, 'plugins = "mine.py"'), "out": home / "run", "quiet": True}
    results = ldct_bench.run("aux,aux:a*b", **options)
    assert not results.failed
    assert [path for path in results.path.rglob("*") if is_forbidden(path.name)] == []
    assert "σ 肝" in (results.path / "jobs/%61ux.fold0.seed0/log.txt").read_text(encoding="utf-8")
    assert set(ldct_bench.dry_run("aux,aux:a*b", **options).state) == {"done"}
    assert set(Results(ldct_bench.share(results, tmp_path / "a.zip", quiet=True)).scores.method) >= {"aux"}


@pytest.mark.skipif(system.IS_WINDOWS, reason="makes a folder whose name Windows forbids")
def test_a_released_runs_folder_is_found_under_a_name_that_windows_forbids(run_copy):
    job = (run := RunFolder(run_copy)).jobs("gaussian")[0]
    folder, job.method = run.job(job).path, "aux"
    JobFolder(folder).write(job)
    shutil.move(folder, run_copy / "jobs/aux.fold0.seed0")
    assert run.jobs("aux") == [job]
    assert run.job(job).weights.exists()


def test_jobs_come_in_one_order_and_a_name_in_another_case_is_the_same_method(run_copy):
    job = (run := RunFolder(run_copy)).jobs("gaussian")[0]
    job.method = "Zeta"
    run.job(job).write(job)
    assert [job.method for job in run.jobs()][:2] == ["Zeta", "gaussian"]  # stamps rest on this order
    assert run.jobs("zeta") == [job]


def test_references_that_differ_only_in_case_are_refused(run_copy):
    data = (run := RunFolder(run_copy)).read(DataRecord)
    first = data.index.entries[data.tested[0]]
    twins = (replace(first, series="soft"), replace(first, series="Soft"))
    data.index, data.splits = replace(data.index, entries=twins), [replace(data.splits[0], test=(0, 1))]
    with pytest.raises(UsageError, match="would share their files"):
        staging.stage_pairs(run, data, {}, "other data", None)
