"""The measures that every run takes, on methods whose faults are known."""

import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import forgetting_plugins
from scans import dicom, low_and_full, save
from scipy import stats

import ldct_bench
from ldct_bench.evaluation.lesion_sites import MOST_SLICES, _spread
from ldct_bench.evaluation.measures import measures_of
from ldct_bench.evaluation.summary import Summary
from ldct_bench.execution.job.lesions import BLUR_PX
from ldct_bench.metrics.paired import mean_over_subjects
from ldct_bench.reports.beyond import across_slices
from ldct_bench.reports.beyond.measures import bias_notices, lesion_finding

PIXEL_MM, SIGMA_PX, SLICES = 0.75, 2.5, 6
CONTROLS = f"""
import numpy as np
from scipy import ndimage
from ldct_bench import Denoiser, register

@register("blur")
class Blur(Denoiser):
    slicewise = True
    def denoise(self, scan):
        return ndimage.gaussian_filter(scan.hu, (0, {SIGMA_PX}, {SIGMA_PX}))

@register("shift")
class Shift(Denoiser):
    def denoise(self, scan):
        return scan.hu + 6

@register("eraser")
class Eraser(Denoiser):
    slicewise = True
    def denoise(self, scan):
        return np.where(np.abs(ndimage.gaussian_filter(scan.hu, (0, 2, 2)) - 65) < 65, 40, scan.hu)

@register("stripes")
class Stripes(Denoiser):
    def denoise(self, scan):
        return scan.hu + 4 * (-1) ** np.arange(len(scan.hu))[:, None, None]
"""


@pytest.fixture(scope="module")
def controls(tmp_path_factory):
    """One subject of consecutive slices, whose HU rise with their position."""
    folder = tmp_path_factory.mktemp("controls")
    for number in range(SLICES):
        low_hu, full_hu = low_and_full(3, (96, 96))
        for side, hu in (("low", low_hu), ("full", full_hu)):
            save(dicom(hu + number, 3.0 * number, side), folder / f"data/{side}/p1/{number}.dcm")
        save(dicom(low_hu + number + 1, 3.0 * number, "theirs"), folder / f"elsewhere/{number}.dcm")
    (folder / "controls.py").write_text(CONTROLS)
    with forgetting_plugins():
        options = {"plugins": folder / "controls.py", "outputs": {"theirs": folder / "elsewhere"}, "quiet": True}
        names = ["blur", "shift", "eraser", "stripes"]
        yield Summary(ldct_bench.evaluate(names, data=folder / "data", out=folder / "run", **options))


def value(summary, key, name):
    return measures_of(summary, summary.primary_block).get(key, name).value


@pytest.mark.slow
def test_a_blur_keeps_the_lesion_contrast_that_its_kernel_predicts_and_an_eraser_none(controls):
    radii_mm = PIXEL_MM * np.hypot(*np.mgrid[-5:6, -5:6])

    def mean_within(sigma_px):
        sigma_mm = PIXEL_MM * sigma_px
        return stats.ncx2.cdf((3 / sigma_mm) ** 2, 2, (radii_mm[radii_mm <= 3] / sigma_mm) ** 2).mean()

    exact = mean_within(np.hypot(BLUR_PX, SIGMA_PX)) / mean_within(BLUR_PX)
    kept = {key: value(controls, key, "lesion_contrast") for key in ("input", "blur", "shift", "eraser", "stripes")}
    assert kept == pytest.approx({"input": 1, "blur": exact, "shift": 1, "eraser": 0, "stripes": 1}, abs=0.01)


@pytest.mark.slow
def test_each_control_is_caught_by_its_own_measure(controls):
    measures = measures_of(controls, controls.primary_block)
    worrying = {name: set(measures.worrying(name)) for name in ("lesion_contrast", "texture_shift", "flicker")}
    assert worrying["lesion_contrast"] == {"blur", "eraser"}
    assert ("blur" in worrying["texture_shift"], {"shift", "stripes"} & worrying["texture_shift"]) == (True, set())
    assert worrying["flicker"] == {"stripes"}
    assert value(controls, "stripes", "flicker") == pytest.approx(8, abs=0.01)
    shifts_hu = [value(controls, key, "hu_bias_soft_tissue") for key in ("shift", "input")]
    assert shifts_hu[0] - shifts_hu[1] == pytest.approx(6, abs=0.01)
    assert "shifts soft tissue by +" in bias_notices(controls)[-1].text
    assert value(controls, "input", "noise_level") == pytest.approx(np.hypot(20, 6), rel=0.1)
    assert measures.reference_noise.value == pytest.approx(6, abs=1)


@pytest.mark.slow
def test_a_measure_has_an_interval_or_says_why_it_has_none(controls):
    measures = measures_of(controls, controls.primary_block)
    assert np.isfinite(measures.get("blur", "lesion_contrast")).all()
    assert "over 3 slices, for this subject alone" in measures.interval_note("lesion_contrast")
    assert "made elsewhere" in measures.why_missing("theirs", "lesion_contrast")
    assert "not measured for theirs: its images were made elsewhere" in lesion_finding(measures).text
    assert measures.why_missing("blur", "hu_bias_lung") == "the test slices have no lung away from edges"


@pytest.mark.slow
def test_coronal_and_sagittal_views_are_to_scale_with_the_last_slice_on_top(controls):
    coronal, sagittal = across_slices.views(controls)
    for figure in (coronal, sagittal):
        reference = figure.drawing.axes[0].images[0].get_array().data.astype(int)
        assert len(reference) == SLICES * 3 / PIXEL_MM
        assert np.median(reference[0] - reference[-1]) == pytest.approx((SLICES - 1) * 255 / 400, abs=1)


@pytest.mark.slow
def test_the_measures_survive_a_new_report_without_the_methods_code(controls, tmp_path):
    moved = shutil.copytree(controls.results.path, tmp_path / "moved")
    for file in moved.glob("jobs/*/scores.csv"):
        file.unlink()
    pd.testing.assert_frame_equal(ldct_bench.report(moved, quiet=True).measures, controls.results.measures)


def test_lesions_go_to_as_many_subjects_as_can_be():
    entries = {number: type("Entry", (), {"subject": "a" if number < 900 else number}) for number in range(904)}
    assert {entries[number].subject for number in _spread(entries, MOST_SLICES)} == {"a", 900, 901, 902, 903}


@pytest.mark.parametrize("subjects", [1, 4, 5])
def test_the_interval_is_over_subjects_from_five_on_and_over_slices_below(subjects):
    values = np.random.default_rng(0).normal(size=(subjects, 6))
    per_slice = pd.DataFrame(values).rename_axis("subject").stack()
    units = values.mean(axis=1) if subjects >= 5 else values.ravel()
    assert mean_over_subjects(per_slice) == pytest.approx(
        (values.mean(), *stats.ttest_1samp(units, 0).confidence_interval())
    )
    assert mean_over_subjects(per_slice.iloc[3:]).value == pytest.approx(
        per_slice.iloc[3:].groupby("subject").mean().mean()
    )
    assert np.isnan(mean_over_subjects(per_slice.iloc[:2])[1:]).all()
