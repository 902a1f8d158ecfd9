"""`paper`'s columns, names and text. Every rating and physics value here is generated."""

import json
import re
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
from processes import stamp_again
from scans import low_and_full, save_array

import ldct_bench
from ldct_bench import Results, UsageError, registry
from ldct_bench.evaluation.inset import detailed_soft_tissue
from ldct_bench.evaluation.manuscript_folder import write_files
from ldct_bench.evaluation.measures import measures_of
from ldct_bench.evaluation.summary import Summary
from ldct_bench.reader_study.ratings import merged_ratings, store_ratings
from ldct_bench.reports.layout.document import Table
from ldct_bench.reports.readers.section import reader_items
from ldct_bench.reports.scores.tables import cost_table, score_table
from ldct_bench.store.physics import Match, NoiseLevel, PhysicsRecord, ScannerRecord
from ldct_bench.store.tables import write_table


class Written:
    """What `paper` wrote, without a figure."""

    def __init__(self, out, *runs, **choices):
        ldct_bench.paper(*runs, out=out, figure=False, **choices)
        self.table = pd.read_csv(out / "table.csv", index_col=0)
        self.tex, self.methods, self.bib = (
            (out / name).read_text() for name in ("table.tex", "methods.tex", "references.bib")
        )

    def marked(self, command, column):
        """List the rows whose cell in a column, counted from 1, holds a LaTeX command."""
        lines = re.search(r"(?s)\\midrule\n(.*?)\\bottomrule", self.tex)[1].splitlines()
        cells = [re.split(r"(?<!\\)&", line)[column] for line in lines]
        return [name for name, cell in zip(self.table.index, cells, strict=True) if command in cell]


class EmptyReport(ldct_bench.Report):
    def write(self, results, folder):
        (folder / "index.html").touch()


def edit_jobs(run, method, change):
    for path in run.glob(f"jobs/{method}*/job.json"):
        change(job := json.loads(path.read_bytes()))
        path.write_text(json.dumps(job))
    stamp_again(run)


def test_scores_in_regions_and_costs_are_the_reports(simulated_run, tmp_path):
    summary = Summary(simulated_run)
    block = next(block for block in summary.region_blocks if (block.region, block.dose) == ("=1+1", 0.25))
    written = Written(tmp_path, simulated_run, metrics="parameters,psnr@=1+1,GMAC,ssim,fast_time")
    assert [name for name in written.table if "SD" not in name and "slices" not in name][:2] == [
        "Parameters",
        "PSNR in =1+1 (dB)",
    ]
    of_report = [row[1].value for row in score_table(summary, block, "scores").rows]
    assert written.table["PSNR in =1+1 (dB)"].tolist() == pytest.approx(of_report)
    costs = cost_table(summary)
    of_report = dict(zip(costs.header, costs.rows[-1], strict=True))
    assert written.table.loc["RED-CNN", ["Parameters", "GMAC", "Fast time (s)"]].tolist() == pytest.approx(
        [of_report[name].value for name in ("Parameters", "GMAC/slice", "s/slice")]
    )
    assert written.table.loc[["Input", "Gaussian"], "Parameters"].isna().all()
    assert written.marked(r"\textbf", 5) == [written.table["Fast time (s)"].idxmin()] != ["Input"]


def test_a_small_cost_does_not_read_as_zero(run_copy, tmp_path):
    costs = pd.read_csv(run_copy / "costs.csv", keep_default_na=False, dtype=str)
    costs["seconds_per_slice"] = costs["method"].map({"input": 1e-5, "gaussian": 0.000159, "redcnn": 1.23456})
    costs.to_csv(run_copy / "costs.csv", index=False)
    stamp_again(run_copy)
    written = Written(tmp_path / "out", run_copy, metrics="fast_time")
    assert (r"\textbf{0.00016}" in written.tex, r"\underline{1.235}" in written.tex) == (True, True)


def test_groups_are_doses_and_regions_and_a_cost_stands_once(simulated_run, tmp_path):
    choices = {"metrics": "parameters,psnr,noise_level,ssim@0.5@whole", "doses": "all", "regions": "whole,=1+1"}
    names = [name for name in Written(tmp_path, simulated_run, sd=False, **choices).table if name != "Caption"]
    assert [name for name in names if not name.endswith(("slices", "significant"))] == [
        "PSNR (dB), 50% dose, whole slice",
        "PSNR (dB), 50% dose, =1+1",
        "Noise level (HU), 50% dose",
        "SSIM, 50% dose",
        "PSNR (dB), 25% dose, whole slice",
        "PSNR (dB), 25% dose, =1+1",
        "Noise level (HU), 25% dose",
        "Parameters",
    ]


