"""The device path, on a pretended GPU. The functions that begin with `there_` run in the process that has it."""

import io
import runpy
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from processes import config, tiny_pairs
from scans import low_and_full, pairs
from shortcuts import fake_gpu_process

import ldct_bench
from ldct_bench import Context, Results, Scan, registry
from ldct_bench.denoisers.training import patches
from ldct_bench.denoisers.training.checkpoints import Checkpoints

pytestmark = pytest.mark.slow
DEVICE = "cudafake:0"
NETWORKS = [kind.name for kind in registry.methods() if kind.uses_training_loop]
SHORT = {"steps": 5, "batch": 2, "validations": 1}


@pytest.fixture(scope="module")
def there():
    with fake_gpu_process() as process:
        yield lambda function, *arguments: process.submit(function, *arguments).result()


def fit(name, context, train=None, **training):
    kind = registry.method(name)
    method = kind(kind.configure(kind.preset("quick"), {"training": SHORT | training}), context)
    method.fit(train or [*pairs([0], dose=0.5, noise_hu=10), *pairs([1])], pairs([2], (32, 32)))
    return method


def waits_in_steps(name, train=None, **training):
    """Between the first step's end and that of the last before the validation."""
    counts, waits = sys.modules["fakegpu"].counts, []
    method = fit(name, Context(0, DEVICE, lambda *_: waits.append(counts["waits"])), train, **training)
    return method, waits[-2] - waits[0]


