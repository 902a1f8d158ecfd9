"""Every format gives the same scores and comes back as it came; nothing is corrupted, and nothing left half done."""

import json
import os
import signal
import zipfile

import h5py
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
import tifffile
from PIL import Image
from processes import started, wait_until
from pydicom import uid
from scans import anatomy, compress, dicom, enhanced, low_and_full, save, save_array
from scipy.io import loadmat, savemat
from windows import needs_microsofts_runtime, needs_posix

import ldct_bench
from ldct_bench import Denoiser, UsageError
from ldct_bench.data.io import output_folder
from ldct_bench.data.io.quantising import quantised
from ldct_bench.data.io.scans import read_scan
from ldct_bench.data.survey import ArraySettings, survey_path

SHAPE = (72, 80)
MATLAB_73 = b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM"
SYNTAXES = (
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
)


class Shifts(Denoiser):
    name = "shifts"

    def __init__(self, hu):
        super().__init__()
        self.hu = hu

    def denoise(self, scan):
        return scan.hu + self.hu


def hu_of(path, **settings):
    (series,) = survey_path(path, ArraySettings(**settings)).series()
    return read_scan(series).hu


def random_dicom(path, rng):
    """Returns the HU that it holds."""
    signed, bits = bool(rng.integers(2)), int(rng.choice([12, 13, 14, 16]))
    slope = float(rng.choice([1, 1, 0.5, 0.3, 2, -1] if bits > 13 else [1, 2]))
    intercept = float(rng.choice([0, -1024, -1000.5] if signed else [-1024, -1100.25])) + 4000 * (slope < 0)
    stored = ((low_and_full(int(rng.integers(99)), (32, 36))[0] - intercept) / slope).round()
    hu, padding = stored * slope + intercept, None
    if rng.random() < 0.7 and slope > 0:
        padding = int(rng.choice([-2000, -(2 ** (bits - 1))] if signed else [2**bits - 1]))
        stored[:4], hu[:4] = padding, -1024
        # At a slope of ½, air can have the padding's value. Beside the padding, no reader could tell the two apart.
        alike = stored[4] == padding
        stored[4, alike], hu[4, alike] = padding + 1, hu[4, alike] + slope
    header = dicom(np.zeros((32, 36)), slope=slope, intercept=intercept)
    header.set_pixel_data(stored.astype("i2" if signed else "u2"), "MONOCHROME2", bits, generate_instance_uid=False)
    if padding is not None:
        as_unsigned = bool(rng.integers(2))
        value = padding % 2**16 if as_unsigned else (padding + 2**15) % 2**16 - 2**15
        header.add_new("PixelPaddingValue", "US" if as_unsigned else "SS", value)
    if rng.random() < 0.5:  # pydicom's dictionary takes this one for a double
        header.add_new(0x01F10010, "LO", "ELSCINT1")
        header.add_new(0x01F11026, "DS", "0.391")
        header.ReferencedImageSequence = [header.group_dataset(0x01F1)]
    syntax = SYNTAXES[rng.integers(len(SYNTAXES))]
    header.file_meta.MediaStorageSOPClassUID = header.SOPClassUID
    header.file_meta.MediaStorageSOPInstanceUID = header.SOPInstanceUID
    if syntax.is_compressed:
        compress(header, syntax)
    elif not syntax.is_little_endian:
        header.PixelData = header.pixel_array.byteswap().tobytes()
    header.file_meta.TransferSyntaxUID, header.preamble = syntax, bytes(128)
    for keyword in ("SOPClassUID", "SOPInstanceUID", "ImageType", "SeriesInstanceUID"):
        if rng.random() < 0.2:
            delattr(header, keyword)
    path.parent.mkdir()
    encoding = {"implicit_vr": syntax.is_implicit_VR, "little_endian": syntax.is_little_endian}
    pydicom.dcmwrite(path, header, force_encoding=True, **encoding)
    return hu