def test_each_measure_has_its_own_best_and_no_star(run_copy, tmp_path):
    table = pd.read_csv(run_copy / "measures.csv", keep_default_na=False, na_values={"value": [""]})
    values = {"lesion_contrast": (1, 1.3, 0.9), "hu_bias_fat": (0, -5, 2), "noise_level": (30, 20, 10)}
    for name, by_method in values.items():
        planted = table["method"].map(dict(zip(("input", "gaussian", "redcnn"), by_method, strict=True)))
        table["value"] = table["value"].mask(table["metric"] == name, planted)
    table.to_csv(run_copy / "measures.csv", index=False)
    stamp_again(run_copy)
    written = Written(tmp_path / "out", run_copy, metrics=[*values, "psnr", "texture_shift"], baseline="input")
    assert [written.marked(r"\textbf", column) for column in (1, 2, 3)] == [["RED-CNN"], ["RED-CNN"], []]
    assert [bool(written.marked(r"\textsuperscript{*}", column)) for column in (1, 2, 3, 4)] == [False] * 3 + [True]
    assert all(words in written.tex for words in ("nearest zero", "No best is marked in Noise", "made in PSNR alone"))
    summary = Summary(Results(run_copy))
    of_report = measures_of(summary, summary.primary_block).get("redcnn", "texture_shift")
    assert written.table.loc["RED-CNN", "Texture shift"] == pytest.approx(of_report.value)


def test_the_note_says_on_how_few_slices_lesions_were_measured(run_copy, tmp_path):
    table = pd.read_csv(run_copy / "measures.csv", keep_default_na=False, na_values={"value": [""]})
    is_lesion = table["metric"] == "lesion_contrast"
    table.loc[is_lesion, "value"] = np.where(table.loc[is_lesion, "subject"].isin(["S03", "S04"]), 0.9, np.nan)
    table.to_csv(run_copy / "measures.csv", index=False)
    stamp_again(run_copy)
    written = Written(tmp_path / "out", run_copy, metrics="psnr,lesion_contrast", sd=False)
    assert "Lesion contrast is measured on 2 of the 10 slices." in written.tex


def test_a_hidden_methods_gap_leaves_the_reports_mean(run_copy, tmp_path):
    scores = pd.read_csv(run_copy / "scores.csv", keep_default_na=False, na_values={"value": [""]})
    scores.loc[(scores.method == "gaussian") & (scores.subject == "S03"), "value"] = np.nan
    scores.to_csv(run_copy / "scores.csv", index=False)
    stamp_again(run_copy)
    of_report = Summary(Results(run_copy)).primary_block.means().loc["redcnn", "psnr"]
    written = Written(tmp_path / "out", run_copy, methods="redcnn")
    assert written.table.loc["RED-CNN", "PSNR (dB)"] == pytest.approx(of_report)


def test_a_score_that_ranks_nobody_has_no_test_of_a_leader(simulated_run):
    block = Summary(simulated_run).primary_block
    unranked = replace(block, metrics={"psnr": replace(block.metrics["psnr"], ranks=False)})
    last = block.ranking()[-1]
    assert [test.against == last for test in block.comparisons(last)] == [True, True, False]
    assert [test.against == last for test in unranked.comparisons(last)] == [True, True]


def add_physics(run, pixel_mm, kernel_name=None):
    results, level = Results(run), NoiseLevel(dose=0.25, fraction=0.25, data_hu=20, phantom_hu=20)
    scanner, spectra = (
        ScannerRecord(pixel_mm=pixel_mm, kernel_name=kernel_name),
        {"data_texture": [1], "phantom_texture": [1]},
    )
    match = Match(scanner=scanner, source="training", levels=[level, level], **spectra)
    results.folder.write(PhysicsRecord(revision=1, match=match, crops=200))
    rows = [("input", 0.5, "cho_dprime", "all inserts", 9, 8, 10)]
    for key, value in (("input", 0.5), ("gaussian", 1.0), ("redcnn", -2.0)):
        rows += [
            (key, 0.25, "cho_dprime", "all inserts", 3 - value, 0, 6),
            (key, 0.25, "hu_bias", "bone", value, -3, 3),
        ]
    columns = ["method", "dose", "measure", "condition", "value", "low", "high"]
    write_table(run / "physics.csv", pd.DataFrame(rows, columns=columns))
    results.folder.tables_of(results.jobs, "physics", []).stamp([run / "physics.csv"])


