"""A compressed stack is decoded once and in slabs, along whichever axis its slices lie, and is written back so."""

import gzip
import os
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import h5py
import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
from scans import low_and_full
from scipy.io import loadmat, savemat
from test_round_trips import Shifts, hu_of

import ldct_bench
from ldct_bench import UsageError
from ldct_bench.data.io import arrays, decoded, hdf5, stored
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.survey import survey_path

STACK = np.stack([low_and_full(z, (40, 48))[0] for z in range(21)]).astype("i2")
AFFINE = np.diag([-0.75, -0.75, 2, 1])


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(stored, "SLAB_BYTES", 4 * STACK[0].nbytes)
    monkeypatch.setattr(decoded, "_kept", type(decoded._kept)())


def save_hdf5(path, values, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("hu", data=values, **options)


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["hu"][()].squeeze()


def save_itk(path, values):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(values.T), path, True)


def read_itk(path):
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path)).T


def read_nifti(path):
    return np.asarray(nibabel.load(path).dataobj)


def read_npz(path):
    with np.load(path) as archive:
        return archive["hu"]


def read_mat(path):
    return loadmat(path)["hu"]


FORMATS = {
    "c.npy": (np.save, np.load),
    "f.npy": (lambda path, values: np.save(path, np.asfortranarray(values, ">f4")), np.load),
    "c.npz": (lambda path, values: np.savez_compressed(path, hu=values), read_npz),
    "f.npz": (lambda path, values: np.savez(path, hu=np.asfortranarray(values)), read_npz),
    "a.nii": (lambda path, values: nibabel.Nifti2Image(values, AFFINE).to_filename(path), read_nifti),
    "a.nii.gz": (lambda path, values: nibabel.Nifti1Image(values, AFFINE).to_filename(path), read_nifti),
    "plain.h5": (lambda path, values: save_hdf5(path, values[None, :, :, None]), read_hdf5),
    "gzip.h5": (lambda path, values: save_hdf5(path, values, chunks=(6, 16, 9), compression="gzip"), read_hdf5),
    "shuffled.h5": (
        lambda path, values: save_hdf5(path, values[:, None], chunks=(9, 1, 2, 16), compression=6, shuffle=True),
        read_hdf5,
    ),
    "lzf.h5": (lambda path, values: save_hdf5(path, values, compression="lzf", fletcher32=True), read_hdf5),
    "v73.mat": (lambda path, values: save_hdf5(path, values.T, compression="gzip"), lambda path: read_hdf5(path).T),
    "v6.mat": (lambda path, values: savemat(path, {"before": 1, "hu": values, "after": 2}), read_mat),
    "v7.mat": (lambda path, values: savemat(path, {"before": 1, "hu": values}, do_compression=True), read_mat),
    "a.mha": (save_itk, read_itk),
    "a.mhd": (save_itk, read_itk),
    "a.nrrd": (save_itk, read_itk),
    "a.nhdr": (save_itk, read_itk),
}


def saved(folder, name, slice_axis, stack=STACK):
    """Return the file, and the values in it. A volume's axial slices are turned."""
    is_turned = slice_axis == 2 and name.startswith("a.")
    values = np.ascontiguousarray(stack.T if is_turned else np.moveaxis(stack, 0, slice_axis))
    FORMATS[name][0](folder / name, values)
    return folder / name, values


def refs_of(path, slice_axis=0):
    return [image.ref for image in survey_path(path, {"slice_axis": slice_axis}).slices]


@pytest.mark.parametrize("slice_axis", [0, 1, 2])
@pytest.mark.parametrize("name", FORMATS)
def test_any_axis_is_read_in_any_order_and_written_back_for_the_formats_own_library(tmp_path, name, slice_axis):
    path, values = saved(tmp_path, name, slice_axis)
    refs, order = refs_of(path, slice_axis), np.random.default_rng(0).permutation(len(STACK))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(read_hu, (refs[number] for number in order))), STACK[order])
    settings = {"slice_axis": slice_axis}
    (written,) = ldct_bench.denoise_files(path, tmp_path / "out", Shifts(3), settings=settings, quiet=True)
    np.testing.assert_array_equal(FORMATS[name][1](written), values + 3)
    np.testing.assert_array_equal(hu_of(path, **settings), STACK)


