"""`share`, as two groups use it: what a bundle gives away, and what its receiver can repeat and join."""

import hashlib
import io
import json
import re
import shlex
import shutil
from types import SimpleNamespace
from zipfile import ZipFile

import nibabel
import numpy as np
import pandas as pd
import pytest
from conftest import forgetting_plugins
from scans import dicom, low_and_full, save, save_array

import ldct_bench
from ldct_bench import Results, UsageError, registry
from ldct_bench.core.files import digest
from ldct_bench.evaluation.summary import Summary
from ldct_bench.reader_study.analysis import unblinded
from ldct_bench.reader_study.ratings import Rated, Rating, store_ratings
from ldct_bench.store.outputs import TOLERANCE
from ldct_bench.store.reader_key import ReaderKey

pytestmark = pytest.mark.slow

IDS = ("7304915", "7304916", "7304917", "7304918")
HEADER = {"ConvolutionKernel": "Qz47f", "SeriesDescription": "Marigold protocol", "StudyDate": "19870316"}
PLUGIN = """
from pathlib import Path
from ldct_bench import Denoiser, Settings, register

class TableSettings(Settings):
    table: Path

@register("table")
class Table(Denoiser):
    settings: TableSettings

    def departures(self):
        return [f"Its table is read from {self.settings.table}, and was made for 7304915."]

    def denoise(self, scan):
        return scan.hu + 1

@register("by-id")
class ById(Denoiser):
    def denoise(self, scan):
        raise KeyError(f"7304916 in {__file__}")
"""


class EmptyReport(ldct_bench.Report):
    def write(self, results, folder):
        (folder / "index.html").touch()


def images(patient, z):
    return low_and_full(10 * patient + z)


@pytest.fixture(scope="module", autouse=True)
def _without_reports():
    """They take most of a tiny run's time, and `test_bundles.py` has a bundle's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "reports", lambda: [EmptyReport])
        yield


@pytest.fixture(scope="module")
def sender(tmp_path_factory):
    """A run on four private patients, of whom two are tested, with names and IDs wherever a user can put one."""
    folder = tmp_path_factory.mktemp("sender") / "Ward-Quillfeather"
    for patient, patient_id in enumerate(IDS):
        for z in range(2):
            for side, hu in zip(("low", "full"), images(patient, z), strict=True):
                tags = {"PatientID": patient_id, "PatientName": f"Quillfeather^{patient_id}", **HEADER}
                header = dicom(hu, -613.25 + 3 * z, side + patient_id, **tags)
                save(header, folder / "scans" / side / patient_id / f"{patient_id}-{z}.dcm")
    (folder / "mine.py").write_text(PLUGIN)
    (folder / "rois.csv").write_text(f"name,row,column,height,width\ncyst of {IDS[0]},20,20,12,12\nliver,34,30,12,12\n")
    (folder / "masks" / IDS[0]).mkdir(parents=True)
    affine = np.diag([-0.75, -0.75, 3, 1])
    affine[:3, 3] = 100, 100, -613.25
    lesion = nibabel.Nifti1Image(np.pad(np.ones((16, 16, 2), np.uint8), [(24, 24), (24, 24), (0, 0)]), affine)
    lesion.to_filename(folder / "masks" / IDS[0] / f"as in {IDS[2]}.nii.gz")
    with forgetting_plugins():
        run = ldct_bench.run(
            "redcnn,table,by-id",
            data=folder / "scans",
            steps=2,
            plugins=folder / "mine.py",
            settings={"table": {"table": str(folder / f"{IDS[1]}.txt")}},
            dataset={"dose": 0.25},
            test_subjects=IDS[:2],
            rois=folder / "rois.csv",
            masks=folder / "masks",
            cnr=[f"cyst of {IDS[0]}", "liver"],
            protocols="lung",
            metrics="rmse",
            apply_to=folder / "scans/low" / IDS[3],
            out=folder / "run",
            quiet=True,
        )
    ldct_bench.readers(run, methods="redcnn", cases=1)
    codes = list((key := run.folder.read(ReaderKey)).images)
    key.images[codes[0]].pixels = "of an image that the run no longer has"
    run.folder.write(key)
    rating = Rating(3, "2019-11-23T08:00:00.000Z", reader_codes=frozenset({"browser-code"}))
    store_ratings(
        run.folder,
        {Rated("Dr Thistlewood", code, "noise"): rating._replace(grade=1 + n % 5) for n, code in enumerate(codes)},
    )
    plain = ldct_bench.share(run, folder.parent / "plain.zip", quiet=True)
    with_weights = ldct_bench.share(run, folder.parent / "weights.zip", weights=True, quiet=True)
    return SimpleNamespace(folder=folder, run=run, codes=codes, plain=plain, with_weights=with_weights)


def receivers_scans(folder, changed=None):
    """The same pixels as arrays that state no dose, with other names, and with subjects and slices in reverse."""
    for patient, name in enumerate("zyxw"):
        for z in range(2):
            low, full = images(patient, z)
            low[30, 30] += (patient, z) == changed
            for side, hu in {"low": low, "full": full}.items():
                save_array(folder / side / f"case-{name}" / f"{1 - z}.npy", hu)
    return folder


def members(file):
    """Every member's name and unpacked bytes, also of members that are zip files themselves."""
    with ZipFile(file) as archive:
        for name in archive.namelist():
            yield name, (content := archive.read(name))
            if content.startswith(b"PK"):
                yield from members(io.BytesIO(content))


