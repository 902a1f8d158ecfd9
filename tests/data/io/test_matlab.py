"""Images in MATLAB's structs and cells, before and from version 7.3."""

import h5py
import numpy as np
import pytest
from scans import low_and_full
from scipy.io import loadmat, savemat

import ldct_bench
from ldct_bench import Denoiser, UsageError
from ldct_bench.data.io.scans import read_scan
from ldct_bench.data.survey import survey_path

LOW, FULL = np.stack([low_and_full(z, (40, 48)) for z in range(12)], axis=1)
VERSIONS = ("6", "7", "7.3")


class Brighter(Denoiser):
    def denoise(self, scan):
        return scan.hu + 0.5


def cell(*members):
    array = np.empty((1, len(members)), object)
    for number, member in enumerate(members):
        array[0, number] = member
    return array


def struct_array(**fields):
    return np.array([list(zip(*fields.values(), strict=True))], [(name, object) for name in fields])


def store(group, name, value):
    """Lay a value out as MATLAB does in HDF5."""

    def references(members):
        pool = group.file.require_group("#refs#")
        return np.array([[store(pool, str(len(pool)), member).ref] for member in members.ravel()], h5py.ref_dtype)

    if isinstance(value, dict):
        item, kind = group.create_group(name), "struct"
        for field, member in value.items():
            store(item, field, member)
    elif isinstance(value, str):
        item, kind = group.create_dataset(name, data=np.array([[ord(letter)] for letter in value], "u2")), "char"
    elif value.dtype.names:
        item, kind = group.create_group(name), "struct"
        for field in value.dtype.names:
            item[field] = references(value[field])
    elif value.dtype == object:
        item, kind = group.create_dataset(name, (value.size, 1), h5py.ref_dtype), "cell"
        item[...] = references(value)
    else:
        item, kind = group.create_dataset(name, data=value.T), "logical" if value.dtype == bool else "double"
    item.attrs["MATLAB_class"] = np.bytes_(kind)
    return item


def save(path, version, **variables):
    if version != "7.3":
        savemat(path, variables, do_compression=version == "7")
        return path
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            store(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def hu_of(path, array=()):
    (series,) = survey_path(path, {"array": array}).series()
    return read_scan(series).hu


LOW_LAST, FULL_LAST = np.moveaxis(LOW, 0, 2), np.moveaxis(FULL, 0, 2)
PAIRS = {
    "scan.low,scan.full": {"note": "kept", "low": LOW_LAST, "full": FULL_LAST},
    "scan/ct/low,scan/ct/full": {"ct": {"full": FULL_LAST, "low": LOW_LAST}},
    "scan{2},scan{3}": cell("kept", LOW_LAST, FULL_LAST),
    "scan.low{:},scan.full": {"low": cell(*LOW), "full": cell(*FULL)},
    "scan(:).low,scan.full": struct_array(name=["kept"] * 12, low=LOW, full=FULL),
    "scan(2).hu,scan(1).hu": struct_array(hu=[FULL_LAST, LOW_LAST]),
}


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("names", PAIRS)
def test_a_pair_in_a_struct_or_cell_is_read_and_written_back(tmp_path, version, names):
    path, (low, full) = save(tmp_path / "a.mat", version, scan=PAIRS[names]), names.split(",")
    with pytest.raises(UsageError, match=r"holds scan\S+ \(40×48×12\), scan\S+ \(40×48×12\): choose"):
        hu_of(path)
    np.testing.assert_array_equal(hu_of(path, low), LOW)
    (written,) = ldct_bench.denoise_files(path, tmp_path / "out", Brighter(), settings={"array": low}, quiet=True)
    np.testing.assert_array_equal(hu_of(written, low), LOW + 0.5)
    np.testing.assert_array_equal(hu_of(written, full), FULL)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_only_image_needs_no_name(tmp_path, version):
    for scan in ({"hu": LOW_LAST, "mask": LOW_LAST > 0, "spacing": np.ones((1, 3))}, cell(*LOW)):
        np.testing.assert_array_equal(hu_of(save(tmp_path / "a.mat", version, scan=scan)), LOW)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_cell_of_two_slices_may_be_a_pair_and_is_not_taken_for_a_stack(tmp_path, version):
    path = save(tmp_path / "a.mat", version, pair=cell(LOW[0], FULL[0]))
    with pytest.raises(UsageError, match=r"pair\{:\} \(40×48×2\), pair\{1\} \(40×48\), pair\{2\}"):
        hu_of(path)
    scores = ldct_bench.score_files(path, path, settings={"array": "pair{1},pair{2}"})
    assert scores["psnr"] == ldct_bench.score(FULL[0], LOW[0])["psnr"]


def test_a_structs_other_fields_come_back_as_they_were(tmp_path):
    path = save(tmp_path / "a.mat", "7", scan={"k": LOW[0] + 1j, "empty": {}, "hu": LOW[0], "tags": cell("a", "bc")})
    (written,) = ldct_bench.denoise_files(path, tmp_path / "out", Brighter(), quiet=True)
    expected, back = (loadmat(file, simplify_cells=True)["scan"] for file in (path, written))
    np.testing.assert_equal(back, expected | {"hu": LOW[0] + 0.5})


def test_a_cell_that_holds_itself_is_read_once(tmp_path):
    path = save(tmp_path / "a.mat", "7.3", scan=cell(LOW_LAST, "x"))
    with h5py.File(path, "r+") as file:
        file["scan"][1, 0] = file["scan"].ref
    np.testing.assert_array_equal(hu_of(path), LOW)
