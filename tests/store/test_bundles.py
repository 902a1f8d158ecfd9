"""The bundle as a stored format, and as a file from somebody else."""

import dataclasses
import io
import json
import re
import shutil
import stat
import struct
import tempfile
import typing
from pathlib import Path
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np
import pandas as pd
import pytest
from pages import offline_context
from playwright.sync_api import expect
from pydantic import BaseModel

import ldct_bench
from ldct_bench import Results, UsageError
from ldct_bench.data.io.slices import ImageRef
from ldct_bench.evaluation.agreement import repeat_command
from ldct_bench.store import bundle, folder
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.physics import PhysicsRecord
from ldct_bench.store.records import Costs, JobRecord, ScoringRecord
from ldct_bench.store.redaction import Redactor
from ldct_bench.store.shared_fields import FIELDS, TABLES
from ldct_bench.store.tables import read_table, write_table

STORED = Path(__file__).parent.parent / "stored"
BUNDLE = STORED / "bundle-1.zip"
PSNR_THEN = {"gaussian": 41.2855, "input": 41.2252, "redcnn": 41.2251}
with ZipFile(BUNDLE) as stored_bundle:
    MEMBERS = stored_bundle.namelist()
JOB = "jobs/redcnn.fold0.seed0/job.json"


def record_types(annotation, known):
    """Add to `known` every record that an annotation leads to."""
    if not (
        isinstance(annotation, type) and (dataclasses.is_dataclass(annotation) or issubclass(annotation, BaseModel))
    ):
        for inner in typing.get_args(annotation):
            record_types(inner, known)
    elif annotation not in known:
        if dataclasses.is_dataclass(annotation):
            known[annotation] = {field.name: field.type for field in dataclasses.fields(annotation)}
        else:
            known[annotation] = {name: field.annotation for name, field in annotation.model_fields.items()}
        for inner in known[annotation].values():
            record_types(inner, known)


def test_every_field_of_every_record_is_classed():
    """If this fails, decide in `store.shared_fields` whether a bundle may hold the new field."""
    known = {}
    for kind in (*folder._FILES, JobRecord):
        record_types(kind, known)
    del known[ImageRef]  # none is shared
    assert {kind: set(rules) for kind, rules in FIELDS.items()} == {kind: set(names) for kind, names in known.items()}
    assert set(Costs.model_fields) <= set(TABLES["costs.csv"])


def test_every_table_and_column_of_a_run_is_classed(simulated_run):
    for name in json.loads((simulated_run.path / "stamps/tables.json").read_bytes())["files"]:
        assert tuple(read_table(simulated_run.path / name).columns) == TABLES[name]


def test_names_and_paths_are_replaced_alike_wherever_they_stand():
    redact = Redactor({"Smith": "subject-01", "7304915": "subject-02", "1": "subject-03"}, ["/ward/a.pt", "/ward/b.pt"])
    assert redact("smith's liver_7304915, 1 of 73049151") == "subject-01's liver_subject-02, 1 of 73049151"
    assert redact("Read from /ward/a.pt and C:\\ward\\c.pt.\x1b") == "Read from (a path) and (a path). "
    assert [redact(f"net:start-_ward_{name}_pt") for name in "ab"] == ["net:start-path1", "net:start-path2"]


@pytest.mark.parametrize("name", ["1", "2", "3", "3-evaluation", "4", "4-evaluation"])
def test_a_run_of_every_format_can_be_shared(name, tmp_path):
    shutil.unpack_archive(STORED / f"format-{name}.zip", tmp_path / "run")
    run = Results(tmp_path / "run")
    shared = Results(ldct_bench.share(run, tmp_path / "run.zip", weights=True, quiet=True))
    pd.testing.assert_frame_equal(shared.scores, run.scores, check_exact=True)
    assert shared.test_hashes == run.test_hashes
    assert list(shared.by_dataset) == list(run.by_dataset)


