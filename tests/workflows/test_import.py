"""`import`: other programs' checkpoints in our networks."""

import argparse
import re
from collections import OrderedDict, UserDict, deque
from functools import partial
from pathlib import Path

import foreign
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scans import dicom, low_and_full, mayo_tree, save
from torch import Tensor

import ldct_bench
from ldct_bench import Scan, UsageError, central_crop, registry
from ldct_bench.data.index import Pairs
from ldct_bench.evaluation.summary import Summary
from ldct_bench.registry.discovery import open_dataset
from ldct_bench.store.weights import read_header
from ldct_bench.workflows.configs.config import RunConfig
from ldct_bench.workflows.pipeline.methods import plan_methods
from ldct_bench.workflows.weights import simulated_trial

pytestmark = pytest.mark.usefixtures("small_trial")
LOW_HU = low_and_full(0)[0]
SIMULATED_PAIR = simulated_trial.simulated_pair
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


def imported(tmp_path, content, method="redcnn", hu_range=(-1024, 3072), **options):
    torch.save(content, tmp_path / "c.pth")
    (tmp_path / "w.safetensors").unlink(missing_ok=True)
    return ldct_bench.import_checkpoint(
        tmp_path / "c.pth", tmp_path / "w.safetensors", method=method, hu_range=hu_range, **options
    )


@pytest.mark.parametrize(
    ("method", "family", "variant"),
    [
        ("redcnn", foreign.redcnn, ""),
        ("redcnn", partial(foreign.redcnn, tied=True), "tied"),
        ("qae", foreign.qae, ""),
        ("edcnn", partial(foreign.edcnn, blocks=5), ""),
        ("cncl", foreign.cncl, ""),
        ("cnn10", partial(foreign.chain, "layers", (9, 3, 5), (1, 8, 4, 1)), ""),
        ("wgan-vgg", partial(foreign.chain, "generator.net", [3] * 8, (1, *[4] * 7, 1)), ""),
        ("dugan", foreign.dugan, ""),
        ("dugan", foreign.redcnn, "redcnn"),
    ],
)
def test_an_imported_model_equals_its_source(tmp_path, method, family, variant):
    state, forward = family()
    weights, expected_hu = imported(tmp_path, state, method, (-500, 500)), foreign.output_hu(forward, LOW_HU, -500, 500)
    assert (np.abs(expected_hu - LOW_HU).max() > 5, read_header(weights).variant) == (True, variant)
    np.testing.assert_allclose(ldct_bench.load(weights).denoise(Scan(LOW_HU)), expected_hu, atol=0.1)


def test_cncl_under_its_authors_scale_takes_each_slices_statistics_in_place_of_the_stored_ones(tmp_path):
    settings = ldct_bench.load(imported(tmp_path, foreign.cncl()[0], "cncl", "per-slice")).settings
    assert (settings.slice_statistics, settings.scaling.per_slice) == (True, True)


@torch.no_grad()
def test_those_statistics_are_precise_on_a_whole_slice(tmp_path):
    module = ldct_bench.load(imported(tmp_path, foreign.cncl()[0], "cncl", "per-slice")).module.eval()
    image = torch.zeros(1, 1, 512, 512)  # flat air lets rounding errors add up
    image[..., 100:400, 100:400] = 1 + torch.randn(300, 300) / 50
    found, exact = module(image), module.double()(image.double())
    assert (found - exact).abs().max() < 1e-4 * exact.std()


def test_ctformers_tiles_hold_low_beyond_the_slice(tmp_path):
    kind = registry.method("ctformer")
    state = kind(kind.configure({"width": 8, "identity_start": False})).module.state_dict()
    method, hu = ldct_bench.load(imported(tmp_path, state, "ctformer", (-160, 240))), LOW_HU[:32, :32]
    tile = torch.from_numpy(np.pad((hu + 160) / 400, 16)).float()[None, None]
    expected_hu = method.module.eval()(tile)[0, 0, 16:48, 16:48].detach().numpy() * 400 - 160
    np.testing.assert_allclose(method.denoise(Scan(hu))[0], expected_hu, atol=0.1)


@pytest.mark.parametrize("saved", [Tensor.float, Tensor.half, lambda values: values.half().float()])
def test_corediff_samples_in_as_many_steps_as_its_schedule_has(tmp_path, saved):
    kind, schedule = registry.method("corediff"), saved(torch.tensor([0.999, 0.75, 0.5, 0.25, 0]))
    state, calls = kind(kind.configure({"channels": 4})).module.state_dict(), []
    method = ldct_bench.load(imported(tmp_path, state | {"alphas_cumprod": schedule}, "corediff"))
    method.module.register_forward_pre_hook(lambda _, given: calls.append(given[1]))
    method.denoise(Scan(LOW_HU))
    assert calls == [4, 3, 2, 1, 0]
    with pytest.raises(UsageError, match="unlike our fixed values: alphas_cumprod"):
        imported(tmp_path, state | {"alphas_cumprod": schedule**2}, "corediff")


