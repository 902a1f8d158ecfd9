"""The measures of a scanned phantom, against closed forms."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from phantom_scans import CENTRE_MM, Phantom, Reconstruction, Rod, noise, noise_free, write_series
from scipy import ndimage, special

import ldct_bench
from ldct_bench import registry
from ldct_bench.imaging.fanbeam import Grid
from ldct_bench.imaging.phantoms import FAINT_INSERTS, Disc, size_and_contrast
from ldct_bench.imaging.ttf import Edges, cutoff_frequency
from ldct_bench.metrics.bootstrap import DRAWS, Estimate
from ldct_bench.task_quality.dose_match import dprime_ratio, matching_dose
from ldct_bench.task_quality.resampling import Resampling
from ldct_bench.task_quality.scan_sets import aligned_repeats

KERNEL = Reconstruction(0.7, 10, 0.4, {"ConvolutionKernel": "Br40s"})
PIXEL_MM, SIDE_PX = 0.7, 224
F = np.linspace(1e-6, 0.5 / PIXEL_MM, 2000)
BODY = Rod(0, 0, 136, 1000, range(1000))


@pytest.fixture
def no_report(monkeypatch):
    nothing = SimpleNamespace(write=lambda *paths: (paths[-1] / "index.html").touch(), write_picture=lambda *_: None)
    monkeypatch.setattr(registry, "phantom_report", lambda: nothing)


def disc_spectrum(diameter_mm, contrast_hu):
    return contrast_hu * diameter_mm / 2 * special.j1(np.pi * diameter_mm * F) / F * KERNEL.ttf(F)


def hotelling_dprime(diameter_mm, contrast_hu, nps):
    """A Laguerre-Gauss function is its own Fourier transform, but for its sign and the inverse width."""
    squared = 2 * np.pi * (2 / 3 * diameter_mm * F) ** 2
    channels, areas = np.exp(-squared / 2) * special.eval_laguerre(np.c_[:5], squared), 2 * np.pi * F * (F[1] - F[0])
    signal, covariance = (
        channels @ (disc_spectrum(diameter_mm, contrast_hu) * areas),
        channels * nps * areas @ channels.T,
    )
    return np.sqrt(signal @ np.linalg.solve(covariance, signal))


def npwe_dprime(diameter_mm, contrast_hu, nps):
    per_degree = F * PIXEL_MM / np.degrees(0.42 / 500)
    eye, areas = per_degree**1.3 * np.exp(-0.04 * per_degree**2), 2 * np.pi * F * (F[1] - F[0])
    seen = (disc_spectrum(diameter_mm, contrast_hu) * eye) ** 2 * areas
    return seen.sum() / np.sqrt((seen * eye**2 * nps).sum())


@pytest.mark.slow
@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(("repeats", "slices"), [(4, 25), (1, 80)])
def test_nps_ttf_and_dprime_of_dicom_are_within_three_percent_of_their_closed_forms(tmp_path, repeats, slices):
    with_inserts = range(slices, slices + 12 // repeats)
    rods = (Rod(-20, 25, 25, 300, with_inserts), Rod(25, -20, 12.2, -900, with_inserts))
    clean_hu = noise_free(Phantom(with_inserts.stop, (BODY,), inserts=rods), KERNEL.blur_mm, SIDE_PX, PIXEL_MM)
    scans_hu = np.array([clean_hu + noise(clean_hu.shape, KERNEL, 10, seed, PIXEL_MM) for seed in range(repeats)])
    for seed, hu in enumerate(scans_hu):
        write_series(
            tmp_path / f"scans/{seed}", hu, PIXEL_MM, CTDIvol=10.0, AcquisitionTime=f"100{seed}", **KERNEL.tags
        )
    y_mm, x_mm = CENTRE_MM  # the inserts are stated a little off, as by hand
    (regions := tmp_path / "regions.csv").write_text(
        f"kind,x_mm,y_mm,diameter_mm,from_mm,to_mm,contrast_hu\nuniform,{x_mm},{y_mm},124,-2.5,{5 * slices - 2.5},\n"
        + "".join(
            f"insert,{x_mm + r.x_mm + 0.4},{y_mm + r.y_mm},{r.diameter_mm},{5 * slices - 2.5},999,{r.contrast_hu}\n"
            for r in rods
        )
    )
    results = ldct_bench.physics(phantom=tmp_path / "scans", regions=regions, out=tmp_path / "out", quiet=True)
    record, table = results.physics_record, results.physics.query("dose == 1")
    assert record.baseline.doses[0].noise_source == ("repeats" if repeats > 1 else "surface")
    ours = table[table.method == record.baseline.key].set_index(["measure", "condition"]).value.sort_index()

    frequencies = np.array([float(condition.split()[0]) for condition in ours["nps"].index])
    measured, true = ours["nps"].to_numpy(), KERNEL.nps(frequencies, 10) + PIXEL_MM**2 / 12
    for band in np.array_split(np.arange(3, len(true) - 3), 5):  # a ring alone has too few samples
        assert measured[band].mean() == pytest.approx(true[band].mean(), rel=0.03)
    share_within_nyquist = special.erf(np.pi * KERNEL.grain_mm / PIXEL_MM)
    assert ours["noise_sd", "phantom"] == pytest.approx(10 * share_within_nyquist, rel=0.01)

    for edge, rod in zip(record.edges, rods, strict=True):
        stated = Disc(y_mm + rod.y_mm, x_mm + rod.x_mm + 0.4, rod.diameter_mm, rod.contrast_hu)
        core = stated.radii_mm(Grid((SIDE_PX,) * 2, (PIXEL_MM,) * 2)) < rod.diameter_mm / 4
        assert ours["ct_number", edge] == pytest.approx(scans_hu[:, slices:, core].mean(), abs=0.1)
        for kept in (50, 10):
            cutoff = np.sqrt(np.log(100 / kept) / 2) / (np.pi * KERNEL.blur_mm)
            assert ours[f"ttf_f{kept}", edge] == pytest.approx(cutoff, rel=0.03)

    assert (record.observer, record.task_edge) == ("fourier_cho", record.edges[0])
    for task in FAINT_INSERTS:
        nps, name = KERNEL.nps(F, 10), size_and_contrast(*task)
        assert ours["fourier_cho_dprime", name] == pytest.approx(hotelling_dprime(*task, nps), rel=0.03)
        assert ours["fourier_npwe_dprime", name] == pytest.approx(npwe_dprime(*task, nps), rel=0.03)
    blur = table[table.method == "Plain blur"].set_index(["measure", "condition"]).value
    assert blur["noise_sd", "phantom"] < 0.6 * ours["noise_sd", "phantom"]
    assert blur["fourier_cho_dprime", "all inserts"] == pytest.approx(
        ours["fourier_cho_dprime", "all inserts"], rel=0.02
    )


@pytest.mark.slow
@pytest.mark.usefixtures("no_report")
def test_with_enough_images_the_hotelling_observer_looks_at_the_inserts_themselves(tmp_path):
    quiet, side_px, count = replace(KERNEL, noise_hu=5), 72, 500
    places_mm = [(y, x) for y in (-7.35, 7.35) for x in (-7.35, 7.35)]
    rods = tuple(Rod(*place_mm, 4, 18, range(1)) for place_mm in places_mm)
    clean_hu = noise_free(Phantom(2, (BODY,), inserts=rods), quiet.blur_mm, side_px, PIXEL_MM, (0, 0))
    clean_hu[0] += 90  # the inserts lie in another material
    (tmp_path / "scans").mkdir()
    hu = np.repeat(clean_hu, count, axis=0) + noise((2 * count, side_px, side_px), quiet, 10, 0, PIXEL_MM)
    np.save(tmp_path / "scans/a.npy", hu.astype(np.float32))
    (tmp_path / "series.csv").write_text(
        f"series,reconstruction,dose,unit,pixel_mm,hu_offset\na.npy,FBP,10,mGy,{PIXEL_MM},0\n"
    )
    middle_mm = (side_px - 1) / 2 * PIXEL_MM
    rows = [f"insert,{n},{middle_mm + x},{middle_mm + y},4,-0.5,{count - 0.5},18" for n, (y, x) in enumerate(places_mm)]
    rows.append(f"uniform,,{middle_mm},{middle_mm},46,{count - 0.5},{2 * count - 0.5},")
    (tmp_path / "regions.csv").write_text(
        "kind,name,x_mm,y_mm,diameter_mm,from_mm,to_mm,contrast_hu\n" + "\n".join(rows)
    )
    files = {name: tmp_path / f"{name}.csv" for name in ("series", "regions")}
    results = ldct_bench.physics(phantom=tmp_path / "scans", out=tmp_path / "out", quiet=True, **files)
    assert results.physics_record.observer == "cho"
    dprime, true = results.estimate("FBP", 1, "cho_dprime", "all inserts"), hotelling_dprime(4, 18, quiet.nps(F, 10))
    assert dprime.value == pytest.approx(true, rel=0.03)
    assert dprime.low < true < dprime.high


@pytest.mark.parametrize(("repeats", "slices", "overlap"), [(1, 6, 1), (1, 24, 4), (2, 12, 3), (5, 1, 1)])
def test_intervals_hold_their_coverage_with_few_and_overlapping_slices(repeats, slices, overlap):
    thin = np.random.default_rng(0).standard_normal((400, repeats, slices + overlap - 1, 60))
    trials = sum(thin[:, :, first : first + slices] for first in range(overlap)) / np.sqrt(overlap)
    resampling = Resampling.of(np.concatenate(trials, axis=-1))
    true_count = repeats * slices / (slices * np.var(trials.mean(axis=2)))
    assert resampling.independent == pytest.approx(true_count, rel=0.05)
    means = resampling.weights(1) @ trials[..., :5].transpose(1, 2, 0, 3).reshape(repeats * slices, -1)
    low, high = np.quantile(means[1:], [0.025, 0.975], axis=0)
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.98


def test_two_images_give_a_value_and_no_interval():
    estimate = Estimate.of(Resampling(2, 2).weights(1) @ [3.0, 5.0])
    assert (estimate.value, np.isnan([estimate.low, estimate.high]).all()) == (4, True)


def test_a_tilted_rod_is_not_taken_for_a_blurred_one():
    grid, disc = Grid((81, 81), (0.5, 0.5)), Disc(0, 0, 20, 100)
    rod = Phantom(1, (Rod(0, 0, 20, 100, range(1)),))
    stack_hu = np.concatenate([noise_free(rod, 0.5, 81, 0.5, (0, shift_mm)) for shift_mm in np.linspace(-1, 1, 6)])
    edges = Edges.of_rod(stack_hu[None], grid, disc, 8)
    true = np.sqrt(np.log(2) / 2) / (np.pi * 0.5)
    assert cutoff_frequency(0.5, edges.frequencies, edges.transfer()) == pytest.approx(true, rel=0.01)


@pytest.mark.parametrize("noise_hu", [5, 60])
def test_a_repeat_that_has_moved_is_left_out_and_noise_is_no_move(noise_hu):
    clean_hu = noise_free(Phantom(1, (BODY,)), pixel_mm=0.8)

    def scan(seed, shift_px):
        hu = ndimage.shift(clean_hu, (0, 0, shift_px), mode="nearest")
        hu += noise(hu.shape, replace(KERNEL, noise_hu=noise_hu, grain_mm=0.6), 10, seed, 0.8)
        return SimpleNamespace(series=seed, slices=[None], read=lambda _: hu)

    scans = [scan(0, 0.5), scan(1, 0), scan(2, 0.05), scan(3, 0), scan(4, 9)]
    assert [scan.series for scan in aligned_repeats(scans)] == [1, 2, 3]


def curve(gain, doses, spread=0.01):
    rng = np.random.default_rng(int(100 * gain))
    return {dose: gain * dose**0.5 * np.append(1, rng.normal(1, spread, DRAWS)) for dose in doses}


def test_a_dose_is_matched_within_the_doses_scanned_and_else_bounded():
    target = curve(1, [1])[1]
    within = matching_dose(target, curve(1.5, [0.25, 0.5, 1]))
    assert within.value == pytest.approx(1 / 1.5**2)
    assert 0.9 * within.value < within.low < within.value < within.high < 1.1 * within.value
    np.testing.assert_equal(matching_dose(target, curve(3, [0.25, 1])), [np.nan, np.nan, 0.25])
    np.testing.assert_equal(matching_dose(target, curve(0.7, [0.25, 1])), [np.nan, 1, np.nan])
    value, low, high = matching_dose(target, curve(1.01, [0.25, 1]))
    assert (low < value < 1, np.isnan(high)) == (True, True)
    assert np.isnan(matching_dose(target, curve(1.5, [0.25, 1], spread=np.nan))).all()


def test_a_curve_that_dips_is_matched_above_the_dip():
    dipping = {dose: np.full(1 + DRAWS, dprime) for dose, dprime in ((0.25, 1.1), (0.5, 0.9), (1, 1.4))}
    assert 0.5 < matching_dose(np.ones(1 + DRAWS), dipping).value < 1


def test_dprime_is_compared_only_at_doses_that_the_baseline_spans():
    baseline = curve(1, [0.25, 1])
    assert dprime_ratio(curve(1.3, [0.5]) | curve(9, [0.1]), baseline)[0] == pytest.approx(1.3)
    assert dprime_ratio(curve(1.3, [0.1]), baseline) is None
