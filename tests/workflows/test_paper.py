"""`paper`."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from pages import compiled
from processes import stamp_again

import ldct_bench
from ldct_bench import UsageError
from ldct_bench.evaluation.summary import Summary
from ldct_bench.metrics.paired import compare
from ldct_bench.reports import manuscript
from ldct_bench.reports.manuscript.figure import PaperFigure


@pytest.fixture
def figures(monkeypatch):
    made = []
    monkeypatch.setattr(manuscript, "PaperFigure", lambda *given: made.append(PaperFigure(*given)) or made[-1])
    return made


def test_the_table_has_the_chosen_rows_and_columns_with_the_runs_numbers(simulated_run, tmp_path, cli):
    arguments = [
        "--methods",
        "RED-CNN,gaussian",
        "--rename",
        "redcnn=Ours, 50% & more",
        "--metrics",
        "gmsd,psnr",
        "--doses",
        "0.25,50%",
    ]
    assert cli("paper", simulated_run.path, "--out", tmp_path, *arguments, "--baseline", "input").status == 0
    assert {path.name for path in tmp_path.glob("[!.]*")} == {
        *("table.tex", "table.csv", "figure.tex", "figure.pdf", "figure.png", "methods.tex", "references.bib"),
        "departures.tex",
    }
    table = pd.read_csv(tmp_path / "table.csv").set_index("Method")
    assert list(table.index) == ["Input", "Ours, 50% & more", "Gaussian"]
    assert [name for name in table if name.endswith("dose")] == [
        f"{metric}, {dose}% dose" for dose in (25, 50) for metric in ("GMSD", "PSNR (dB)")
    ]
    rows = simulated_run.scores.query("region == 'whole' and dose == 0.5 and metric == 'psnr'")
    by_slice = rows.pivot_table(index="subject", columns="method", values="value")[["input", "redcnn", "gaussian"]]
    assert table["PSNR (dB), 50% dose"].tolist() == pytest.approx(by_slice.mean().tolist())
    assert table["PSNR (dB), 50% dose SD"].tolist() == pytest.approx(by_slice.std().tolist())
    differing = {one.method for one in compare(by_slice, "input") if one.against == "input" and one.p_holm <= 0.05}
    starred = table["PSNR (dB), 50% dose significant"] == "yes"
    assert starred.tolist() == [key in differing for key in by_slice] != [False] * 3
    tex, (second, best) = (tmp_path / "table.tex").read_text(), sorted(by_slice.mean())[-2:]
    assert (rf"\textbf{{{best:.2f}" in tex, rf"\underline{{{second:.2f}" in tex) == (True, True)
    assert all(
        words in tex for words in (r"Ours, 50\% \& more~\cite{", r"more was run in a compact version", "simulated")
    )
    methods = (tmp_path / "methods.tex").read_text()
    assert (r"Ours, 50\% \& more~\cite" in methods, "SSIM" in methods, "(GMSD)" in methods) == (True, False, True)
    assert set(re.findall(r"\\cite\{(\w+)", methods)) == set(
        re.findall(r"@\w+\{(\w+)", (tmp_path / "references.bib").read_text())
    )


def test_the_figure_shows_the_scored_pixels_with_their_own_scores(simulated_run, tmp_path, figures):
    choices = {
        "slices": "s03:0@0.5",
        "doses": "all",
        "window": "-100,200",
        "zoom": [30, 28, 16],
        "profile": "40,20,40,60",
    }
    ldct_bench.paper(simulated_run, out=tmp_path, methods="redcnn", differences=True, **choices)
    summary, drawing = Summary(simulated_run), figures[0].drawing
    number = next(n for n, entry in summary.tested.items() if (entry.subject, entry.dose) == ("S03", 0.5))
    hu, reference = simulated_run.output_hu(summary.first_job("redcnn"), number), simulated_run.reference_hu(number)
    image, difference = drawing.axes[4:6]
    assert np.array_equal(image.images[1].get_array(), np.clip((hu[30:46, 28:44] + 100) / 300 * 255, 0, 255).round())
    assert np.array_equal(
        difference.images[1].get_array(), np.clip(((hu - reference)[30:46, 28:44] + 70) / 140 * 255, 0, 255).round()
    )
    assert image.images[0].get_array().size < 0.85 * hu.size
    texts = [one for one in drawing.findobj(Text) if one.get_text()]
    words = " ".join(one.get_text() for one in texts)
    psnr = ldct_bench.score(reference, hu)["psnr"]
    assert re.search(rf"\(a\) Reference.*\(b\) Input.*\(c\) RED-CNN PSNR {psnr:.2f} dB", words)
    assert (min(one.get_fontsize() for one in texts) >= 8, drawing.get_figwidth()) == (True, 7)
    profile = pd.read_csv(tmp_path / "profile.csv")
    assert profile["RED-CNN"].tolist() == pytest.approx(hu[40, 20:61].tolist())
    assert profile["Distance"].iloc[-1] == pytest.approx(40 * summary.tested[number].spacing_mm[1])
    assert all(
        words in figures[0].caption
        for words in ("S03, slice 0, at 50% dose: chosen by hand", "[−100, 200] HU", "in a compact version")
    )

    ldct_bench.paper(simulated_run, out=tmp_path)
    assert ("by hand" in figures[1].caption, "median input PSNR" in figures[1].caption) == (False, True)
    assert not (tmp_path / "profile.csv").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("real_figures", "journal_classes")
def test_two_outputs_go_into_one_document_of_each_usual_class(simulated_run, tmp_path, program):
    ldct_bench.paper(simulated_run, out=tmp_path / "a/paper", rename={"redcnn": "$Ours_1 é"}, profile="40,20,40,60")
    wide = {"metrics": "psnr,ssim,gmsd,fsim,vif,vifs,noise_level,parameters", "doses": "all", "regions": "all"}
    ldct_bench.paper(simulated_run, out=tmp_path / "b/paper", latex={"redcnn": r"Ours ($\lambda$)"}, **wide)
    body = "".join(rf"\input{{{out}/paper/{name}}}" for out in "ab" for name in ("table", "figure", "methods"))
    body += r"\input{a/paper/departures}\bibliographystyle{plain}\bibliography{b/paper/references}"
    for start in ("{IEEEtran}", "[5p]{elsarticle}", "[3p,twocolumn]{elsarticle}", "[twocolumn,a4paper]{article}"):
        (tmp_path / "main.tex").write_text(
            rf"\documentclass{start}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
        )
        (tmp_path / "main.aux").unlink(missing_ok=True)
        compiled(program, tmp_path, "main")
        subprocess.run([program("bibtex"), "main"], cwd=tmp_path, capture_output=True, check=True)
        text, log = compiled(program, tmp_path, "main")
        assert not re.search("Overfull|multiply|undefined|too large", log), start
        assert text.count("(a) Reference") == 3  # two panels, and the profile's legend
        assert text.count("Distance along the line") == 1  # so each found its own figure.pdf


@pytest.mark.slow
@pytest.mark.usefixtures("journal_classes")
@pytest.mark.parametrize("text_mm", [None, 135])
def test_latex_says_how_to_keep_a_table_from_shrinking(simulated_run, tmp_path, program, text_mm):
    metrics = "ssim,gmsd,fsim,vifs,nrmse"
    ldct_bench.paper(simulated_run, out=tmp_path, figure=False, metrics=metrics, text_mm=text_mm)
    (tmp_path / "main.tex").write_text(
        r"\documentclass[1p]{elsarticle}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"
    )
    log = compiled(program, tmp_path, "main")[1].replace("\n", "")
    assert ("set text_mm = 135 in [paper]" in log, "small type" in log) == (not text_mm, not text_mm)


@pytest.mark.slow
@pytest.mark.parametrize(("spare_pt", "column_mm", "kind"), [(1, None, "one"), (-1, None, "both"), (1, 40, "both")])
def test_a_table_takes_one_column_exactly_if_it_fits(simulated_run, tmp_path, program, spare_pt, column_mm, kind):
    ldct_bench.paper(simulated_run, out=tmp_path, figure=False, column_mm=column_mm)
    (tmp_path / "main.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}"
        r"\renewenvironment{table}[1][]{\setbox0\vbox\bgroup}{\egroup\gdef\kind{one}}"
        r"\renewenvironment{table*}[1][]{\setbox0\vbox\bgroup}{\egroup\gdef\kind{both}}\renewcommand\caption[1]{}"
        rf"\input{{table}}\columnwidth\wd\ldctbox\advance\columnwidth {spare_pt}pt\input{{table}}"
        r"It takes \kind.\end{document}"
    )
    assert f"It takes {kind}." in compiled(program, tmp_path, "main")[0]


def second_run(run, folder):
    """Its subjects have other names, and its RED-CNN scores one more."""
    other = Path(shutil.copytree(run, folder))
    for path in other.glob("images/reference-S*"):
        path.rename(path.with_name(path.name.replace("-S", "-T")))
    (other / "data.json").write_text((other / "data.json").read_text().replace('"subject":"S', '"subject":"T'))
    scores = pd.read_csv(other / "scores.csv", keep_default_na=False, na_values={"value": [""]})
    scores["subject"], scores["value"] = (
        scores.subject.str.replace("S", "T"),
        scores.value + (scores.method == "redcnn"),
    )
    scores.to_csv(other / "scores.csv", index=False)
    stamp_again(other)
    return other


def test_runs_are_joined_by_their_pixels_and_refused_if_those_differ(simulated_run, tmp_path):
    other, out = second_run(simulated_run, tmp_path / "later"), tmp_path / "out"
    ldct_bench.paper(simulated_run, other, out=out)
    table = pd.read_csv(out / "table.csv").set_index("Method")
    assert list(table.index) == ["Input", "Gaussian", "RED-CNN, run 1", "RED-CNN, run 2"]
    assert table["PSNR (dB)"].diff().iloc[-1] == pytest.approx(1)
    assert table["PSNR (dB) significant"].iloc[-1] == "yes"
    methods = (out / "methods.tex").read_text()
    assert (methods.count("The data was split"), "All methods were tested on the same slices." in methods) == (1, True)
    with pytest.raises(UsageError, match="write 1/redcnn or 2/redcnn"):
        ldct_bench.paper(simulated_run, other, out=out, methods="redcnn")
    ldct_bench.paper([simulated_run, other], out=out, methods="later/redcnn", rename="redcnn=Ours", input=False)
    assert pd.read_csv(out / "table.csv")["Method"].tolist() == ["Ours"]
    methods = (out / "methods.tex").read_text()
    assert "We do not show 1 other method that was scored on the same slices" in methods
    assert ("No method was trained" in methods, "Input" in methods) == (False, False)

    path = ldct_bench.Results(other).folder.input(simulated_run.data.tested[-1])
    np.save(path, np.load(path) + 1)
    with pytest.raises(UsageError, match="do not share their test slices: at 25% dose they test 10 and 10, of which 9"):
        ldct_bench.paper(simulated_run, other, out=out)


def test_one_subject_gets_no_stars(tmp_path):
    shutil.unpack_archive(Path(__file__).parent.parent / "stored/format-1.zip", tmp_path / "run")
    ldct_bench.paper(tmp_path / "run", out=tmp_path / "out", methods="ksvd,redcnn,edcnn,ecdaw-net")
    tex = (tmp_path / "out/table.tex").read_text()
    assert ("{*}" in tex, "No test of significance is made" in tex) == (False, True)


def test_a_config_file_makes_a_revision_one_command_and_edits_are_never_lost(run_copy, tmp_path, cli):
    (file := tmp_path / "all.toml").write_text(
        'methods = ["redcnn"]\n[paper]\nruns = ["moved"]\nout = "out"\nlabel = "main"\nzoom = [[30, 28, 16], '
        "[20, 40, 10]]\n"
        'window = [0, 80]\nrename = { redcnn = "Ours" }\n'
    )
    assert cli("paper", "--config", file).status == 0
    assert cli("paper", "--config", file, "--methods", "gaussian", "--no-sd").status == 0
    table = (tmp_path / "out/table.tex").read_text()
    assert (r"\label{tab:main}" in table, "Ours" in table, r"\pm" in table) == (True, False, False)
    (tmp_path / "out/methods.tex").write_text("my own words")
    outcome = cli("paper", "--config", file)
    assert (outcome.status, "methods.tex is your own or has been edited" in outcome.err) == (0, True)
    assert (tmp_path / "out/methods.tex").read_text() == "my own words"
    assert all("Ours" in (tmp_path / "out" / name).read_text() for name in ("table.tex", "methods.new.tex"))
    assert ldct_bench.workflows.configs.config.resolve_config(file, {}).methods == ("redcnn",)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--methods redcn", "did you mean 'redcnn'"),
        ("--methods redcnn,RED-CNN", "twice"),
        ("--methods gaussian --rename redcnn=Ours", "not among --methods"),
        ("--rename redcnn=Gaussian", "two methods would be called"),
        ("--rename Ours", "METHOD=TITLE"),
        ("--metrics psnr,lpips", "--metrics lpips`"),
        ("--metrics psnr,params", "did you mean 'parameters'"),
        ("--metrics psnr@livre", "unknown region, data set or dose of this table 'livre': choose from whole, "),
        ("--metrics time@0.25", "write it without @0.25"),
        ("--metrics physics:cho_dprime", "ldct-bench physics "),
        ("--metrics rating:overall", "ldct-bench readers "),
        ("--metrics radiomics:glcm", "--metrics radiomics`"),
        ("--metrics sfrc_added", "--metrics sfrc_added`"),
        ("--regions liver", "unknown region 'liver'"),
        ("--methods gaussian --ours redcnn", "--ours names redcnn"),
        ("--metrics psrn", "did you mean 'psnr'"),
        ("--window=-inf,inf", "LOW,HIGH"),
        ("--doses 0.1", "unknown dose"),
        ("--protocol lung", "--protocol lung`"),
        ("--slices S11:0", "is no test slice"),
        ("--slices S01:0@0.5", "add 0.5 to --doses"),
        ("--zoom 70,70,20", "within the 80×80 slice"),
        ("--zoom 1,2", "ROW,COLUMN,SIDE"),
        ("--slices S01:0 --zoom S02:0=1,2,9", "not in the figure"),
        ("--profile 1,1,1,1", "two different ends"),
        ("--window=400,40", "not a level and a width"),
        ("--methods gaussian --baseline redcnn", "not in the table"),
        ("--columns 1 --differences", "mm high"),
        ("--label a}b", "label"),
    ],
)
def test_a_bad_choice_is_named_and_nothing_is_written(simulated_run, tmp_path, cli, arguments, message):
    outcome = cli("paper", simulated_run.path, "--out", tmp_path / "out", *arguments.split())
    assert (outcome.status, message in outcome.err, (tmp_path / "out").exists()) == (2, True, False), outcome.err
    flags = re.findall(r"--(\w+)(?:[ =](?!--)(\S+))?", arguments)
    with pytest.raises(UsageError, match=re.escape(message)):
        ldct_bench.paper(simulated_run, out=tmp_path / "out", **{name: value or True for name, value in flags})


@pytest.mark.slow
@pytest.mark.parametrize("flags", [("--metrics", "rmse"), ("--protocol", "lung")])
def test_the_command_that_a_refusal_advises_mends_it(run_copy, tmp_path, cli, flags):
    command = ("paper", run_copy.rename(tmp_path / "my run"), "--out", tmp_path / "out", *flags)
    advised = re.search("`ldct-bench (.*)`", cli(*command).err)[1]
    assert (cli(*shlex.split(advised)).status, cli(*command).status) == (0, 0)


@pytest.mark.parametrize(
    ("flag", "keyword", "value"),
    [
        ("--on-conflict", "on_conflict", "newest"),
        ("--baseline", "baseline", "nobody"),
        ("--protocol", "protocols", "lungs"),
        ("--metrics", "metrics", "parameters"),
        ("--cnr", "cnr", "one"),
        ("--slices", "slices", "S11:0"),
        ("--device", "device", "gpu"),
        ("--rois", "rois", "absent.csv"),
        ("--ratings", "ratings", "absent.csv"),
        ("--plugin", "plugins", "absent.py"),
    ],
)
def test_report_refuses_alike_as_a_command_and_as_a_function(run_copy, cli, flag, keyword, value):
    before = (run_copy / "scoring.json").read_bytes()
    assert cli("report", run_copy, flag, value).status == 2
    with pytest.raises(UsageError):
        ldct_bench.report(run_copy, quiet=True, **{keyword: value})
    assert (run_copy / "scoring.json").read_bytes() == before


def test_a_failed_method_is_refused_by_name(run_copy, tmp_path):
    for path in run_copy.glob("jobs/redcnn*/job.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"status": "failed"}))
    stamp_again(run_copy)
    with pytest.raises(UsageError, match="failed or is unfinished"):
        ldct_bench.paper(run_copy, out=tmp_path / "out", methods="redcnn")
    assert (
        "failed or are unfinished: RED-CNN"
        in (ldct_bench.paper(run_copy, out=tmp_path / "out") / "table.tex").read_text()
    )


def test_a_column_that_could_not_be_tested_is_named(run_copy, tmp_path):
    scores = pd.read_csv(run_copy / "scores.csv", keep_default_na=False, na_values={"value": [""]})
    scores.loc[(scores.metric == "ssim") & (scores.subject > "S03"), "value"] = np.nan
    scores.to_csv(run_copy / "scores.csv", index=False)
    stamp_again(run_copy)
    assert "A test in SSIM would need" in (ldct_bench.paper(run_copy, out=tmp_path / "out") / "table.tex").read_text()
