"""`import`: checkpoint files as training scripts write them."""

import argparse
from collections import OrderedDict, UserDict, deque
from functools import partial
from pathlib import Path

import foreign
import numpy as np
import pytest
import torch
from foreign import imported
from safetensors.torch import save_file
from scans import dicom, low_and_full, mayo_tree, save

import ldct_bench
from ldct_bench import Scan, UsageError
from ldct_bench.evaluation.summary import Summary
from ldct_bench.store.weights import read_header
from ldct_bench.workflows.configs.config import RunConfig
from ldct_bench.workflows.pipeline.methods import plan_methods

pytestmark = pytest.mark.usefixtures("small_trial")
LOW_HU = low_and_full(0)[0]
MINE = """
import torch
from ldct_bench import Network, NetworkSettings, register

class MineSettings(NetworkSettings):
    side: int = 3

@register("mine")
class Mine(Network):
    settings: MineSettings

    def build(self):
        return torch.nn.Sequential(torch.nn.Conv2d(1, 1, self.settings.side, padding="same"))
"""


class Options(dict):
    """As a training framework's own container of arguments."""


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda s: {
            "epoch": 3,
            "state_dict": {f"module.{k}": v for k, v in s.items()},
            "best": np.float64(31.2),
            "q": deque([1]),
            "ids": np.array(["L067"]),
        },
        lambda s: {"model": OrderedDict((f"_orig_mod.module.{k}", torch.nn.Parameter(v)) for k, v in s.items())},
        lambda s: {"state_dict": {f"net.{k}": v.double() for k, v in s.items()}, "hyper_parameters": Options(lr=1)},
        lambda s: {
            "args": argparse.Namespace(out=Path("x")),
            "curve": np.ones(3),
            "nets": {"G": s},
            "c": UserDict(a=1),
        },
        lambda s: {
            "optimizer": {"state": {0: {"m": torch.ones(2, 2)}}, "param_groups": []},
            "D": {"w": torch.ones(2, 2)},
            "G": s,
        },
    ],
)
def test_the_checkpoints_that_training_scripts_write(tmp_path, wrapped):
    state, forward = foreign.redcnn()
    found_hu = ldct_bench.load(imported(tmp_path, wrapped(state))).denoise(Scan(LOW_HU))
    np.testing.assert_allclose(found_hu, np.maximum(foreign.output_hu(forward, LOW_HU, -1024, 3072), -1024), atol=0.1)


@pytest.mark.usefixtures("own_registry")
def test_a_defined_module_that_needs_two_arguments_is_named_and_nothing_is_written(tmp_path, cli):
    code = "import torch\nclass Net(torch.nn.Conv2d):\n def forward(self, x, time): return x"
    (tmp_path / "model.py").write_text(code)
    table = 'module = "model.py:Net"\narguments = { in_channels = 1, out_channels = 1, kernel_size = 1 }'
    (tmp_path / "c.toml").write_text(f"[define.ours]\n{table}")
    torch.save(torch.nn.Conv2d(1, 1, 1).state_dict(), tmp_path / "c.pth")
    flags = ["--method", "ours", "--config", tmp_path / "c.toml", "--hu-range=0,1"]
    outcome = cli("import", tmp_path / "c.pth", tmp_path / "w", *flags)
    assert (outcome.status, (tmp_path / "w").exists()) == (2, False)
    assert "argument: 'time'). It runs if you set second_input = \"dose\"" in outcome.err


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("channels=10000000", "too large to build"),
        ("channels=9000", "far larger than the checkpoint"),
        ("channels=" + "9" * 5000, "as in TOML"),
        ("channels=0x" + "f" * 5000, "an integer of over 64 bits"),
        ("channels=" + "[" * 2000 + "]" * 2000, "as in TOML"),
        ("channels" + ".a" * 2000 + "=1", "nested over 32 deep"),
    ],
    ids=lambda value: value[:20],
)
def test_an_outsized_setting_gets_one_line(tmp_path, cli, assignment, message):
    torch.save(foreign.redcnn()[0], tmp_path / "c.pth")
    outcome = cli(
        "import", tmp_path / "c.pth", tmp_path / "w", "--method=redcnn", "--hu-range=0,1", "--set", assignment
    )
    assert (outcome.status, len(outcome.err.splitlines()), message in outcome.err) == (2, 1, True)


def under(start, state):
    return {f"{start}.{key}": tensor for key, tensor in state.items()}