@pytest.mark.parametrize("seed", range(120))
def test_input_is_the_identity_on_any_dicom(tmp_path, seed):
    hu = random_dicom(source := tmp_path / "in/a.dcm", np.random.default_rng(seed))
    np.testing.assert_allclose(hu_of(source)[0], hu, atol=1e-3)
    (same,) = ldct_bench.denoise_files(source, tmp_path / "same", Shifts(0), quiet=True)
    np.testing.assert_array_equal(hu_of(same), hu_of(source))
    np.testing.assert_array_equal(pydicom.dcmread(same).pixel_array, pydicom.dcmread(source).pixel_array)
    (brighter,) = ldct_bench.denoise_files(source, tmp_path / "brighter", Shifts(6), quiet=True)
    written = pydicom.dcmread(brighter)
    np.testing.assert_allclose(pydicom.pixels.apply_rescale(written.pixel_array, written)[4:], hu[4:] + 6, atol=1e-3)
    np.testing.assert_allclose(hu_of(brighter)[0, 5:], hu[5:] + 6, atol=1e-3)


def save_matlab_73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_("int16")
    with path.open("r+b") as file:
        file.write(MATLAB_73)


def save_hdf5(path, stack):
    with h5py.File(path, "w") as file:
        file["scan/hu"], file["spacing"] = stack, [2, 0.75, 0.75]


def save_itk(path, stack):
    image = SimpleITK.GetImageFromArray(stack[::-1].copy())  # stored from head to foot
    (
        image.SetSpacing((0.75, 0.75, 2)),
        image.SetOrigin((-100, -100, 4)),
        image.SetDirection((1, 0, 0, 0, 1, 0, 0, 0, -1)),
    )
    SimpleITK.WriteImage(image, path, path.suffix in (".mha", ".nrrd"))


def each_slice(write):
    return lambda path, stack: [write(path.with_stem(f"{path.stem}_{z}"), hu, z) for z, hu in enumerate(stack)]


WRITERS = {
    "a.dcm": each_slice(lambda path, hu, z: save(dicom(hu, 2 * z, str(path.parent)), path)),
    "a.npy": np.save,
    "a.tif": lambda path, stack: tifffile.imwrite(path, stack, photometric="minisblack"),
    "a.nii.gz": lambda path, stack: nibabel.Nifti1Image(stack.T, np.diag([-0.75, -0.75, 2, 1])).to_filename(path),
    "a.png": each_slice(lambda path, hu, _: Image.fromarray((hu + 1024).astype("u2")).save(path)),
    "a.npz": lambda path, stack: np.savez_compressed(path, hu=stack, affine=np.eye(4)),
    "v5.mat": lambda path, stack: savemat(path, {"img": np.moveaxis(stack, 0, 2), "note": "kept"}),
    "slices.mat": each_slice(lambda path, hu, _: savemat(path, {"img": hu.astype(float)})),
    "v73.mat": lambda path, stack: save_matlab_73(path, img=np.moveaxis(stack, 0, 2)),
    "a.h5": save_hdf5,
    "a.mha": save_itk,
    "a.mhd": save_itk,
    "a.nrrd": save_itk,
    "a.nhdr": save_itk,
}


def stacks(patient):
    return np.stack([low_and_full(10 * patient + z, SHAPE) for z in range(3)], axis=1).astype("i2")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=needs_microsofts_runtime) if ".mh" in name else name for name in WRITERS]
)
def test_every_format_is_read_and_written_under_a_path_in_any_script(tmp_path, name):
    (tmp_path / "in").mkdir()
    WRITERS[name](tmp_path / "in" / name, stacks(1)[0])
    source = (tmp_path / "in").rename(tmp_path / "Мои é 肝")
    settings = {"hu_scale": (1, -1024)} if "png" in name else {}
    ldct_bench.denoise_files(source, output := tmp_path / "出 力", Shifts(0), settings=settings, quiet=True)
    np.testing.assert_array_equal(hu_of(output, **settings), stacks(1)[0])


