"""Every public function has typed keywords, a docstring and an example, and agrees with its command and its config."""

import dataclasses
import doctest
import inspect
import re
import shutil
import typing
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scans import low_and_full

import ldct_bench
from ldct_bench import Results, UsageError
from ldct_bench.cli.main import app
from ldct_bench.cli.options import DatasetFlags
from ldct_bench.workflows.configs.config import EvaluationConfig, RunConfig, resolve_config
from ldct_bench.workflows.configs.paper_config import PaperConfig
from ldct_bench.workflows.readers import ReadersConfig

FUNCTIONS = {name: value for name in ldct_bench.__all__ if inspect.isfunction(value := getattr(ldct_bench, name))}
DOCUMENTED = FUNCTIONS | {f"Results.{name}": getattr(Results, name) for name in ("table", "plot", "image")}
VERBS = (
    "Check Choose Convert Crop Denoise Describe Do Download Draw Fit Group List Load Look Make Measure Register Return "
    "Score Search Show Tell Turn Write"
)
"""What a docstring may begin with. Add yours."""
SLOW = {"dry_run", "paper", "simulate", "simulate_files", "describe", "list_methods"}
SLOW |= {"import_checkpoint", "download"}
CONFIGS = dict.fromkeys(("run", "dry_run", "tune"), RunConfig) | {
    "evaluate": EvaluationConfig,
    "paper": PaperConfig,
    "readers": ReadersConfig,
}
OTHER_NAMES = {
    "data": "describe",  # `ldct_bench.data` and `ldct_bench.methods` are packages
    "methods": "list_methods",
    "import": "import_checkpoint",  # a word of Python's
    "plugin new": "new_plugin",
    "plugin check": "check_plugin",
}
COMMANDS = {
    f"{name} {inner}".strip(): command.default_command
    for name in app
    if not name.startswith("-")
    for inner, command in ([("", app[name])] if name != "plugin" else [(n, app[name][n]) for n in ("new", "check")])
}
NO_KEYWORD = {"run": {"dry_run"}, "data": {"export"}, "import": {"assignments", "config"}, "export": {"config"}}
NO_KEYWORD["share"] = {"check"}
"""Flags whose work another function or another keyword does. `plugins` takes a config file too."""
NO_FLAG = {
    "run": {
        *("validation_from_training", "train_pairs", "validation_pairs", "test_slices", "tuned", "settings"),
        *("definitions", "threads", "cores", "slurm", "checkpoint_seconds"),
    },
    "evaluate": {"preset", "settings", "definitions", "threads", "cores", "slurm", "checkpoint_seconds"},
    "paper": {"column_mm", "text_mm", "latex"},
    "physics": {"cores"},
    "readers": {"title", "instructions", "criteria"},
    **{command: set() for command in ("report", "denoise", "score", "simulate", "methods", "status")},
}
"""Keywords that the command takes from a config file alone."""


def named_parameters(function):
    parameters = inspect.signature(function).parameters
    return {name: parameter for name, parameter in parameters.items() if parameter.kind != parameter.VAR_POSITIONAL}


def flag_defaults(command):
    """A command's flags, with groups unpacked as `cli.options.arguments` does."""
    defaults = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.default) and not isinstance(parameter.default, DatasetFlags):
            defaults |= flag_defaults(type(parameter.default))
        elif parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD) and name != "json":
            defaults[name] = None if isinstance(parameter.default, DatasetFlags) else parameter.default
    return defaults


@pytest.mark.parametrize("name", DOCUMENTED)
def test_arguments_are_named_and_typed(name):
    signature = inspect.signature(DOCUMENTED[name])
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "self"]
    assert [parameter for parameter in parameters if parameter.kind == parameter.VAR_KEYWORD] == []
    assert [parameter for parameter in parameters if parameter.annotation in (parameter.empty, typing.Any)] == []
    assert signature.return_annotation is not signature.empty


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_docstring_says_what_it_does_and_has_an_example(name):
    function = DOCUMENTED[name]
    text = inspect.getdoc(function) or ""
    assert re.match(r"\w*", text)[0] in VERBS.split()
    assert any(f"{function.__name__}(" in example.source for example in doctest.DocTestParser().get_examples(text))
    arguments = re.search(r"(?ms)^Args:\n(.*?)(?:^\S|\Z)", text)
    explained = set(re.findall(r"(?m)^    (\w+):", arguments[1] if arguments else ""))
    assert explained <= inspect.signature(function).parameters.keys()


@pytest.mark.parametrize(
    "name", ["run", "paper", "readers", "physics", "report", "denoise", "score", "simulate", "load"]
)
def test_every_argument_is_explained(name):
    function = FUNCTIONS[name]
    assert [key for key in named_parameters(function) if f"\n    {key}: " not in inspect.getdoc(function)] == []


@pytest.fixture(scope="module")
def example_folder(simulated_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(simulated_run, folder / "runs/first")
    for name, hu in zip(("low", "full"), low_and_full(0, (96, 96)), strict=True):
        np.save(folder / f"{name}.npy", hu)
    return folder


@pytest.mark.usefixtures("own_registry")
@pytest.mark.parametrize("name", [*DOCUMENTED, "Results", "Scan"])
def test_the_example_works(name, example_folder, monkeypatch):
    """What trains, downloads or takes seconds is not run here. Its call must fit its signature."""
    monkeypatch.chdir(example_folder)
    results, trials = Results("runs/first"), pd.DataFrame()
    trials.attrs["config"] = Path("tuned.toml")
    returns = dict.fromkeys(("run", "evaluate", "physics", "report"), results) | {"tune": trials, "export_split": None}
    for slow in FUNCTIONS.keys() & {*returns, *SLOW}:
        stand_in = mock.create_autospec(FUNCTIONS[slow], return_value=returns.get(slow, mock.MagicMock()))
        monkeypatch.setitem(vars(ldct_bench), slow, stand_in)
    documented = DOCUMENTED.get(name) or getattr(ldct_bench, name)
    if inspect.isfunction(documented) and documented.__name__ != name.rpartition(".")[2]:
        assert documented is FUNCTIONS[documented.__name__]  # a second name, whose example runs under the first
        return
    names = {"ldct_bench": ldct_bench, "np": np, "results": results, "Scan": ldct_bench.Scan}
    names |= {"low_hu": np.load("low.npy"), "reference_hu": np.load("full.npy")}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(documented) or "", names, name, None, 0)
    outcome = doctest.DocTestRunner().run(example)
    assert (outcome.failed, bool(outcome.attempted)) == (0, True)


