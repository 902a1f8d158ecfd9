"""Scans that are odd and right are accepted, and those that look right and are wrong are refused."""

import json

import nibabel
import numpy as np
import pytest
from pydicom import Dataset, encaps, uid
from scans import anatomy, dicom, low_and_full, mayo_tree, save, save_array
from scipy import ndimage

from ldct_bench import UsageError
from ldct_bench.data.inspection import inspect
from ldct_bench.data.io.hounsfield import why_not_hu
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.io.scans import read_scan
from ldct_bench.data.survey import ArraySettings, survey_path
from ldct_bench.registry.discovery import open_dataset


def every_slice(shape=(64, 64)):
    """Three subjects of four slices: subject, slice, side and HU."""
    for subject in (1, 2, 3):
        for z in range(4):
            for side, hu in zip(("low", "full"), low_and_full(10 * subject + z, shape), strict=True):
                yield subject, z, side, hu


@pytest.fixture
def data(cli):
    def described(*arguments):
        outcome = cli("data", *arguments, "--json")
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    return described


def faults(folder, lows, references):
    for side, stack in (("low", lows), ("full", references)):
        save_array(folder / side / "p1.npy", stack)
    return inspect(open_dataset(folder, "quick", {"slice_axis": 0})[1].entries).faults


def slow_anatomy(rng, count, change):
    """Organs that change little from slice to slice."""
    organs = ndimage.gaussian_filter(rng.normal(size=(count, 96, 96)), (1 / change, 3, 3))
    body = anatomy(0, (96, 96))
    return body + (body > -200) * 40 * organs / organs.std()


@pytest.mark.parametrize("seed", range(6))
def test_pairs_a_slice_apart_are_found_among_four_and_true_ones_pass(tmp_path, seed):
    rng = np.random.default_rng(seed)
    full = slow_anatomy(rng, 5, rng.uniform(0.3, 1.5)) + rng.normal(0, 10, (5, 96, 96))
    low = full + rng.normal(0, rng.uniform(10, 60), full.shape)
    assert faults(tmp_path, low[:4], full[:4]) == [None] * 4
    assert faults(tmp_path, low[1:], full[:4])[:3] == ["a slice ahead"] * 3
    assert faults(tmp_path, low[:4], full[1:])[1:] == ["a slice behind"] * 3


@pytest.mark.parametrize("share", [0, 0.3, 0.5])
def test_separate_scans_that_fell_between_two_slices_pass(tmp_path, share):
    rng = np.random.default_rng(0)
    clean = slow_anatomy(rng, 41, 0.3)
    low = ndimage.shift((1 - share) * clean[:-1] + share * clean[1:], (0, 0.3, 0), order=1, mode="nearest")
    found = faults(tmp_path, low + rng.normal(0, 40, low.shape), clean[:-1] + rng.normal(0, 10, low.shape))
    assert set(found) <= {None, "misaligned"}


def test_real_consecutive_slices_pass_when_true_and_are_refused_when_shifted(shared, tmp_path, cli):
    full = read_scan(survey_path(shared / "data/low-dose-only").series()[0]).hu
    low = full + np.random.default_rng(0).normal(0, 25, full.shape).astype("f4")
    assert faults(tmp_path, low, full) == [None] * 16
    assert faults(tmp_path, low[1:], full[:-1])[:-1] == ["a slice ahead"] * 14
    assert faults(tmp_path, low[:-1], full[1:])[1:] == ["a slice behind"] * 14
    for settings in ({}, {"kernel": "D45"}, {"thickness_mm": 1}):
        assert not any(inspect(open_dataset(shared / "data/mayo", "quick", settings)[1].entries).faults)


def test_a_run_refuses_pairs_a_slice_apart(tmp_path, cli):
    for patient in (1, 2, 3):
        full = slow_anatomy(rng := np.random.default_rng(patient), 5, 1) + rng.normal(0, 10, (5, 96, 96))
        save_array(tmp_path / f"data/low/p{patient}.npy", full[1:] + rng.normal(0, 18, (4, 96, 96)))
        save_array(tmp_path / f"data/full/p{patient}.npy", full[:4])
    outcome = cli("run", "--data", tmp_path / "data", "--out", tmp_path / "run")
    assert (outcome.status, "nearer to the next reference than to its own" in outcome.err) == (2, True)


LOW = low_and_full(0, (128, 128))[0]
GREY = ndimage.zoom((LOW.clip(-1000, 1000) + 1000) * 255 / 2000, 1.5)
COUNTS = (LOW + 1000) * 2 + np.random.default_rng(0).normal(0, 100, LOW.shape)


