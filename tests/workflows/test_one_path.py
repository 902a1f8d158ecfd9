"""What is scored is what `denoise` writes and what a loaded model returns."""

import numpy as np
import pytest
from scans import low_and_full, save_array

import ldct_bench
from ldct_bench import Scan

METHODS = ("gaussian", "nlm", "redcnn")
"""One for each way of using the dose: a table, a tuned strength, and the intensity scale."""


def save_series(folder, side, seed, noises_hu):
    pairs = [low_and_full(10 * seed + z, (96, 96), noise_hu) for z, noise_hu in enumerate(noises_hu)]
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
