"""Every customary scale can be stated, and an example proves an import or says what would."""

import re

import foreign
import numpy as np
import pytest
import torch
from scans import dicom, low_and_full, save

import ldct_bench
from ldct_bench import Scan, UsageError
from ldct_bench.store.weights import read_header

LOW_HU = low_and_full(0, (64, 80))[0].astype(np.float32)
WINDOWED = LOW_HU.clip(-160, 240)
SCALES = {
    "--hu-range=-1000,1000": (LOW_HU, -1000, 2000),
    "--hu-range=-160,240 --clip": (WINDOWED, -160, 400),
    "--hu-range=-160,240 --network-range=-1,1 --clip": (WINDOWED, 40, 200),
    "--hu-range=-1000,1000 --network-range=-1,1": (LOW_HU, 0, 1000),
    "--hu-range=-300,300 --network-range=0,255 --clip": (LOW_HU.clip(-300, 300), -300, 600 / 255),
    "--hu-range=min-max": (LOW_HU, LOW_HU.min(), np.ptp(LOW_HU)),
    "--hu-range=min-max --network-range=-1,1": (LOW_HU, (LOW_HU.min() + LOW_HU.max()) / 2, np.ptp(LOW_HU) / 2),
    "--mean-std=per-slice": (LOW_HU, LOW_HU.mean(), LOW_HU.std()),
}
"""By the flags that state it: what a user's program shows its network, and what it subtracts and divides by."""
UNCUSTOMARY = {
    "--mean-std=-412,377": (LOW_HU, -412, 377),
    "--mean-std=30,90 --hu-range=−160,240 --clip": (WINDOWED, 30, 90),
    "--mean-std=Per-Slice --hu-range=-160,240 --clip": (WINDOWED, WINDOWED.mean(), WINDOWED.std()),
}
MODEL = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(1, 4, 3, padding=1), nn.Tanh(), nn.Conv2d(4, 1, 3, padding=1))
"""


@pytest.fixture
def user(tmp_path, cli, small_trial):
    """A user with a RED-CNN. Calling it imports that, with what their program gives as the example."""
    state, forward = foreign.redcnn()
    state["tconv5.weight"] *= 5
    torch.save(state, tmp_path / "c.pth")

    def output_hu(seen_hu, offset_hu, unit_hu, ending=lambda units: units):
        units = torch.tensor((seen_hu - offset_hu) / unit_hu, dtype=torch.float32)
        return ending(forward(units[None])[0]).numpy() * unit_hu + offset_hu

    def run(flags="", example_hu=None, method="redcnn"):
        (tmp_path / "w").unlink(missing_ok=True)
        example = []
        if example_hu is not None:
            np.save(tmp_path / "out.npy", example_hu)
            example = ["--example", save(dicom(LOW_HU), tmp_path / "in.dcm"), tmp_path / "out.npy"]
        return cli("import", tmp_path / "c.pth", tmp_path / "w", "--method", method, *flags.split(), *example)

    run.output_hu, run.weights = output_hu, tmp_path / "w"
    run.imported_hu = lambda **how: ldct_bench.load(tmp_path / "w", **how).denoise(Scan(LOW_HU))[0]
    run.labels = lambda: read_header(tmp_path / "w").summary.card.labels
    return run


@pytest.mark.parametrize("flags", [*SCALES, *UNCUSTOMARY])
def test_a_stated_scale_gives_the_users_own_pixels(user, flags):
    outcome = user(f"{flags} --no-final-relu")
    assert (outcome.status, "verified" in user.labels()) == (0, False)
    np.testing.assert_allclose(user.imported_hu(), user.output_hu(*(SCALES | UNCUSTOMARY)[flags]), atol=0.01)


def test_the_scale_is_printed_in_words_and_others_are_shown_but_never_taken(user):
    said = user("--hu-range=-160,240 --network-range=-1,1 --clip").err
    assert "It sees −160 HU as −1 and 240 HU as 1, after HU are clipped to [−160, 240]." in said
    assert said.count(" dB with --") == 3
    assert read_header(user.weights).settings["scaling"]["offset_hu"] == 40


def test_a_scale_that_does_better_is_pointed_out_until_it_is_the_stated_one(user):
    better = re.search(r"(?:note|warning): (--.*) does [\d.]+ dB better", user("--hu-range=0,1 --no-final-relu").err)
    assert "dB better" not in user(f"{better[1]} --no-final-relu").err


@pytest.mark.parametrize("flags", SCALES)
def test_an_example_finds_the_scale(user, flags):
    outcome = user(example_hu=(expected_hu := user.output_hu(*SCALES[flags])))
    assert (f"From the example: {flags}." in outcome.err, "verified" in user.labels()) == (True, True)
    np.testing.assert_allclose(user.imported_hu(), expected_hu, atol=0.01)


def test_a_wrong_scale_is_refused_with_the_right_one(user):
    right = "--hu-range=-160,240 --network-range=-1,1 --clip"
    outcome = user("--hu-range=40,240", expected_hu := user.output_hu(*SCALES[right]))
    assert (outcome.status, outcome.err.rstrip().endswith(f"with {right}"), user.weights.exists()) == (2, True, False)
    assert user(right, expected_hu).status == 0


def test_a_final_activation_is_found_if_it_is_open_and_named_if_it_was_stated_wrongly(user):
    expected_hu = user.output_hu(LOW_HU, -300, 600, torch.relu)
    assert "From the example: --final-relu." in user("--hu-range=-300,300", expected_hu).err
    np.testing.assert_allclose(user.imported_hu(), expected_hu, atol=0.01)
    refusal = user("--hu-range=-300,300 --final-relu", user.output_hu(LOW_HU, -300, 600)).err
    assert refusal.rstrip().endswith("with --no-final-relu")


def test_an_output_that_was_clipped_for_display_proves_what_lies_within_and_the_model_stays_unclipped(user):
    expected_hu = user.output_hu(*SCALES["--hu-range=-1000,1000 --network-range=-1,1"])
    assert "RMS within [−160, 240] HU" in user(example_hu=expected_hu.clip(-160, 240)).err
    np.testing.assert_allclose(user.imported_hu(), expected_hu, atol=0.01)


@pytest.mark.parametrize(("error_hu", "status"), [(0.9, 0), (1.1, 2)])
def test_the_limit_is_one_hu_rms_and_clipped_pixels_do_not_dilute_it(user, error_hu, status):
    example_hu = (user.output_hu(*SCALES["--hu-range=-1000,1000"]) + error_hu).clip(-160, 240)
    assert (example_hu == -160).mean() > 0.3
    assert user("--hu-range=-1000,1000", example_hu).status == status


@pytest.mark.usefixtures("own_registry")
@pytest.mark.parametrize(
    ("ending", "flags"),
    [(lambda low, output: low - output, "--set \"residual='subtract'\""), (lambda _, output: output.tanh(), "tanh")],
)
def test_what_a_program_did_after_its_module_is_found(user, tmp_path, ending, flags):
    exec(MODEL, names := {})
    (tmp_path / "model.py").write_text(MODEL)
    (config := tmp_path / "c.toml").write_text('[define.ours]\nmodule = "model.py:Net"\nmean_std = [-412, 377]')
    torch.save((module := names["Net"]()).state_dict(), tmp_path / "c.pth")
    low = torch.tensor(LOW_HU + 412)[None] / 377
    expected_hu = ending(low, module(low))[0].detach().numpy() * 377 - 412
    assert flags in user(f"--config {config}", expected_hu, "ours").err
    np.testing.assert_allclose(user.imported_hu(plugin=config), expected_hu, atol=0.01)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ((LOW_HU, LOW_HU + 0.5), "would prove nothing"),
        ((LOW_HU, LOW_HU / 4096), "give it in HU"),
        (((LOW_HU + 1024) / 4096, LOW_HU), "input cannot be HU"),
        ((LOW_HU, LOW_HU.T), r"input is \(1, 64, 80\) and its output \(1, 80, 64\)"),
        ((LOW_HU, LOW_HU * np.nan), "must be finite"),
        ((LOW_HU, LOW_HU[::-1]), "no customary scale or final activation reproduces it"),
        ("in.npy", "two images"),
    ],
)
def test_an_example_that_proves_nothing_is_refused(user, tmp_path, example, message):
    with pytest.raises(UsageError, match=message):
        ldct_bench.import_checkpoint(tmp_path / "c.pth", user.weights, method="redcnn", example=example, quiet=True)
    assert not user.weights.exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "state the HU that the network saw"),
        ("--hu-range=240,-160", "in rising order"),
        ("--hu-range=0,inf", "finite"),
        ("--hu-range=40", "give two numbers"),
        ("--hu-range=min-max --clip", "clip needs a range"),
        ("--network-range=-1,1", "goes with an HU range"),
        ("--hu-range=-160,240 --mean-std=40,200", "can only clip"),
        ("--hu-range=-160,240 --clip --mean-std=0.5,0.5", "mean and SD are in HU"),
    ],
)
def test_flags_that_state_no_single_scale_get_one_line(user, flags, message):
    outcome = user(flags)
    assert (outcome.status, len(outcome.err.splitlines()), message in outcome.err) == (2, 1, True)


def test_denoise_keeps_what_lies_beyond_a_window_of_any_range(user):
    user("--hu-range=-160,240 --network-range=-1,1 --clip")
    np.testing.assert_allclose(ldct_bench.load(user.weights).erased_hu(LOW_HU), LOW_HU - WINDOWED)
