"""Files that declare too much, and disks that hold too little."""

import io
import zipfile
from functools import partial

import h5py
import nibabel
import numpy as np
import pytest
from processes import finished, tiny_pairs
from scans import dicom, save
from test_round_trips import WRITERS, stacks

from ldct_bench import UsageError
from ldct_bench.data.survey import survey_path


def declare_hdf5(path, shape, dtype="i2"):
    with h5py.File(path, "w") as file:
        file.create_dataset("hu", shape, dtype, chunks=True)


def declare_npz(path, shape):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<i2", "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("hu.npy", header.getvalue())


def declare_nifti(path, shape):
    header = nibabel.Nifti2Header()
    header.set_data_shape(shape[::-1])
    header.set_sform(nibabel.affines.from_matvec(np.eye(3), [5, 5, 5]), 1)
    with path.open("wb") as file:
        header.write_to(file)


DECLARERS = {
    "a.h5": declare_hdf5,
    "a.mat": declare_hdf5,
    "cell.mat": lambda path, shape: declare_hdf5(path, (shape[0], 1), h5py.ref_dtype),
    "a.npz": declare_npz,
    "a.nii": declare_nifti,
    "a.mha": lambda path, shape: path.write_text(
        f"NDims = 3\nDimSize = {shape[2]} {shape[1]} {shape[0]}\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    ),
    "a.dcm": lambda path, shape: save(dicom(np.zeros(shape[1:]), NumberOfFrames=shape[0]), path),
}


@pytest.mark.parametrize("name", DECLARERS)
def test_a_file_that_declares_too_many_slices_is_refused_at_once(tmp_path, name):
    DECLARERS[name](tmp_path / name, (10**8, 64, 64))
    with pytest.raises(UsageError, match=r"declares 100,000,000 .* the limit is 100,000"):
        survey_path(tmp_path, {"slice_axis": None if name == "a.mat" else 0 if name in ("a.h5", "a.npz") else 2})


def test_a_file_that_declares_too_many_voxels_is_refused_at_once(tmp_path):
    declare_hdf5(tmp_path / "a.h5", (50_000, 4096, 4096))
    with pytest.raises(UsageError, match="declares 50,000 slices of 4096×4096"):
        survey_path(tmp_path)


def limit_files(size_bytes):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def assert_names_the_full_disk(output, *arguments):
    pytest.importorskip("resource")
    status, errors = finished(*arguments, prepare=partial(limit_files, 3000))
    assert (status, "Traceback" in errors, output.exists()) == (1, False, False), errors
    assert "The disk or your quota is full" in errors.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_denoise_names_a_full_disk_and_leaves_nothing(tmp_path, name):
    (tmp_path / "in").mkdir()
    WRITERS[name](tmp_path / "in" / name, stacks(1)[0])
    flags = ["--method", "gaussian", *(["--hu-scale", "1,-1024"] if name == "a.png" else [])]
    assert_names_the_full_disk(tmp_path / "out", "denoise", tmp_path / "in", tmp_path / "out", *flags)


@pytest.mark.slow
def test_an_export_to_a_full_disk_leaves_nothing_and_the_same_command_finishes(tmp_path, cli):
    arguments = "data", tiny_pairs(tmp_path / "data"), "--export", tmp_path / "out"
    assert_names_the_full_disk(tmp_path / "out", *arguments)
    assert cli(*arguments).status == 0