def test_physics_stands_at_the_dose_that_was_measured_and_on_one_phantom(run_copy, tmp_path):
    other = shutil.copytree(run_copy, tmp_path / "other")
    add_physics(run_copy, 1.0)
    written = Written(tmp_path / "out", run_copy, metrics="physics:cho_dprime,physics:hu_bias:bone", doses="all")
    assert written.table["CHO d′, 25% dose"].tolist() == [2.5, 2, 5]
    assert not [name for name in written.table if "50%" in name]
    assert [written.marked(r"\textbf", column) for column in (1, 2)] == [["RED-CNN"], ["Gaussian"]]
    assert "Hotelling observer" in written.methods
    with pytest.raises(UsageError, match=r"physics:hu_bias:bone$"):
        Written(tmp_path / "out", run_copy, metrics="physics:hu_bias")
    with pytest.raises(UsageError, match=r"other has no physics:cho_dprime at 25% dose: .* --doses 0\.25`"):
        Written(tmp_path / "out", run_copy, other, metrics="physics:cho_dprime")
    add_physics(other, 2.0)
    with pytest.raises(UsageError, match="on different phantoms"):
        Written(tmp_path / "out", run_copy, other, metrics="physics:cho_dprime")


def test_a_bundles_physics_joins_its_runs_without_the_kernels_name(run_copy, tmp_path):
    add_physics(run_copy, 1.0, "Qz47f")
    bundle = ldct_bench.share(run_copy, tmp_path / "sent.zip", quiet=True)
    written = Written(tmp_path / "out", run_copy, bundle, methods="1/gaussian,2/redcnn", metrics="physics:cho_dprime")
    assert written.table["CHO d′"].tolist() == [2.5, 2, 5]


def test_ratings_and_choices_are_the_reports(run_copy, tmp_path):
    ldct_bench.readers(run_copy, cases=10)
    ldct_bench.readers(run_copy, cases=10, compare="gaussian,redcnn")
    rng, level = np.random.default_rng(0), {"(reference)": 4.5, "redcnn": 3.6, "gaussian": 3.6, "input": 1.5}

    def grade(image):
        if image["other"]:
            return 1 + ((image["method"] == "redcnn") == (rng.random() < 0.1))
        return int(np.clip(round(rng.normal(level[image["method"]], 0.6)), 1, 5))

    images, folder = json.loads((run_copy / "readers.json").read_bytes())["images"], Results(run_copy).folder
    ordered = sorted(images.items(), key=lambda item: [item[1][key] for key in ("case", "method", "other")])
    rows = [f"generated {name},{code},{grade(image)}\n" for name in "ABCDE" for code, image in ordered]
    (file := tmp_path / "generated.csv").write_text("reader,image,overall\n" + "".join(rows))
    store_ratings(folder, merged_ratings(folder, [file], "refuse").ratings)
    tables = {item.name: item for item in reader_items(Summary(Results(run_copy))) if isinstance(item, Table)}
    of_report = {row[0].text: row[-1].value for row in tables["ratings-1"].rows}
    written = Written(tmp_path / "out", run_copy, metrics="rating:overall,preference:overall", baseline="redcnn")
    assert f"overall quality is {of_report.pop('Reference'):.2f}" in written.tex
    assert written.table["Overall quality"].to_dict() == pytest.approx(of_report)
    assert written.table["Overall quality significant"].dropna().index.tolist() == ["Input"]
    chosen = written.table["Chosen for overall quality"].dropna().to_dict()
    assert chosen == {"Gaussian": pytest.approx(1 - tables["choices-1"].rows[0][3].value)}
    assert "5 readers graded 10 slices of 10 subjects" in written.methods


