"""Watching a training, and continuing it."""

import json

import numpy as np
import pytest
from processes import config, record
from safetensors.numpy import load_file

import ldct_bench
from ldct_bench import Results, UsageError

pytestmark = pytest.mark.slow
SETTINGS = """
steps = 30
seeds = 2
settings.cnn10 = { channels = 8, training = { learning_rate = 0.001, schedule = "constant" } }
"""


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    return ldct_bench.run("cnn10", config=config(folder, SETTINGS), out=folder / "run", quiet=True)


def test_status_and_tensorboard_show_the_validations(first):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    curve = record(first.path, "cnn10")["curve"]
    shown = ldct_bench.status(first).set_index("job").validation
    assert shown["cnn10.fold0.seed0"] == "{psnr:.2f} dB, SSIM {ssim:.4f} on crops, at step 30".format(**curve[-1])
    events = EventAccumulator(str(first.path / "jobs/cnn10.fold0.seed0/tensorboard"), {"images": 0}).Reload()
    for tag, key in (("training/loss", "loss"), ("validation/psnr", "psnr")):
        found = [(event.step, event.value) for event in events.Scalars(tag)]
        np.testing.assert_allclose(found, [(row["step"], row[key]) for row in curve], rtol=1e-6)
    assert [(image.step, image.width) for image in events.Images("validation/preview")][-1] == (30, 48)


def test_the_reports_command_continues_each_seed_from_its_own_weights_and_sums_the_steps(first, tmp_path, cli):
    command = "ldct-bench run --continue THIS_RUN --methods cnn10 --out NEW_RUN"
    assert command in (first.path / "report/index.html").read_text(encoding="utf-8")
    words = [{"THIS_RUN": first.path, "NEW_RUN": tmp_path / "second"}.get(word, word) for word in command.split()[1:]]
    assert cli(*words).status == 0
    third = ldct_bench.run(continue_from=tmp_path / "second", steps=5, out=tmp_path / "third", quiet=True)
    jobs = [[job for job in run.jobs if job.curve] for run in (first, Results(tmp_path / "second"), third)]
    assert [[job.costs.steps for job in own] for own in jobs] == [[30, 30], [60, 60], [65, 65]]
    for before, after in zip(*jobs[:2], strict=True):
        start = load_file(tmp_path / "second/jobs" / after.name / "start.safetensors")
        np.testing.assert_equal(start, load_file(first.folder.job(before).weights))
        assert (after.settings, "warm start" in after.card.labels) == (before.settings, True)
        assert after.costs.train_seconds > before.costs.train_seconds
        assert after.validation_psnr["output"] > before.validation_psnr["output"]
    assert "65 steps" in (third.path / "report/report.tex").read_text(encoding="utf-8")


def test_it_keeps_the_regions_whose_file_is_gone_unless_others_are_given(first, tmp_path):
    rois, options = tmp_path / "rois.csv", {"steps": 1, "seeds": 1, "quiet": True}
    rois.write_text("name,row,column,height,width\nliver,4,6,20,22\n")
    second = ldct_bench.run(continue_from=first, rois=rois, out=tmp_path / "second", **options)
    rois.unlink()
    third = ldct_bench.run(continue_from=second, out=tmp_path / "third", **options)
    assert set(third.scores.region) == {"whole", "liver"}
    assert third.scoring.regions == second.scoring.regions != first.scoring.regions


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"test_subjects": "patient1"}, "earlier run's data and split"),
        ({"methods": "qae"}, "holds no qae to continue"),
        ({"seeds": 3}, r"no finished cnn10\.fold0\.seed2"),
    ],
)
def test_it_is_refused_on_another_split_and_for_a_seed_that_was_not_trained(first, other, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        ldct_bench.run(continue_from=first.path, out=tmp_path / "run", quiet=True, **other)


def test_nothing_that_the_earlier_folder_names_is_executed(first, tmp_path):
    (tmp_path / "named.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    text = (first.path / "run.json").read_text()
    try:
        changed = json.loads(text)
        changed["settings"] |= {"plugins": [str(tmp_path / "named.py")], "definitions": [str(tmp_path / "named.py")]}
        (first.path / "run.json").write_text(json.dumps(changed))
        assert not ldct_bench.run(continue_from=first.path, steps=1, out=tmp_path / "run", quiet=True).failed
    finally:
        (first.path / "run.json").write_text(text)
    assert not (tmp_path / "ran").exists()