@pytest.mark.parametrize(
    ("method", "sizes", "renamings"),
    [
        ("resnet", {"channels": 8, "blocks": 2, "groups": 4}, {"^first": "in_conv", "^last": "out_conv"}),
        ("bilateral", {"filters": 2}, {"^": "filters.", "sigma_r": "color_sigma"}),
        (
            "corediff",
            {"channels": 4, "three_slices": True},
            {
                r"^time\.(\d)": lambda m: f"time_mlp.{int(m[1]) + 1}",
                r"^first\.(\d)": lambda m: f"inc.{int(m[1]) // 2}.conv.0",
                r"^stages\.(\d)\.body\.(\d+)": lambda m: f"conv{int(m[1]) + 1}.{int(m[2]) // 2}.conv.0",
                r"^stages\.(\d)\.time": lambda m: f"mlp{int(m[1]) + 1}",
                r"^stages\.(\d)\.modulator": lambda m: f"adjust{int(m[1]) + 1}.model",
                r"^stages\.(\d)\.up": lambda m: f"up{int(m[1]) - 1}.up",
                "^head": "outc.conv",
                "^": "denoise_fn.unet.",
            },
        ),
        (
            "restormer",
            {"channels": 4, "blocks": (1, 2, 1, 2), "refinement_blocks": 1, "norm_bias": False},
            {
                "^encoder.0.entry": "patch_embed.proj",
                "^encoder.3.blocks": "latent",
                r"^encoder\.(\d)\.entry": lambda m: f"down{m[1]}_{int(m[1]) + 1}.body",
                r"^encoder\.(\d)\.blocks": lambda m: f"encoder_level{int(m[1]) + 1}",
                r"^decoder\.(\d)\.entry": lambda m: f"up{4 - int(m[1])}_{3 - int(m[1])}.body",
                r"^decoder\.(\d)\.join": lambda m: f"reduce_chan_level{3 - int(m[1])}",
                r"^decoder\.(\d)\.blocks": lambda m: f"decoder_level{3 - int(m[1])}",
                "attention.0": "norm1.body",
                "feed_forward.0": "norm2.body",
                "attention.1.mix": "attn.qkv",
                "attention.1.depthwise": "attn.qkv_dwconv",
                "attention.1": "attn",
                "feed_forward.1": "ffn",
                r"\.project": ".project_out",
                "mix": "project_in",
                "depthwise": "dwconv",
                "^head": "output",
            },
        ),
    ],
)
def test_the_further_baselines_are_read_under_their_authors_names(method, sizes, renamings, tmp_path):
    kind = registry.method(method)
    ours = {
        key: (torch.rand(value.shape) / 9).to(value.dtype)
        for key, value in kind(kind.configure(sizes)).module.state_dict().items()
    }
    theirs = ours
    for pattern, replacement in renamings.items():
        theirs = {re.sub(pattern, replacement, key): value for key, value in theirs.items()}
    loaded = ldct_bench.load(imported(tmp_path, theirs, method))
    torch.testing.assert_close(loaded.module.state_dict(), ours, rtol=0, atol=0)
    assert {key: getattr(loaded.settings, key) for key in sizes} == sizes


def test_ctformers_tensors_go_where_its_authors_use_them(tmp_path):
    """Their names in their order, beside ours. `dconv1.attention2` comes first in their forward."""
    kind = registry.method("ctformer")
    ours = kind(kind.configure({"width": 8, "identity_start": False})).module.state_dict()
    ours = {key: value + torch.randn_like(value) / 50 for key, value in ours.items()}
    layers = {"tokens_to_token.project": "embed", "norm": "middle.2", "dconv1.project": "middle.3"}
    block = zip(
        ["norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2"],
        ["qkv.0", "qkv.1", "project.0", "mlp.0", "mlp.1", "mlp.4"],
        strict=True,
    )
    layers |= {f"blocks.0.{a}": f"middle.1.{b}" for a, b in block}
    state = {"cls_token": torch.zeros(1, 1, 8), "pos_embed": ours["positions"][None], "head.weight": torch.zeros(9, 8)}
    performers = ["tokens_to_token.attention1", "tokens_to_token.attention2", "dconv1.attention2", "dconv1.attention1"]
    for name, own in zip(performers, ["encode_29", "encode_25", "decode_25", "decode_29"], strict=True):
        parts = zip(
            ["kqv", "proj", "norm1", "norm2", "mlp.0", "mlp.2"],
            ["kqv.1", "project.0", "kqv.0", "mlp.0", "mlp.1", "mlp.3"],
            strict=True,
        )
        layers |= {f"{name}.{a}": f"{own}.{b}" for a, b in parts}
        state[f"{name}.w"] = ours[f"{own}.features"]
    state |= {f"{a}.{t}": ours[f"{b}.{t}"] for a, b in layers.items() for t in ("weight", "bias") if f"{b}.{t}" in ours}
    found = ldct_bench.load(imported(tmp_path, state, "ctformer")).module.state_dict()
    assert all(torch.equal(found[key], ours[key]) for key in ours)


@pytest.mark.slow
def test_a_real_checkpoint_passes_its_trial_and_denoises_real_ct(shared, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(simulated_trial, "simulated_pair", SIMULATED_PAIR)
    given = ["import", shared / "data/checkpoints/ed_red_L1_25_new.pyt", tmp_path / "w", "--method", "redcnn:tied"]
    outcome = cli(*given, "--hu-range=0,1")
    assert (outcome.status, "warning" in outcome.err, "final_relu = False" in outcome.err) == (0, False, True)
    pair = central_crop(Pairs(open_dataset(shared / "data/mayo", "quick", {})[1].entries)[-1], 96)
    output_hu = ldct_bench.load(tmp_path / "w").denoise(pair.low)
    before, after = (ldct_bench.score(pair.reference.hu, hu)["psnr"] for hu in (pair.low.hu, output_hu))
    assert after > before + 1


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
