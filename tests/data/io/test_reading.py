"""From files to HU."""

import json
import zipfile

import nibabel
import numpy as np
import pytest
import tifffile
from pydicom import encaps, uid
from scans import compress, dicom, enhanced, low_and_full, save, save_array

from ldct_bench import UsageError
from ldct_bench.data import survey as surveying
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.io.scans import consecutive, read_scan
from ldct_bench.data.survey import ArraySettings, survey_path

LOSSLESS_JPEGS = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless)
STACK = np.stack([low_and_full(seed, (40, 48))[0] for seed in range(3)])


def read(path, **settings):
    (series,) = survey_path(path, ArraySettings(**settings)).series()
    return read_scan(series)


def test_everything_in_the_shared_data_loads(shared, cli):
    pairs = {"mayo": 25, "redcnn-npy": 2, "encodings": 0, "low-dose-only": 0, "normal-dose-only": 0}
    for folder, count in pairs.items():
        assert json.loads(cli("data", shared / "data" / folder, "--json").out)["pairs"] == count
    files = sorted((shared / "data/encodings").iterdir())
    images = {path.name: read(path).hu for path in files}
    assert all(hu.min() == -1024 and 1200 < hu.max() < 1500 for hu in images.values())
    same = [hu for name, hu in images.items() if name.startswith("CTImage_")]
    assert len(same) == 5
    assert all(np.array_equal(hu, same[0]) for hu in same)


@pytest.mark.parametrize("storage", [{}, {"slope": 0.5, "intercept": -2000}, {"signed": True, "intercept": 0}])
def test_dicom_is_known_by_content_rescaled_and_ordered_by_position(tmp_path, storage):
    for hu, z, name in zip(STACK, (-4, -2, 0), ("IM9", "a.txt", "IM1"), strict=True):
        save(dicom(hu, z, InstanceNumber=-z, **storage), tmp_path / name)
    scan = read(tmp_path)
    np.testing.assert_array_equal(scan.hu, STACK)
    assert (scan.positions_mm, scan.spacing_mm) == ((-4, -2, 0), (0.75, 0.75))


@pytest.mark.parametrize("syntax", [uid.RLELossless, *LOSSLESS_JPEGS])
def test_compressed_dicom_reads_whole_and_is_named_when_cut(tmp_path, syntax):
    header = dicom(STACK[0])
    compress(header, syntax)
    path = save(header, tmp_path / "a.dcm")
    np.testing.assert_array_equal(read(path).hu[0], STACK[0])
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(UsageError, match=r"a\.dcm"):
        read(path)


@pytest.mark.parametrize("syntax", LOSSLESS_JPEGS)
def test_a_frame_that_is_cut_or_of_another_size_is_refused_in_a_whole_file(tmp_path, syntax):
    compress(header := dicom(STACK[0][:20, :30]), syntax)
    header.Rows, header.Columns = header.Columns, header.Rows
    with pytest.raises(UsageError, match="are damaged"):
        read(save(header, tmp_path / "turned.dcm"))
    compress(header := dicom(STACK[0]), syntax)
    header.PixelData = encaps.encapsulate([encaps.get_frame(header.PixelData, 0, number_of_frames=1)[:-300]])
    with pytest.raises(UsageError, match="are damaged"):
        read(save(header, tmp_path / "cut.dcm"))


def test_lossy_jpeg_of_twelve_bits_is_read(tmp_path):
    compress(header := dicom(STACK[0], BitsStored=12, HighBit=11), uid.JPEGExtended12Bit)
    np.testing.assert_allclose(read(save(header, tmp_path / "a.dcm")).hu[0], STACK[0], atol=2)


def test_dicom_without_a_preamble(tmp_path):
    header = dicom(STACK[0])
    del header.file_meta
    header.save_as(tmp_path / "IM0", implicit_vr=True, little_endian=True)
    np.testing.assert_array_equal(read(tmp_path).hu[0], STACK[0])


@pytest.mark.parametrize(("stored", "declared"), [(-2000, -32768), (3000, 3000)])
def test_padding_arrives_as_air(tmp_path, stored, declared):
    hu = STACK[0].copy()
    hu[0] = stored - 1024
    header = dicom(hu, signed=True)
    header.add_new("PixelPaddingValue", "SS", declared)
    found = read(save(header, tmp_path / "a")).hu[0]
    assert (found[0] == -1024).all()
    np.testing.assert_array_equal(found[1:], hu[1:])


def test_frames_have_their_own_position_and_rescale(tmp_path):
    scan = read(save(enhanced(STACK, (4, 2, 0)), tmp_path / "a.dcm"))
    np.testing.assert_array_equal(scan.hu, STACK[::-1])
    assert scan.spacing_mm == (0.5, 0.5)


def test_a_gap_starts_a_new_scan(tmp_path):
    for z in (0, 2, 4, 8, 10, 40):
        save(dicom(STACK[0], z), tmp_path / f"{z}")
    assert [len(part) for part in consecutive(survey_path(tmp_path).series()[0])] == [3, 2, 1]