@pytest.mark.slow
def test_data_sets_are_groups_that_are_never_pooled(simulated_run, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "reports", lambda: [EmptyReport])
    for seed, name in enumerate(["few"] * 2 + ["many"] * 7):
        for side, hu in zip(("low", "full"), low_and_full(seed), strict=True):
            save_array(tmp_path / name / side / f"patient{seed}.npy", hu)
    data = [f"{name}={tmp_path / name}" for name in ("few", "many")]
    results = ldct_bench.evaluate(simulated_run, data=data, out=tmp_path / "evaluation", quiet=True)
    written = Written(tmp_path / "out", results, metrics="psnr,parameters,ssim@few", baseline="input")
    for name, of_dataset in results.table().groupby("dataset"):
        of_report = of_dataset.set_index("method")["psnr"][["input", "gaussian", "redcnn"]]
        assert written.table[f"PSNR (dB), {name}"].tolist() == pytest.approx(of_report.tolist())
    assert [name for name in written.table if name.endswith("significant")] == ["PSNR (dB), many significant"]
    assert ("SSIM, few" in written.table, "SSIM, many" in written.table) == (True, False)
    assert all(words in written.methods for words in ("analysed each on its own", "RED-CNN was trained beforehand on"))
    assert ("user" in written.methods + written.tex, "% The runs do not record where" in written.methods) == (
        False,
        True,
    )
    assert "PSNR (dB)" in Written(tmp_path / "out", results, dataset="MANY").table
    with pytest.raises(UsageError, match="choose it with --dataset"):
        Written(tmp_path / "out", simulated_run, results)


@pytest.mark.slow
def test_masks_sfrc_and_radiomics_are_columns(tmp_path, monkeypatch):
    pytest.importorskip("zrad")
    monkeypatch.setattr(registry, "reports", lambda: [EmptyReport])
    labels = np.zeros((5, 64, 64), np.uint8)
    labels[:, 20:40, 14:30] = 1
    for subject in range(2):
        pairs = np.array([low_and_full(5 * subject + number) for number in range(5)])
        volumes = {"scans/low/{}": pairs[:, 0], "scans/full/{}": pairs[:, 1], "masks/{}/liver": labels}
        for name, volume in volumes.items():
            (path := tmp_path / f"{name.format(f'patient{subject}')}.nii").parent.mkdir(parents=True, exist_ok=True)
            nibabel.Nifti1Image(volume.T.astype(np.int16), np.diag([-1, -1, 3, 1])).to_filename(path)
    options = {"data": tmp_path / "scans", "masks": tmp_path / "masks", "metrics": "sfrc,radiomics"}
    results = ldct_bench.evaluate("gaussian", out=tmp_path / "run", quiet=True, **options)
    written = Written(tmp_path / "out", results, metrics="sfrc_added,ssim@liver,radiomics:glcm@liver")
    in_liver = results.scores.query("region == 'liver' and metric == 'ssim' and method == 'gaussian'")["value"]
    assert written.table.loc["Gaussian", "SSIM in liver"] == pytest.approx(in_liver.mean())
    of_report = results.radiomic_concordance().query("region == 'liver' and feature_class == 'glcm'")["ccc"]
    assert written.table["GLCM CCC in liver"].tolist() == pytest.approx(of_report.tolist())
    assert [len(written.marked(r"\textbf", column)) for column in (1, 2, 3)] == [0, 1, 1]
    assert all(words in written.methods for words in ("pooled in the mask", "IBSI", "flagged"))
    assert "For SSIM, both images were clipped" in written.methods
    assert all(key in written.bib for key in ("ibsi", "sfrc"))
    with pytest.raises(UsageError, match="no vif in liver at unstated dose: it is not defined there"):
        Written(tmp_path / "out", results, metrics="vif@liver")


def test_ones_own_method_has_no_citation_and_no_note_on_how_it_came_in(run_copy, tmp_path):
    def imported(job):
        job["settings"]["scaling"] |= {"clip": True, "clip_hu": [-160, 240]}
        job["card"] |= {"labels": ["imported", "verified", "clipped to [−160, 240] HU"], "subjects_unknown": True}
        job["card"]["provenance"] = "The weights of {} were imported from another program's checkpoint."

    edit_jobs(run_copy, "redcnn", imported)
    rival = Written(tmp_path / "out", run_copy)
    assert (r"RED-CNN~\cite{" in rival.tex, "imported" in rival.tex, "imported" in rival.methods) == (True, False, True)
    ours = Written(tmp_path / "out", run_copy, ours="redcnn")
    assert not re.search("imported|verified|given images clipped|redcnn", ours.tex + ours.methods + ours.bib)
    assert (ours.tex.count("compact"), ours.tex.count("training subjects of RED-CNN are unknown")) == (1, 1)
    assert ("Differs from RED-CNN" in ours.tex, "We compared RED-CNN with Gaussian" in ours.methods) == (True, True)
    assert "given images clipped" in Written(tmp_path / "out", run_copy, ours="redcnn", metrics="hu_bias_fat").tex