def test_it_holds_no_name_id_path_header_text_or_hash_of_one(sender):
    run, folder = sender.run, sender.folder
    paths = [str(path) for path in (folder, folder / "scans", folder / "run", folder / "mine.py", folder / "scans/low")]
    texts = [*IDS, *(f"Quillfeather^{patient_id}" for patient_id in IDS), *paths, "Dr Thistlewood", *HEADER.values()]
    secrets = {*texts, "quillfeather", "thistlewood", folder.parent.name, "mine.py", "rois.csv", ".dcm", "613.25"}
    secrets |= {"2019-11", "browser-code", *sender.codes, (run.path / ".key").read_text()}
    for text in texts:
        secrets |= {hashlib.new(kind, text.encode()).hexdigest()[:12] for kind in ("md5", "sha1", "sha256")}
        secrets |= {digest(*kind, text)[:12] for kind in ((), ["name"], ["header"], ["stated"], ["data set"])}
    of_pixels = {hashes[start : start + 16] for hashes in run.data.pair_hashes for start in (0, 16)}
    of_names = {hashed for hashed in run.data.seen[0] if len(hashed.split(":")) == 1} - of_pixels
    assert len(of_names) > 4
    secrets |= {*of_names, run.run.data_fingerprint[:16], *(job.source_hash for job in run.jobs)}

    def found_in(contents):
        everything = b"\n".join(name.encode() + b"\n" + content for name, content in contents).lower()
        return {secret for secret in secrets if secret.lower().encode() in everything}

    in_the_run = found_in((file.name, file.read_bytes()) for file in run.path.rglob("*.*") if file.is_file())
    assert in_the_run >= {IDS[0], "quillfeather", "thistlewood", "Qz47f", "613.25", "mine.py", *of_names}
    assert found_in(members(sender.plain)) == found_in(members(sender.with_weights)) == set()
    assert {name.rpartition(".")[2] for name, _ in members(sender.plain)} == {"key", "json", "csv"}
    assert sum(name.endswith(".safetensors") for name, _ in members(sender.with_weights)) == 4


def test_it_has_the_runs_numbers_and_says_that_it_has_no_pictures(sender):
    shared = Results(sender.plain)
    pd.testing.assert_frame_equal(shared.table(), sender.run.table(), check_exact=True)
    regions = {f"cyst of {IDS[0]}": "cyst of subject-01", f"as in {IDS[2]}": "as in subject-03"}
    assert shared.scoring.masks == ["as in subject-03"]
    for name in ("scores", "protocol_scores", "shifts", "measures", "costs", "applied_scores"):
        theirs = getattr(sender.run, name).replace(regions)
        pd.testing.assert_frame_equal(getattr(shared, name), theirs, check_exact=True)
    assert [job.cause for job in shared.failed] == ["KeyError (the job's log has the message)"]
    assert "the scans without a reference" in shared.absent_pictures
    assert shared.absent_pictures in " ".join(repr(shared).split())
    with pytest.raises(UsageError, match=r"plain\.zip holds no pixels"):
        shared.image("redcnn", "subject-01", 0)