def there_fit_resume_and_denoise(name, folder):
    unbroken, waits = waits_in_steps(name)

    def interrupt(_, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        fit(name, Context(0, DEVICE, interrupt, checkpoints=Checkpoints(folder, 0, print)))
    resumed = fit(name, Context(0, DEVICE, checkpoints=Checkpoints(folder, 1000, (notes := []).append)))
    return waits, notes, unbroken.state(), resumed.state(), unbroken.denoise(Scan(low_and_full(5)[0], dose=0.25))


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_trains_without_waiting_resumes_and_denoises_as_on_the_cpu(name, there, tmp_path):
    waits, notes, unbroken, resumed, output_hu = there(there_fit_resume_and_denoise, name, tmp_path)
    assert (waits, [note.startswith("resumed from step") for note in notes]) == (0, [True])
    np.testing.assert_equal(resumed, unbroken)
    kind = registry.method(name)
    here = kind(kind.configure(kind.preset("quick")))
    here.restore(unbroken)
    np.testing.assert_allclose(output_hu, here.denoise(Scan(low_and_full(5)[0], dose=0.25)), atol=0.01)


def there_uses_float64(name):
    counts = sys.modules["fakegpu"].counts
    before = counts["float64"]
    fit(name, Context(0, DEVICE), steps=1)
    return counts["float64"] > before


def test_the_methods_that_ask_a_device_for_float64_say_so_and_are_kept_off_apples_gpu(there):
    on_a_device = [kind for kind in registry.methods() if kind.uses_device]
    assert [kind.name for kind in on_a_device if there(there_uses_float64, kind.name) != kind.needs_float64] == []


def there_fit_at_one_dose(name, cuda_graph, subclassed=False, context=None):
    counts, kind = sys.modules["fakegpu"].counts, registry.method(name)
    kind, replays = type("Mine", (kind,), {}) if subclassed else kind, counts["replays"]
    training = SHORT | {"cuda_graph": cuda_graph, "validations": 2, "steps": 7, "micro_batch": 1, "keep": "last"}
    training |= {"learning_rate": 2**-9, "schedule": "halving", "halve_at": [4, 6]}  # exact in float32
    method = kind(kind.configure(kind.preset("quick"), {"training": training}), context or Context(0, DEVICE))
    method.fit(pairs([0, 1]), pairs([2], (32, 32)))
    return counts["replays"] - replays, [row["loss"] for row in method.context.curve], method.denoise(pairs([3])[0].low)


@pytest.mark.parametrize("name", [name for name in NETWORKS if registry.method(name).replayable])
def test_replayed_steps_train_as_written_ones_do(name, there):
    (replays, losses, output_hu), written = (there(there_fit_at_one_dose, name, graph) for graph in (True, False))
    assert (replays, written[0]) == (5, 0)
    np.testing.assert_equal((losses, output_hu), written[1:])


def there_resume_at_one_dose(folder):
    def interrupt(*_):
        raise KeyboardInterrupt

    def saving(progress):
        return Context(0, DEVICE, progress, checkpoints=Checkpoints(folder, 0, print))

    with suppress(KeyboardInterrupt):
        there_fit_at_one_dose("redcnn", True, context=saving(lambda _, step, steps: step == 2 and interrupt()))
    return there_fit_at_one_dose("redcnn", True, context=saving(lambda *_: None))


def test_a_resumed_training_is_replayed_at_its_own_rates(there, tmp_path):
    replays, *resumed = there(there_resume_at_one_dose, tmp_path)
    assert replays == 4  # of seven steps, one was saved and two warm up
    np.testing.assert_equal(resumed, there(there_fit_at_one_dose, "redcnn", False)[1:])


def test_a_subclass_is_not_replayed_unless_it_says_so(there):
    assert there(there_fit_at_one_dose, "redcnn", True, True)[0] == 0


def there_train_on_more_than_fits(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(patches, "WINDOW_BYTES", 1)
        patch.setattr(patches, "free_bytes", lambda _: 0)
        return waits_in_steps(name, pairs(range(6)), micro_batch=1)[1]


@pytest.mark.parametrize("name", ["cncl", "wavresnet"])
def test_neither_streamed_slices_nor_micro_batches_make_it_wait(name, there):
    assert there(there_train_on_more_than_fits, name) == 0


def there_watch_tf32(allowed):
    seen, kind = set(), registry.method("redcnn")
    method = kind(kind.configure(kind.preset("quick"), {"training": SHORT | {"tf32": allowed}}), Context(0, DEVICE))
    method.module.register_forward_pre_hook(lambda m, _: seen.add((m.training, torch.backends.cudnn.allow_tf32)))
    method.fit(pairs([0]), pairs([1]))
    return seen, torch.backends.cudnn.allow_tf32, "TF32" in " ".join(method.common_departures())


@pytest.mark.parametrize("allowed", [True, False])
def test_tf32_is_for_training_steps_alone_is_recorded_and_leaves_the_process_as_it_was(allowed, there):
    assert there(there_watch_tf32, allowed) == ({(True, allowed), (False, False)}, True, allowed)


def there_diverge():
    with pytest.raises(FloatingPointError) as raised:
        fit("redcnn", Context(0, DEVICE), learning_rate=1e30, steps=9)
    return str(raised.value)


def test_a_loss_that_is_checked_late_still_names_its_step(there):
    with pytest.raises(FloatingPointError) as raised:
        fit("redcnn", Context(), learning_rate=1e30, steps=9)
    assert there(there_diverge) == str(raised.value)


def there_run_and_measure(file, out):
    run = ldct_bench.run("all", config=file, out=out, device="auto", quiet=True)
    ldct_bench.measure_physics(run, "redcnn", pixel_mm=6.5, crops=1, quiet=True)
    return ldct_bench.load(run, "ksvd").context.device, ldct_bench.load(run, "qae").context.device


def test_a_run_of_all_methods_is_scored_there_as_on_the_cpu_and_physics_follows(there, tmp_path):
    tiny_pairs(tmp_path / "data", test_slices=1, shape=(72, 72))
    file = config(tmp_path, "steps = 2\nsettings.ksvd.iterations = 1\nsettings.ksvd.max_atoms = 4")
    assert there(there_run_and_measure, file, tmp_path / "run") == ("cpu", DEVICE)
    run = Results(tmp_path / "run")
    on_the_gpu = {job.method for job in run.jobs if job.costs.device == "Pretended GPU"}
    assert on_the_gpu == {kind.name for kind in registry.methods() if kind.uses_device and kind.in_all}
    assert (run.failed, run.physics_record.failures) == ([], {})
    assert set(run.physics.method) == {"input", "gaussian", "redcnn"}
    scores = run.scores
    for job in run.jobs:
        (run.folder.job(job).path / "scores.csv").unlink()
    pd.testing.assert_frame_equal(ldct_bench.report(run, quiet=True).scores, scores, atol=1e-8, rtol=0)


def there_benchmark():
    sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
    main = runpy.run_path(str(Path(sys.path[-1], "cuda.py")))["main"]
    with redirect_stdout(printed := io.StringIO()):
        return main(["--preset=quick", "--steps=2", "--side=80", "--repeats=1"]), printed.getvalue()


def test_the_gpu_benchmark_finds_that_every_method_agrees(there):
    agreed, printed = there(there_benchmark)
    assert (agreed, printed.count("| yes |")) == (True, len(NETWORKS)), printed