@pytest.mark.parametrize("name", WRITERS)
def test_one_set_of_pairs_gives_the_same_scores_in_every_format_and_comes_back_in_it(tmp_path, cli, name):
    for patient in (1, 2, 3):
        for side, stack in zip(("low", "full"), stacks(patient), strict=True):
            (folder := tmp_path / f"data/{side}/p{patient}").mkdir(parents=True)
            WRITERS[name](folder / name, stack)
    flags, settings = (["--hu-scale", "1,-1024"], {"hu_scale": (1, -1024)}) if name == "a.png" else ([], {})
    found = json.loads(cli("data", tmp_path / "data", "--json", *flags).out)
    assert (found["pairs"], found["subjects"], found["warnings"]) == (9, ["p1", "p2", "p3"], [])
    low, full = stacks(3)
    scores = json.loads(cli("score", tmp_path / "data/full/p3", tmp_path / "data/low/p3", "--json", *flags).out)
    assert scores == pytest.approx(ldct_bench.score(full, low), rel=1e-12)

    source = tmp_path / "data/low/p3"
    ldct_bench.denoise_files(source, tmp_path / "out", Shifts(7), settings=ArraySettings(**settings), quiet=True)
    assert {path.name for path in (tmp_path / "out").iterdir()} == {path.name for path in source.iterdir()}
    np.testing.assert_array_equal(hu_of(tmp_path / "out", **settings), low + 7)
    before, after = (survey_path(path).slices[0] for path in (source, tmp_path / "out"))
    assert (after.spacing_mm, after.corner_mm) == (before.spacing_mm, before.corner_mm)
    if name == "v5.mat":
        assert (loadmat(tmp_path / "out" / name)["note"][0], loadmat(tmp_path / "out" / name)["img"].dtype) == (
            "kept",
            "i2",
        )


@pytest.mark.parametrize("name", ["p{}.npz", "p{}.mat", "p{}.h5"])
def test_a_file_of_several_arrays_lists_them_and_may_hold_a_pair(tmp_path, cli, name):
    for patient in (1, 2, 3):
        arrays, path = dict(zip(("x", "y"), stacks(patient), strict=True)), tmp_path / name.format(patient)
        if path.suffix == ".h5":
            with h5py.File(path, "w") as file:
                file.update(arrays)
        else:
            np.savez(path, **arrays) if path.suffix == ".npz" else savemat(path, arrays)
    refused = cli("data", tmp_path)
    assert (refused.status, "holds x (3×72×80), y (3×72×80): choose with --array" in refused.err) == (2, True)
    assert "holds x (" in cli("data", tmp_path, "--array", "z").err
    np.testing.assert_array_equal(hu_of(path, array="y"), arrays["y"])
    found = json.loads(cli("data", tmp_path, "--array", "x,y", "--json").out)
    assert (found["pairs"], found["subjects"], found["warnings"]) == (9, ["p1", "p2", "p3"], [])
    assert cli("denoise", path, tmp_path / "out", "--method", "gaussian", "--array", "x").status == 0
    np.testing.assert_array_equal(hu_of(tmp_path / "out", array="y"), arrays["y"])
    assert (hu_of(tmp_path / "out", array="x") != arrays["x"]).any()


@pytest.mark.parametrize("name", ["a.mhd", "a.nhdr", "a.mha"])
def test_a_percent_sign_and_capitals_in_the_path_corrupt_nothing(tmp_path, name):
    low, source = stacks(1)[0], tmp_path / "low_25%" / f"P1_25%{name[1:].upper()}"
    (tmp_path / "plain").mkdir()
    save_itk(tmp_path / "plain" / name, low)
    (tmp_path / "plain").rename(source.parent)
    source.with_name(name).rename(source)
    (written,) = ldct_bench.denoise_files(source, tmp_path / "out_25%", Shifts(1), quiet=True)
    np.testing.assert_array_equal(hu_of(written), low + 1)


