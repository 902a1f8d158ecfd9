"""`import`: each built-in network under the key names of its authors' program."""

import re
from functools import partial

import foreign
import numpy as np
import pytest
import torch
from foreign import imported
from scans import low_and_full
from torch import Tensor

import ldct_bench
from ldct_bench import Scan, UsageError, central_crop, registry
from ldct_bench.data.index import Pairs
from ldct_bench.registry.discovery import open_dataset
from ldct_bench.store.weights import read_header
from ldct_bench.workflows.weights import simulated_trial

pytestmark = pytest.mark.usefixtures("small_trial")
LOW_HU = low_and_full(0)[0]
SIMULATED_PAIR = simulated_trial.simulated_pair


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
