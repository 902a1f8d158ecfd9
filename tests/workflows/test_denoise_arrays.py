"""`load` and `denoise` on plain arrays: the guards and the pixels of the command."""

from copy import deepcopy

import foreign
import numpy as np
import pytest
import torch
from scans import low_and_full, save_array
from windows import needs_microsofts_runtime

import ldct_bench
from ldct_bench import Denoiser, Scan, UsageError
from ldct_bench.denoisers.outputs import OutputError

STACK = np.stack([low_and_full(seed, noise_hu=noise_hu)[0] for seed, noise_hu in enumerate((4, 60, 60))]).astype("f4")
PLUGIN = """
from ldct_bench import Denoiser, register

@register("darker")
class Darker(Denoiser):
    def denoise(self, scan):
        return scan.hu - 30
"""


class Recording(Denoiser):
    """It would take a quiet slice for half dose, and a noisy one for a quarter."""

    slicewise = True

    def __init__(self):
        super().__init__()
        self.scans = []

    def likely_dose(self, hu):
        return 0.25 if hu[:, 28:36, 8:14].std() > 20 else 0.5

    def denoise(self, scan):
        self.scans.append(scan)
        return scan.hu + 1


def written_by_the_command(cli, folder, array, *flags):
    outcome = cli("denoise", save_array(folder / "a.npy", array), folder / "out", *flags)
    assert outcome.status == 0, outcome.err
    return np.load(folder / "out/a.npy")


@pytest.mark.parametrize(
    ("name", "keywords", "flags"),
    [
        ("gaussian", {}, []),
        ("nlm", {}, []),
        ("NLM", {"sigma_hu": 9}, ["--sigma-hu", "9"]),
        pytest.param("ksvd", {}, [], marks=pytest.mark.slow),
    ],
)
def test_a_method_loads_by_its_name(cli, tmp_path, name, keywords, flags):
    array = STACK[1] if name == "ksvd" else STACK
    expected_hu = written_by_the_command(cli, tmp_path, array, "--method", name, *flags)
    assert np.abs(expected_hu - array).max() > 1
    np.testing.assert_array_equal(ldct_bench.load(name, **keywords).denoise(array), expected_hu, strict=True)


def test_a_fit_gives_the_commands_pixels_in_every_way(cli, tmp_path, simulated_run):
    padded = np.where(STACK < -1010, np.float32(-3024), STACK)
    flags = "--method", "redcnn", "--run", simulated_run.path, "--seed", 1
    expected_hu = written_by_the_command(cli, tmp_path, padded, *flags)
    keywords, model = (
        {"method": "redcnn", "run": simulated_run, "seed": 1},
        ldct_bench.load(simulated_run, "redcnn", seed=1),
    )
    for output_hu in (
        model.denoise(padded),
        model.denoise(torch.from_numpy(padded)),
        deepcopy(model).denoise(padded.tolist()),
        ldct_bench.denoise(padded, **keywords),
        ldct_bench.denoise(Scan(padded), method=model),
        np.load(ldct_bench.denoise(tmp_path / "a.npy", tmp_path / "again", **keywords)[0]),
    ):
        np.testing.assert_array_equal(output_hu, expected_hu, strict=True)
    assert (expected_hu == -3024).any()
    assert not np.array_equal(ldct_bench.denoise(padded, **keywords | {"seed": 0}), expected_hu)


@pytest.mark.usefixtures("own_registry")
@pytest.mark.parametrize("keywords", [{"plugins": "darker.py"}, {"plugins": ["darker.py"]}, {"config": "mine.toml"}])
def test_code_comes_from_plugins_or_a_config_file(keywords, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "darker").mkdir()  # a folder of the method's name, which is no run
    (tmp_path / "darker.py").write_text(PLUGIN)
    (tmp_path / "mine.toml").write_text('plugins = ["darker.py"]\nsteps = 5')
    with pytest.raises(UsageError, match="unknown method 'darker'"):
        ldct_bench.load("darker")
    np.testing.assert_array_equal(ldct_bench.load("darker", **keywords).denoise(STACK), STACK - 30)


@pytest.mark.parametrize(("dose", "expected"), [(None, 0.25), (0.1, 0.1)])
def test_an_array_is_one_series_with_one_dose(dose, expected):
    method = Recording()
    assert method.likely_dose(STACK[:1]) == 0.5
    ldct_bench.denoise(STACK, method=method, dose=dose)
    assert [scan.dose for scan in method.scans] == [expected] * 3


def test_a_scan_keeps_its_dose_and_spacing():
    ldct_bench.denoise(Scan(STACK, (0.7, 0.7), dose=0.1), method=(method := Recording()))
    assert {(scan.dose, scan.spacing_mm) for scan in method.scans} == {(0.1, (0.7, 0.7))}