@pytest.mark.parametrize(
    "values", [GREY, ndimage.zoom((LOW.clip(-160, 240) + 160) * 255 / 400, 1.5), COUNTS, 9 * COUNTS]
)
def test_grey_values_and_counts_are_not_hu(values):
    assert values.min() < 0
    assert why_not_hu(values.ravel())


@pytest.mark.parametrize(
    ("tissues_hu", "noise_hu"), [((40, -100), 20), ((0, 120), 6), ((50, 400), 25), ((40, -100, 1000), 15)]
)
def test_a_crop_without_air_is_hu(tissues_hu, noise_hu):
    rng = np.random.default_rng(0)
    shares = {2: (0.7, 0.3), 3: (0.7, 0.25, 0.05)}[len(tissues_hu)]
    assert why_not_hu(rng.choice(tissues_hu, 5000, p=shares) + rng.normal(0, noise_hu, 5000)) is None


@pytest.mark.parametrize(
    ("stored", "intercept"),
    [(GREY.clip(0), -1024), (GREY.clip(0), 0), (LOW + 1024, 0), (LOW, -1024), (128 * GREY.clip(0), -1024)],
)
def test_dicom_whose_rescale_is_borrowed_is_refused_until_vouched_for(tmp_path, stored, intercept):
    path = save(dicom(stored + intercept, intercept=intercept, signed=True), tmp_path / "a.dcm")
    with pytest.raises(UsageError, match="cannot be HU"):
        survey_path(path).series()
    assert survey_path(path, ArraySettings(hu_scale=(1, 0))).series()


def test_a_dicom_crop_of_bone_under_a_scanners_rescale_is_hu(tmp_path):
    assert survey_path(save(dicom(np.random.default_rng(0).uniform(500, 1400, (16, 16))), tmp_path / "a")).series()


def test_slices_numbered_after_the_word_dose_are_not_taken_for_doses(tmp_path, cli):
    for z in range(1, 12):
        for side, hu in zip(("low", "full"), low_and_full(z), strict=True):
            save_array(tmp_path / f"p1/{side}_dose_{z}.npy", hu)
    assert "names a dose, or else a slice" in cli("data", tmp_path).err


def test_maps_are_passed_over_by_name_and_scans_of_unspecified_unit_are_not(tmp_path, cli):
    save(dicom(LOW, 0, "a", RescaleType="US"), tmp_path / "in/scan.dcm")
    save(dicom(LOW, 0, "b", RescaleType="US", ImageType=["DERIVED", "PRIMARY", "PERFUSION", "RCBF"]), tmp_path / "in/b")
    save(dicom(LOW.clip(0) / 10, 0, "c", intercept=0, RescaleType="MGML"), tmp_path / "in/c")
    outcome = cli("denoise", tmp_path / "in", tmp_path / "out", "--method", "gaussian")
    assert (outcome.status, [path.name for path in (tmp_path / "out").iterdir()]) == (0, ["scan.dcm"])
    assert "(perfusion, iodine and the like): 2" in outcome.err


def test_a_stale_padding_value_leaves_water_alone_and_a_true_one_still_pads(tmp_path):
    for name, hu in (("stale", LOW), ("true", np.pad(LOW[8:], ((8, 0), (0, 0))))):
        header = dicom(hu, signed=True, intercept=0)
        header.add_new("PixelPaddingValue", "SS", 0)
        found = read_hu(survey_path(save(header, tmp_path / name)).slices[0].ref)
        np.testing.assert_array_equal(found[8:], LOW[8:])
        np.testing.assert_array_equal(found[:8], LOW[:8] if name == "stale" else -1024)
    assert (LOW[8:] == 0).sum() > 10


def test_an_undecodable_jpeg_is_not_called_truncated(tmp_path, cli):
    header = dicom(LOW)
    header.file_meta.TransferSyntaxUID = uid.JPEGExtended12Bit
    header.add_new("PixelData", "OB", encaps.encapsulate([b"\xff\xd8\xff\xcb\x00\x02\xff\xd9"]))
    message = cli("data", save(header, tmp_path / "a.dcm")).err
    assert ("JPEG Extended" in message, "truncated" in message.replace(tmp_path.name, "")) == (True, False)


@pytest.mark.parametrize("affine", [np.eye(4), None, nibabel.affines.from_matvec(np.eye(3), [1, 1, 1])])
def test_a_nifti_whose_affine_says_nothing_is_cut_by_its_shape_or_refused(tmp_path, affine):
    stack = np.stack([low_and_full(z, (48, 48))[0] for z in range(40)]).astype("i2")
    nibabel.Nifti1Image(stack[:20], affine).to_filename(tmp_path / "a.nii")
    np.testing.assert_array_equal(read_scan(survey_path(tmp_path / "a.nii").series()[0]).hu, stack[:20])
    nibabel.Nifti1Image(stack[:, :44], affine).to_filename(tmp_path / "b.nii")
    with pytest.raises(UsageError, match="--slice-axis"):
        survey_path(tmp_path / "b.nii")
    for axis in (0, 1):
        (series,) = survey_path(tmp_path / "b.nii", ArraySettings(slice_axis=axis)).series()
        np.testing.assert_array_equal(read_scan(series).hu, np.moveaxis(stack[:, :44], axis, 0))


