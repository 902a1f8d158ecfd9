"""What is scored is what `denoise` writes and what a loaded model returns."""

import numpy as np
import pytest
from scans import STORED_HU, low_and_full, save_array

import ldct_bench
from ldct_bench import Scan, registry
from ldct_bench.execution.job import denoising
from ldct_bench.task_quality import worker as physics
from ldct_bench.workflows.pipeline import jobs

METHODS = ("gaussian", "nlm", "redcnn")
"""One for each way of using the dose: a table, a tuned strength, and the intensity scale."""


def save_series(folder, side, seed, noises_hu, shape=(96, 96)):
    pairs = [low_and_full(10 * seed + z, shape, noise_hu) for z, noise_hu in enumerate(noises_hu)]
    lows_hu, references_hu = np.array(pairs, np.float32).swapaxes(0, 1)
    save_array(folder / side / f"p{seed}.npy", lows_hu), save_array(folder / "full" / f"p{seed}.npy", references_hu)
    return lows_hu


@pytest.mark.slow
def test_a_series_of_unstated_dose_and_varying_noise_gets_the_same_pixels_everywhere(tmp_path):
    for subject in (1, 2, 3):
        save_series(tmp_path / "fit", "50%", subject, [10])
        save_series(tmp_path / "fit", "5%", subject, [35])
    options = {"quiet": True, "dataset": {"slice_axis": 0}}
    run = ldct_bench.run(METHODS, data=tmp_path / "fit", out=tmp_path / "run", steps=10, **options)
    low_hu = save_series(tmp_path / "test", "low", 9, [8, 10, 12, 14, 40])
    evaluation = ldct_bench.evaluate(run, data=tmp_path / "test", out=tmp_path / "evaluation", **options)
    for name in METHODS:
        model, (job,) = ldct_bench.load(run, name), (job for job in evaluation.jobs if job.key == name)
        at_half_dose_hu = model.denoise(Scan(low_hu, dose=0.5))
        assert np.abs(model.denoise(Scan(low_hu[-1])) - at_half_dose_hu[-1]).max() > 0.5  # alone, it would pass for 5%
        (file,) = ldct_bench.denoise_files(tmp_path / "test/low", tmp_path / name, model, settings=options["dataset"])
        scored_hu = [evaluation.output_hu(job, number) for number in evaluation.data.tested]
        for output_hu in (scored_hu, np.load(file), model.denoise(Scan(low_hu))):
            np.testing.assert_allclose(output_hu, at_half_dose_hu, atol=0.07, err_msg=name)


SMALL = {
    "cncl": {"channels": 2, "levels": 2},
    "dugan": {"training": {"batch": 2}},
    "mbir-tv": {"iterations": 2},
}
EVERY_METHOD = [kind.name for kind in registry.methods() if not registry.missing_requirement(kind)]


@pytest.fixture(scope="module")
def everywhere(tmp_path_factory):
    """A run of every method on two doses, and its evaluations on the test subject, with its dose stated and not."""
    folder = tmp_path_factory.mktemp("everywhere")
    for subject in (1, 2, 3):
        save_series(folder / "fit", "50%", subject, [10, 10], (64, 64))
        save_series(folder / "fit", "5%", subject, [35, 30], (64, 64))
    for side, name in (("5%", "stated/5%"), ("full", "stated/full"), ("5%", "unstated/low"), ("full", "unstated/full")):
        save_array(folder / name / "p3.npy", np.load(folder / "fit" / side / "p3.npy"))
    options = {"quiet": True, "dataset": {"slice_axis": 0}, "device": "cpu"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jobs, "write_reports", lambda run, *_, **__: ldct_bench.Results(run.path))  # none is read
        run = ldct_bench.run(EVERY_METHOD, data=folder / "fit", out=folder / "run", steps=3, settings=SMALL, **options)
        evaluations = {
            dose: ldct_bench.evaluate(run, data=folder / name, out=folder / f"on-{name}", **options)
            for dose, name in ((0.05, "stated"), (None, "unstated"))
        }
    return folder, run, evaluations


def scored_hu(results, name, dose):
    (job,) = (job for job in results.jobs if job.key == name)
    numbers = [number for number in results.data.tested if results.data.index.entries[number].dose == dose]
    return job, numbers, np.array([results.output_hu(job, number) for number in numbers])


@pytest.mark.slow
@pytest.mark.parametrize("dose", [0.05, None])
@pytest.mark.parametrize("name", EVERY_METHOD)
def test_every_command_gives_the_pixels_that_the_run_scored(name, dose, everywhere, tmp_path):
    folder, run, evaluations = everywhere
    _, _, run_hu = scored_hu(run, name, 0.05)
    job, numbers, evaluated_hu = scored_hu(evaluation := evaluations[dose], name, dose)
    low_hu, model = np.load(folder / "unstated/low/p3.npy"), ldct_bench.load(run, name, device="cpu")
    (file,) = ldct_bench.denoise_files(folder / "unstated/low", tmp_path, model, dose=dose, settings={"slice_axis": 0})
    measured = physics.measured_method(evaluation, job, "cpu")
    test_slices = denoising.SlicesToTest(evaluation.folder, job, measured, evaluation.data)
    outputs_hu = {
        "evaluate": evaluated_hu,
        "load": model.denoise(Scan(low_hu, dose=dose)),
        "denoise": np.load(file) - model.erased_hu(low_hu),
        "physics": [test_slices.output_with_hu(n, 0 * low_hu[0]) for n in numbers],
    }
    assert name == "input" or (run_hu - low_hu).std() > 3 * STORED_HU
    for command, output_hu in outputs_hu.items():
        np.testing.assert_allclose(output_hu, run_hu, atol=2 * STORED_HU, rtol=0, err_msg=command)