def test_an_id_that_an_earlier_version_took_for_a_slices_number_is_not_shared(tmp_path):
    shutil.unpack_archive(STORED / "format-2.zip", run := tmp_path / "run")
    (run / "data.json").write_text((run / "data.json").read_text().replace('"slice":0', '"slice":7304915'))
    (reference,) = run.glob("images/reference-*")
    reference.rename(reference.with_name(reference.name.replace("-0.npy", "-7304915.npy")))
    for name in ("scores.csv", "protocols.csv", "shifts.csv"):
        write_table(run / name, read_table(run / name).assign(slice=7304915))
    shared = Results(ldct_bench.share(run, tmp_path / "run.zip", quiet=True))
    assert set(shared.scores["slice"]) == {entry.slice for entry in shared.data.index.entries} == {0}


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A folder with the stored bundle, on which `report` has been run."""
    path = tmp_path_factory.mktemp("bundle")
    ldct_bench.report(shutil.copy(BUNDLE, path), quiet=True)
    return path


@pytest.mark.slow
def test_the_stored_bundle_opens_whole(reported):
    file = reported / BUNDLE.name
    results = Results(file)
    assert results.table().set_index("method")["psnr"].to_dict() == pytest.approx(PSNR_THEN, abs=1e-4)
    for name in ("protocol_scores", "shifts", "measures", "radiomic_features", "costs", "applied_scores"):
        assert len(getattr(results, name)), name
    assert {"cho_dprime", "contrast_recovery"} <= set(results.physics["measure"])

    page = (reported / "bundle-1-unpacked/report/index.html").read_text(encoding="utf-8")
    for section in ("scores", "beyond", "regions", "statistics", "physics", "readers", "applied", "costs", "methods"):
        assert f' id="{section}"' in page
    assert all(words in page for words in ("Reader 2", "so these pictures are absent", "table-physics-recovery"))
    assert ldct_bench.check_bundle(reported / "bundle-1-unpacked", file).holds
    assert {path.name for path in reported.iterdir()} == {"bundle-1.zip", "bundle-1-unpacked"}
    low_hu = np.zeros((32, 32))
    model = ldct_bench.load(reported / "bundle-1-unpacked", "redcnn")  # which repeats its probe
    assert model.denoise(ldct_bench.Scan(low_hu, dose=0.25)).shape == (1, 32, 32)


def test_its_page_lists_every_slice_without_a_viewer(reported, browser):
    with offline_context(browser) as context:
        (page := context.new_page()).goto(f"{(reported / 'bundle-1-unpacked/report/index.html').as_uri()}#failures")
        expect(page.locator("#per-slice tbody tr")).to_have_count(3)
        expect(page.locator("#images")).to_contain_text("This is a bundle, which holds no pixels")
        expect(page.locator("#viewer")).to_have_count(0)


def repacked(tmp_path, more=(), without=(), **options):
    """The stored bundle with more members, or without some."""
    with ZipFile(BUNDLE) as stored, ZipFile(file := tmp_path / "sent.zip", "w", ZIP_DEFLATED) as archive:
        for name in (name for name in stored.namelist() if name not in (*without, *dict(more))):
            archive.writestr(name, stored.read(name))
        for member, content in dict(more).items():
            archive.writestr(member, content, **options)
    return file


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where bundles are unpacked, deep enough that `..` stays within the test's folder."""
    (path := tmp_path / "a/b/c").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(path))
    return path


def link(name):
    member = ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    "member",
    [
        *("../out.txt", "jobs/../../out.fold0.seed0/job.json", "..\\out.fold0.seed0", "C:out", "mine.py"),
        *(
            "jobs/a.fold0.seed0/log.txt",
            "report/.written",
            "stamps/report.json",
            "superseded/..",
            link("superseded/a.fold0.seed0"),
        ),
    ],
)
def test_a_member_that_no_bundle_has_is_refused_before_anything_is_written(member, tmp_path, scratch):
    file = repacked(tmp_path, {member: "../x"})
    for opens in (Results, ldct_bench.report):
        with pytest.raises(UsageError, match=r"sent\.zip is damaged, .* which is a link or no file of a bundle"):
            opens(file)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [file]


def test_absurd_sizes_and_counts_are_refused_unread(tmp_path, scratch, monkeypatch):
    with pytest.raises(UsageError, match=r"would unpack from .* bytes, which no bundle does"):
        Results(repacked(tmp_path, {"data.json": bytes(20 * 2**20)}, without=MEMBERS))
    with pytest.raises(UsageError, match="another method than deflate"):
        Results(repacked(tmp_path, {"data.json": "{}"}, compress_type=ZIP_BZIP2))
    monkeypatch.setattr(bundle, "MOST_FILES", 10)
    with pytest.raises(UsageError, match="files, and a bundle has 10 at most"):
        Results(BUNDLE)
    assert not [path for path in scratch.rglob("*") if path.is_file()]


