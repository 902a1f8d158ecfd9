"""The manual's examples, word for word, but on tiny scans, for two steps, and with RED-CNN as the only built-in method.

A block that begins with a file's name is saved under it. Commands that install or test the project are not run.
"""

import json
import re
import shlex
from itertools import pairwise
from pathlib import Path

import foreign
import nibabel
import numpy as np
import pytest
import torch
from scans import dicom, low_and_full, mayo_tree, save, save_array

import ldct_bench
from ldct_bench import registry
from ldct_bench.core.spreadsheet import read_toml
from ldct_bench.workflows import evaluate, physics
from ldct_bench.workflows.configs import config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TINY = {"size_px": 64, "doses": [0.5, 0.25], "train_subjects": 1, "validation_subjects": 1, "test_subjects": 1}
RESOLVE_EVALUATION = evaluate.resolve_evaluation
STACKED, MATCH_RUN, MATCHES = config._stacked, physics.match_run, []


def shrunk(*layers):
    full = STACKED(*layers)
    own = [
        name
        for name in full.methods
        if name.split(":")[0] in ("mine", "median", "residual", "tv", "ours", "my-gan", "my-diffusion")
    ]
    less = {"methods": (*own, "redcnn"), "steps": 2, "preset": "quick", "seeds": 1, "dataset": full.dataset}
    return full.model_copy(update=less if full.data else less | {"dataset": TINY})


def with_tiny_simulation(*layers):
    full = RESOLVE_EVALUATION(*layers)
    simulates = any(given.what == "simulated" for given in full.data)
    return full.model_copy(update={"dataset": TINY}) if simulates else full


def matched_once(*arguments):
    """Every `physics` here is on the same run."""
    MATCHES[:] = MATCHES or [MATCH_RUN(*arguments)]
    return MATCHES[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The scans that the pages speak of, and the run that they start from."""
    folder = tmp_path_factory.mktemp("manual")
    mayo_tree(folder / "scans", shape=(96, 96))
    for number in (1, 2, 3):
        low, full = low_and_full(number)
        for side, name, hu in (("low", "after", low), ("full", "before", full)):
            save_array(folder / f"study/{number}/{name}.npy", hu)
            save(dicom(hu, series=side), folder / f"p0{number}/{side}/1.dcm")
            nibabel.Nifti1Image(hu[..., None], np.eye(4)).to_filename(folder / f"p0{number}/{side}.nii.gz")
        normal = dicom(low_and_full(10 + number)[1], series=str(number), PatientID=f"H-{number}")
        save(normal, folder / f"normal-dose/{number}/1")
    torch.manual_seed(0)
    torch.save(foreign.redcnn()[0], folder / "checkpoint.pth")
    ldct_bench.simulate_files(folder / "normal-dose", folder / "other", [0.25], quiet=True)
    ldct_bench.run("redcnn", data=folder / "scans", steps=2, out=folder / "runs/first", quiet=True)
    return folder


def rate_everything():
    codes = json.loads(Path("runs/first/readers.json").read_bytes())["images"]
    for reader in "AB":
        rows = "".join(f"{reader},{code},3,3,3,3\n" for code in codes)
        Path(f"ratings-{reader}.csv").write_text(f"reader,image,noise,artefacts,detail,overall\n{rows}")


def run_command(words, cli):
    if words[0] == "cat":
        assert Path(words[1]).read_text(encoding="utf-8")
        return
    if words[0] == "torchrun":  # ranks, a cluster and a whole `physics` have tests of their own
        words = [*words[words.index("ldct_bench") :], "--dry-run"]
    elif "slurm" in words or "physics" in words:
        words = [*words, "--dry-run"]
    elif Path(words[0]).name != "ldct-bench":
        assert Path(words[0]).name in ("python3", "pip", "tox", "pytest")
        return
    if "--ratings" in words:
        rate_everything()
    outcome = cli(*(["2" if last == "--trials" else word for last, word in pairwise(words)]))
    assert outcome.status == 0, f"{words}: {outcome.err}"


@pytest.mark.slow
@pytest.mark.usefixtures("own_registry", "hub_server")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_example_runs(page, folder, monkeypatch, cli):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(config, "_stacked", shrunk)
    monkeypatch.setattr(evaluate, "resolve_evaluation", with_tiny_simulation)
    monkeypatch.setattr(physics, "match_run", matched_once)
    if page.stem == "long-runs":  # which times its methods in every dry run
        monkeypatch.setattr("ldct_bench.workflows.pipeline.estimate.time_methods", lambda *_: {})
    low_hu, reference_hu = low_and_full(0)
    blocks = re.findall(r'(?ms)^```(\w+)(?: title="(\S+)")?\n(.*?)^```', page.read_text(encoding="utf-8"))
    for language, title, text in blocks:
        if name := title or ((named := re.match(r"# (\S+\.(?:py|toml))\n", text)) and named[1]):
            Path(name).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(text, {"low_hu": low_hu, "reference_hu": reference_hu})
        elif language == "sh":
            for command in re.split(r"\n|&&", text):
                if words := shlex.split(command, comments=True):
                    run_command(words, cli)
        elif language == "toml":
            Path("part.toml").write_text(text, encoding="utf-8")
            assert read_toml(Path("part.toml"))
        else:
            assert language == "text"
    assert not registry.broken
    if page.stem == "tutorial":
        assert re.search(r"RED-CNN\S* & .*\nmine\S* & ", Path(text.split()[1]).read_text())
        assert cli("plugin", "new", "mine").status == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_opens_with_an_example_and_its_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    assert "```" in text.partition("\n## ")[0]
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], (file, anchor)


def test_every_public_name_is_in_the_manual():
    manual = " ".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in ldct_bench.__all__ if not re.search(rf"[`.@]{name}\b", manual)] == ["__version__"]