def test_only_the_authors_config_gives_latex(run_copy, tmp_path, cli):
    def hostile(job):
        job["card"]["title"] = r"\input{a} [@wang2004ssim]"
        job["card"]["citation"] |= {"key": r"x}\input{b", "doi": r"\input{c}"}

    edit_jobs(run_copy, "redcnn", hostile)
    written = Written(tmp_path / "out", run_copy, caption=r"\input{d}")
    assert r"\input" not in written.tex + written.methods + written.bib
    assert (
        set(re.findall(r"\\cite\{(.*?)\}", written.tex)) == {"xinputb"} < set(re.findall(r"@\w+\{(.*),", written.bib))
    )

    (file := tmp_path / "paper.toml").write_text("[paper]\nlatex = { redcnn = 'Ours ($\\lambda$)~\\cite{mine}' }")
    written = Written(tmp_path / "out", run_copy, config=file, rename="redcnn=Ours")
    assert (r"Ours ($\lambda$)~\cite{mine} &" in written.tex, r"Ours ($\lambda$)" in written.methods) == (True, True)
    assert written.table.index[-1] == "Ours"
    outcome = cli("paper", run_copy, "--out", tmp_path / "out", "--config", shutil.copy(file, run_copy))
    assert (outcome.status, "lies in the run folder" in outcome.err) == (2, True)
    for source, advice in {"a}{": "pairs", "$a": "pairs", "50%": r"write \\% for", "\beta": "single quotes"}.items():
        with pytest.raises(UsageError, match=advice):
            Written(tmp_path / "out", run_copy, latex={"redcnn": source})


def test_the_table_and_the_text_read_no_pixels(run_copy, tmp_path):
    before = Written(tmp_path / "out", run_copy, metrics="psnr,noise_level,time")
    for folder in (run_copy / "images", *run_copy.glob("jobs/*/outputs")):
        shutil.rmtree(folder)
    after = Written(tmp_path / "out", run_copy, metrics="psnr,noise_level,time")
    assert (after.tex, after.methods) == (before.tex, before.methods)


def test_the_methods_text_states_this_runs_training(simulated_run, tmp_path):
    methods = Written(tmp_path, simulated_run).methods
    recipe = next(job for job in simulated_run.jobs if job.method == "redcnn").settings["training"]
    assert re.findall(r"(?m)^% (\w+)", methods) == ["Data", "Compared", "Training", "Measures", "Statistics"]
    facts = (
        "RED-CNN was trained for 12 steps.",
        f"was {recipe['learning_rate']:g}.",
        "2 random seeds",
        "sign-flip test",
    )
    assert [fact for fact in facts if fact not in methods] == []


def test_edited_files_are_kept_and_unedited_ones_follow(tmp_path):
    def contents():
        return {path.name: path.read_text() for path in tmp_path.glob("[!.]*")}

    write_files(tmp_path, {"table.tex": b"1", "methods.tex": b"one", "figure.tex": b"drawn"})
    (tmp_path / "table.tex").write_text("edited")
    kept = write_files(tmp_path, {"table.tex": b"2", "methods.tex": b"two"})
    assert kept == {tmp_path / "table.tex": tmp_path / "table.new.tex"}
    assert contents() == {"table.tex": "edited", "table.new.tex": "2", "methods.tex": "two"}
    (tmp_path / "table.new.tex").write_text("edited too")
    write_files(tmp_path, {"table.tex": b"3"})
    assert contents() == {"table.tex": "edited", "table.new.tex": "edited too", "table.new.new.tex": "3"}
    (tmp_path / "table.tex").unlink()
    assert write_files(tmp_path, {"table.tex": b"4"}) == {}
    assert contents() == {"table.tex": "4", "table.new.tex": "edited too"}


def test_the_default_inset_is_on_vessels_and_not_on_bone_or_flat_tissue():
    hu = np.full((256, 256), -1000.0)
    hu[20:236, 20:236] = 50
    hu[150:200:8, 150:200] = hu[151:200:8, 150:200] = 1200
    hu[60:90:8, 60:90] = hu[61:90:8, 60:90] = 150
    (box,) = detailed_soft_tissue(hu, (-160, 240))
    assert (hu[box.box].min(), hu[box.box].max()) == (50, 150)
    assert detailed_soft_tissue(np.full((256, 256), -1000.0), (-160, 240)) == []