def test_a_member_that_is_larger_than_it_states_is_read_no_further(tmp_path):
    content = bytearray(repacked(tmp_path, {"applied.csv": bytes(2**20)}).read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + 24, 100)
    (tmp_path / "sent.zip").write_bytes(content)
    with pytest.raises(UsageError, match=r"is damaged, .*CRC"):
        bundle.opened(tmp_path / "sent.zip", tmp_path)
    assert sum(file.stat().st_size for file in tmp_path.rglob("applied.csv")) <= 100


def test_arrays_that_are_absurd_or_pickled_are_refused(tmp_path):
    member, *others = (name for name in MEMBERS if name.endswith(".npz"))
    for arrays, message in [
        ({"nps": np.zeros(20 * 2**20, np.uint8)}, "would unpack from"),
        ({"nps": np.array([print], object)}, "is damaged"),
        ({"lesions": np.zeros(1)}, "holds 'lesions'"),
    ]:
        np.savez_compressed(content := io.BytesIO(), rows="[]", **arrays)
        with pytest.raises(UsageError, match=message):
            Results(repacked(tmp_path, {member: content.getvalue()}, without=others))


def test_a_damaged_or_newer_bundle_gets_one_clear_line(tmp_path, cli):
    (tmp_path / "cut.zip").write_bytes(BUNDLE.read_bytes()[:-100])
    newer = {"bundle.json": '{"bundle_version": 2}', "something-new.csv": ""}
    for file, message in [
        (lambda: tmp_path / "cut.zip", r"cut\.zip is damaged, .*: ask for it again"),
        (lambda: repacked(tmp_path, newer), "format 2, newer than 1: upgrade ldct-bench"),
        (lambda: STORED / "format-4.zip", r"is no bundle, since it lacks bundle\.json"),
        (lambda: repacked(tmp_path, without=[JOB]), r"is damaged, .*\(scores\.csv is out of date"),
        (lambda: repacked(tmp_path, without=["costs.csv"]), r"is damaged, .*\(costs\.csv is missing"),
        (lambda: repacked(tmp_path, {"data.json": "[" * 10**5}), "is damaged"),
        (lambda: repacked(tmp_path, {"bundle.json": '{"bundle_version": Infinity}'}), "is damaged"),
    ]:
        outcome = cli("paper", file(), "--out", tmp_path / "paper")
        assert (outcome.status, outcome.err.count("\n")) == (2, 1)
        assert re.search(message, outcome.err)


def forged(tmp_path, *edits):
    """The stored bundle with texts replaced in the members that match a pattern, and with stamps that fit."""
    shutil.unpack_archive(BUNDLE, unpacked := tmp_path / "forged")
    for pattern, old, new in edits:
        files = [file for file in unpacked.glob(pattern) if old in file.read_text(encoding="utf-8")]
        assert files
        for file in files:
            file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))
    run, scoring = RunFolder(unpacked), RunFolder(unpacked).read(ScoringRecord)
    jobs = [folder.JobFolder(file.parent).read() for file in sorted(unpacked.glob("jobs/*/job.json"))]
    tables = [file for name in TABLES.keys() - {"physics.csv"} if (file := unpacked / name).exists()]
    run.tables_of(jobs, "tables", scoring.asked(*scoring.metrics)).stamp(tables)
    run.tables_of(jobs, "physics", run.read(PhysicsRecord).measured).stamp([unpacked / "physics.csv"])
    bundle.pack(unpacked, tmp_path / "sent.zip")
    return tmp_path / "sent.zip"


