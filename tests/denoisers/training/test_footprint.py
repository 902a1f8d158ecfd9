"""Memory at the published sizes, counted on tensors that have shapes and no values."""

from unittest import mock

import numpy as np
import pytest
import torch

from ldct_bench import Batch, Context, registry
from ldct_bench.denoisers.training import footprint, patches
from ldct_bench.execution.devices import RECIPE_BYTES
from ldct_bench.execution.timing import training_bytes

NETWORKS = [kind for kind in registry.methods() if kind.uses_training_loop]


def counted_bytes(kind, preset):
    method = kind(kind.configure(kind.preset(preset)), Context(device="meta"))
    with torch.device("meta"), mock.patch.object(torch.Tensor, "__float__", lambda _: 1.0):
        method.module = method.build()
    recipe, method.dose_table = method.settings.training, np.array([[0.25, np.nan, 20]])
    slices = torch.empty(recipe.patches_at_once, 1, *[recipe.patch_px or 512] * 2, device="meta")
    reference = method.transform(slices)
    batch = Batch(reference.repeat(1, 2 * kind.neighbours + 1, 1, 1), reference, (0.25,) * len(slices))
    with footprint.counting() as found:
        list(method.losses(batch))
    return found.total_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["standard", "published"])
@pytest.mark.parametrize("kind", NETWORKS, ids=lambda kind: kind.name)
def test_every_recipe_fits_16_gb_beside_the_slices_that_are_kept(kind, preset):
    assert footprint.LIBRARY_BYTES < counted_bytes(kind, preset) <= RECIPE_BYTES * (1 - patches.SHARE_OF_MEMORY)


def test_redcnns_count_is_its_nine_activations_and_a_dry_run_comes_to_the_same():
    kind, sides = registry.method("redcnn"), (60, 56, 52, 48, 44, 48, 52, 56, 60)
    activations = 160 * 96 * 4 * sum(side**2 for side in sides)
    expected = footprint.Footprint(activations, 4 * 1_848_865).total_bytes()
    assert counted_bytes(kind, "published") == pytest.approx(expected, rel=0.01)
    assert training_bytes(kind, kind.preset("published"), 512) == pytest.approx(expected, rel=0.2)
