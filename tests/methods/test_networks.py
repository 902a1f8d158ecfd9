"""The networks at their published sizes, and the mathematics inside them."""

import numpy as np
import pytest
import torch
from PIL import Image
from scans import pairs
from skimage.metrics import structural_similarity
from torch import nn
from torch.nn import functional

from ldct_bench import Batch, Scan, UsageError
from ldct_bench.denoisers.denoiser import Context
from ldct_bench.methods import ecdaw, tldcdl, wavresnet
from ldct_bench.methods.layers import contourlet, solves
from ldct_bench.methods.layers.dictionary_figures import power_spectra
from ldct_bench.methods.layers.norms import FoldingSequential
from ldct_bench.methods.layers.solves import solve_atoms
from ldct_bench.registry.choices import choose
from ldct_bench.workflows.configs.config import RunConfig
from ldct_bench.workflows.pipeline.methods import settings_of

PARAMETERS = {
    "redcnn": 1_848_865,
    "redcnn:tied": 465_889,
    "edcnn": 80_961,
    "qae": 49_818,
    "qae:wide": 223_779,
    "cncl": 43_825_029,
    "ctformer": 1_382_413,
    "tld-cdl": 39_858_456,
    "wavresnet": 4_172_175,
    "ecdaw-net": 3_481_731,
    "nafnet": 29_158_561,  # the paper's 29.16M, less the weights of two colour channels
    "ecdaw-net:no-window": 3_479_139,
    "ecdaw-net:no-dilation": 2_194_947,
    "ecdaw-net:no-edges": 3_480_858,
}


def network(name, preset, **training):
    choice = choose(name)
    return choice.kind(
        settings_of(choice, RunConfig(preset=preset, settings={name: {"training": training}})), Context()
    )