@pytest.mark.parametrize(
    ("member", "old", "new", "message"),
    [
        (JOB, '"variant": ""', '"variant": "/../../x"', "holds the job"),
        (JOB, "chen2017redcnn", "x}\\\\input{secret", "is no citation's key"),
        (JOB, "10.1109/TMI", "^^5cinput", "is no citation's key or DOI"),
        (JOB, '"RED-CNN"', '"\\u001b[2J"', "control character"),
        ("run.json", '"plugins": []', '"plugins": ["mine.py"]', "settings that are never shared"),
        ("run.json", '"plugins": []', '"plugins": [], "define": {"a": {"module": "os:x"}}', "never shared"),
        ("run.json", '"train_subjects": 2', '"train_subjects": 2000000', "more scans than it lists"),
        ("data.json", '"protocol":"abdomen"', '"protocol":"../x"', "is no protocol"),
        ("data.json", '"path":""', '"path":"secret.npy"', "a slice names a file"),
        ("data.json", '"test":[0,', '"test":[999,', "a pair that is not there"),
        ("scoring.json", '"rmse":', '"../x":', "impossible name"),
        ("scoring.json", '"decimals":', '"decimals":99999999', "decimals"),
        ("scoring.json", '"height":', '"height":99999', "lies in no test slice"),
        ("scores.csv", ",lung,", ",../x,", "unknown protocol"),
        ("scores.csv", ",S01,", ",S99,", "rows of no test slice"),
        ("measures.csv", ",0.25,", ",text,", "has text as dose"),
        ("ratings.csv", "Reader 1", "Somebody", "an impossible reader"),
        ("costs.csv", ",float32,", ",=1+1,", "a spreadsheet's formula"),
    ],
)
def test_what_could_lead_out_of_a_text_is_refused(member, old, new, message, tmp_path):
    for path in (forged(tmp_path, (member, old, new)), tmp_path / "forged"):
        with pytest.raises(UsageError, match=message):
            Results(path)


@pytest.mark.slow
def test_its_words_stay_text_and_nothing_that_it_names_is_loaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("PLUGIN.py", "mine.py"):
        Path(name).write_text("open('ran', 'w')")
    words = json.dumps("=1+1 </script><b id=x> \\input{secret} $(ran)")[1:-1]
    study = {"title": "A study", "run": {"plugins": ["mine.py"], "define": {"a": {"module": "mine.py:a"}}}}
    file = forged(
        tmp_path,
        ("run.json", '"plugins": []', '"plugins": ["PLUGIN.py"]'),
        ("scoring.json", '"study":null', f'"study":{json.dumps(study)}'),
        ("bundle.json", "ldct-bench evaluate", "touch ran;"),
        *(("**/*.json", f'"{key}":{gap}"', f'"{key}":{gap}"{words}') for key in ("title",) for gap in ("", " ")),
        *((JOB, f'"{key}": "', f'"{key}": "{words}') for key in ("provenance", "version", "authors", "venue")),
        ("run.json", '"system": "', f'"system": "{words}'),
        ("scoring.json", '"region_rule":"', f'"region_rule":"{words}'),
    )
    outputs = [ldct_bench.report(file, quiet=True).folder.report, ldct_bench.paper(file, out="paper")]
    texts = {path: path.read_text("utf-8") for out in outputs for path in out.rglob("*") if path.suffix[1:] in SUFFIXES}
    assert sum("secret" in text for text in texts.values()) > 10
    for path, text in texts.items():
        assert not re.search(SUFFIXES[path.suffix[1:]], text), path
        assert "touch ran" not in text
    assert not Path("ran").exists()


SUFFIXES = {"html": "<b id=x>", "tex": r"\\input\{secret", "bib": r"\\input\{secret", "csv": r'(?m)(^|,)"?=1\+1'}
"""By a file's suffix, what it holds if a text was not escaped."""


def test_the_command_that_repeats_it_quotes_every_name(tmp_path, monkeypatch):
    monkeypatch.setattr("ldct_bench.core.system.IS_WINDOWS", False)
    shutil.unpack_archive(STORED / "format-4-evaluation.zip", tmp_path / "run")
    results = Results(ldct_bench.share(tmp_path / "run", tmp_path / "run.zip", quiet=True))
    results.data.datasets[0].name = "$(a); b"
    command = "ldct-bench evaluate './-x y.zip' YOUR_RUN '--data=$(a); b=simulated' --data=b=simulated"
    assert repeat_command(results, "-x y.zip") == command


def test_unpacking_replaces_an_earlier_bundle_and_nothing_else(tmp_path):
    unpacked = bundle.unpacked_beside(repacked(tmp_path))
    (unpacked / "notes.txt").write_text("mine")
    assert bundle.unpacked_beside(repacked(tmp_path, without=["ratings.csv"])) == unpacked
    assert [(unpacked / name).exists() for name in ("notes.txt", "ratings.csv", "scores.csv")] == [True, False, True]
    (unpacked / "bundle.json").unlink()
    with pytest.raises(UsageError, match="exists and is no unpacked bundle"):
        bundle.unpacked_beside(tmp_path / "sent.zip")
