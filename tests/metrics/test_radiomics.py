"""Radiomic features against IBSI's reference values, and the concordance against closed forms."""

import numpy as np
import pytest

from ldct_bench.metrics import radiomics
from ldct_bench.metrics.concordance import ccc, varies
from ldct_bench.metrics.radiomics import BIN_ORIGIN_HU, BIN_WIDTH_HU, CLASSES, FEATURES, region_features

pytest.importorskip("zrad")

# IBSI's digital phantom, designed by Alex Zwanenburg (github.com/theibsi/data_sets, CC BY 4.0), with 0 in place of the
# voxels outside its mask. The reference values are IBSI's (Zwanenburg et al., Radiology 295(2):328, 2020).
PHANTOM = np.array(
    [
        [[1, 4, 4, 1, 1], [1, 4, 6, 1, 1], [4, 1, 6, 4, 1], [4, 4, 6, 4, 1]],
        [[1, 4, 4, 1, 1], [1, 1, 6, 1, 1], [0, 1, 3, 1, 1], [4, 4, 6, 1, 1]],
        [[1, 4, 4, 0, 0], [1, 1, 1, 1, 1], [1, 1, 0, 1, 1], [1, 1, 6, 1, 1]],
        [[1, 4, 4, 0, 0], [1, 1, 1, 1, 1], [1, 1, 1, 1, 1], [1, 1, 6, 1, 1]],
    ],
    dtype=float,
)
IBSI_VALUES = {
    "stat": "mean 2.15 var 3.05 skew 1.08 kurt -0.355 median 1 min 1 p10 1 p90 4 max 6 iqr 3 range 5 mad 1.55 "
    "rmad 1.11 medad 1.15 rms 2.77",
    "cm": "joint_max 0.512 joint_avg 2.14 joint_var 2.71 joint_entr 2.24 diff_avg 1.4 diff_var 3.06 diff_entr 1.49 "
    "sum_var 5.66 sum_entr 1.79 energy 0.352 contrast 5.19 inv_diff 0.683 inv_diff_norm 0.854 inv_diff_mom 0.625 "
    "inv_diff_mom_norm 0.901 inv_var 0.0553 corr 0.0173 auto_corr 5.14 clust_shade 6.98 clust_prom 80.4 "
    "info_corr1 -0.0341 info_corr2 0.263",
    "rlm": "sre 0.661 lre 3.51 lgre 0.609 hgre 9.74 srlge 0.311 srhge 8.67 lrlge 2.92 lrhge 16.1 glnu_norm 0.456 "
    "rlnu_norm 0.441 r_perc 0.627 gl_var 3.37 rl_var 0.778 rl_entr 2.57",
    "szm": "sze 0.363 lze 43.9 lgze 0.371 hgze 16.4 szlge 0.0259 szhge 10.3 lzlge 40.4 lzhge 113 glnu_norm 0.323 "
    "zsnu_norm 0.333 z_perc 0.24 gl_var 3.97 zs_var 21 zs_entr 1.93",
    "ngt": "coarseness 0.121 contrast 0.925 busyness 2.99 complexity 10.4 strength 2.88",
    "ngl": "lde 0.158 hde 19.2 lgce 0.702 hgce 7.49 ldlge 0.0473 ldhge 3.06 hdlge 17.6 hdhge 49.5 glnu_norm 0.562 "
    "dcnu_norm 0.212 gl_var 2.7 dc_var 2.73 dc_entr 2.71 dc_energy 0.17",
}
SQUARE = np.ones((12, 12), bool)


def test_every_feature_has_ibsis_value_on_its_digital_phantom():
    """IBSI takes the statistics over all voxels, and averages the 2-D texture features over the slices."""
    in_bins_hu = BIN_ORIGIN_HU + BIN_WIDTH_HU * (PHANTOM - 0.5)
    by_slice = [region_features(hu, levels > 0) for hu, levels in zip(in_bins_hu, PHANTOM, strict=True)]
    ours = {feature: np.mean([values[feature] for values in by_slice]) for feature in FEATURES}
    of_all_voxels = region_features(np.hstack(PHANTOM), np.hstack(PHANTOM) > 0)
    ours |= {feature: of_all_voxels[feature] for feature in CLASSES["first_order"].features}
    expected = {
        f"{prefix}_{name}": float(value)
        for prefix, text in IBSI_VALUES.items()
        for name, value in zip(text.split()[::2], text.split()[1::2], strict=True)
    }
    assert {feature: float(f"{value:.3g}") for feature, value in ours.items()} == expected


def test_the_bins_are_fixed_and_the_statistics_are_unclipped():
    hu = np.random.default_rng(0).normal(40, 30, SQUARE.shape)
    plain, shifted = region_features(hu, SQUARE), region_features(hu + 2 * BIN_WIDTH_HU, SQUARE)
    assert shifted["cm_joint_avg"] - plain["cm_joint_avg"] == pytest.approx(2)
    assert shifted["cm_contrast"] == pytest.approx(plain["cm_contrast"])
    hu[0, :2] = -3000, 30000
    extreme = region_features(hu, SQUARE)
    assert (extreme["stat_min"], extreme["stat_max"]) == (-3000, 30000)
    assert np.isfinite(list(extreme.values())).all()


@pytest.mark.filterwarnings("error")
def test_a_flat_region_has_every_feature_and_is_the_limit_of_a_nearly_flat_one():
    hu, pixels = np.full((100, 100), 60.0), np.ones((100, 100), bool)
    flat = region_features(hu, pixels)
    hu[0, 0] += BIN_WIDTH_HU
    nearly_flat = region_features(hu, pixels)
    assert np.isfinite(list(flat.values())).all()
    for feature in set(CLASSES["glcm"].features) - {"cm_corr"}:
        assert flat[feature] == pytest.approx(nearly_flat[feature], abs=0.01), feature


def test_lone_pixels_and_those_outside_a_region_do_not_count():
    pixels = np.zeros((12, 12), bool)
    pixels[1:6, 1:6] = pixels[6, 6] = pixels[10, 10] = True
    kept = radiomics.with_neighbours(pixels)
    assert np.argwhere(pixels != kept).tolist() == [[10, 10]]
    hu = np.random.default_rng(0).normal(40, 30, pixels.shape)
    assert region_features(np.where(kept, hu, 900), kept) == region_features(hu, kept)


def test_ccc_has_its_closed_forms():
    x = 1e6 + np.array([-3.0, -1, 1, 3])  # its variance is 5
    tests = np.column_stack([x, x + 2, 1e6 + 2 * (x - 1e6), x[::-1], np.full(4, 1e6)])
    values = ccc(np.tile(x[:, None], 5), tests, np.ones(4), np.arange(4), np.ones((1, 4)))
    assert values[0] == pytest.approx([1, 10 / (10 + 2**2), 2 * 2 / (1 + 2**2), -1, 0])
    assert varies(np.array([[0, 5, 1e-5], [0, 5 + 1e-14, 2e-5]])).tolist() == [False, False, True]


def test_weights_and_resamples_count_as_repeated_samples_do():
    x, y = np.random.default_rng(0).normal(size=(2, 4, 1))
    weighted = ccc(x, y, np.array([1.0, 2, 1, 1]), np.array([0, 0, 1, 2]), np.array([[1, 2, 0]]) / 3)
    x, y = x[[0, 1, 1, 2, 2], 0], y[[0, 1, 1, 2, 2], 0]
    lins = 2 * np.cov(x, y, bias=True)[0, 1] / (x.var() + y.var() + (x.mean() - y.mean()) ** 2)
    assert weighted.item() == pytest.approx(lins)
