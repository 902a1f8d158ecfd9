"""Label maps are laid over scans by geometry. Each is written in another orientation than its scan."""

from itertools import permutations, product

import nibabel
import numpy as np
import pytest
import SimpleITK
from scans import dicom, low_and_full, save, save_array

import ldct_bench
from ldct_bench import UsageError
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.io.slices import ImageRef, in_order
from ldct_bench.data.masks import masks_of_scan
from ldct_bench.data.survey import array_settings, survey_path

SHAPE = (40, 48)
LPS = np.array([[0.5, 0, 0, -100], [0, 0.75, 0, -90], [0, 0, 2, 10], [0, 0, 0, 1]])
"""From column, row and slice."""
TO_RAS = np.diag([-1, -1, 1, 1])
LABELS = np.zeros((4, *SHAPE), np.uint8)
LABELS[0:2, 3:12, 5:20], LABELS[1:3, 20:30, 30:37], LABELS[1, 3:6, 5:9] = 1, 5, 0


def write_nifti(path, values, lps=LPS, table=None):
    """`values` are (slices, rows, columns). `table` goes into the header as TotalSegmentator puts it there."""
    image = nibabel.Nifti1Image(values.T, TO_RAS @ lps)
    if table:
        labels = "".join(f'<Label Key="{key}" Alpha="1"><![CDATA[{name}]]></Label>\n' for key, name in table.items())
        inner = f'<VolumeInformation Index="0"><LabelTable>\n{labels}</LabelTable></VolumeInformation>'
        xml = f'<?xml version="1.0" encoding="UTF-8"?> <CaretExtension>{inner}</CaretExtension>\n   '
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, xml.encode()))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path


def itk_image(values):
    image = SimpleITK.GetImageFromArray(values, isVector=values.ndim == 4)
    image.SetSpacing(np.diag(LPS)[:3].tolist())
    image.SetOrigin(LPS[:3, 3].tolist())
    return image


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    for number in range(4):
        for side, hu in zip(("low", "full"), low_and_full(number, SHAPE), strict=True):
            tags = {"ImagePositionPatient": [-100, -90, 10 + 2 * number], "PixelSpacing": [0.75, 0.5]}
            save(dicom(hu, series=side, **tags), folder / f"P07/{side}/{number}.dcm")
    return folder / "P07"


@pytest.fixture(scope="module")
def refs(scans):
    return [ImageRef(str(scans / f"full/{number}.dcm"), "dicom") for number in range(4)]


def marked(source, refs, **options):
    """Return each mask as (slices, rows, columns)."""
    volumes = {}
    for number, masks in enumerate(masks_of_scan(source, refs, [refs[0], refs[-1]], **options).slices):
        for name, pixels in masks.items():
            volumes.setdefault(name, np.zeros(LABELS.shape, bool))[number][pixels] = True
    return volumes


def assert_masks(volumes, expected):
    assert volumes.keys() == expected.keys()
    for name, volume in expected.items():
        np.testing.assert_array_equal(volumes[name], volume)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_cropped_map_fits_in_all_48_orientations(refs, tmp_path, suffix):
    cropped = itk_image(LABELS)[4:38, 2:31, 0:3]
    for count, (order, flips) in enumerate(product(permutations(range(3)), product((False, True), repeat=3))):
        turned = SimpleITK.Flip(SimpleITK.PermuteAxes(cropped, order), flips)
        SimpleITK.WriteImage(turned, path := tmp_path / f"{count}{suffix}")
        assert_masks(marked(path, refs), {"label-1": LABELS == 1, "label-5": LABELS == 5})


@pytest.mark.parametrize(("code", "axis"), [("RAS", None), ("PIL", None), ("LPI", None), ("LPS", 1)])
def test_a_mask_marks_the_same_voxels_of_a_volume_however_that_is_cut(tmp_path, code, axis):
    labels = np.zeros((24, 28, 32), np.uint8)
    labels[2:11, 3:15, 17:30] = 1
    hu = np.where(labels, 77, -1000).astype(np.int16)
    SimpleITK.WriteImage(SimpleITK.DICOMOrient(itk_image(hu), code), tmp_path / "scan.nii.gz")
    SimpleITK.WriteImage(SimpleITK.DICOMOrient(itk_image(labels), "SRA"), tmp_path / "mask.nrrd")
    survey = survey_path(tmp_path / "scan.nii.gz", array_settings({"hu_scale": (1, 0), "slice_axis": axis}))
    refs = [image.ref for image in in_order(survey.slices)]
    slices = masks_of_scan(tmp_path / "mask.nrrd", refs, [refs[0], refs[-1]]).slices
    values = [read_hu(ref)[masks["label-1"]] for ref, masks in zip(refs, slices, strict=True) if masks]
    assert np.concatenate(values).tolist() == [77] * labels.sum()