def test_its_grades_are_the_runs_and_an_outdated_one_stays_outdated(sender):
    theirs, shared = (unblinded(Summary(Results(run))) for run in (sender.run, sender.plain))
    grades = [
        sorted(ratings.rows[["method", "is_repeat", "grade"]].to_numpy().tolist()) for ratings in (theirs, shared)
    ]
    assert grades[0] == grades[1]
    assert (len(shared.rows), shared.outdated, set(shared.rows["reader"])) == (len(sender.codes) - 1, 1, {"Reader 1"})


def test_it_gives_the_manuscript_that_its_run_gives(sender, tmp_path):
    options = {"metrics": "psnr,rmse,parameters", "label": "main", "figure": False}
    folders = [
        ldct_bench.paper(run, out=tmp_path / str(n), **options) for n, run in enumerate((sender.run, sender.plain))
    ]
    for name in ("table.tex", "table.csv", "methods.tex", "references.bib"):
        assert (folders[1] / name).read_bytes() == (folders[0] / name).read_bytes(), name


def test_a_receiver_with_the_same_scans_gets_the_same_numbers(sender, tmp_path, become_receiver, cli):
    become_receiver()
    file = shutil.copy(sender.with_weights, tmp_path / "their results.zip")
    command = json.loads(dict(members(file))["bundle.json"])["command"]
    assert command == "ldct-bench evaluate FILE.zip --data SCANS --dose 0.25 --plugin PLUGIN.py --masks MASKS"
    arguments = [file, "--data", receivers_scans(tmp_path / "archive"), "--out", tmp_path / "again"]
    assert "holds table, which is a plugin" in cli("evaluate", *arguments).err

    done = cli("evaluate", *arguments, "--methods", "redcnn")
    assert done.status == 0
    assert "the scores within masks are not repeated" in done.err
    assert "The same slices as the bundle, pixel for pixel: 4 test pairs." in done.out
    assert "The same scores on each slice: gaussian, input, redcnn.\nNot compared: table." in done.out
    again, shared = Results(tmp_path / "again"), Results(file)
    assert {again.data.index.entries[n].subject for n in again.data.tested} == {"subject-03", "subject-04"}
    for name in ("scores", "measures"):
        now, then = (
            getattr(results, name).query("method == 'redcnn' and region != 'as in subject-03'")
            for results in (again, shared)
        )
        columns = ["region", "protocol", "metric", "value"]
        now, then = (table[columns].sort_values(columns, ignore_index=True) for table in (now, then))
        if name == "measures":  # which depends on the order of the slices
            now, then = (
                table[~table["metric"].str.contains("flicker")].reset_index(drop=True) for table in (now, then)
            )
        pd.testing.assert_frame_equal(now, then, atol=2 * TOLERANCE, rtol=0)  # each run's rounding of outputs


def test_a_receiver_is_told_which_slice_differs(sender, tmp_path, become_receiver):
    become_receiver()
    scans = receivers_scans(tmp_path / "archive", changed=(1, 0))
    options = {"data": scans, "methods": "redcnn", "out": tmp_path / "again", "quiet": True}
    with pytest.raises(UsageError, match=r"3 of the 4 test pairs of .*, and another low dose for subject-02:0: give"):
        ldct_bench.evaluate(sender.with_weights, **options)
    (scans / "full/case-z/0.npy").unlink()
    with pytest.raises(UsageError, match="neither image of subject-01:1; another low dose for subject-02:0"):
        ldct_bench.evaluate(sender.with_weights, **options)
    assert not (tmp_path / "again").exists()


