"""`evaluate`: any trained model on any data, with no training and no leak."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import TINY_SIMULATION, forgetting_plugins
from processes import results_of
from scans import STORED_HU, dicom, low_and_full, mayo_tree, save, save_array

import ldct_bench
from ldct_bench import Results, Scan, UsageError
from ldct_bench.evaluation.summary import Summary
from ldct_bench.workflows.configs import config

TESTED = [f"S{number:02d}" for number in range(1, 11)]
SHIFT = """
from ldct_bench import Denoiser, register

@register("shift")
class Shift(Denoiser):
    slicewise = True

    def fit(self, train, validation):
        self.hu = 1 + self.context.seed + sum(int(pair.subject[-1]) for pair in (*train, *validation)) / 100

    def denoise(self, scan):
        return scan.hu + self.hu
"""


def arrays(folder, seeds, noise_hu=20, shape=(64, 64)):
    for name, seed in seeds.items():
        for side, hu in zip(("low", "full"), low_and_full(seed, shape, noise_hu), strict=True):
            save_array(folder / side / f"{name}.npy", hu)
    return folder


def psnr(results):
    return results.scores.query("metric == 'psnr' and region == 'whole'")


@pytest.fixture(scope="module")
def mayo(tmp_path_factory):
    """L067 trains, L143 validates and L506 is tested. The sharp kernel has L143 again, and L096."""
    folder = tmp_path_factory.mktemp("mayo")
    mayo_tree(folder / "scans", shape=(80, 80))
    mayo_tree(folder / "scans", patients=("L096", "L143"), kernel="D45", shape=(96, 96))
    return ldct_bench.run("redcnn,ksvd", data=folder / "scans", steps=30, out=folder / "run", quiet=True)


@pytest.fixture(scope="module")
def two_sets(mayo):
    scans = mayo.path.parent / "scans"
    data = {"Soft": scans / "3mm B30", "Sharp & <i>": scans / "3mm D45"}
    return ldct_bench.evaluate(mayo, data=data, test_subjects="L506,L096", out=scans.with_name("two"), quiet=True)


def test_a_runs_own_test_subjects_give_its_scores_in_every_seed(simulated_run, tmp_path):
    options = {"dataset": TINY_SIMULATION, "test_subjects": TESTED, "rois": simulated_run.path.with_name("rois.csv")}
    found = ldct_bench.evaluate(simulated_run, data="simulated", out=tmp_path, quiet=True, **options)
    assert (found.path / "scores.csv").read_bytes() == (simulated_run.path / "scores.csv").read_bytes()
    same = ["method", "seed", "size", "steps", "parameters", "gmacs"]
    pd.testing.assert_frame_equal(found.costs[same], simulated_run.costs[same])
    assert found.costs.train_seconds.isna().all()
    assert not list(tmp_path.glob("jobs/*/checkpoints"))


def test_each_data_set_is_scored_as_if_it_were_alone(mayo, two_sets, tmp_path):
    alone = ldct_bench.evaluate(
        mayo, data=mayo.path.parent / "scans/3mm D45", unseen_only=True, out=tmp_path, quiet=True
    )
    for name, expected in (("Soft", mayo), ("Sharp & <i>", alone)):
        ours = two_sets.by_dataset[name].scores.drop(columns="dataset").reset_index(drop=True)
        pd.testing.assert_frame_equal(ours, expected.scores.drop(columns="dataset"))
    tables = two_sets.path / "report/tables"
    for name in ("scores-abdomen-dose25", "differences-psnr-abdomen-dose25", "protocols", "hu-bias-abdomen-dose25"):
        ours, expected = (
            pd.read_csv(path) for path in (tables / f"{name}-on-sharp-i.csv", tmp_path / f"report/tables/{name}.csv")
        )
        pd.testing.assert_frame_equal(ours.select_dtypes("number"), expected.select_dtypes("number"))
    overview = pd.read_csv(tables / "by-dataset-psnr.csv").set_index("Model")
    means = psnr(two_sets).groupby(["dataset", "method"]).value.mean()
    for name in two_sets.by_dataset:
        assert overview.loc["K-SVD", f"{name} 25% dose"] == pytest.approx(means[name, "ksvd"])
        assert f"{means[name, 'ksvd'] - means[name, 'input']:+.2f}" in overview.loc["K-SVD", f"{name} 25% dose note"]


@pytest.mark.slow
def test_one_patient_in_two_data_sets_is_scored_against_each_ones_own_reference(mayo, tmp_path):
    scans = mayo.path.parent / "scans"
    found = ldct_bench.evaluate(
        "input", data=[scans / "3mm B30", scans / "3mm D45"], test_subjects="L143", out=tmp_path, quiet=True
    )
    assert list(found.by_dataset) == ["Mayo 2016, 3 mm, B30", "Mayo 2016, 3 mm, D45"]
    for own, side_px in zip(found.by_dataset.values(), (80, 96), strict=True):
        expected = [ldct_bench.score(*low_and_full(143 + n, (side_px, side_px))[::-1])["psnr"] for n in range(3)]
        assert psnr(own).query("method == 'input'").value.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("source", ["run", "weights"])
@pytest.mark.slow
def test_a_seen_subject_is_refused_by_name_with_the_flag_that_tests_the_rest(mayo, tmp_path, cli, source):
    given = mayo.path if source == "run" else ldct_bench.export(mayo, "redcnn", tmp_path / "w.safetensors")
    scans, other = mayo.path.parent / "scans", arrays(tmp_path / "other", {"p1": 1})
    command = ["evaluate", given, "--data", scans / "3mm D45", "--data", other, "--out", tmp_path / "out"]
    refused = cli(*command)
    assert (refused.status, len(refused.err.splitlines()), "has seen L143" in refused.err) == (2, 1, True)
    assert not (tmp_path / "out").exists()
    assert cli(*command, *shlex.split(re.search(r"--test-subjects \S+", refused.err)[0])).status == 0
    assert set(Results(tmp_path / "out").scores.subject) == {"L096", "subject-01"}
    assert "--test-subjects L096 " in cli("evaluate", given, "--data", scans / "3mm D45", "--test-subjects", "L143").err
    hopeless = cli(
        "evaluate", given, "--data", mayo_tree(tmp_path / "seen", patients=["L067", "L143"]), "--unseen-only"
    )
    assert (hopeless.status, "no subject there is unseen" in hopeless.err) == (2, True)


@pytest.mark.usefixtures("own_registry")
@pytest.mark.slow
def test_folds_stay_folds_and_each_tests_only_what_it_has_not_seen(tmp_path):
    (plugin := tmp_path / "shift.py").write_text(SHIFT)
    own, new = arrays(tmp_path / "own", {f"p{n}": n for n in range(1, 5)}), arrays(tmp_path / "new", {"p1": 9})
    options = {"plugins": plugin, "quiet": True}
    run = ldct_bench.run("shift", data=own, folds=2, seeds=2, out=tmp_path / "run", **options)
    found = ldct_bench.evaluate(run, data={"own": own, "new": new}, out=tmp_path / "both", **options)

    def rows(results):
        return (
            psnr(results).query("method != 'input'").set_index(["method", "fold", "seed", "subject"]).value.sort_index()
        )

    pd.testing.assert_series_equal(rows(found.by_dataset["own"]), rows(run))
    on_new = rows(found.by_dataset["new"])["shift"]
    assert (len(on_new), on_new.nunique()) == (4, 4)
    assert Summary(found.by_dataset["new"]).primary_block.means()["psnr"]["shift"] == pytest.approx(on_new.mean())
    one = ldct_bench.evaluate(run, data=own, test_subjects="p2", out=tmp_path / "one", **options)
    assert [(job.fold, job.seed) for job in Summary(one).methods["shift"].jobs] == [(1, 0), (1, 1)]

    # Under another name, p2 is known only by its first slice, which is not the one drawn.
    for side, hu in zip(("low", "full"), np.stack([low_and_full(seed) for seed in (2, 21, 22)], axis=1), strict=True):
        save_array(tmp_path / f"renamed/{side}/x.npy", hu)
    drawn = ldct_bench.evaluate(run, data=tmp_path / "renamed", test_slices=1, out=tmp_path / "drawn", **options)
    assert (drawn.data.tested != [0], set(psnr(drawn).query("method == 'shift'").fold)) == (True, {1})


@pytest.mark.usefixtures("own_registry")
@pytest.mark.slow
def test_a_plugin_needs_its_file_and_an_only_subjects_held_out_blocks_are_tested(tmp_path):
    (plugin := tmp_path / "shift.py").write_text(SHIFT)
    for z in range(40):
        for side, hu in zip(("low", "full"), low_and_full(z, (32, 32)), strict=True):
            save(dicom(hu, 5 * z, side, PatientID="H-2231"), tmp_path / f"data/{side}/{z}.dcm")
    with forgetting_plugins():
        run = ldct_bench.run("shift", plugins=plugin, data=tmp_path / "data", out=tmp_path / "run", quiet=True)
    options = {"data": tmp_path / "data", "out": tmp_path / "out", "quiet": True}
    with pytest.raises(UsageError, match="name its file with --plugin"):
        ldct_bench.evaluate(run, **options)
    pd.testing.assert_frame_equal(ldct_bench.evaluate(run, plugins=plugin, **options).scores, run.scores)
    assert ldct_bench.evaluate("Same=input", **options).data.tested == run.data.tested
    some = ldct_bench.evaluate(run, plugins=plugin, test_slices=2, **options | {"out": tmp_path / "some"})
    assert len(set(some.data.tested) & set(run.data.tested)) == 2


@pytest.mark.slow
def test_two_models_of_one_method_get_distinct_names_that_the_user_can_choose(simulated_run, tmp_path, cli):
    files = [ldct_bench.export(simulated_run, "redcnn", tmp_path / f"{seed}.safetensors", seed=seed) for seed in (0, 1)]
    command = ["evaluate", *files, f"Ours & mine={files[1]}", "--data", arrays(tmp_path / "data", {"p1": 1})]
    assert cli(*command, "--out", tmp_path / "out").status == 0
    found = psnr(Results(tmp_path / "out")).set_index("method").value
    assert set(found.index) == {"input", "gaussian", "redcnn", "redcnn-2", "Ours & mine"}
    assert found["redcnn"] != found["redcnn-2"] == found["Ours & mine"]
    scan = Scan(low_and_full(3)[0])
    np.testing.assert_array_equal(
        *(ldct_bench.load(*a).denoise(scan) for a in ((tmp_path / "out", "Ours & mine"), files[1:]))
    )
    for sources, message in (
        ([f"a={files[0]}", f"A={files[1]}"], "two models"),
        ([f"Gaussian={files[0]}"], "cannot be"),
    ):
        assert message in cli("evaluate", *sources, "--data", tmp_path / "data").err


@pytest.mark.usefixtures("own_registry")
@pytest.mark.slow
def test_a_later_command_adds_another_runs_model_and_keeps_the_blur_and_the_subjects(tmp_path, cli):
    (plugin := tmp_path / "shift.py").write_text(SHIFT)
    for name, start in (("a", 0), ("b", 10)):
        data = arrays(tmp_path / f"data-{name}", {f"p{n}": start + n for n in range(1, 5)}, 20 + start)
        ldct_bench.run("shift", plugins=plugin, data=data, out=tmp_path / name, quiet=True)
    given = ["--plugin", plugin, "--data", tmp_path / "data-a", "--out", tmp_path / "out"]
    namesakes = cli("evaluate", tmp_path / "a", *given, "--data", tmp_path / "data-b")
    assert namesakes.err.endswith("--unseen-only, without --test-subjects\n")
    for name, done in (("a", ["Input", "Gaussian", "shift"]), ("b", ["shift 2"]), ("b", []), ("a", [])):
        assert (
            re.findall(r"(?m)^(?:\S+\] )?(.+): done", cli("evaluate", tmp_path / name, *given, "--unseen-only").err)
            == done
        )
    assert set(Results(tmp_path / "out").scores.subject) == {"subject-04"}

    def methods_after(source):
        assert cli("evaluate", source, *given, "--unseen-only").status == 0
        return {job.key: job.seed for job in Results(tmp_path / "out").jobs if not job.card.control}

    for name in "ba":
        assert methods_after((tmp_path / name).rename(tmp_path / f"moved-{name}")) == {"shift": 0, "shift-2": 0}
    ldct_bench.run("shift", plugins=plugin, data=data, out=tmp_path / "anew", seed=7, quiet=True)
    shutil.rmtree(tmp_path / "moved-b")
    assert methods_after((tmp_path / "anew").rename(tmp_path / "moved-b")) == {"shift": 0, "shift-2": 7}


@pytest.mark.usefixtures("own_registry")
@pytest.mark.slow
def test_a_plugin_that_reads_its_own_weights_has_unknown_training_subjects(tmp_path):
    np.save(tmp_path / "w.npy", 2.0)
    body = f"def denoise(self, scan): return scan.hu + numpy.load({str(tmp_path / 'w.npy')!r})"
    (plugin := tmp_path / "pre.py").write_text(
        f"import numpy, ldct_bench as l\n@l.register('pre')\nclass P(l.Denoiser):\n {body}"
    )
    found = ldct_bench.evaluate(
        "pre", plugins=plugin, data=arrays(tmp_path / "d", {"p1": 1}), out=tmp_path / "out", quiet=True
    )
    assert Summary(found).methods["pre"].marks == ["training subjects unknown"]


@pytest.mark.slow
@pytest.mark.parametrize("subjects", [{"p1": 1}, {"p1": 1, "p2": 2}])
def test_the_time_per_slice_leaves_out_warming_up_however_few_the_slices(subjects, tmp_path):
    (plugin := tmp_path / "cold.py").write_text(
        "import time, ldct_bench as l\nwaits = [1.0]\n@l.register('cold')\nclass Cold(l.Denoiser):\n slicewise = True\n"
        " def denoise(self, scan):\n  time.sleep(waits.pop() if waits else 0.01)\n  return scan.hu + 1"
    )
    data = arrays(tmp_path / "d", subjects)
    with forgetting_plugins():
        found = ldct_bench.evaluate("cold", plugins=plugin, data=data, out=tmp_path / "out", quiet=True)
    assert len(found.data.tested) == len(subjects)
    assert 0.01 <= found.costs.set_index("method").seconds_per_slice["cold"] < 0.3


@pytest.mark.slow
def test_a_classical_method_keeps_its_strength_or_measures_it_as_denoise_does(mayo, tmp_path):
    stack = np.stack([low_and_full(z, (96, 96), 60 + 10 * z) for z in range(3)], axis=1).astype("f4")
    for side, hu in zip(("low", "full"), stack, strict=True):
        save_array(tmp_path / f"data/{side}/p1.npy", hu)
    options = {"methods": "ksvd", "dataset": {"dose": 0.25}, "quiet": True}
    found = ldct_bench.evaluate(mayo, "ksvd", data=tmp_path / "data", out=tmp_path / "out", **options)
    summary = Summary(found)
    assert {key: method.marks for key, method in summary.methods.items() if method.marks} == {"ksvd-2": ["untuned"]}
    for key in ("ksvd", "gaussian"):
        np.testing.assert_array_equal(*(ldct_bench.load(source, key).dose_table for source in (mayo, found)))
    (written,) = ldct_bench.denoise_files(
        tmp_path / "data/low", tmp_path / "by", ldct_bench.load(found, "ksvd-2"), quiet=True
    )
    np.testing.assert_allclose(
        [found.output_hu(summary.first_job("ksvd-2"), n) for n in range(3)], np.load(written), atol=STORED_HU
    )
    notice = re.search(
        r"tuned on:.*K-SVD had (\d+) HU, against (\d+) HU", (tmp_path / "out/report/report.tex").read_text()
    )
    assert list(map(int, notice.groups())) == pytest.approx(np.hypot([20, 70], 6), rel=0.15)


def test_like_noise_gets_no_notice_and_without_a_run_the_blur_is_the_default(two_sets, tmp_path):
    assert "was tuned on:" not in (two_sets.path / "report/report.tex").read_text()
    found = ldct_bench.evaluate("input", data=arrays(tmp_path / "data", {"p1": 1}), out=tmp_path / "out", quiet=True)
    assert Summary(found).methods["gaussian"].marks == ["untuned"]


@pytest.mark.slow
def test_it_resumes_takes_more_models_and_refuses_other_data(mayo, two_sets, tmp_path, cli):
    out, scans = Path(shutil.copytree(two_sets, tmp_path / "out")), mayo.path.parent / "scans"
    data = ["--data", f"Soft={scans / '3mm B30'}", "--data", f"Sharp & <i>={scans / '3mm D45'}", "--out", out]
    file = out / "jobs/redcnn.fold0.seed0/job.json"
    job = json.loads(file.read_bytes())
    file.write_text(json.dumps(job | {"status": "pending", "costs": None, "fit_costs": job["costs"]}))
    max(file.parent.glob("outputs/*")).unlink()
    assert "interrupted" in cli("status", out).out
    again = cli("evaluate", mayo.path, *data, "--test-subjects", "L506,L096")
    assert re.findall(r"(\S+): done", again.err) == ["RED-CNN"]
    assert results_of(out) == results_of(two_sets.path)
    more = cli("evaluate", "mbir-tv", *data, "--test-subjects", "L506,L096")
    assert re.findall(r"(\S+): done", more.err) == ["MBIR-TV"]
    assert set(Results(out).scores.method) == {"input", "gaussian", "redcnn", "ksvd", "mbir-tv"}
    assert "differs in its data or test subjects" in cli("evaluate", "input", *data).err
    assert "was made by `evaluate`" in cli("run", "--data", scans, "--out", out).err
    assert "was made by `run`" in cli("evaluate", "input", "--data", scans, "--out", mayo.path).err


@pytest.mark.slow
@pytest.mark.usefixtures("real_figures")
def test_it_is_an_ordinary_run_folder(two_sets, tmp_path, cli, program, browser):
    out = Path(shutil.copytree(two_sets, tmp_path / "moved"))
    assert cli("readers", out, "--cases", 1, "--dataset", "sharp & <i>").status == 0
    codes = json.loads((out / "readers.json").read_bytes())["images"]
    (tmp_path / "r.csv").write_text(
        "reader,image,noise,artefacts,detail,overall\n" + "".join(f"A,{code},3,3,3,3\n" for code in codes)
    )
    (tmp_path / "rois.csv").write_text("name,row,column,height,width,dataset\nwide,0,0,90,90,Sharp & <i>\n")
    assert cli("report", out, "--ratings", tmp_path / "r.csv", "--rois", tmp_path / "rois.csv").status == 0
    assert [path.name for path in out.glob("report/tables/ratings*.csv")] == ["ratings-1-on-sharp-i.csv"]
    assert set(Results(out).scores.query("region == 'wide'").dataset) == {"Sharp & <i>"}
    subprocess.run(
        [program("pdflatex"), "-halt-on-error", "report.tex"], cwd=out / "report", check=True, capture_output=True
    )
    page = browser.new_page(offline=True)
    page.goto((out / "report/index.html").as_uri())
    assert (page.locator("i").count(), page.locator("#table-by-dataset-psnr").is_visible()) == (0, True)
    titles = page.locator("[name=case] option").all_inner_texts()
    assert {title.partition(":")[0] for title in titles} == set(two_sets.by_dataset)
    page.close()
    assert (
        cli(
            "denoise",
            save_array(tmp_path / "a.npy", low_and_full(0)[0]),
            tmp_path / "a",
            "--method",
            "redcnn",
            "--run",
            out,
        ).status
        == 0
    )


@pytest.mark.slow
def test_physics_takes_one_data_set_and_an_untuned_method(tmp_path):
    data = {name: arrays(tmp_path / name, {"p1": 1}, noise_hu) for name, noise_hu in (("calm", 10), ("noisy", 40))}
    settings = {"ksvd": {"iterations": 0}}
    out = ldct_bench.evaluate("ksvd", data=data, settings=settings, out=tmp_path / "out", quiet=True).path
    found = ldct_bench.measure_physics(out, dataset="noisy", pixel_mm=3, crops=1, quiet=True)
    assert (found.physics_record.failures, set(found.physics.method)) == ({}, {"input", "gaussian", "ksvd"})
    assert found.physics_record.match.levels[-1].data_hu == pytest.approx(40, rel=0.15)
    assert "Data set: noisy" in next(out.glob("report/tables/physics-noise*.md")).read_text(encoding="utf-8")


def test_images_made_elsewhere_and_scans_without_a_reference(mayo, tmp_path, cli):
    data = {name: arrays(tmp_path / name, {"p1": 1}, noise_hu) for name, noise_hu in (("a", 10), ("b", 14))}
    for name, folder in data.items():
        cli("denoise", folder / "low", tmp_path / "theirs" / name, "--method", "input")
    options = {"outputs": {"Theirs": tmp_path / "theirs"}, "apply_to": data["a"] / "low", "methods": "redcnn"}
    found = ldct_bench.evaluate(mayo, data=data, out=tmp_path / "out", quiet=True, **options)
    scores = psnr(found).set_index(["method", "dataset"]).value
    assert scores["Theirs"].tolist() == scores["input"].tolist()
    assert set(found.applied_scores.method) == {"input", "gaussian", "redcnn"}
    for table in (tmp_path / "out/report/tables").glob("*.md"):
        assert "The training subjects of Theirs are unknown" in table.read_text(encoding="utf-8"), table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["redcnn"], "has to be trained"),
        (["runs/nowhere"], "is no file or folder"),
        (["data"], "is not a run folder"),
        (["data/low/p1.npy"], "ldct-bench import"),
        (["hub:redcn"], "did you mean 'hub:redcnn'"),
        (["ksvd", "--methods", "qae"], "unknown method of the run folders"),
        (["ksvd", "--test-subjects", "p2"], "unknown test subject"),
        (["ksvd", "--data", "nowhere"], "does not exist"),
        (["ksvd", "--data", "pairs=data", "--data", "Pairs=data"], "two data sets"),
        (["ksvd", "--kernel", "D45"], "unknown setting of these data sets 'kernel'"),
        ([], "name what to score"),
    ],
)
def test_bad_usage_gets_one_line_and_leaves_nothing(tmp_path, monkeypatch, cli, arguments, message):
    monkeypatch.chdir(tmp_path)
    arrays(tmp_path / "data", {"p1": 1})
    outcome = cli("evaluate", *arguments, "--data", "data", "--out", "out")
    assert (outcome.status, len(outcome.err.splitlines()), Path("out").exists()) == (2, 1, False)
    assert message in outcome.err


def test_paths_in_a_config_file_start_at_its_folder_and_may_hold_an_equals_sign(tmp_path):
    (tmp_path / "lr=0.1").mkdir()
    (tmp_path / "c.toml").write_text('sources = ["lr=0.1", "a=lr=0.1", "ksvd"]\n[data]\nMine = "lr=0.1"')
    found = config.resolve_evaluation(tmp_path / "c.toml", {})
    assert [(one.name, one.path) for one in (*found.sources, *found.data)] == [
        ("", tmp_path / "lr=0.1"),
        ("a", tmp_path / "lr=0.1"),
        ("", None),
        ("Mine", tmp_path / "lr=0.1"),
    ]
