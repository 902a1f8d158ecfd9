"""Studies, and the methods and options that exist for them."""

import json

import pandas as pd
import pytest
from conftest import TINY_SIMULATION
from scans import dicom, low_and_full, save

import ldct_bench
from ldct_bench import UsageError
from ldct_bench.data.index import ROLES, Entry, Index
from ldct_bench.data.peer_split import ROLE_OF
from ldct_bench.evaluation.paper_data import checks_against_paper
from ldct_bench.evaluation.summary import Summary
from ldct_bench.workflows.configs.config import RunConfig, resolve_config, splits_of
from ldct_bench.workflows.configs.study_files import built_in, read_study
from ldct_bench.workflows.pipeline.methods import plan_methods

STUDY = """
title = "Mine & <i>"

[run]
methods = ["ecdaw-net"]
train_doses = [0.5]
test_slices = 35
steps = 4
settings.ECDAW-Net.atoms = 3

[presets.quick]
seeds = 2
train_pairs = 2

[paper]
source = "A paper"
proposed = "ecdaw-net"
claim_metrics = ["psnr"]
dose = 0.25
rows = [
    { method = "input", scores = { psnr = 30 } },
    { method = "gaussian", scores = { psnr = 31 } },
    { method = "ECDAW-Net", scores = { psnr = 33.5 } },
    { method = "qae", scores = { psnr = 32 } },
]
"""


def index_of(slices_by_subject, doses=(0.25,)):
    entries = [
        Entry(subject, "1", number, dose, None, None, (8, 8), position_mm=0.625 * number)
        for subject, count in slices_by_subject.items()
        for number in range(count)
        for dose in doses
    ]
    return Index("test", "", "scanned", tuple(entries), test_subjects=("L506",))


def test_studies_are_listed(cli):
    names = [study["name"] for study in json.loads(cli("studies", "--json").out)]
    assert names == ["ecdaw-ablation", "ecdaw-mayo", "ecdaw-piglet", "ldct-benchmark", "wavresnet"]
    assert "did you mean 'wavresnet'" in cli("run", "--study", "wavresnt").err


@pytest.mark.parametrize("name", built_in())
@pytest.mark.parametrize(  # the full presets download the networks of their perceptual losses
    "preset", ["quick", *(pytest.param(preset, marks=pytest.mark.slow) for preset in ("standard", "published"))]
)
def test_a_study_runs_every_method_that_its_paper_scored(name, preset):
    methods, _ = plan_methods(resolve_config(None, {"study": name, "preset": preset}))
    published = {row.method for row in read_study(built_in()[name]).paper.rows}
    assert {method.choice.key for method in methods} == published | {"gaussian"}


def test_the_mayo_study_takes_760_pairs_of_nine_patients_and_35_slices_of_the_tenth():
    index = index_of({f"L{n}": 230 for n in (*range(100, 109), 506)})
    (split,) = splits_of(index, resolve_config(None, {"study": "ecdaw-mayo"}))
    assert (len(split.train), len(split.test), split.subjects(index, "test")) == (760, 35, ["L506"])
    assert split.subjects(index, "train") == split.subjects(index, "validation") == index.subjects[:9]
    assert not set(split.train) & set(split.validation)


def test_the_piglet_study_takes_the_same_slices_at_every_dose():
    index = index_of({"piglet": 906}, (0.5, 0.25, 0.1, 0.05))
    (split,) = splits_of(index, resolve_config(None, {"study": "ecdaw-piglet"}))
    train, _, test = (
        pd.Series([index.entries[n].slice for n in getattr(split, role)]).value_counts() for role in ROLES
    )
    assert (len(train), len(test), set(test)) == (400, 50, {4})
    with pytest.raises(UsageError, match=r"unknown dose among the train pairs '0\.3'"):
        splits_of(index, RunConfig(train_doses=0.3))