def test_two_groups_bundles_join_although_their_names_differ_and_collide(sender, tmp_path, become_receiver, cli):
    become_receiver()
    scans, settings = receivers_scans(tmp_path / "archive"), {"gaussian": {"sigma_px": 0.6}}
    options = {"data": scans, "settings": settings, "out": tmp_path / "theirs", "quiet": True}
    theirs = ldct_bench.evaluate(sender.plain, "redcnn=gaussian", **options)
    assert (theirs.agreement.holds, theirs.agreement.same_methods) == (True, ["input"])
    second = ldct_bench.share(theirs, tmp_path / "second.zip", quiet=True)

    done = cli("paper", sender.plain, second, "--methods", "1/redcnn,2/redcnn", "--out", tmp_path / "paper")
    assert done.status == 0
    assert "no figure" in done.out + done.err
    assert not list((tmp_path / "paper").glob("figure.*"))
    table = pd.read_csv(tmp_path / "paper/table.csv", encoding="utf-8-sig")
    psnr = table[next(column for column in table if column.startswith("PSNR"))].tolist()
    expected = [results.table().set_index("method")["psnr"] for results in (sender.run, theirs)]
    assert psnr == pytest.approx([expected[0]["input"], expected[0]["redcnn"], expected[1]["redcnn"]], abs=1e-9)

    checked = cli("share", theirs.path, sender.plain, "--check")
    assert checked.status == 1
    assert re.search(r"OTHER SCORES: redcnn, by up to [\d.]+ dB in PSNR, on subject-01:0, subject-01:1", checked.out)

    low = theirs.folder.input(theirs.data.tested[0])
    np.save(low, np.load(low) + 1)
    other = ldct_bench.share(theirs, tmp_path / "other.zip", quiet=True)
    with pytest.raises(UsageError, match=r"3 are the same\. The second has another low dose for subject-02:1\."):
        ldct_bench.paper(sender.plain, other, out=tmp_path / "refused")
    assert ldct_bench.check_bundle(other, sender.plain).other_slices == "another low dose for subject-02:1"


def test_a_run_whose_pixels_were_deleted_opens_joins_and_is_shared(sender, tmp_path):
    run = shutil.copytree(sender.run.path, tmp_path / "run")
    for file in run.rglob("*.np[yz]"):
        file.unlink()
    results = ldct_bench.report(run, baseline="gaussian", quiet=True)
    assert results.absent_pictures.startswith("This run's pixels have been deleted")
    pd.testing.assert_frame_equal(results.scores, sender.run.scores)
    assert (ldct_bench.paper(run, sender.plain, out=tmp_path / "paper") / "table.tex").exists()
    assert ldct_bench.check_bundle(sender.run, ldct_bench.share(run, tmp_path / "late.zip", quiet=True)).holds
    with pytest.raises(UsageError, match="holds no pixels, which --protocol needs"):
        ldct_bench.report(run, protocols="brain")


def test_each_fold_repeats_its_own_test_subjects_on_the_scans_that_it_simulates(tmp_path, become_receiver, cli):
    dataset = {"size_px": 64, "doses": [0.25], "train_subjects": 2, "validation_subjects": 1, "test_subjects": 1}
    options = {"folds": 2, "train_pairs": 1, "validation_pairs": 1, "dataset": dataset, "quiet": True}
    run = ldct_bench.run("gaussian", out=tmp_path / "run", **options)
    said = cli("share", run.path, tmp_path / "a b.zip", "--weights").err
    assert shlex.split(said.partition("To repeat it: ")[2]) == [
        "ldct-bench",
        "evaluate",
        "a b.zip",
        "--data",
        "simulated",
    ]
    become_receiver()
    again = ldct_bench.evaluate(tmp_path / "a b.zip", data="simulated", out=tmp_path / "again", quiet=True)
    assert (again.agreement.holds, again.agreement.same_methods) == (True, ["gaussian", "input"])
    tested = [
        [results.data.tested_by(job) for job in results.jobs if job.key == "gaussian"] for results in (run, again)
    ]
    assert tested[0] == tested[1]


def test_it_overwrites_nothing_and_shares_no_bundle(sender, tmp_path):
    for run, file, message in [
        (sender.run, sender.plain, "nothing is overwritten"),
        (sender.run, tmp_path / "results", r"does not end in \.zip"),
        (sender.plain, tmp_path / "again.zip", "is a bundle already"),
    ]:
        with pytest.raises(UsageError, match=message):
            ldct_bench.share(run, file)
    assert not list(tmp_path.iterdir())