def test_a_volume_cut_along_a_stated_axis_comes_back_as_it_lay(tmp_path, cli):
    stack = np.stack([low_and_full(z, (44, 48))[0] for z in range(40)]).astype("f4")
    nibabel.Nifti1Image(stack, np.eye(4)).to_filename(tmp_path / "a.nii")
    assert cli("denoise", tmp_path / "a.nii", tmp_path / "out", "--method", "gaussian", "--slice-axis", 0).status == 0
    blurred = ndimage.gaussian_filter(stack, (0, 0.7, 0.7))
    np.testing.assert_allclose(nibabel.load(tmp_path / "out/a.nii").get_fdata(), blurred, atol=1e-3)


@pytest.mark.parametrize(
    ("low_folder", "tags", "dose"),
    [
        ("low_10%", lambda name, side: {"PatientName": f"{name}_{'QD' if side == 'low' else 'FD'}_3"}, 0.1),
        ("low", lambda name, _: {"PatientName": f"{name}_FD_3"}, None),
        ("low", lambda name, _: {"PatientID": name, "SeriesDescription": "Full Dose Images"}, None),
    ],
)
def test_a_users_own_low_dose_in_borrowed_headers_is_not_the_providers(tmp_path, data, low_folder, tags, dose):
    for subject, z, side, hu in every_slice():
        name, folder = f"L00{subject}", low_folder if side == "low" else side
        save(dicom(hu, 2 * z, name + side, **tags(name, side)), tmp_path / folder / name / f"{z}.dcm")
    found = data(tmp_path)
    assert (found["pairs"], found["doses"], found["origin"]) == (12, [dose], "of unstated origin")
    assert ["disagree" in warning for warning in found["warnings"]] == [True]


def test_a_part_of_mayo_is_called_a_subset(tmp_path, data):
    assert data(mayo_tree(tmp_path))["title"] == "Mayo 2016, 3 mm, B30 (a subset: 9 of its 2,378 pairs)"


@pytest.mark.parametrize(
    ("oddity", "pairs", "note"),
    [
        ("seam", 12, "repeated position"),
        ("unordered seam", 11, "repeated position"),
        ("uid per slice", 12, "a series UID each"),
        ("capture", 12, "Secondary Capture"),
    ],
)
def test_ordinary_dicom_loads_with_a_note(tmp_path, data, oddity, pairs, note):
    tags = {"SOPClassUID": uid.SecondaryCaptureImageStorage} if oddity == "capture" else {"AcquisitionNumber": 1}
    for subject, z, side, hu in every_slice():
        series = f"{subject}{side}{z if oddity == 'uid per slice' else ''}"
        save(dicom(hu, 2 * z, series, **tags), tmp_path / f"{side}/p{subject}/{z}.dcm")
    if "seam" in oddity:  # by their names, one side would keep the first acquisition and the other the second
        for side, name, hu in zip(("low", "full"), ("0a", "9"), low_and_full(99), strict=True):
            header = dicom(hu, 6, f"2{side}", AcquisitionNumber=2 if oddity == "seam" else 1)
            save(header, tmp_path / f"{side}/p2/{name}.dcm")
    found = data(tmp_path)
    assert (found["pairs"], {note in warning for warning in found["warnings"]}) == (pairs, {True})


def test_micro_ct(tmp_path, data):
    for subject in (1, 2, 3):
        stacks = np.stack([low_and_full(10 * subject + z) for z in range(4)], axis=1)
        for side, stack in zip(("low", "full"), stacks, strict=True):
            (tmp_path / f"p{subject}").mkdir(exist_ok=True)
            image = nibabel.Nifti1Image(stack.T.astype("i2"), np.diag([0.0005, 0.0005, 0.0005, 1]))
            image.to_filename(tmp_path / f"p{subject}/{side}.nii.gz")
    assert (data(tmp_path)["pairs"], data(tmp_path)["warnings"]) == (12, [])
    assert [entry.follows for entry in open_dataset(tmp_path, "quick", {})[1].entries[:4]] == [False, True, True, True]


