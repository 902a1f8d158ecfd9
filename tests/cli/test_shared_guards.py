"""What a command refuses, its function refuses."""

import pytest

import ldct_bench
from ldct_bench import UsageError

FUNCTIONS = {"physics": "measure_physics", "readers": "write_reader_page"}


@pytest.mark.parametrize(
    ("command", "key", "value"),
    [
        *(("run", "steps", value) for value in (0, -1, 2.5, "many", True)),
        *(("run", "seeds", value) for value in (0, 1.5, True)),
        ("run", "seed", -1),
        ("run", "folds", True),
        ("run", "preset", "slow"),
        ("run", "executor", "pbs"),
        ("run", "device", 7),
        ("run", "config", 5),
        ("run", "keep_suspect_pairs", "perhaps"),
        *(("physics", "crops", value) for value in (0, -5, 2.5, "many", True)),
        *(("physics", "pixel_mm", value) for value in (0, -1, "fine", float("nan"))),
        ("physics", "doses", 25),
        ("physics", "methods", 5),
        ("physics", "dataset", 5),
        ("physics", "device", 7),
        ("physics", "dry_run", "perhaps"),
        *(("readers", "cases", value) for value in (0, -1, 2.5, "many", True)),
        *(("readers", "repeats", value) for value in (-0.1, "some", True)),
        ("readers", "dose", "low"),
        ("readers", "config", 5),
    ],
)
def test_a_bad_value_is_refused_by_both(simulated_run, cli, tmp_path, monkeypatch, command, key, value):
    monkeypatch.chdir(tmp_path)
    folder = [] if command == "run" else [simulated_run.path]
    assert cli(command, *folder, f"--{key.replace('_', '-')}={value}").status == 2
    for name in ("run", "dry_run") if command == "run" else [FUNCTIONS[command]]:
        with pytest.raises(UsageError):
            getattr(ldct_bench, name)(*folder, **{key: value})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "folder"), [("", "scans"), ("mine", "")])
def test_outputs_need_a_name_and_a_folder(cli, name, folder):
    assert "NAME=FOLDER" in cli("run", "--outputs", f"{name}={folder}").err
    with pytest.raises(UsageError, match="NAME=FOLDER"):
        ldct_bench.run(outputs={name: folder})


@pytest.mark.parametrize("name", ["status", "measure_physics", "write_reader_page", "check_plugin"])
@pytest.mark.parametrize("path", [None, 5, ["a"], "absent"])
def test_what_is_no_path_is_refused(name, path):
    with pytest.raises(UsageError):
        getattr(ldct_bench, name)(path)


def test_one_plugin_is_not_taken_for_a_list_of_letters(simulated_run, cli):
    assert "absent.py is not a Python file" in cli("methods", "--plugin", "absent.py").err
    with pytest.raises(UsageError, match=r"absent\.py is not a Python file"):
        ldct_bench.list_methods(plugins="absent.py")
    with pytest.raises(UsageError, match=r"absent\.py is not a Python file"):
        ldct_bench.measure_physics(simulated_run, plugins="absent.py")
