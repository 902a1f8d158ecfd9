"""Giving scans back."""

import json
import re
import subprocess

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from scans import dicom, enhanced, low_and_full, save, save_array

import ldct_bench
from ldct_bench import Denoiser, Scan
from ldct_bench.data.io.scans import read_scan
from ldct_bench.data.survey import ArraySettings, survey_path
from ldct_bench.workflows.denoise import denoise_files

STACK = np.stack([low_and_full(seed, (40, 48))[0] for seed in range(3)])


class Darker(Denoiser):
    def denoise(self, scan):
        return scan.hu - 30


def hu_of(path, **settings):
    return read_scan(survey_path(path, ArraySettings(**settings)).series()[0]).hu


def validator_errors(program, path):
    found = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True, errors="replace", check=False)
    return {line for line in found.stderr.splitlines() if line.startswith("Error")}


def test_a_derived_series_sits_beside_the_original(tmp_path):
    for z, hu in enumerate(STACK):
        save(dicom(hu, 2 * z), tmp_path / f"in/deep/IM{z}")
    Darker.name = "darker"
    denoise_files(tmp_path / "in", tmp_path / "out", Darker())
    np.testing.assert_array_equal(hu_of(tmp_path / "out"), STACK - 30)  # also below the unsigned floor
    old, new = ([pydicom.dcmread(tmp_path / side / f"deep/IM{z}") for z in range(3)] for side in ("in", "out"))
    assert len({header.SOPInstanceUID for header in old + new}) == 6
    assert len({header.SeriesInstanceUID for header in old + new}) == 2
    for before, after in zip(old, new, strict=True):
        for kept in ("StudyInstanceUID", "FrameOfReferenceUID", "ImagePositionPatient", "PixelSpacing"):
            assert after[kept] == before[kept]
        assert after.file_meta.MediaStorageSOPInstanceUID == after.SOPInstanceUID
        assert (after.ImageType[0], after.SeriesDescription) == ("DERIVED", "Denoised with darker")


def test_padding_is_restored(tmp_path):
    hu = STACK[0].copy()
    hu[0] = -3024
    (written,) = denoise_files(save(dicom(hu, signed=True), tmp_path / "a.dcm"), tmp_path / "out", Darker())
    stored = pydicom.dcmread(written).pixel_array
    assert (stored[0] == -2000).all()
    np.testing.assert_array_equal(stored[1:], hu[1:] - 30 + 1024)


def test_multi_frame_comes_back_frame_by_frame(tmp_path, program):
    source = save(enhanced(STACK, (4, 2, 0)), tmp_path / "a.dcm")
    (written,) = denoise_files(source, tmp_path / "out", Darker())
    np.testing.assert_array_equal(hu_of(written), STACK[::-1] - 30)
    assert validator_errors(program, written) <= validator_errors(program, source)


def test_input_returns_real_files_unchanged_and_no_less_valid(shared, tmp_path, cli, program):
    for source in [*(shared / "data/encodings").iterdir(), next((shared / "data/low-dose-only/L109").iterdir())]:
        assert cli("denoise", source, tmp_path, "--method", "input").status == 0
        written = tmp_path / source.name
        np.testing.assert_array_equal(pydicom.dcmread(written).pixel_array, pydicom.dcmread(source).pixel_array)
        np.testing.assert_array_equal(hu_of(written), hu_of(source))
        assert validator_errors(program, written) <= validator_errors(program, source)