@pytest.mark.usefixtures("real_figures")
@pytest.mark.slow
def test_a_users_study_from_file_to_report(tmp_path):
    (tmp_path / "mine.toml").write_text(STUDY)
    settings = {"ecdawnet": {"stages": 2}}
    dataset = TINY_SIMULATION | {"test_subjects": 2}
    results = ldct_bench.run(
        study=str(tmp_path / "mine.toml"), out=tmp_path / "run", settings=settings, dataset=dataset, quiet=True
    )
    method = ldct_bench.load(results, "ecdaw-net")
    assert (method.settings.atoms, method.settings.stages, results.run.split[0]["train"]["pairs"]) == (3, 2, 4)
    assert ldct_bench.load(results, "gaussian@0.5").dose_table[:, 0].tolist() == [0.5]

    psnr = (
        results.scores.query("region == 'whole' and metric == 'psnr' and dose == 0.25")
        .groupby(["method", "seed"])
        .value.mean()
    )
    gains = psnr["ecdaw-net"] - psnr["gaussian", 0]
    tables = results.path / "report/tables"
    claim = pd.read_csv(tables / "claims-abdomen-dose25.csv").set_index("Against").loc["Gaussian @50%"]
    assert (claim["Paper"], claim["Ours"], claim["SD over seeds"]) == pytest.approx((2.5, gains.mean(), gains.std()))
    assert claim["Same sign"] == ("yes" if gains.mean() > 0 else "no")
    beside = pd.read_csv(tables / "paper-abdomen-dose25.csv").set_index("Method")
    assert beside.loc["Input", ["PSNR paper", "PSNR ours"]].tolist() == pytest.approx([30, psnr["input", 0]])
    assert beside.loc["qae", "Method note"] == "not run"
    transfer = pd.read_csv(tables / "train-by-test-dose.csv").set_index("Method").loc["ECDAW-Net @50%"]
    assert (transfer["Trained at"], transfer["Tested at 25% dose"]) == (
        "50% dose",
        pytest.approx(psnr["ecdaw-net"].mean()),
    )
    page = (results.path / "report/index.html").read_text(encoding="utf-8")
    for message in (
        "Mine &amp; &lt;i&gt;",
        "these 2 are all there are",
        "neither confirm nor refute",
        "Stage by stage",
    ):
        assert message in page
    assert len(list(results.path.glob("report/figures/inside-1-*.pdf"))) == 4


@pytest.mark.slow
def test_the_peers_study_takes_its_patients_and_sets_each_body_part_beside_its_own_figures(tmp_path):
    parts = [["C002", "L004", "N005"], ["C052", "L014", "N024"], ["C121", "L006", "N090"]]
    for seed, patient in enumerate([*parts[0], *parts[1], *parts[2], "L001"]):
        for description, hu in zip(("Low Dose Images", "Full dose images"), low_and_full(seed), strict=True):
            header = dicom(hu, 0, patient + description, PatientID=patient, SeriesDescription=description)
            save(header, tmp_path / "tcia" / patient / description / "1.dcm")
    options = {"study": "ldct-benchmark", "steps": 2, "quiet": True}
    run = ldct_bench.run("cnn10", data=tmp_path / "tcia", out=tmp_path / "run", **options)
    assert [run.run.split[0][role]["subjects"] for role in ROLES] == parts
    psnr = run.scores.query("method == 'input' and metric == 'psnr' and region == 'whole'").set_index("protocol").value
    assert len(psnr) == 3
    for protocol, published in {"lung": 18.066, "abdomen-50": 29.117, "brain": 30.923}.items():
        (file,) = run.path.glob(f"report/tables/paper-{protocol}*.csv")
        row = pd.read_csv(file).set_index("Method").loc["Input"]
        assert (row["PSNR paper"], row["PSNR ours"]) == pytest.approx((published, psnr[protocol]))
    small = ldct_bench.run("cnn10", dataset=TINY_SIMULATION | {"test_subjects": 1}, out=tmp_path / "small", **options)
    assert [file.name for file in small.path.glob("report/tables/paper-*.csv")] == ["paper-abdomen-50-dose25.csv"]


@pytest.mark.slow
def test_the_peers_study_says_that_heads_are_missing_and_whether_the_data_is_the_papers(tmp_path, cli):
    paper = read_study(built_in()["ldct-benchmark"]).paper
    assert {name for part in paper.parts for name in part.subjects} == {p for p in ROLE_OF if ROLE_OF[p] == "test"}
    for seed, patient in enumerate(["L004", "L014", "C121", *paper.parts[1].subjects]):
        for description, hu in zip(("Low Dose Images", "Full Dose Images"), low_and_full(seed), strict=True):
            header = dicom(hu, 0, patient + description, PatientID=patient, SeriesDescription=description)
            save(header, tmp_path / "tcia" / patient / description / "1.dcm")
    flags = ("--study", "ldct-benchmark", "--methods", "input", "--protocol", "brain")
    outcome = cli("run", *flags, "--data", tmp_path / "tcia", "--out", tmp_path / "run")
    results = ldct_bench.Results(tmp_path / "run")
    psnr = results.scores.query("method == 'input' and metric == 'psnr' and region == 'whole'")
    input_db = psnr[psnr.protocol == "abdomen-50"].value.mean()
    reports = [(results.path / "report" / name).read_text(encoding="utf-8") for name in ("index.html", "methods.tex")]
    for text in (outcome.err, *reports):
        assert "head patients are missing" in text
        assert "The chest test slices are not exactly those" in text
        assert "The data differs" in text and f"{input_db:.3f} dB PSNR, where the paper has 29.117 dB" in text
    assert not list(results.path.glob("report/tables/paper-*brain*"))  # an abdomen in that window is no head

    for offset_db, verdict in ((0.04, "The data agrees"), (0.06, "The data differs")):
        row = paper.rows[8].model_copy(update={"scores": {"psnr": input_db + offset_db}})
        results.scoring.study = results.scoring.study.model_copy(
            update={"paper": paper.model_copy(update={"rows": (row,)})}
        )
        assert checks_against_paper(Summary(results))[1].sentence.startswith(verdict)