@pytest.mark.parametrize(
    "options", [{"compression": "zlib"}, {"compression": "lzw", "imagej": True}, {"byteorder": ">"}]
)
def test_a_tiffs_pages_are_read_and_written_back(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", STACK, photometric="minisblack", **options)
    (written,) = ldct_bench.denoise_files(path, tmp_path / "out", Shifts(3), quiet=True)
    np.testing.assert_array_equal(tifffile.imread(written), STACK + 3)


NRRD = b"NRRD0004\r\n# a remark\r\ntype: short\r\ndimension: 3\r\nsizes: 48 40 21\r\nencoding:=kept\r\n"
METAIMAGE = b"ObjectType = Image\nNDims = 3\nDimSize = 48 40 21\nElementType = MET_SHORT\n"
LITTLE, BIG, TEXT = STACK.tobytes(), STACK.byteswap().tobytes(), " ".join(map(str, STACK.ravel())).encode() + b" "
ITK_FILES = {
    "big.nrrd": NRRD + b"endian: big\r\nencoding: raw\r\n\r\n" + BIG,
    "members.nrrd": NRRD + b"endian: big\nencoding: gz\n\n" + gzip.compress(BIG[:999]) + gzip.compress(BIG[999:]),
    "skip.nrrd": NRRD + b"endian: big\nencoding: raw\nbyte skip: 3\n\nabc" + BIG,
    "text.nrrd": NRRD + b"encoding: ascii\n\n" + TEXT,
    "big.mha": METAIMAGE + b"BinaryData = True\nElementByteOrderMSB = True\nElementDataFile = LOCAL\n" + BIG,
    "bare.mha": METAIMAGE + b"ElementDataFile = Local\n" + LITTLE,
    "end.mha": METAIMAGE + b"BinaryData = True\nHeaderSize = -1\nElementDataFile = LOCAL\nabc" + LITTLE,
    "text.mha": METAIMAGE + b"BinaryData = False\nElementDataFile = LOCAL\n" + TEXT,
}


@pytest.mark.parametrize("name", ITK_FILES)
def test_other_programs_metaimage_and_nrrd_are_read_as_itk_reads_them(tmp_path, name):
    (path := tmp_path / name).write_bytes(ITK_FILES[name])
    np.testing.assert_array_equal(read_itk(path).T, STACK)
    np.testing.assert_array_equal(hu_of(path, slice_axis=2), STACK)
    (written,) = ldct_bench.denoise_files(path, tmp_path / "out", Shifts(3), settings={"slice_axis": 2}, quiet=True)
    np.testing.assert_array_equal(read_itk(written).T, STACK + 3)


def test_matlabs_doubles_that_are_stored_as_whole_numbers_come_back_as_doubles(tmp_path):
    savemat(path := tmp_path / "a.mat", {"hu": np.moveaxis(STACK[:, :39, :47], 0, 2), "after": "kept"})
    content = bytearray(path.read_bytes())
    content[144] = 6  # the class: double
    path.write_bytes(content)
    (written,) = ldct_bench.denoise_files(path, tmp_path / "out", Shifts(0.5), settings={"slice_axis": 2}, quiet=True)
    np.testing.assert_array_equal(np.moveaxis(read_mat(written), 2, 0), STACK[:, :39, :47] + 0.5)
    assert loadmat(written)["after"] == "kept"


def test_a_compressed_npz_stays_compressed(tmp_path):
    (written,) = ldct_bench.denoise_files(saved(tmp_path, "c.npz", 0)[0], tmp_path / "out", Shifts(3), quiet=True)
    with zipfile.ZipFile(written) as archive:
        assert archive.getinfo("hu.npy").compress_size < 0.8 * STACK.nbytes


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mha", "a.nrrd", "v7.mat"])
@pytest.mark.parametrize("damage", [lambda content: content[:-999], lambda content: content[:-4] + b"\1\2\3\4"])
def test_a_stream_that_is_cut_or_fails_its_checksum_is_refused(tmp_path, name, damage):
    path, _ = saved(tmp_path, name, 2)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UsageError, match="cannot read"):
        hu_of(path, slice_axis=2)


