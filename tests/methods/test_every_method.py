"""One suite for every registered method."""

import numpy as np
import pytest
from scans import low_and_full, pairs

from ldct_bench import Network, Scan, registry
from ldct_bench.denoisers.denoiser import Context
from ldct_bench.denoisers.validation import mean_psnr
from ldct_bench.registry.choices import Choice, choose
from ldct_bench.workflows.configs.config import RunConfig
from ldct_bench.workflows.pipeline.methods import settings_of

KINDS = registry.methods()
CHOICES = [Choice(kind, variant) for kind in KINDS for variant in ("", *kind.variants)]


def fitted(choice, seed=0, steps=2):
    if fix := registry.missing_requirement(choice.kind):
        pytest.skip(fix)
    method = choice.kind(settings_of(choice, RunConfig(steps=steps)), Context(seed))
    method.fit(pairs([0, 1], (48, 40)), pairs([2], (32, 32)))
    return method


@pytest.fixture(scope="module", params=CHOICES, ids=lambda choice: choice.key)
def method(request):
    return fitted(request.param)


@pytest.mark.parametrize("shape", [(2, 37, 70), (1, 65, 33), (1, 8, 8), (1, 1, 5)])
def test_hu_of_the_same_shape_come_out_and_the_input_is_unchanged(method, shape):
    hu = np.random.default_rng(0).normal(40, 20, shape).astype(np.float32)
    scan = Scan(hu.copy(), dose=0.25)
    output = method.denoise(scan)
    assert (output.shape, output.dtype) == (shape, np.float32)
    assert np.isfinite(output).all()
    np.testing.assert_array_equal(scan.hu, hu)


def test_a_restored_method_gives_the_same_output_with_no_dose_stated(method):
    low, _ = low_and_full(5, (33, 40))
    restored = type(method)(method.configure(method.settings.model_dump(mode="json")), Context())
    restored.restore(method.state())
    np.testing.assert_allclose(restored.denoise(Scan(low)), method.denoise(Scan(low, dose=0.25)), atol=1e-3)


def test_slices_are_denoised_alone_unless_the_label_says_otherwise(method):
    stack = np.stack([low_and_full(seed, (24, 24))[0] for seed in (6, 7)])
    assert method.slicewise
    apart_hu = np.abs(method.denoise(Scan(stack))[1] - method.denoise(Scan(stack[1]))[0]).max()
    assert (apart_hu > 1e-3) == ("sees three slices" in method.labels())


@pytest.mark.parametrize("kind", [kind for kind in KINDS if issubclass(kind, Network)], ids=lambda kind: kind.name)
@pytest.mark.slow
def test_training_depends_on_the_seed_alone(kind):
    first, again, other = (fitted(Choice(kind), seed).state() for seed in (0, 0, 1))
    assert all(np.array_equal(first[key], again[key]) for key in first)
    assert not all(np.array_equal(first[key], other[key]) for key in first)


@pytest.mark.parametrize("name", ["gaussian", "ksvd", "bm3d", "redcnn"])
@pytest.mark.slow
def test_a_fit_removes_noise(name):
    test = pairs([9])
    assert mean_psnr(fitted(choose(name), steps=60).denoise, test) > mean_psnr(lambda scan: scan.hu, test) + 0.5


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not kind.control], ids=lambda kind: kind.name)
def test_a_method_cites_its_paper_and_lists_its_departures(kind):
    assert kind.citation.title
    assert kind(settings_of(Choice(kind), RunConfig())).departures()
