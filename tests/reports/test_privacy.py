"""The report and `paper`'s files hold no patient's ID, no hash of one, and no path."""

import base64
import json
import re
import shutil
import zlib
from contextlib import suppress

import pytest
from conftest import forgetting_plugins
from scans import dicom, low_and_full, save, save_array

import ldct_bench
from ldct_bench.denoisers.training import loop
from ldct_bench.evaluation.privacy import public_cause
from ldct_bench.store.results import KEY_FILE

PLUGIN = """
from pathlib import Path
import pydicom
from ldct_bench import Denoiser, Settings, register

class TableSettings(Settings):
    table: Path

@register("table")
class Table(Denoiser):
    settings: TableSettings

    def departures(self):
        return [f"Its table is read from {self.settings.table}."]

    def denoise(self, scan):
        return scan.hu + 1

@register("by-id")
class ById(Denoiser):
    def denoise(self, scan):
        return {}[pydicom.dcmread(min(Path(__file__).parent.glob("scans/**/*.dcm"))).PatientID]

@register("by-file")
class ByFile(Denoiser):
    def denoise(self, scan):
        return Path(__file__).with_name("absent").read_bytes()
"""
MODULE = """
from torch import nn

def net(notes):
    return nn.Conv2d(1, 1, 3, padding=1)
"""


def private_run(folder, first_id):
    """Three patients, whose pixels do not depend on their IDs."""
    for patient in range(3):
        patient_id = str(first_id + patient)
        for z in range(2):
            low, full = low_and_full(10 * patient + z)
            for side, hu in {"scans/low": low, "scans/full": full, "vendor": (2 * low + full) / 3}.items():
                tags = {"PatientID": patient_id, "PatientName": f"Quillfeather^{patient_id}"}
                header = dicom(hu, 10 * patient + 3 * z, side + patient_id, SeriesDescription=patient_id, **tags)
                save(header, folder / side / patient_id / f"{patient_id}-{z}.dcm")
    (folder / "mine.py").write_text(PLUGIN)
    (folder / "model.py").write_text(MODULE)
    notes, module = (json.dumps(str(folder / name)) for name in (f"{first_id}.txt", "model.py:net"))
    (folder / "run.toml").write_text(
        'data = "scans"\ndevice = "cpu"\nsteps = 2\nplugins = "mine.py"\noutputs.Vendor = "vendor"\n'
        f'apply_to = "scans/low"\nsettings.table.table = {notes}\n'
        f"[define.ours]\nmodule = {module}\narguments.notes = {notes}\nsettings.residual = true\n"
    )
    return ldct_bench.run("table,by-id,by-file,ours", config=folder / "run.toml", out=folder / "run", quiet=True)


def readable(path):
    """A file's bytes, with its base64 decoded and its streams inflated."""
    content = path.read_bytes()
    parts = [re.sub(rb"[A-Za-z0-9+/]{200,}=*", b"", content)]
    packed = [(stream, 15) for stream in re.findall(rb"stream\n(.*?)endstream", content, re.DOTALL)]
    for text in re.findall(rb"[A-Za-z0-9+/]{200,}=*", content) if path.suffix == ".html" else ():
        parts.append(base64.b64decode(text))
        packed.append((parts[-1], -15))
    for stream, bits in packed:
        with suppress(zlib.error):
            parts.append(zlib.decompress(stream, bits))
    return b"\n".join(parts).decode("latin-1")