@pytest.mark.parametrize(
    ("stored", "keywords"),
    [
        (lambda hu: hu[0], {}),
        (lambda hu: hu[:, None], {}),
        (lambda hu: np.moveaxis(hu, 0, 2), {"slice_axis": 2}),
        (lambda hu: np.moveaxis(hu, 0, 1)[None], {"slice_axis": 1}),
    ],
)
def test_hu_come_back_in_the_arrays_shape(stored, keywords):
    array, method = stored(STACK + 1024).astype("u2"), Recording()
    output_hu = ldct_bench.denoise(array, method=method, hu_scale=(1, -1024), **keywords)
    np.testing.assert_array_equal(output_hu, stored(STACK) + 1, strict=True)
    np.testing.assert_array_equal(method.scans[0].hu, STACK[:1])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        ((STACK + 1024) / 4096, "cannot be HU"),
        (STACK + 1024, "cannot be HU"),
        (STACK.astype("i2").astype("u2"), "cast to an unsigned type"),
        (np.moveaxis(STACK, 0, 2), "may lie last"),
        (np.where(STACK > 600, np.nan, STACK), "NaN or infinite"),
        (np.stack([STACK, STACK]), "not a slice or a stack"),
    ],
)
def test_an_array_is_refused_as_its_file_is(array, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        ldct_bench.denoise(save_array(tmp_path / "a.npy", array), tmp_path / "out", method="input")
    with pytest.raises(UsageError, match=message):
        ldct_bench.denoise(array, method="input")
    with pytest.raises(UsageError, match=message):
        ldct_bench.load("input").denoise(array)


def test_impossible_hu_are_refused_by_slice():
    class Exploding(Recording):
        def denoise(self, scan):
            return super().denoise(scan) * (100 if len(self.scans) == 2 else 1)

    with pytest.raises(OutputError, match="on slice 1, denoise returned"):
        ldct_bench.denoise(STACK, method=Exploding())


@pytest.mark.slow
def test_a_clipped_network_keeps_air_and_bone(cli, tmp_path):
    torch.manual_seed(0)
    torch.save(foreign.redcnn()[0], checkpoint := tmp_path / "a.pth")
    weights = tmp_path / "a.safetensors"
    ldct_bench.import_checkpoint(checkpoint, weights, method="redcnn", hu_range=(-160, 240), clip=True, quiet=True)
    output_hu = ldct_bench.load(weights).denoise(STACK)
    np.testing.assert_array_equal(output_hu, written_by_the_command(cli, tmp_path, STACK, "--weights", weights))
    assert output_hu.min() < -600


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ldct_bench.load("redcnn"), r"has to be trained first.*load\(RUN, METHOD\)"),
        (lambda: ldct_bench.load("ksdv"), "did you mean 'ksvd'"),
        (lambda: ldct_bench.load("runs/absent"), "is not a run folder"),
        (lambda: ldct_bench.load("nlm", seed=1), "name the run"),
        (lambda: ldct_bench.load("runs/absent", "redcnn", fold="first"), "fold = 'first'"),
        (lambda: ldct_bench.denoise(STACK), "name a method"),
        (lambda: ldct_bench.denoise(STACK, "nlm"), r"denoise\(ARRAY, method="),
        (lambda: ldct_bench.denoise("scans", method="nlm"), r"denoise\(PATH, FOLDER"),
        (lambda: ldct_bench.denoise(STACK, method="input", dose="quarter"), "is no fraction"),
        (lambda: ldct_bench.denoise(STACK, run="a", weights="b"), "not both"),
        (lambda: ldct_bench.denoise(STACK, method=Recording(), sigma_hu=5), "loaded already"),
        (lambda: ldct_bench.load("input").denoise("a.dcm"), "a slice or a stack of real numbers"),
        pytest.param(
            lambda: ldct_bench.load("input").denoise(torch.zeros(8, 8, requires_grad=True)),
            "detach",
            marks=needs_microsofts_runtime,
        ),
        (lambda: ldct_bench.load("input").denoise(STACK, dose=0.25), r"ldct_bench\.denoise\(ARRAY"),
        (lambda: Recording().denoise(STACK), r"Scan\(ARRAY\)"),
    ],
)
def test_a_wrong_call_says_what_to_write(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_taking_arrays_leaves_what_a_method_overrides():
    class Mixin(Denoiser):
        title = "Mixed"

    class Mixed(Mixin, ldct_bench.Network):
        pass

    assert (Mixed.overrides("denoise"), Recording.overrides("denoise")) == (False, True)
    assert "denoise" in Mixin.__abstractmethods__


def test_score_takes_paths_and_scans_too(tmp_path):
    low_hu, reference_hu = low_and_full(0)
    expected = ldct_bench.score(reference_hu, low_hu, metrics="psnr")
    files = save_array(tmp_path / "full.npy", reference_hu), save_array(tmp_path / "low.npy", low_hu)
    assert ldct_bench.score(*files, metrics="psnr") == pytest.approx(expected)
    assert ldct_bench.score(Scan(reference_hu), low_hu, metrics="psnr") == expected