def test_a_matlab_files_other_variables_come_back_as_they_were(tmp_path):
    low = stacks(1)[0][0]
    savemat(tmp_path / "a.mat", {"phase": np.array([1 + 2j, 3 + 4j]), "img": low, "options": {}})
    back = loadmat(ldct_bench.denoise_files(tmp_path / "a.mat", tmp_path / "out", Shifts(1), quiet=True)[0])
    assert (back["phase"].tolist(), back["img"].tolist(), "options" in back) == (
        [[1 + 2j, 3 + 4j]],
        (low + 1).tolist(),
        True,
    )
    savemat(tmp_path / "b.mat", {"img": low + 1j})
    with pytest.raises(UsageError, match="not real numbers"):
        hu_of(tmp_path / "b.mat")


def test_nothing_is_unpickled_and_strays_in_the_new_formats_stop_nothing(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    low = stacks(1)[0]
    (scans := tmp_path / "scans").mkdir()
    np.savez(scans / "a.npz", hu=low, meta=np.full((9, 9), Trap()))
    savemat(scans / "model.mat", {"w1": np.ones((9, 9)), "w2": np.ones((9, 9))})
    save_itk(scans / "Segmentation.seg.nrrd", np.zeros((3, 9, 9), "u1"))
    (scans / "cut.h5").write_bytes(b"no HDF5")
    np.savetxt(scans / "fsl.mat", np.eye(4))
    Image.fromarray(np.zeros((9, 9), "u1")).save(scans / "preview.png")
    (written,) = ldct_bench.denoise_files(scans, tmp_path / "out", Shifts(1), quiet=True)
    np.testing.assert_array_equal(hu_of(written), low + 1)
    assert zipfile.ZipFile(written).read("meta.npy") == zipfile.ZipFile(scans / "a.npz").read("meta.npy")
    assert (len(survey_path(scans).passed_over), (tmp_path / "sprung").exists()) == (5, False)


@pytest.mark.parametrize("kind", ["u1", "i2", "u2", "i8", "f2"])
def test_a_value_saturates_and_never_wraps_and_nan_is_an_error(kind):
    values, beyond = quantised(np.array([-1e30, 3.0, 1e30]), np.dtype(kind))
    assert (values[0] <= 0 < values[1] < values[2], np.isfinite(values).all()) == (True, True)
    assert beyond.tolist() == [True, False, True]
    with pytest.raises(ValueError, match="NaN"):
        quantised(np.array([np.nan]), np.dtype(kind))


def test_saturated_pixels_are_counted(tmp_path, capsys):
    low = stacks(1)[0][0]
    Image.fromarray((low + 1024).astype("u2")).save(tmp_path / "a.png")
    settings = ArraySettings(hu_scale=(1, -1024))
    (written,) = ldct_bench.denoise_files(tmp_path / "a.png", tmp_path / "out", Shifts(-30), settings=settings)
    np.testing.assert_array_equal(np.array(Image.open(written)), np.maximum(low + 994, 0))
    assert f"{(low < -994).sum():,} pixels lay beyond" in capsys.readouterr().err


def test_a_bad_slice_stops_denoise_before_any_is_denoised(tmp_path):
    class Unreached(Denoiser):
        def denoise(self, scan):
            pytest.fail("it was called")

    save_array(tmp_path / "in/a.npy", stacks(1)[0])
    save_array(tmp_path / "in/b.npy", np.concatenate([*stacks(1), *stacks(2), np.full((1, *SHAPE), np.nan)]))
    with pytest.raises(UsageError, match=r"b\.npy holds NaN"):
        ldct_bench.denoise_files(tmp_path / "in", tmp_path / "out", Unreached(), quiet=True)
    assert not (tmp_path / "out").exists()


def visible(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_file() and ".unfinished" not in str(p))


@pytest.mark.parametrize("command", [("denoise", "--method", "ksvd"), ("simulate",)])
@pytest.mark.slow
def test_a_killed_command_leaves_nothing_and_the_same_one_finishes(tmp_path, cli, command):
    for z in range(12):
        save(dicom(low_and_full(z, (96, 96))[1], 2 * z), tmp_path / f"in/{z}.dcm")
    arguments, out = (command[0], tmp_path / "in", tmp_path / "out", *command[1:]), tmp_path / "out"
    with started(*arguments) as process:
        wait_until(lambda: list(out.glob(".unfinished*/files/**/*.dcm")), process)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(60)  # it holds the folder's lock until it is gone
    assert (visible(out), cli("data", out).status) == ([], 2)
    assert cli(*arguments).status == 0
    assert (sum(name.endswith(".dcm") for name in visible(out)) % 12, list(out.glob(".*"))) == (0, [])
    assert visible(out)


@needs_posix
def test_files_that_were_half_moved_into_place_are_refused_and_taken_back(tmp_path, cli, monkeypatch):
    for name in "abc":
        save_array(tmp_path / f"in/{name}.npy", stacks(1)[0])
    (out := tmp_path / "out").mkdir()
    (out / "mine.txt").write_text("the user's")
    with monkeypatch.context() as killed:
        killed.setattr(output_folder, "move", lambda a, b: os._exit(9) if b.name == "b.npy" else a.rename(b))
        if not (child := os.fork()):
            with output_folder.all_or_nothing(out, tmp_path / "in") as draft:
                [save_array(draft / f"{name}.npy", stacks(1)[0]) for name in "abc"]
        os.waitpid(child, 0)
    assert visible(out) == ["a.npy", "mine.txt"]
    assert "unfinished output" in cli("data", out).err
    assert cli("denoise", tmp_path / "in", out, "--method", "input").status == 0
    assert sorted(path.name for path in out.iterdir()) == ["a.npy", "b.npy", "c.npy", "mine.txt"]


@pytest.mark.parametrize("name", ["a.dcm", "a.mhd", "v5.mat", "enhanced"])
def test_simulated_files_keep_their_label_without_their_manifest(tmp_path, cli, name):
    (source := tmp_path / "in/ASIR 40%").mkdir(parents=True)
    if name == "enhanced":
        save(enhanced(stacks(1)[1], (0, 2, 4)), source / "a.dcm")
    else:
        WRITERS[name](source.parent / name, stacks(1)[1])
    assert cli("simulate", tmp_path / "in", tmp_path / "out", "--pixel-mm", 1).status == 0
    assert cli("denoise", tmp_path / "out/dose-0.25", tmp_path / "again", "--method", "input").status == 0
    assert all(one.simulated for one in survey_path(tmp_path / "again").slices)
    for _ in range(2):
        found = json.loads(cli("data", tmp_path / "out", "--json").out)
        assert (found["pairs"], found["doses"], found["origin"]) == (3, [0.25], "simulated here")
        (tmp_path / "out/pairs.csv").unlink(missing_ok=True)
        if name in ("a.dcm", "enhanced"):
            [label.unlink() for label in tmp_path.glob("out/*/*/*.txt")]


@pytest.mark.parametrize(
    ("folder", "tags", "noise_hu", "message"),
    [
        ("flat", {}, 0, "no noise to measure"),
        ("scans", {"PatientName": "L109_QD_3"}, 9, "name as low dose"),
        ("quarter_3mm", {}, 9, "name as low dose"),
        ("wide", {"PixelSpacing": [20, 20]}, 9, "fits no CT scanner"),
    ],
)
def test_simulate_refuses_what_is_no_normal_dose_scan(tmp_path, cli, folder, tags, noise_hu, message):
    hu = anatomy(0, (128, 128)) + np.random.default_rng(0).normal(0, noise_hu, (128, 128))
    save(dicom(hu, signed=True, **tags), tmp_path / folder / "a.dcm")
    outcome = cli("simulate", tmp_path / folder, tmp_path / "out")
    assert (outcome.status, message in outcome.err, (tmp_path / "out").exists()) == (2, True, False)