def test_names_come_from_the_label_table_or_the_file_and_lose_the_subject(refs, tmp_path):
    table = {1: "spleen", 5: "liver & 肝", 9: "absent"}
    both = write_nifti(tmp_path / "P07.nii.gz", LABELS, table=table)
    assert_masks(marked(both, refs), {"spleen": LABELS == 1, "liver & 肝": LABELS == 5})
    write_nifti(tmp_path / "P07/liver.nii.gz", (LABELS == 5).astype(np.uint8), table=table)
    write_nifti(tmp_path / "P07/p07_spleen.nii", (LABELS == 1) * np.uint8(255))
    write_nifti(tmp_path / "P07/brain.nii.gz", 0 * LABELS)
    (tmp_path / "P07/statistics.json").touch()
    assert_masks(marked(tmp_path / "P07", refs, subject_names=["P07"]), {"spleen": LABELS == 1, "liver": LABELS == 5})


def test_slicers_segments_may_overlap_in_layers(refs, tmp_path):
    lesion = np.zeros_like(LABELS)
    lesion[0, 4:11, 8:14] = 1
    image = itk_image(np.stack([LABELS, lesion], axis=-1))
    for number, fields in enumerate([("liver", 0, 1), ("kidney", 0, 5), ("lésion", 1, 1)]):
        for key, value in zip(("Name", "Layer", "LabelValue"), fields, strict=True):
            image.SetMetaData(f"Segment{number}_{key}", str(value))
    SimpleITK.WriteImage(image, path := tmp_path / "P07.seg.nrrd", useCompression=True)
    assert_masks(marked(path, refs), {"liver": LABELS == 1, "kidney": LABELS == 5, "lésion": lesion == 1})


def test_slivers_do_not_count(refs, tmp_path):
    labels = np.zeros_like(LABELS)
    labels[0], labels[1, :2], labels[2, :2, :47], labels[3, 0, :31] = 1, 1, 1, 2
    matched = masks_of_scan(write_nifti(tmp_path / "a.nii", labels), refs, refs)
    assert [list(masks) for masks in matched.slices] == [["label-1"], ["label-1"], [], []]
    assert matched.too_small == ["label-2"]


def moved(row, column, value):
    lps = LPS.copy()
    lps[row, column] = value
    return lps


@pytest.mark.parametrize(
    ("values", "lps", "message"),
    [
        (LABELS, moved(0, 0, 0.51), "differ in size or direction"),
        (LABELS, moved(2, 0, 0.05), "differ in size or direction"),
        (LABELS, moved(0, 3, -100.25), "0.5 of a voxel off"),
        (LABELS, moved(2, 2, 3), "0.33 of a voxel off"),
        (LABELS, moved(0, 0, -0.5), "lies beside it"),
        (LABELS, moved(2, 3, 100), "above or below"),
        (LABELS, moved(2, 2, -2), "above or below"),
        (LABELS, np.eye(4), "does not fit"),
        (LABELS / np.float32(8), LPS, "no label map"),
        (LABELS - np.int16(1000), LPS, "no label map"),
    ],
)
def test_a_map_that_does_not_fit_is_refused_by_name(refs, tmp_path, values, lps, message):
    with pytest.raises(UsageError, match=f"liver.nii .*{message}"):
        marked(write_nifti(tmp_path / "liver.nii", values, lps), refs)


def test_nothing_is_matched_by_array_order(refs, tmp_path):
    mask, hu = write_nifti(tmp_path / "mask.nii", LABELS), low_and_full(0, SHAPE)[0]
    with pytest.raises(UsageError, match=r"scan\.npy states no position"):
        marked(mask, [ImageRef(str(save_array(tmp_path / "scan.npy", hu)), "npy")])
    with pytest.raises(UsageError, match="An array has no position"):
        ldct_bench.score(hu, hu, masks=mask)
    nibabel.Nifti1Image(LABELS.T, None).to_filename(tmp_path / "bare.nii")
    with pytest.raises(UsageError, match=r"bare\.nii does not say where"):
        marked(tmp_path / "bare.nii", refs)


def test_score_takes_a_subjects_masks_or_one_file(scans, tmp_path, cli):
    liver = write_nifti(tmp_path / "P07/liver.nii.gz", (LABELS == 5).astype(np.uint8))
    errors_hu = [np.subtract(*low_and_full(number, SHAPE))[LABELS[number] == 5] for number in (1, 2)]
    expected = np.mean([np.sqrt(np.mean(errors**2)) for errors in errors_hu])
    for masks in (tmp_path, liver.parent, liver):
        scores = ldct_bench.score(scans / "full", scans / "low", protocol="full-range", metrics="rmse", masks=masks)
        assert list(scores) == ["rmse", "liver/rmse"]
        assert scores["liver/rmse"] == pytest.approx(expected)
    printed = cli("score", scans / "full", scans / "low", "--masks", tmp_path).out.splitlines()
    assert printed[-2].split() == ["mask", "PSNR", "SSIM", "GMSD", "FSIM", "NRMSE"]
    assert printed[-1].startswith("liver")