def test_strays_are_passed_over_and_counted(tmp_path):
    save(dicom(STACK[0]), tmp_path / "a.dcm")
    save(dicom(STACK[1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), tmp_path / "scout.dcm")
    save(dicom(STACK[1], SOPClassUID=uid.XRayRadiationDoseSRStorage), tmp_path / "dose.dcm")
    save(dicom(STACK[1], SOPClassUID=uid.MediaStorageDirectoryStorage), tmp_path / "DICOMDIR")
    for name in (".DS_Store", "._a.dcm", "notes.txt"):
        (tmp_path / name).write_bytes(b"\0\5\x16\7")
    found = survey_path(tmp_path)
    assert len(found.slices) == 1
    assert found.passed_over == {
        "localisers": 1,
        "DICOM files that are no CT images": 2,
        "hidden files": 2,
        "other files": 1,
    }


@pytest.mark.parametrize("kept_bytes", [0, 100, 140, 300, 600, 2000, -1])
def test_a_truncated_file_is_named_wherever_it_ends(tmp_path, kept_bytes):
    path = save(dicom(STACK[0]), tmp_path / "cut.dcm")
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(UsageError, match=r"cut\.dcm.*truncated"):
        survey_path(tmp_path)


@pytest.mark.parametrize("axes", ["LPS", "RAS", "SAL"])
def test_nifti_reads_as_dicom_would_show_it_however_it_is_stored(tmp_path, axes):
    image = nibabel.Nifti1Image(STACK.T.astype("i2"), np.diag([-0.7, -0.8, 2.5, 1]))
    turn = nibabel.orientations.ornt_transform(*map(nibabel.orientations.axcodes2ornt, ("LPS", axes)))
    image.as_reoriented(turn).to_filename(tmp_path / "a.nii.gz")
    scan = read(tmp_path)
    np.testing.assert_array_equal(scan.hu, STACK)
    assert (*scan.spacing_mm, *scan.positions_mm) == pytest.approx((0.8, 0.7, 0, 2.5, 5), abs=1e-5)


def test_tiff_pages_and_numbered_arrays(tmp_path):
    tifffile.imwrite(tmp_path / "a.TIF", STACK.astype("i2"), photometric="minisblack")
    for number, hu in zip((8, 9, 10), STACK, strict=True):
        save_array(tmp_path / f"npy/slice{number}.npy", hu)
    np.testing.assert_array_equal(read(tmp_path / "a.TIF").hu, STACK)
    np.testing.assert_array_equal(read(tmp_path / "npy").hu, STACK)


@pytest.mark.parametrize("scale", [(4096, -1024), (1, -1024), (1, -1000), (16, -1024), (500, 0)])
def test_values_that_cannot_be_hu_need_their_scale_stated(tmp_path, scale):
    path = save_array(tmp_path / "a.npy", (STACK - scale[1]) / scale[0])
    with pytest.raises(UsageError, match="--hu-scale"):
        read(path)
    np.testing.assert_allclose(read(path, hu_scale=scale).hu, STACK, atol=1e-3)


def test_redcnn_names_imply_its_scale_only_if_the_values_prove_it(tmp_path):
    np.testing.assert_array_equal(
        read(save_array(tmp_path / "L506_1_input.npy", (STACK[0] + 1024) / 4096)).hu[0], STACK[0]
    )
    with pytest.raises(UsageError, match="--hu-scale"):
        read(save_array(tmp_path / "L506_2_input.npy", (STACK[0] + 1024) / 3000))


def test_slices_that_may_lie_last_are_not_guessed(tmp_path):
    path = save_array(tmp_path / "a.npy", np.moveaxis(STACK[:, :, :40], 0, 2))
    with pytest.raises(UsageError, match="--slice-axis"):
        read(path)
    np.testing.assert_array_equal(read(path, slice_axis=2).hu, STACK[:, :, :40])


def test_nan_and_pickles_are_refused(tmp_path):
    (series,) = survey_path(save_array(tmp_path / "a.npy", np.where(STACK > 600, np.nan, STACK))).series()
    with pytest.raises(UsageError, match="NaN"):
        read_hu(series[0].ref)
    with pytest.raises(UsageError, match=r"b\.npy"):
        read(save_array(tmp_path / "b.npy", np.array([[{}, {}]])))


def test_a_zip_must_be_unpacked(tmp_path):
    zipfile.ZipFile(tmp_path / "scans.zip", "w").close()
    for path in (tmp_path, tmp_path / "scans.zip"):
        with pytest.raises(UsageError, match="unpack this first"):
            read(path)


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="4096"):
        read(save_array(tmp_path / "wide.npy", np.zeros((2, 4097))))
    monkeypatch.setattr(surveying, "MAX_FILES", 0)
    with pytest.raises(UsageError, match="over 0 files"):
        read(tmp_path)