@pytest.mark.slow
@pytest.mark.usefixtures("own_registry", "real_figures")
def test_nothing_that_is_passed_on_names_a_patient_or_a_path(tmp_path):
    folder = tmp_path / "Ward-Quillfeather"
    run = private_run(folder, 7304915)
    plugins = [folder / "mine.py", folder / "run.toml"]
    evaluation = ldct_bench.evaluate(
        run, data=folder / "scans", plugins=plugins, unseen_only=True, out=folder / "evaluation", quiet=True
    )
    paper = ldct_bench.paper(run, out=folder / "for-7304917", slices="7304917:1")
    assert {job.method: job.cause for job in run.failed}["by-id"] == "KeyError: '7304915'"
    tex = (run.path / "report/report.tex").read_text()
    assert all(words in tex for words in ("KeyError", "FileNotFoundError", "Vendor", "ours", "Its table is read from"))

    hashes = [run.run.data_fingerprint, *(hashed for fold in run.data.seen for hashed in fold)]
    secrets = ["quillfeather", tmp_path.name, "mine.py", "model.py", *(hashed[-12:] for hashed in hashes)]
    files = [
        path
        for root in (run.path / "report", evaluation.path / "report", paper)
        for path in root.rglob("*")
        if path.is_file()
    ]
    assert {".html", ".tex", ".md", ".csv", ".pdf", ".png", ".bib"} <= {path.suffix for path in files}
    for path in files:
        text = (path.name + readable(path)).lower()
        assert not [secret for secret in secrets if secret.lower() in text], path
        assert not re.search(r"(?<![\d.])730491[567]", text), path


@pytest.mark.slow
def test_other_ids_and_paths_change_no_byte(tmp_path):
    """So no hash of them is there either, of whatever kind. Only the run's key and its timings are made alike."""
    runs = []
    for name, first_id in (("Ward-Quillfeather", 7304915), ("Elsewhere", 1862240)):
        with forgetting_plugins():
            runs.append(private_run(tmp_path / name, first_id).path)
    shutil.copy(runs[0] / KEY_FILE, runs[1])
    for path in runs[1].glob("jobs/*/job.json"):
        costs = json.loads((runs[0] / path.relative_to(runs[1])).read_bytes())["costs"]
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"costs": costs}))
    written = []
    for run in runs:
        ldct_bench.report(run, quiet=True)
        ldct_bench.paper(run, out=run / "report/paper", label="main")
        written.append({path.relative_to(run): path.read_bytes() for path in run.glob("report/**/[!.]*.*")})
    assert len(written[0]) > 30
    assert [name for name, content in written[0].items() if written[1][name] != content] == []


@pytest.mark.slow
def test_an_id_in_a_files_name_does_not_become_a_slices_number(tmp_path):
    for subject, number in enumerate((7304915, 12)):
        for side, hu in zip(("low", "full"), low_and_full(subject), strict=True):
            save_array(tmp_path / f"scans/{side}/patient{subject}/{number}.npy", hu)
    results = ldct_bench.evaluate("gaussian", data=tmp_path / "scans", out=tmp_path / "out", quiet=True)
    assert sorted(set(results.scores.slice)) == [0, 12]


def test_labels_and_stamps_cannot_be_recomputed_without_the_runs_key(run_copy, tmp_path):
    def hashes():
        results = ldct_bench.report(run_copy, quiet=True)
        label = re.search(
            r"\\label\{(.*?)\}", (ldct_bench.paper(run_copy, out=tmp_path / "out") / "table.tex").read_text()
        )
        return {results.tag, label[1], json.loads((run_copy / "stamps/report.json").read_bytes())["made_from"]}

    before = hashes()
    assert hashes() == before
    (run_copy / KEY_FILE).unlink()
    assert not hashes() & before


@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        ("FileNotFoundError: [Errno 2] No such file or directory: 'Jane Doe'", "FileNotFoundError"),
        ("ValueError: cannot read Jane Doe/scan 1", "ValueError"),
        ("KeyError: '7304915'", "KeyError"),
        ("error: Jane Doe", "error"),
        ("FloatingPointError: training diverged on Jane Doe", "FloatingPointError"),
        ("out of memory (MemoryError: Jane Doe)", "out of memory"),
    ],
)
def test_an_exceptions_message_stays_in_the_log(cause, kind):
    assert public_cause(cause) == f"{kind} (the job's log has the message)"


@pytest.mark.parametrize(
    "cause",
    [
        "FloatingPointError: training diverged at step 3: lower learning_rate",
        f"FloatingPointError: {loop._diverged(3)}",
        "denoise returned shape (1, 3) for a scan of (1, 64, 64)",
        "its process was killed by SIGKILL, perhaps for lack of memory",
    ],
)
def test_the_engines_own_causes_are_kept(cause):
    assert public_cause(cause) == cause
