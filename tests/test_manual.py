"""The manual's examples, word for word, but on tiny scans, for two steps, and with RED-CNN as the only built-in method.

A block that begins with a file's name is saved under it. Commands that install, test or document the project are not
run. Writing reports takes most of a tiny run's time, so the built-in ones are written only for blocks that use them.
"""

import ast
import json
import re
import runpy
import shlex
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import foreign
import nibabel
import numpy as np
import pytest
import torch
from phantom_scans import ACR, write_scans
from scans import dicom, low_and_full, mayo_tree, patient_tree, save, save_array

import ldct_bench
from ldct_bench import registry
from ldct_bench.core.spreadsheet import read_toml
from ldct_bench.workflows import evaluate, physics
from ldct_bench.workflows.configs import config

ROOT = Path(__file__).parent.parent
PAGES = {path.relative_to(ROOT).as_posix(): path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
TEXTS = {name: path.read_text(encoding="utf-8") for name, path in PAGES.items()}
WITH_EXAMPLES = [name for name, text in TEXTS.items() if re.search(r"(?m)^```(sh|python|toml|csv)\b", text)]
TINY = {"size_px": 64, "doses": [0.5, 0.25], "train_subjects": 1, "validation_subjects": 1, "test_subjects": 1}
RESOLVE_EVALUATION = evaluate.resolve_evaluation
STACKED, REPORTS, MATCH_RUN, MATCHES = config._stacked, registry.reports, physics.match_run, []


class EmptyReport(ldct_bench.Report):
    def write(self, results, folder):
        (folder / "index.html").touch()


def without_built_in_reports():
    return [EmptyReport, *(kind for kind in REPORTS() if not registry.is_built_in(kind))]


def shrunk(*layers):
    full = STACKED(*layers)
    built_in = {"all", "extended", *(method.name for method in registry.methods() if registry.is_built_in(method))}
    plugins = [name for name in full.methods if name.split(":")[0] not in built_in]
    less = {"methods": (*plugins, "redcnn"), "steps": 2, "preset": "quick", "seeds": 1, "dataset": full.dataset}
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
    patient_tree(folder / "patients", slices=1)
    (folder / "masks/L506").mkdir(parents=True)
    for organ, left_mm in (("liver", 85), ("aorta", 62.5)):
        affine = nibabel.affines.from_matvec(np.diag([-0.75, -0.75, 2]), [left_mm, 70, 0])
        nibabel.Nifti1Image(np.ones((20, 20, 3), np.uint8), affine).to_filename(folder / f"masks/L506/{organ}.nii.gz")
    for number in (1, 2, 3):
        low, full = low_and_full(number)
        for side, name, hu in (("low", "after", low), ("full", "before", full)):
            save_array(folder / f"study/{number}/{name}.npy", hu)
            save(dicom(hu, series=side), folder / f"p0{number}/{side}/1.dcm")
            nibabel.Nifti1Image(hu[..., None], np.eye(4)).to_filename(folder / f"p0{number}/{side}.nii.gz")
        normal = dicom(low_and_full(10 + number)[1], series=str(number), PatientID=f"H-{number}")
        save(normal, folder / f"normal-dose/{number}/1")
    write_scans(folder / "phantom-scans", ACR, doses_mgy=[10], repeats=1)
    torch.manual_seed(0)
    torch.save(foreign.redcnn()[0], folder / "checkpoint.pth")
    noise = torch.nn.Sequential(torch.nn.Conv2d(1, 16, 5), torch.nn.ReLU(), torch.nn.Conv2d(16, 1, 5))
    torch.save(noise.state_dict(prefix="noise."), folder / "net.pth")
    ldct_bench.simulate_files(folder / "normal-dose", folder / "other", [0.25], quiet=True)
    ldct_bench.run("redcnn", data=folder / "scans", steps=2, out=folder / "runs/first", quiet=True)
    ldct_bench.export(folder / "runs/first", "redcnn", folder / "old.safetensors")
    return folder


@pytest.fixture
def in_folder(folder, monkeypatch):
    """Work there, and leave no new file beside the scans, so that two pages may use one name."""
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.syspath_prepend(folder)  # as in a user's script
    before = set(folder.iterdir())
    yield
    for path in set(folder.iterdir()) - before:
        if path.suffix == ".py":
            sys.modules.pop(path.stem, None)
        shutil.rmtree(path) if path.is_dir() else path.unlink()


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
        assert Path(words[0]).name in ("python3", "source", "pip", "tox", "pytest", "mkdocs") or "tools/" in words[1]
        return
    if "--ratings" in words:
        rate_everything()
    outcome = cli(*(["2" if last == "--trials" else word for last, word in pairwise(words)]))
    assert outcome.status == 0, f"{words}: {outcome.err}"


@pytest.mark.slow
@pytest.mark.usefixtures("own_registry", "hub_server", "archive", "in_folder")
@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_every_example_runs(page, monkeypatch, cli):
    monkeypatch.setattr(config, "_stacked", shrunk)
    monkeypatch.setattr(evaluate, "resolve_evaluation", with_tiny_simulation)
    monkeypatch.setattr(physics, "match_run", matched_once)
    if PAGES[page].stem == "long-runs":  # which times its methods in every dry run
        monkeypatch.setattr("ldct_bench.workflows.pipeline.estimate.time_methods", lambda *_: {})
    low_hu, reference_hu = low_and_full(0)
    variables = {"low_hu": low_hu, "reference_hu": reference_hu}
    for language, title, text in re.findall(r'(?ms)^```(\w+)(?: title="(\S+)")?\n(.*?)^```', TEXTS[page]):
        uses_reports = "report/tables" in text or "ldct-bench report" in text
        monkeypatch.setattr(registry, "reports", REPORTS if uses_reports else without_built_in_reports)
        if name := title or ((named := re.match(r"# (\S+\.(?:py|toml))\n", text)) and named[1]):
            Path(name).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(text, variables)
        elif language == "sh":
            for command in re.split(r"\n|&&", text):
                if words := shlex.split(command, comments=True):
                    run_command(words, cli)
        elif language == "toml":
            Path("part.toml").write_text(text, encoding="utf-8")
            assert read_toml(Path("part.toml"))
        else:
            assert language in ("text", "powershell")
    assert not registry.broken
    if PAGES[page].stem == "new-architecture":
        table = Path("first/report/tables/scores-abdomen-dose25.tex").read_text(encoding="utf-8")
        assert re.search(r"RED-CNN\S* & .*\nmine\S* & ", table)
        assert cli("plugin", "new", "mine").status == 2


def test_the_readmes_commands_for_powershell_are_those_for_sh():
    def commands(language, separator):
        blocks = re.findall(rf"(?ms)^```{language}\n(.*?)^```", TEXTS["README.md"].partition("\n## ")[0])
        return [command.strip() for block in blocks for command in re.split(rf"\n|{separator}", block.strip())]

    translated = [c.replace("python3", "py").replace(".venv/bin/", ".\\.venv\\Scripts\\") for c in commands("sh", "&&")]
    assert commands("powershell", ";") == translated


def test_a_guide_opens_with_an_example():
    guides = [name for name in PAGES if name == "README.md" or name.startswith("docs/how-to/")]
    assert [name for name in guides if "```" not in TEXTS[name].partition("\n## ")[0]] == []


def anchors_of(page):
    """As GitHub makes them. The site's are checked by its build."""
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in re.findall(r"(?m)^#+ (.*)", prose)]