@pytest.mark.parametrize(
    ("wrapped", "note"),
    [
        (lambda s: s | {"total_ops": torch.zeros(1), "conv1.total_params": torch.zeros(1)}, "conv1.total_params"),
        (lambda s: {"n_averaged": torch.tensor(3)} | under("module", s), "uses: n_averaged"),
        (lambda s: {"initted": torch.tensor(True), "step": torch.tensor(9)} | under("ema_model", s), "initted, step"),
        (lambda s: under("online_model", s) | under("ema_model", foreign.redcnn()[0]), "So does ema_model"),
        (lambda s: {"state_dict": under("model", s) | {"loss.features.0.weight": torch.ones(4, 3)}}, "loss.features"),
        (lambda s: under("module.netG", s) | under("module.netD", foreign.redcnn()[0]), "uses: module.netD"),
    ],
)
def test_what_only_served_training_is_left_out_with_a_note(tmp_path, capsys, wrapped, note):
    state = foreign.redcnn()[0]
    plain = imported(tmp_path, state).read_bytes()
    assert imported(tmp_path, wrapped(state)).read_bytes() == plain
    assert note in capsys.readouterr().err


@pytest.mark.parametrize(
    "rest", [{"refine.weight": torch.ones(1, 1, 3, 3)}, {"step": torch.tensor(0.5)}, under("two", foreign.redcnn()[0])]
)
def test_what_may_belong_to_the_model_is_left_out_only_by_key(tmp_path, rest):
    content = {"state_dict": under("one", foreign.redcnn()[0]) | rest}
    with pytest.raises(UsageError, match=r"take it alone with --key state_dict\.one$"):
        imported(tmp_path, content)
    assert imported(tmp_path, content, key="state_dict.one").exists()


def test_another_architecture_is_sent_to_a_config_file_and_not_to_key(tmp_path):
    with pytest.raises(UsageError, match="give that file as --config") as refusal:
        imported(tmp_path, {"state_dict": foreign.cncl()[0]})
    assert "--key" not in str(refusal.value)


def test_safetensors_and_torchs_old_format(tmp_path, cli):
    state, _ = foreign.redcnn()
    save_file(state, tmp_path / "a.safetensors")
    torch.save(
        {"args": argparse.Namespace(out=Path("x")), "model": state},
        tmp_path / "b.ckpt",
        _use_new_zipfile_serialization=False,
    )
    for name in ("a.safetensors", "b.ckpt"):
        assert (
            cli("import", tmp_path / name, tmp_path / name[0], "--method", "redcnn", "--hu-range", "-1024,3072").status
            == 0
        )
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize(
    ("flags", "final_relu"),
    [
        (["--hu-range=-1000,1000"], True),
        (["--hu-range=-999,1000"], False),
        (["--hu-range=-1024,3072", "--no-final-relu"], False),
        (["--hu-range=0,1", "--final-relu"], True),
    ],
)
def test_the_final_relu_is_chosen_by_the_range_printed_and_overruled(tmp_path, cli, flags, final_relu):
    torch.save(foreign.redcnn()[0], tmp_path / "c.pth")
    outcome = cli("import", tmp_path / "c.pth", tmp_path / "w", "--method", "redcnn", *flags)
    assert (f"final_relu = {final_relu}" in outcome.err, read_header(tmp_path / "w").settings["final_relu"]) == (
        True,
        final_relu,
    )
    assert ("air comes out" in outcome.err) == ("--final-relu" in flags)


def test_of_two_state_dicts_that_fit_the_first_is_taken_and_the_other_named(tmp_path, capsys):
    both = {"model": foreign.redcnn()[0], "ema": foreign.redcnn()[0]}
    for key, options in (("model", {}), ("ema", {"key": "ema"})):
        assert torch.equal(
            ldct_bench.load(imported(tmp_path, both, **options)).module.first.weight, both[key]["conv1.weight"]
        )
    assert "under model fits. So does ema: choose with --key" in capsys.readouterr().err


@pytest.mark.usefixtures("own_registry")
def test_a_plugins_keys_match_by_name_and_a_bad_result_is_warned_of_but_written(tmp_path, cli):
    (tmp_path / "mine.py").write_text(MINE)
    for name, weight in (
        ("mild", torch.nn.functional.pad(torch.tensor([[0.05, 0.9, 0.05]]), (1, 1, 2, 2))),
        ("wild", torch.ones(5, 5) / 20),
    ):
        torch.save({"module.0.weight": weight[None, None], "module.0.bias": torch.zeros(1)}, tmp_path / "c.pt")
        given = [
            "import",
            tmp_path / "c.pt",
            tmp_path / name,
            "--method",
            "mine",
            "--plugin",
            tmp_path / "mine.py",
            "--hu-range=0,1",
        ]
        assert "0.weight (1, 1, 5, 5) for (1, 1, 3, 3)" in cli(*given).err
        assert "did you mean 'offset_hu'" in cli(*given, "--set", "scaling.ofset_hu=3").err
        outcome = cli(*given, "--set", "side=5")
        assert (outcome.status, "worse than the input" in outcome.err, (tmp_path / name).exists()) == (
            0,
            name == "wild",
            True,
        )


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def cut_short(write):
    def cut(state, path):
        write(state, path)
        path.write_bytes(path.read_bytes()[:-700])

    return cut