def test_two_headers_of_one_data_file_do_not_share_its_pixels(tmp_path):
    (tmp_path / "values.gz").write_bytes(gzip.compress(LITTLE))
    for endian, expected in ((b"little", STACK), (b"big", STACK.byteswap())):
        path = tmp_path / f"{endian.decode()}.nhdr"
        path.write_bytes(NRRD + b"encoding: gzip\ndata file: values.gz\nendian: " + endian + b"\n")
        np.testing.assert_array_equal(arrays.read_values(path, refs_of(path, 2)[3]), expected[3])


def test_a_file_that_has_changed_is_decoded_again(tmp_path):
    np.testing.assert_array_equal(hu_of(path := saved(tmp_path, "c.npz", 0)[0]), STACK)
    saved(tmp_path, "c.npz", 0, STACK[::-1])
    os.utime(path, (1, 1))
    np.testing.assert_array_equal(hu_of(path), STACK[::-1])


def test_a_stack_is_decoded_once_and_random_reads_from_more_than_fit_evict_none(tmp_path, monkeypatch):
    decodings, slabs = [], hdf5.Hdf5Array.slabs
    monkeypatch.setattr(hdf5.Hdf5Array, "slabs", lambda array: decodings.append(array.path.stem) or slabs(array))
    monkeypatch.setattr(decoded, "MOST_STACKS", 2)
    for number in range(12):
        save_hdf5(tmp_path / f"{number}.h5", STACK + number, compression="gzip")
    refs = [refs_of(tmp_path / f"{number}.h5") for number in range(12)]
    for frame, number in np.ndindex(len(STACK), 12):
        np.testing.assert_array_equal(read_hu(refs[number][frame]), STACK[frame] + number)
    assert decodings == ["0", "1"]
    np.testing.assert_array_equal(list(map(read_hu, refs[5])), STACK + 5)
    assert (decodings, len(decoded._kept)) == (["0", "1", "5"], 2)


@pytest.mark.parametrize("name", ["c.npz", "a.nii.gz", "gzip.h5"])
@pytest.mark.parametrize("spare_bytes", [1000, 1 << 30])
def test_with_no_room_for_temporary_files_the_pixels_are_the_same(tmp_path, monkeypatch, name, spare_bytes):
    monkeypatch.setattr(decoded, "_free_disk_bytes", lambda: 0)
    monkeypatch.setattr(decoded, "SPARE_BYTES", spare_bytes)
    monkeypatch.delattr(decoded.tempfile, "TemporaryFile")
    path, values = saved(tmp_path, name, 0)
    (written,) = ldct_bench.denoise_files(path, tmp_path / "out", Shifts(3), settings={"slice_axis": 0}, quiet=True)
    np.testing.assert_array_equal(FORMATS[name][1](written), values + 3)


@pytest.mark.parametrize("name", ["c.npy", "c.npz", "a.nii.gz", "gzip.h5", "v7.mat", "a.mha", "a.nrrd"])
@pytest.mark.slow
def test_denoising_a_stack_holds_no_copy_of_it(tmp_path, monkeypatch, name):
    monkeypatch.setattr(stored, "SLAB_BYTES", 1 << 19)
    stack = np.tile(STACK, (10, 5, 5))
    path, _ = saved(tmp_path, name, 2, stack)
    settings = {"slice_axis": 2}
    ldct_bench.denoise_files(saved(tmp_path, "f.npy", 2)[0], tmp_path / "imports", "input", settings=settings)
    tracemalloc.start()
    try:
        ldct_bench.denoise_files(path, tmp_path / "out", "input", settings=settings, quiet=True)
        assert tracemalloc.get_traced_memory()[1] < stack.nbytes / 2
    finally:
        tracemalloc.stop()