def random(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(("name", "count"), PARAMETERS.items())
def test_parameter_count(name, count):
    assert network(name, "standard").parameters() == count


def test_cncl_discriminator_size():
    assert sum(weight.numel() for weight in network("cncl", "standard").discriminator.parameters()) == 2_764_736


@pytest.mark.parametrize(
    ("name", "macs"), [("qae", 12_927_700_440), ("edcnn", 21_156_069_376), ("redcnn", 458_396_544_000)]
)
@pytest.mark.slow
def test_multiply_accumulates_of_a_512_slice(name, macs):
    assert network(name, "standard").macs(Scan(np.zeros((512, 512)))) == macs


def test_ctformer_counts_its_attention():
    assert network("ctformer", "standard").macs(Scan(np.zeros((32, 32)))) == pytest.approx(1_323_304_851, rel=1e-3)


@pytest.mark.parametrize("name", [name for name in PARAMETERS if ":" not in name])
@pytest.mark.slow
def test_the_published_recipe_takes_steps_with_its_own_loss(name):
    """Three steps, since Z starts at zero and its priors get a gradient no sooner. EDCNN downloads ResNet-50."""
    method = network(name, "published", steps=3, batch=1, patch_px=64 if name == "ctformer" else 32)
    before = {key: value.numpy().copy() for key, value in method.module.state_dict().items()}
    method.fit(pairs([0, 1]), pairs([2], (40, 40)))
    after = method.state()
    kernels = {key: weight for key, weight in method.module.named_parameters() if weight.ndim > 1}
    assert [key for key, weight in kernels.items() if not weight.grad.any()] == []
    assert any(not np.array_equal(before[key], after[key]) for key in kernels)
    assert np.isfinite(method.context.curve[-1]["psnr"])


@pytest.mark.parametrize(
    "name", ["redcnn", "edcnn", "qae", "cncl", "ctformer", "ecdaw-net", "nafnet", "noise2sim", "tld-cdl"]
)
def test_networks_start_as_the_identity(name):
    scan, method = pairs([0], (45, 70))[0].low, network(name, "quick")
    method.dose_table = np.array([[0.25, np.nan, 20.0]])
    np.testing.assert_allclose(method.denoise(scan), scan.hu, atol=1e-3)


@pytest.mark.parametrize("bias", [True, False])
def test_a_folded_batch_norm_gives_the_same_and_a_hooked_one_is_called(bias, monkeypatch):
    torch.manual_seed(0)
    conv, norm, images = nn.Conv2d(3, 5, 3, padding=2, dilation=2, bias=bias), nn.BatchNorm2d(5), random(2, 3, 9, 8)
    plain, folding = (kind(conv, norm, nn.ReLU()).double() for kind in (nn.Sequential, FoldingSequential))
    for weight in norm.parameters():
        nn.init.normal_(weight)
    torch.testing.assert_close(folding(images), plain(images))
    expected, calls = plain.eval()(images), []
    with monkeypatch.context() as patch:
        patch.delattr(functional, "batch_norm")
        torch.testing.assert_close(folding(images), expected)
    norm.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(folding(images), expected)
    assert calls == [1]


def test_contourlet_matches_the_original_toolbox(shared):
    golden = {key: torch.tensor(value).double() for key, value in np.load(shared / "methods/nsct_golden.npz").items()}
    torch.testing.assert_close(contourlet.analyse(golden["image"][None, None])[0], golden["bands"], atol=1e-12, rtol=0)
    synthesised = contourlet.synthesise(golden["synth_bands"][None])[0, 0]
    torch.testing.assert_close(synthesised, golden["synth_image"], atol=1e-12, rtol=0)


@pytest.mark.parametrize("shape", [(64, 64), (37, 50), (5, 3)])
def test_contourlet_reconstructs_perfectly(shape):
    image = random(2, 1, *shape)
    torch.testing.assert_close(contourlet.synthesise(contourlet.analyse(image)), image, atol=1e-12, rtol=0)


def test_clipped_sgd_clips_the_update_and_not_the_momentum():
    weight = torch.nn.Parameter(torch.ones(2, dtype=torch.float64))
    optimizer = wavresnet.ClippedSGD([{"params": weight, "lr": 0.01, "decay": 0.01}])
    weight.grad = torch.tensor([0.04, 5.0]).double()
    optimizer.step()
    assert weight.tolist() == pytest.approx([1 - 0.0005, 1 - 0.001])
    assert optimizer.state[weight]["momentum"].tolist() == pytest.approx([-0.05, -5.01])


@pytest.mark.parametrize("window", [True, False])
def test_the_dictionary_and_its_transpose_are_adjoint(window):
    dictionary = ecdaw.WindowedDictionary(ecdaw.ECDAWSettings(window=window)).double()
    z, image = random(2, 32, 21, 30), random(2, 1, 21, 30, seed=1)
    assert (dictionary(z) * image).sum().item() == pytest.approx((z * dictionary.adjoint(image)).sum().item())


def test_the_dictionary_is_a_convolution_by_its_atoms():
    dictionary, z = ecdaw.WindowedDictionary(ecdaw.ECDAWSettings(atoms=3)).double(), random(2, 3, 11, 14)
    torch.testing.assert_close(dictionary(z), functional.conv2d(z, dictionary.atoms(), padding=4))


def test_the_window_is_hammings():
    taps = ecdaw.WindowedDictionary(ecdaw.ECDAWSettings()).hamming[4]
    assert taps.tolist() == pytest.approx([0.087, 0.2207, 0.5435, 0.8663, 1, 0.8663, 0.5435, 0.2207, 0.087], abs=1e-4)


def test_with_identity_priors_a_stage_is_gradient_descent_on_the_data_term():
    settings = ecdaw.ECDAWSettings(atoms=4, modules=1)
    stage, dictionary = ecdaw.Stage(settings).double(), ecdaw.WindowedDictionary(settings).double()
    x, y, z = random(1, 1, 16, 16), random(1, 1, 16, 16, seed=1), random(1, 4, 16, 16, seed=2)
    result = stage(x, ecdaw.Iterate(y, z, z, dictionary(z)), dictionary)
    next_z = z - 0.1 * torch.func.grad(lambda z: (x - y - dictionary(z)).square().sum() / 2)(z)
    next_y = y - 0.5 * torch.func.grad(lambda y: (x - y - dictionary(next_z)).square().sum() / 2)(y)
    torch.testing.assert_close((result.z, result.y), (next_z, next_y))


def test_local_energy_of_a_spike():
    spike = functional.pad(torch.full((1, 1, 1, 1), 4.0), (2, 2, 2, 2))
    expected = functional.pad(torch.tensor([[2.0, 2, 2], [2, 16, 2], [2, 2, 2]]), (1, 1, 1, 1))
    torch.testing.assert_close(ecdaw.local_energy(spike)[0, 0], expected)


def test_ecdaw_loss_weighs_its_three_terms():
    """Untrained, Y⁰ = Yˢ = X and μ = 0, so a constant error e costs (0.1 + 0.9 + 1)·e²."""
    low = torch.full((2, 1, 16, 16), 0.5)
    assert network("ecdaw-net", "quick").loss(Batch(low, low - 0.2, (None, None))).item() == pytest.approx(2 * 0.04)


def correlate(atoms, maps):
    """The definition of d ⋆ X, by a padded convolution."""
    return functional.conv2d(functional.pad(maps, (atoms.shape[-1] // 2,) * 4, mode="circular"), atoms)


def ridge(operator, start, image, weight):
    matrix = torch.func.jacrev(operator)(start).reshape(image.numel(), -1)
    system = matrix.T @ matrix + weight * torch.eye(start.numel(), dtype=torch.float64)
    return torch.linalg.solve(system, matrix.T @ image.flatten() + weight * start.flatten()).view_as(start)


@pytest.mark.parametrize(("side", "shape"), [(3, (7, 10)), (5, (8, 9))])
def test_tldcdl_solves_equal_dense_solves(side, shape):
    maps, atoms, image = random(1, 3, *shape), random(1, 3, side, side, seed=1), random(1, 1, *shape, seed=2)
    weight = torch.full((1, 1, 1, 1), 0.7, dtype=torch.float64)
    torch.testing.assert_close(solves.synthesise(atoms, maps), correlate(atoms, maps))
    dense_maps = ridge(lambda maps: correlate(atoms, maps), maps, image, 0.7)
    torch.testing.assert_close(solves.solve_maps(maps, atoms, image, weight), dense_maps)
    dense_atoms = ridge(lambda atoms: correlate(atoms, maps), atoms, image, 0.7)
    torch.testing.assert_close(solves.solve_atoms(maps, atoms, image, weight), (dense_atoms, torch.tensor(0)))


def test_a_failed_factorisation_is_counted_and_keeps_the_atoms():
    maps, atoms = random(2, 2, 8, 8).requires_grad_(), random(2, 2, 3, 3)
    solved, failed = solves.solve_atoms(maps, atoms, random(2, 1, 8, 8), torch.tensor([1.0, -1e6]).view(2, 1, 1, 1))
    solved.sum().backward()
    assert failed == 1
    assert torch.equal(solved[1], atoms[1])
    assert maps.grad.isfinite().all()


def test_the_ssim_loss_is_wangs():
    a = random(1, 1, 20, 31).sigmoid()
    b = a + 0.1 * random(1, 1, 20, 31, seed=1)
    options = {"data_range": 1, "gaussian_weights": True, "use_sample_covariance": False}
    assert tldcdl.ssim(a, b).item() == pytest.approx(structural_similarity(a[0, 0].numpy(), b[0, 0].numpy(), **options))


def test_the_dictionary_solve_has_its_true_gradient():
    torch.manual_seed(0)
    shapes = ((1, 2, 6, 7), (1, 2, 3, 3), (1, 1, 6, 7), (1, 1, 1, 1))
    given = [(torch.rand(shape, dtype=torch.float64) + 0.5).requires_grad_() for shape in shapes]
    assert torch.autograd.gradcheck(lambda *inputs: solve_atoms(*inputs)[0], given, fast_mode=True)


def test_a_hamming_window_lowers_the_side_lobes_of_a_flat_atom():
    flat, windowed = power_spectra(np.stack([np.ones((9, 9)), np.outer(*[np.hamming(9)] * 2)]))[:, 32, 32:]
    assert 10 * np.log10(flat[8:].max()) == pytest.approx(-12.9, abs=0.2)
    assert 10 * np.log10(windowed[20:].max()) < -30


def test_pretraining_comes_before_ct_and_skipping_it_is_labelled(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(60, 70, 3), dtype=np.uint8)).save(tmp_path / "a.PNG")

    def fitted(name, **settings):
        choice, phases = choose(name), []
        config = RunConfig(steps=2, settings={name: settings})
        method = choice.kind(settings_of(choice, config), Context(progress=lambda phase, *_: phases.append(phase)))
        method.check()
        method.fit(pairs([0]), pairs([1]))
        return method, phases

    (plain, _), (own, phases) = (
        fitted("tld-cdl"),
        fitted("tld-cdl:pretrained", pretrain_images=tmp_path, pretrain_steps=3),
    )
    assert phases == ["pre-training"] * 3 + ["training"] * 2
    assert (plain.labels(), own.labels(), own.context.facts["pretraining_images"]) == (["no pre-training"], [], 1)
    assert not np.array_equal(plain.state()["head.merge.weight"], own.state()["head.merge.weight"])
    with pytest.raises(UsageError, match="holds no PNG"):
        fitted("tld-cdl:pretrained", pretrain_images=tmp_path / "none")