OLD = partial(torch.save, _use_new_zipfile_serialization=False)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (cut_short(torch.save), "truncated"),
        (cut_short(OLD), "truncated"),
        (cut_short(save_file), "truncated"),
        (lambda _, path: path.write_text("version https://git-lfs"), "no PyTorch or safetensors checkpoint"),
        (lambda _, path: path.write_bytes(b""), "no PyTorch or safetensors checkpoint"),
        (lambda _, path: np.savez(path.open("wb"), a=np.ones(3)), "not from PyTorch"),
        (lambda _, path: torch.save({"epoch": 3}, path), "holds no state dict"),
        (lambda _, path: torch.save(torch.nn.Conv2d(1, 1, 3), path), "torch.save(model.state_dict()"),
        (
            lambda _, path: torch.save({"model": torch.nn.Conv2d(1, 1, 3), "loss": torch.ones(())}, path),
            "weights_only=False",
        ),
        (lambda _, path: OLD(torch.nn.Sequential(torch.nn.ReLU()), path), "weights_only=False"),
        (lambda _, path: OLD({"a": Trap(path.with_name("sprung"))}, path), "never executed"),
        (lambda _, path: torch.save({"a": Trap(path.with_name("sprung"))}, path), "never executed"),
        (lambda _, path: torch.save(foreign.edcnn()[0], path), "missing: first.weight"),
        (lambda s, path: torch.save(s | {"extra.weight": torch.ones(2)}, path), "left over: extra.weight"),
        (
            lambda s, path: torch.save({k: v for k, v in s.items() if k != "conv4.bias"}, path),
            "missing: encoder.2.bias",
        ),
        (lambda s, path: torch.save(s | {"conv3.weight": torch.ones(6, 6, 3, 3)}, path), "conv3.weight (6, 6, 3, 3)"),
        (lambda s, path: torch.save(s | {"conv3.bias": torch.full((6,), np.nan)}, path), "not finite: conv3.bias"),
    ],
)
def test_a_bad_checkpoint_gets_one_line_executes_nothing_and_leaves_nothing(tmp_path, cli, write, message):
    write(foreign.redcnn()[0], tmp_path / "c.pth")
    outcome = cli("import", tmp_path / "c.pth", tmp_path / "new/w", "--method", "redcnn", "--hu-range=-1024,3072")
    assert (outcome.status, len(outcome.err.splitlines()), [path.name for path in tmp_path.iterdir()]) == (
        2,
        1,
        ["c.pth"],
    )
    assert message in outcome.err


@pytest.mark.slow
def test_unknown_training_subjects_show_in_every_table_and_stated_ones_are_refused(tmp_path):
    data, state = mayo_tree(tmp_path / "mayo"), foreign.redcnn()[0]
    found = ldct_bench.evaluate(imported(tmp_path, state), data=data, out=tmp_path / "out", quiet=True)
    for table in found.path.glob("report/tables/*"):
        assert "RED-CNN are unknown" in table.read_text(encoding="utf-8"), table
    assert found.costs.query("method == 'redcnn'")[["steps", "train_seconds"]].isna().all(axis=None)
    warm = ldct_bench.run(
        "redcnn", data=data, start_from=tmp_path / "w.safetensors", steps=1, out=tmp_path / "warm", quiet=True
    )
    assert Summary(warm).methods["redcnn"].marks[-2:] == ["warm start", "training subjects unknown"]
    settings = ldct_bench.load(warm, "redcnn").settings
    assert (settings.final_relu, settings.channels, settings.scaling.scale_hu) == (True, 6, 4096)

    weights = imported(tmp_path, state, trained_on="L999 l143; P02,H-7")
    for number, (name, tags) in enumerate((("p2", {}), ("x", {"PatientID": "H-7"}), ("L143_sharp", {}))):
        for side, hu in zip(("low", "full"), low_and_full(number), strict=True):
            save(dicom(hu, series=side, **tags), tmp_path / f"{number}/{side}/{name}/1.dcm")
        with pytest.raises(UsageError, match="has seen"):
            ldct_bench.evaluate(weights, data=tmp_path / str(number), out=tmp_path / "refused", quiet=True)


def test_a_warm_start_takes_its_sizes_from_the_file_and_its_loss_from_the_run(tmp_path):
    run = RunConfig(methods="edcnn", start_from=imported(tmp_path, foreign.edcnn(blocks=3)[0], "edcnn"))
    settings = plan_methods(run)[0][-1].settings
    assert (settings.blocks, settings.final_activation, settings.perceptual_weight) == (3, True, 0)