@pytest.mark.parametrize(
    ("low", "full", "dose"),
    [
        ("L00{s}_25_{z:03d}_img.npy", "L00{s}_target_{z:03d}_img.npy", 0.25),
        ("L00{s}_{z}_dose25.npy", "L00{s}_{z}_dose100.npy", 0.25),
        ("p{s}_{z}_10%_3mm.npy", "p{s}_{z}_100%_3mm.npy", 0.1),
        ("low/{site}/{z}.npy", "full/{site}/{z}.npy", None),
    ],
)
def test_the_array_names_that_scripts_write(tmp_path, data, low, full, dose):
    for s, z, side, hu in every_slice():
        name = (low if side == "low" else full).format(s=s, z=z, site=("01-012", "11-002", "02-001")[s - 1])
        save_array(tmp_path / name, hu)
    found = data(tmp_path)
    assert (found["pairs"], len(found["subjects"]), found["doses"], found["warnings"]) == (12, 3, [dose], [])


@pytest.mark.slow
def test_train_and_test_folders_that_name_no_subject_run_as_given(tmp_path, cli):
    for subject, z, side, hu in every_slice():
        save_array(tmp_path / f"data/{'test' if subject == 3 else 'train'}/{side}/{4 * subject + z:04d}.npy", hu)
    assert cli("run", "--data", tmp_path / "data", "--methods", "input", "--out", tmp_path / "run").status == 0
    (split,) = json.loads((tmp_path / "run/run.json").read_bytes())["split"]
    assert (split["kind"], [split[role]["pairs"] for role in ("train", "validation", "test")]) == (
        "as given",
        [7, 1, 4],
    )
    report = (tmp_path / "run/report/report.tex").read_text()
    assert ("supports no claim" in report, "a patient may lie in two parts" in report) == (True, True)


@pytest.mark.parametrize(
    ("tags", "is_a_scan"),
    [
        *(({"RescaleType": unit}, True) for unit in ("HU", "HU_MOD", "Houndsfield Unit", "US", "")),
        *(({"RescaleType": unit}, False) for unit in ("mg/ml", "Z", "%EDW", "100ug/cm3", "ml/100g/min")),
        ({"SeriesDescription": "Z Effective"}, False),
        ({"SeriesDescription": "Iodine Density [mg/ml]", "RescaleType": "US"}, False),
        ({"SeriesDescription": "Abdomen with iodine"}, True),
    ],
)
def test_a_map_is_known_by_any_unit_but_hu(tmp_path, tags, is_a_scan):
    assert len(survey_path(save(dicom(LOW, **tags), tmp_path / "a.dcm")).slices) == is_a_scan


@pytest.mark.parametrize(("unit", "is_a_scan"), [("[hnsf'U]", True), ("mg/cm3", False)])
def test_a_map_is_known_by_its_real_world_unit(tmp_path, unit, is_a_scan):
    mapping, code = Dataset(), Dataset()
    code.CodeValue, mapping.MeasurementUnitsCodeSequence = unit, [code]
    header = dicom(LOW, RescaleType="US", RealWorldValueMappingSequence=[mapping])
    assert len(survey_path(save(header, tmp_path / "a.dcm")).slices) == is_a_scan


def test_each_slice_may_have_its_own_rescale(tmp_path, data):
    for subject, z, side, hu in every_slice():
        for name, intercept in (("mixed", -1024 * (z // 2)), ("plain", -1024)):
            header = dicom(hu, 2 * z, f"{subject}{side}", intercept=intercept, signed=True)
            save(header, tmp_path / f"{name}/{side}/p{subject}/{z}.dcm")
    assert data(tmp_path / "mixed") == data(tmp_path / "plain")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("{side}_{part}_00{number}.npy", "as given"),
        ("lodopab/{side}_{part}/{side}_{part}_00{number}.npy", "as given"),
        ("{side}_{part}_p{number}.npy", None),
        ("{part}/{side}/00{number}.npy", None),
    ],
)
def test_numbers_that_start_anew_after_each_parts_name_count_files_and_not_patients(tmp_path, cli, name, kind):
    for seed, (part, number) in enumerate((("train", 0), ("train", 1), ("validation", 0), ("test", 0))):
        stacks = np.stack([low_and_full(10 * seed + z) for z in range(2)], axis=1)
        for side, stack in zip(("noisy", "ground_truth"), stacks, strict=True):
            save_array(tmp_path / name.format(side=side, part=part, number=number), stack)
    outcome = cli("data", tmp_path, "--json")
    if kind:
        (split,) = json.loads(outcome.out)["split"]
        assert (split["kind"], [split[role]["pairs"] for role in ("train", "validation", "test")]) == (kind, [4, 2, 2])
    else:
        assert (outcome.status, "is in both" in outcome.err) == (2, True)