@pytest.mark.parametrize("name", CONFIGS)
def test_keywords_are_the_configs_keys_and_leave_its_defaults(name):
    parameters = named_parameters(FUNCTIONS[name])
    keys = parameters.keys() - {"config", "quiet", "trials", "run"}
    assert keys == CONFIGS[name].model_fields.keys()
    assert {parameters[key].default for key in keys} == {None}


def test_a_dry_run_and_a_tuning_take_what_a_run_takes():
    of_run = named_parameters(ldct_bench.run)
    assert named_parameters(ldct_bench.dry_run) == of_run
    assert {key: value for key, value in named_parameters(ldct_bench.tune).items() if key != "trials"} == of_run


@pytest.mark.parametrize("name", CONFIGS)
def test_every_keyword_reaches_the_config(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = ["run"] if name == "readers" else []
    for key in CONFIGS[name].model_fields.keys() - {"sources", "data", "device"}:  # these are judged later
        with pytest.raises(UsageError, match=rf"\b{key}\b"):
            FUNCTIONS[name](*folder, **{key: object()})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_a_function_that_takes_its_flags(command):
    keywords = named_parameters(FUNCTIONS[OTHER_NAMES.get(command, command)])
    elsewhere = NO_KEYWORD.get(command, ())
    flags = {name: default for name, default in flag_defaults(COMMANDS[command]).items() if name not in elsewhere}
    assert flags.keys() - keywords.keys() == set()
    stated = {name: default for name, default in flags.items() if default and default is not inspect.Parameter.empty}
    assert {name: str(keywords[name].default) for name in stated} == {name: str(stated[name]) for name in stated}
    if command in NO_FLAG:
        kinds = [parameter.kind.name for parameter in inspect.signature(COMMANDS[command]).parameters.values()]
        positional = kinds.count("POSITIONAL_ONLY") + kinds.count("VAR_POSITIONAL")
        assert set(list(keywords)[positional:]) - flags.keys() - {"quiet"} == NO_FLAG[command]


def test_released_names_are_the_same_functions():
    assert (ldct_bench.measure_physics, ldct_bench.write_reader_page) == (ldct_bench.physics, ldct_bench.readers)


def test_sources_and_runs_come_one_by_one_as_a_list_or_by_keyword(monkeypatch, simulated_run):
    seen = []

    def record(_file, keys):
        seen.append(keys)
        raise UsageError("recorded")

    monkeypatch.setattr("ldct_bench.workflows.evaluate.resolve_evaluation", record)
    monkeypatch.setattr("ldct_bench.workflows.paper.resolve_paper", record)
    for function, key, items in (
        (ldct_bench.evaluate, "sources", [object(), "nlm"]),
        (ldct_bench.paper, "runs", [simulated_run, "other"]),
    ):
        for arguments, keywords in ((items, {}), ([items], {}), ([], {key: items})):
            with pytest.raises(UsageError, match="recorded"):
                function(*arguments, **keywords)
            assert seen.pop() == {key: items if key == "sources" else [simulated_run.path, Path("other")]}


@pytest.mark.parametrize("metrics", ["psnr", "PSNR, psnr", ["psnr"], {"psnr"}, np.array(["psnr"]), pd.Series(["psnr"])])
def test_one_name_is_not_a_list_of_letters(metrics):
    low_hu, reference_hu = low_and_full(0)
    assert list(ldct_bench.score(reference_hu, low_hu, metrics=metrics)) == ["psnr"]


def test_lists_may_be_arrays():
    config = resolve_config(None, {"train_doses": np.array([0.5, 0.25]), "test_subjects": pd.Series(["L1", "L2"])})
    assert (config.train_doses, config.test_subjects) == (("0.5", "0.25"), ("L1", "L2"))


@pytest.mark.parametrize(
    "call",
    [
        lambda: ldct_bench.report(None),
        lambda: ldct_bench.report("run", ratings=5),
        lambda: ldct_bench.paper(5, out="paper"),
        lambda: ldct_bench.load(5),
        lambda: ldct_bench.list_methods(config=5),
        lambda: ldct_bench.simulate(np.zeros((8, 8)), "out"),
        lambda: ldct_bench.simulate("in", "out", seed=1.5),
        lambda: ldct_bench.simulate("in", "out", None),
        lambda: ldct_bench.denoise_files(np.zeros((8, 8)), "out", "input"),
        lambda: ldct_bench.score_files(np.zeros((8, 8)), "b"),
        lambda: ldct_bench.score(np.zeros((8, 8)), "b.npy"),
        lambda: ldct_bench.score(*low_and_full(0), metrics=None),
        lambda: ldct_bench.score(*low_and_full(0), metrics=5),
        lambda: ldct_bench.score(*low_and_full(0), protocol=None),
        lambda: ldct_bench.new_plugin(5),
    ],
)
def test_an_argument_of_the_wrong_kind_gets_a_usage_error(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError):
        call()