def test_nifti_keeps_its_orientation_type_and_scaling(tmp_path):
    affine = np.array([[0, 0, 0.7, 5], [0, 0.8, 0, 6], [-2.5, 0, 0, 7], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image((2 * (STACK + 2000)).astype("u2"), affine)
    image.header.set_slope_inter(0.5, -2000)
    image.to_filename(tmp_path / "a.nii.gz")
    back = nibabel.load(denoise_files(tmp_path / "a.nii.gz", tmp_path / "out", Darker())[0])
    np.testing.assert_array_equal(back.get_fdata(), STACK - 30)
    np.testing.assert_allclose(back.affine, affine, atol=1e-6)
    assert (back.get_data_dtype(), back.dataobj.slope) == (np.uint16, 0.5)


@pytest.mark.parametrize("imagej", [False, True])
def test_tiff_keeps_its_type_and_resolution(tmp_path, imagej):
    tifffile.imwrite(tmp_path / "a.tif", STACK.astype("f4"), photometric="minisblack", resolution=(2, 3), imagej=imagej)
    with tifffile.TiffFile(denoise_files(tmp_path / "a.tif", tmp_path / "out", Darker())[0]) as back:
        np.testing.assert_array_equal(back.asarray(), (STACK - 30).astype("f4"), strict=True)
        assert (back.pages.first.resolution, back.is_imagej) == ((2, 3), imagej)


def test_arrays_keep_their_scale_and_axes(tmp_path, cli):
    values = np.moveaxis((STACK + 1100) / 3000, 0, 2)
    source, settings = save_array(tmp_path / "a.npy", values), ArraySettings(hu_scale=(3000, -1100), slice_axis=2)
    (written,) = denoise_files(source, tmp_path / "out", Darker(), settings=settings)
    np.testing.assert_allclose(np.load(written), values - 0.01, atol=1e-7)
    cli("denoise", source, tmp_path / "same", "--method", "input", "--hu-scale", "3000,-1100", "--slice-axis", "2")
    np.testing.assert_array_equal(np.load(tmp_path / "same/a.npy"), values, strict=True)


def test_the_input_is_never_overwritten(tmp_path, cli):
    source = save_array(tmp_path / "a.npy", STACK)
    for output in (tmp_path, source):
        assert cli("denoise", source, output, "--method", "gaussian").status == 2
    np.testing.assert_array_equal(np.load(source), STACK)


@pytest.mark.slow
def test_a_classical_method_measures_the_noise_or_takes_it_as_given(tmp_path, cli):
    low, full = low_and_full(0, (96, 96))
    source, reference = save_array(tmp_path / "low.npy", low), save_array(tmp_path / "full.npy", full)
    measured = cli("denoise", source, tmp_path / "a", "--method", "K-SVD")
    assert float(re.search(r"noise ([\d.]+) HU", measured.err)[1]) == pytest.approx(np.hypot(20, 6), rel=0.1)
    before, after = (json.loads(cli("score", reference, p, "--json").out)["psnr"] for p in (source, tmp_path / "a"))
    assert after > before + 3
    assert "sigma 2.0 HU" in cli("denoise", source, tmp_path / "b", "--method", "ksvd", "--sigma-hu", "2").err
    assert np.abs(np.load(tmp_path / "b/low.npy") - low).std() < 2


def test_a_network_needs_a_run_and_then_gives_what_load_gives(tmp_path, cli, simulated_run):
    source = save_array(tmp_path / "a.npy", STACK)
    assert "--run" in cli("denoise", source, tmp_path / "out", "--method", "redcnn").err
    assert cli("denoise", source, tmp_path / "out", "--method", "redcnn", "--run", simulated_run.path).status == 0
    np.testing.assert_array_equal(
        np.load(tmp_path / "out/a.npy"), ldct_bench.load(simulated_run, "redcnn").denoise(Scan(STACK))
    )


def test_score_refuses_slices_without_a_partner_and_prints_strict_json(tmp_path, cli):
    for z, hu in enumerate(STACK):
        save(dicom(hu, z), tmp_path / f"a/{z}")
        save(dicom(hu, z + 1), tmp_path / f"b/{z}")
    assert "no partner" in cli("score", tmp_path / "a", tmp_path / "b").err
    same = json.loads(cli("score", tmp_path / "a", tmp_path / "a", "--json").out, parse_constant=pytest.fail)
    assert (same["psnr"], same["vif"]) == (np.inf, None)


def test_each_enhanced_frame_names_the_frame_that_it_was_made_from(tmp_path):
    source = save(enhanced(STACK, (4, 2, 0)), tmp_path / "a.dcm")
    for folder in ("once", "twice"):
        (written,) = denoise_files(source, tmp_path / folder, "gaussian")
        original, header = pydicom.dcmread(source), pydicom.dcmread(written)
        for number, groups in enumerate(header.PerFrameFunctionalGroupsSequence, start=1):
            (derivation,) = groups.DerivationImageSequence
            (origin,) = derivation.SourceImageSequence
            assert (origin.ReferencedSOPInstanceUID, origin.ReferencedFrameNumber) == (original.SOPInstanceUID, number)
        (series,) = header.SourceImageEvidenceSequence[0].ReferencedSeriesSequence
        assert series.SeriesInstanceUID == original.SeriesInstanceUID
        source = written


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("denoise_files", {"method": "redcnn"}, "has to be trained first"),
        ("denoise_files", {"method": "gaussian", "dose": 25}, "is no fraction"),
        ("denoise_files", {"method": "gaussian", "slice_axis": 3}, "slice_axis = 3"),
        ("simulate_files", {"doses": "a quarter"}, "cannot read the doses"),
        ("simulate_files", {"doses": 25}, "between 0 and 1"),
        ("simulate_files", {"pixel_mm": float("nan")}, "must be positive"),
    ],
)
def test_a_function_refuses_what_its_command_refuses(tmp_path, cli, function, options, message):
    paths = save_array(tmp_path / "a.npy", STACK), tmp_path / "out"
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    outcome = cli(function.removesuffix("_files"), *paths, *flags)
    assert (outcome.status, message in outcome.err) == (2, True)
    arguments = {name: value for name, value in options.items() if name != "slice_axis"}
    with pytest.raises(ldct_bench.UsageError, match=message):
        getattr(ldct_bench, function)(*paths, settings={"slice_axis": options.get("slice_axis")}, **arguments)