def test_links_lead_somewhere():
    for page in [*PAGES.values(), ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors_of(target), (page.name, file, anchor)


def test_the_index_lists_every_page():
    listed = {f"docs/{file}" for file in re.findall(r"\]\(([^)#]+)", TEXTS["docs/index.md"])}
    assert PAGES.keys() - listed == {"README.md", "docs/index.md"}


def source_files():
    return [
        file for package in ("ldct_bench", "methods", "datasets", "reports") for file in ROOT.glob(f"{package}/**/*.py")
    ]


def test_the_pages_that_the_source_names_exist():
    named = {page for file in source_files() for page in re.findall(r"docs/[\w/-]+\.md", file.read_text("utf-8"))}
    assert named and named <= PAGES.keys()


@pytest.mark.slow
def test_every_message_that_troubleshooting_quotes_is_in_the_source():
    literals = []
    for file in source_files():
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        literals += [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    tables = re.findall(r"(?m)^\| The message says .*\n((?:\|.*\n)+)", "".join(TEXTS.values()))
    cells = re.findall(r"(?m)^\| (.*?) \|", "".join(tables))
    parts = [part.strip() for quoted in re.findall(r"`(.*?)`", " ".join(cells)) for part in quoted.split("…")]
    source = "\n".join(literals)
    assert len(cells) > 30
    assert [part for part in parts if part not in source] == []


@pytest.mark.slow
def test_the_generated_pages_are_up_to_date():
    for name, text in runpy.run_path(str(ROOT / "tools/make_reference.py"))["pages"]().items():
        assert TEXTS[f"docs/reference/{name}"] == text, "run `python tools/make_reference.py`"


def test_every_public_name_is_in_the_api_reference():
    headings = re.findall(r"(?m)^### (\w+)", TEXTS["docs/reference/api.md"])
    assert set(ldct_bench.__all__) - set(headings) == {"__version__"}
