"""sFRC: known values, a plain formulation, what it must catch and what it cannot see."""

import math

import numpy as np
import pytest
from scipy import ndimage

import ldct_bench
from ldct_bench.core.errors import UsageError
from ldct_bench.metrics.scores import score
from ldct_bench.metrics.sfrc import CT_THRESHOLD, ReferencePatches, Spectra, crossings


def noise(seed, shape=(192, 192)):
    return np.random.default_rng(seed).normal(size=shape)


def anatomy(shape=(192, 192)):
    """Return soft tissue with structure at several scales, and a reference's own noise."""
    return 40 + 300 * ndimage.gaussian_filter(noise(0, shape), 2) + 10 * noise(1, shape)


def disc(row, column, radius_px):
    rows, columns = np.indices((192, 192))
    return np.hypot(rows - row, columns - column) <= radius_px


def flagged(reference_hu, test_hu):
    return np.argwhere(ReferencePatches(reference_hu).flagged(test_hu)).tolist()


def plain_crossing(reference, test):
    """Follow the definition for one patch, with whole spectra and a loop over the rings. In cycles/mm at 0.48 mm."""
    spectra = []
    for patch in (reference, test):
        scaled = (patch - patch.min()) / (patch.max() - patch.min())
        spectra.append(np.fft.fftshift(np.fft.fft2(np.outer(np.hanning(64), np.hanning(64)) * scaled * scaled.T)))
    (a, b), radii, previous = spectra, np.sqrt(((np.indices((64, 64)) - 32) ** 2).sum(axis=0)), 1
    for ring in range(31):
        ab, aa, bb = (
            z[np.floor(radii) == ring].sum() + z[np.ceil(radii) == ring].sum()
            for z in ((a * b.conj()).real, abs(a) ** 2, abs(b) ** 2)
        )
        if (correlation := abs(ab) / math.sqrt(aa * bb)) <= 0.5:
            return np.interp(0.5, [correlation, previous], [ring, ring - 1]) / 31 / (2 * 0.48)
        previous = correlation
    return math.inf


def test_the_curve_of_two_noise_patches_has_its_known_values():
    """They come from a separate implementation that gives the authors' counts. A true Hann window gives others."""
    reference = noise(0, (1, 64, 64))
    curves = Spectra(reference).correlations(Spectra(reference + 2 * noise(1, (1, 64, 64))))
    assert curves[0, [4, 8, 16]] == pytest.approx([0.3226, 0.4792, 0.3912], abs=5e-5)
    assert crossings(curves)[0] / (2 * 0.48) == pytest.approx(0.09528, abs=5e-6)
    assert pytest.approx(0.33 * 2 * 0.48) == CT_THRESHOLD


@pytest.mark.parametrize("shape", [(192, 256), (230, 150)])
def test_the_flags_are_those_of_a_plain_formulation(shape):
    reference_hu = anatomy(shape)
    reference_hu[:60, :70] = -1000
    test_hu = reference_hu + np.linspace(0, 150, shape[1]) * noise(2, shape)
    padded = [np.pad(hu[:-1, :-1] + 1024, (0, 64)) for hu in (reference_hu, test_hu)]
    expected = {}
    for row, column in np.ndindex(math.ceil(shape[0] / 64), math.ceil(shape[1] / 64)):
        reference, test = (image[64 * row :, 64 * column :][:64, :64] for image in padded)
        if (reference > 200).sum() > 409 and reference.mean() > 150:
            expected[row, column] = plain_crossing(reference, test)
    patches, counts = ReferencePatches(reference_hu), set()
    assert set(map(tuple, np.argwhere(patches.examined))) == set(expected)
    assert (0, 0) not in expected
    for per_mm in np.arange(0.03, 1, 0.03):
        flags = set(map(tuple, np.argwhere(patches.flagged(test_hu, per_mm * 2 * 0.48))))
        assert flags == {patch for patch, crossing in expected.items() if crossing <= per_mm}
        counts.add(len(flags))
    assert len(counts) > 3


def test_a_pasted_structure_and_a_strong_blur_are_flagged_and_mild_noise_is_not():
    reference_hu = anatomy()
    input_hu = reference_hu + 10 * noise(2)
    assert flagged(reference_hu, reference_hu) == flagged(reference_hu, input_hu) == []
    assert flagged(reference_hu, input_hu + 300 * disc(96, 30, 8)) == [[1, 0]]
    assert [1, 1] in flagged(reference_hu, ndimage.gaussian_filter(input_hu, 6))


def test_an_erased_faint_lesion_is_not_seen():
    healthy_hu = anatomy()
    assert flagged(healthy_hu - 20 * disc(96, 96, 4), healthy_hu) == []


@pytest.mark.filterwarnings("error")
def test_constant_patches_air_and_small_images():
    textured_hu, flat_hu = anatomy(), anatomy()
    flat_hu[64:128, 64:128] = 40
    assert flagged(textured_hu, flat_hu) == flagged(flat_hu, textured_hu) == [[1, 1]]
    assert flagged(flat_hu, flat_hu + 5) == []
    assert score(noise(0) - 1000, noise(1) - 1000, metrics=["sfrc"]) == {"sfrc": 0}
    assert math.isnan(score(textured_hu[:63], flat_hu[:63], metrics=["sfrc"])["sfrc"])


def test_score_counts_on_unclipped_hu_at_the_threshold_that_is_given(tmp_path, cli):
    reference_hu = anatomy() + 600  # wholly above the brain's window
    reference_hu[:, :20] = -1000
    test_hu = reference_hu + 300 * disc(96, 96, 8)
    for protocol in ("brain", "wide"):
        assert ldct_bench.score(reference_hu, test_hu, metrics="sFRC", protocol=protocol, hu_scale=(1, 0)) == {
            "sfrc": 1
        }
    files = tmp_path / "full.npy", tmp_path / "low.npy"
    np.save(files[0], reference_hu)
    np.save(files[1], test_hu)
    printed = cli("score", *files, "--hu-scale", "1,0", "--sfrc-threshold", "0.001").out
    assert ["sFRC", "0.00"] in map(str.split, printed.splitlines())
    assert "0.001 of Nyquist is set by the user; none is published for denoising" in printed
    for threshold in (0, 33, math.nan, "high"):
        with pytest.raises(UsageError, match="share of Nyquist"):
            ldct_bench.score_files(*files, settings={"hu_scale": (1, 0)}, sfrc_threshold=threshold)
    assert "needs the input" in cli("score", *files, "--hu-scale", "1,0", "--metrics", "sfrc_added").err
