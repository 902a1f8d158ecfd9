"""A command passes each of its flags to its function, under the name that the function knows."""

import inspect
from pathlib import Path

import pytest

import ldct_bench
from ldct_bench import UsageError
from ldct_bench.cli import comparing, models, publishing


@pytest.mark.parametrize(
    ("command", "function"),
    [
        (comparing.physics, "measure_physics"),
        (publishing.report, "report"),
        (models.import_checkpoint, "import_checkpoint"),
    ],
)
def test_the_function_takes_every_parameter_of_its_command(command, function):
    forwarded = inspect.signature(command).parameters.keys() - {"config", "assignments"}
    assert forwarded <= inspect.signature(getattr(ldct_bench, function)).parameters.keys()


@pytest.mark.parametrize("command", ["run", "evaluate"])
def test_flags_that_were_given_become_keys_of_a_config(cli, monkeypatch, command):
    calls = []

    def record(**settings):
        calls.append(settings)
        raise UsageError("recorded")

    monkeypatch.setattr(ldct_bench, command, record)
    flags = "--thickness 1 --hu-scale 2,3 --slice-axis 0 --plugin a.py --protocol lung --protocol brain --outputs b=c"
    assert cli(command, *flags.split()).err == "error: recorded\n"
    assert calls == [
        {
            "dataset": {"thickness_mm": 1, "hu_scale": ["2", "3"], "slice_axis": 0},
            "plugins": [Path("a.py")],
            "protocols": ["lung", "brain"],
            "outputs": {"b": "c"},
        }
    ]
