"""`download` and `--data NAME`, against an S3 server on loopback."""

import errno
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from processes import started
from s3_server import SLICES, dicom_files, use_catalogue

import ldct_bench
from ldct_bench import Results, UsageError
from ldct_bench.data.identity import Evidence, identify
from ldct_bench.data.index import ROLES
from ldct_bench.data.open_data.catalogue import chosen_series
from ldct_bench.data.peer_split import ROLE_OF

SAMPLE_SPLIT = [["L131"], ["L187"], ["L221"]]


def contents(folder):
    """Return the files of every series that has appeared."""
    return sorted(path.read_bytes() for path in folder.glob("[!.]*/*/*/*"))


def served(archive, *patients):
    folders = tuple(series.uuid for series in archive.series if series.patient in patients)
    return sorted(content for key, content in archive.objects.items() if key.startswith(folders))


def only_series(archive, **changes):
    """Make the catalogue one series of L221, in a folder of the bucket that nothing else uses."""
    series = next(series for series in archive.series if series.patient == "L221")
    archive.write_catalogue([series := replace(series, uuid=str(uuid.uuid4()), **changes)])
    return series


@pytest.fixture
def out(tmp_path):
    return tmp_path / "scans"


@pytest.fixture
def get_l221(cli, archive, out):
    return partial(cli, "download", "tcia", "--patients", "l221", "--out", out)


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def test_the_catalogue_has_what_the_help_says_and_the_sample_is_the_smallest_of_each_part(cli):
    everything, text = chosen_series("tcia"), " ".join(cli("download", "--help").out.replace("│", "").split())
    assert (len(everything), sum(series.files for series in everything)) == (200, 2 * 25_472)
    assert all(series.split == ROLE_OF[series.patient] for series in everything)
    abdomens = sorted(chosen_series("tcia-abdomen"), key=lambda series: series.size_mb)
    smallest = [[next(series.patient for series in abdomens if series.split == role)] for role in ROLES]
    assert [sorted({s.patient for s in chosen_series("tcia-sample", [role])}) for role in ROLES] == smallest
    assert f"tcia-sample ({sum(series.size_mb for series in chosen_series('tcia-sample')):.0f} MB)" in text
    for name in ("tcia-abdomen", "tcia-chest", "tcia"):
        assert f"{sum(series.size_mb for series in chosen_series(name)) / 1000:.1f} GB)" in text


def test_the_client_is_imported_only_when_a_download_starts():
    code = "import sys, ldct_bench; ldct_bench.download; sys.exit('botocore' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_download_states_its_terms_follows_pages_and_keeps_the_split(archive, out, cli, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    outcome = cli("download", "tcia-sample", "--out", out)
    assert (outcome.status, contents(out)) == (0, served(archive, "L131", "L187", "L221"))
    for statement in ("3 patients", "338 MB", "B free)", "CC BY 4.0", "McCollough", "doi:10.7937/9NPB-2637"):
        assert statement in outcome.err
    assert sum("continuation-token" in request.args for request in archive.requests) == 6
    described = json.loads(cli("data", out, "--json").out)
    assert [described["split"][0][role]["subjects"] for role in ROLES] == SAMPLE_SPLIT
    assert (described["pairs"], described["passed_over"]) == (9, {})


def test_requests_are_unsigned_and_no_metadata_service_or_aws_profile_is_asked(archive, get_l221, monkeypatch):
    addresses, connect = set(), socket.socket.connect

    def connect_to_the_server_alone(connection, address):
        addresses.add("http://{}:{}".format(*address))
        assert addresses == {archive.url}
        connect(connection, address)

    monkeypatch.setattr(socket.socket, "connect", connect_to_the_server_alone)
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", archive.url)
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{archive.url}/credentials")
    monkeypatch.setenv("AWS_DEFAULTS_MODE", "auto")  # which would ask for the machine's region
    monkeypatch.setenv("AWS_PROFILE", "gone")
    assert (get_l221().status, addresses) == (0, {archive.url})
    assert all(request.path.startswith("/idc-open-data") for request in archive.requests)
    assert not any("Authorization" in request.headers for request in archive.requests)


def test_the_files_of_a_series_are_fetched_at_once(archive, get_l221):
    together = threading.Barrier(SLICES, timeout=20)
    archive.fault = lambda request, _: request.path.endswith(".dcm") and together.wait()
    assert (get_l221().status, together.broken) == (0, False)


def drop(response):
    response.response = [response.get_data()[:100]]  # the header still promises all of it


def damage(response):
    response.set_data(response.get_data()[:-1] + b"?")


def lengthen(response):
    response.set_data(response.get_data() + b"more")


def overload(response):
    response.status_code = 503
    response.set_data(b"")


@pytest.mark.parametrize("spoil", [drop, damage, lengthen, overload])
def test_a_spoilt_answer_is_asked_for_again(archive, get_l221, out, spoil):
    def the_first_time(request, response):
        if [earlier.url for earlier in archive.requests].count(request.url) == 1:
            spoil(response)

    archive.fault = the_first_time
    assert (get_l221().status, contents(out)) == (0, served(archive, "L221"))
    assert len(archive.fetched) == 2 * 2 * SLICES


def test_a_series_with_a_damaged_object_does_not_appear_and_the_rest_of_it_is_kept(archive, get_l221, out):
    key = max(dicom_files(only := next(series for series in archive.series if series.patient == "L221")))
    archive.fault = lambda request, response: request.path.endswith(key) and damage(response)
    outcome = get_l221()
    assert (outcome.status, f"{key} arrived damaged" in outcome.err, contents(out)) == (2, True, [])
    kept = sorted((out / ".downloading" / only.uuid).glob("*.dcm"))
    kept[0].write_bytes(bytes(kept[0].stat().st_size))
    archive.fault, archive.requests = None, []
    assert (get_l221().status, contents(out)) == (0, served(archive, "L221"))
    assert len(archive.fetched) == 2 + SLICES


def test_an_object_that_was_uploaded_in_parts_is_checked_by_its_etag_although_that_is_no_md5(archive, get_l221, out):
    ((key, content),) = dicom_files(only_series(archive, files=1)).items()
    where = {"Bucket": "idc-open-data", "Key": key}
    where["UploadId"] = archive.owner.create_multipart_upload(**where, ACL="public-read")["UploadId"]
    part = {"PartNumber": 1, "ETag": archive.owner.upload_part(**where, PartNumber=1, Body=content)["ETag"]}
    archive.owner.complete_multipart_upload(**where, MultipartUpload={"Parts": [part]})
    archive.fault = lambda _, response: response.headers.set("ETag", '"another-1"')
    assert "arrived damaged" in get_l221().err
    archive.fault = None
    assert (get_l221().status, contents(out)) == (0, [content])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"files": 0}, "lists 0 files of L221"),
        ({"files": 2}, "lists 2 files of L221"),
        ({"series_uid": "1.2.3"}, "does not have the UID of L221"),
    ],
)
def test_a_revised_series_is_refused(archive, get_l221, out, changes, cause):
    archive.put(dicom_files(replace(only_series(archive), **changes)))
    outcome = get_l221()
    assert (outcome.status, cause in outcome.err, "upgrade ldct-bench" in outcome.err) == (2, True, True)
    assert contents(out) == []


def test_no_key_leads_outside_the_folder(archive, get_l221, out, tmp_path):
    series = only_series(archive)
    names = ("../../../escaped.dcm", "..\\..\\..\\escaped.dcm", "deeper/escaped.dcm")
    objects = dict(zip((f"{series.uuid}/{name}" for name in names), dicom_files(series).values(), strict=True))
    archive.put(objects | {f"{series.uuid}/notes.txt": b"no scan"})
    assert (get_l221().status, contents(out)) == (0, sorted(objects.values()))
    assert {path.parent for path in tmp_path.rglob("*.dcm")} == {out / series.folder}


def test_offline_a_finished_download_is_used_and_a_missing_one_says_what_to_do(archive, cli, closed_port, monkeypatch):
    folder = ldct_bench.download("tcia-sample", quiet=True)
    monkeypatch.setenv("LDCT_BENCH_DATA_URL", closed_port)
    assert ldct_bench.download("tcia-sample", quiet=True) == folder
    assert ldct_bench.describe("tcia-sample", quiet=True)["pairs"] == 9
    outcome = cli("download", "tcia-chest")
    assert (outcome.status, "go online, or set HTTPS_PROXY" in outcome.err) == (2, True)
    monkeypatch.setenv("LDCT_BENCH_DATA_URL", "127.0.0.1")
    assert "write an address like" in cli("download", "tcia-chest").err


def test_a_proxy_is_used_and_a_dead_one_or_a_login_page_is_named(archive, get_l221, closed_port, monkeypatch):
    for page in (b"<html><body>Log in</body></html>", b"<p>Log in<br>"):
        archive.fault = lambda _, response, page=page: response.set_data(page)
        assert "a proxy or a login page may be in the way" in get_l221().err
    archive.fault = None
    monkeypatch.delenv("no_proxy")
    monkeypatch.setenv("http_proxy", closed_port.replace("//", "//me:secret@"))
    outcome = get_l221()
    assert (outcome.status, "check the proxy that HTTPS_PROXY" in outcome.err, "secret" in outcome.err) == (
        2,
        True,
        False,
    )
    monkeypatch.setenv("http_proxy", archive.url)  # the server also answers as a proxy for the closed port
    monkeypatch.setenv("LDCT_BENCH_DATA_URL", closed_port)
    assert get_l221().status == 0


def test_a_disk_that_is_too_small_is_refused_and_one_that_fills_loses_nothing(archive, get_l221, out, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=50e6))
        outcome = get_l221()
    assert ("needs 104 MB" in outcome.err, "50 MB free: make room" in outcome.err, archive.requests) == (True, True, [])
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        outcome = get_l221()
    assert (outcome.status, "make room, and the same command resumes" in outcome.err, contents(out)) == (1, True, [])
    assert (get_l221().status, contents(out)) == (0, served(archive, "L221"))


def test_over_a_gigabyte_needs_consent(archive, cli, monkeypatch):
    only_series(archive, size_mb=1001)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e12))
    assert "add --yes" in cli("download", "tcia").err
    assert "first run `ldct-bench download tcia`" in cli("data", "tcia").err
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})
    for answer in ("n\n", "\n", ""):
        monkeypatch.setattr(sys, "stdin", terminal(answer))
        assert "Download 1.0 GB? [y/N] error: nothing was downloaded" in cli("download", "tcia").err
    assert archive.requests == []
    assert "lists 0 files" in cli("download", "tcia", "--yes").err
    monkeypatch.setattr(sys, "stdin", terminal("Y\n"))
    assert "lists 0 files" in cli("download", "tcia").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["download", "tcia-smaple"], "did you mean 'tcia-sample'"),
        (["data", "tcia-smaple"], "or write --data tcia-sample"),
        (["data", "unmounted/tcia"], "does not exist"),
        (["download", "tcia", "--split", "tests"], "did you mean 'test'"),
        (["download", "tcia", "--patients", "N090"], "controlled access"),
        (["download", "tcia", "--split", "test", "--patients", "L131"], "unknown patient of tcia --split test"),
        (["download", "tcia", "--out", __file__], "is a file"),
    ],
)
def test_bad_names_start_no_download(archive, cli, arguments, message):
    outcome = cli(*arguments)
    assert (outcome.status, message in outcome.err, archive.requests) == (2, True, [])


def test_what_lies_in_a_series_place_is_never_overwritten(archive, get_l221, out):
    get_l221()
    (out / "test/L221/low/0001.dcm").unlink()
    before, outcome = contents(out), get_l221()
    assert (outcome.status, "move or delete that folder" in outcome.err, contents(out)) == (2, True, before)


def test_the_sets_share_their_series_and_each_reads_only_its_own(archive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ldct_bench.download("tcia", split="test", quiet=True)
    assert ldct_bench.describe("tcia-sample", quiet=True)["subjects"] == ["L131", "L187", "L221"]
    assert len(archive.fetched) == len(set(archive.fetched)) == 5 * 2 * SLICES
    shutil.copytree("cache/data/tcia/test/C121", "tcia-sample")
    assert ldct_bench.describe("tcia-sample", quiet=True)["subjects"] == ["C121"]  # a folder of that name comes first


def test_two_downloads_at_once_fetch_each_file_once(archive, out, capsys):
    messages = []

    def until_one_waits(*_):
        deadline = time.monotonic() + 20
        while "takes turns" not in "".join(messages) and time.monotonic() < deadline:
            messages.append(capsys.readouterr().err)
            time.sleep(0.01)

    archive.fault = until_one_waits
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: ldct_bench.download("tcia", out, patients="L221"), range(2))) == [out, out]
    assert (contents(out), len(archive.fetched)) == (served(archive, "L221"), 2 * SLICES)
    assert "takes turns" in "".join(messages)


@pytest.mark.slow
def test_a_killed_download_resumes(archive, get_l221, out):
    first, second = (series for series in archive.series if series.patient == "L221")
    key, is_killed, draft = max(dicom_files(second)), threading.Event(), out / ".downloading" / second.uuid
    archive.fault = lambda request, _: request.path.endswith(key) and is_killed.wait(60)
    arguments = ("download", "tcia", "--patients", "L221", "--out", out)
    with started(*arguments, prepare=partial(use_catalogue, archive.catalogue)) as process:
        while len(list(draft.glob("[!.]*.dcm"))) < SLICES - 1:
            assert process.returncode is None, process.errors()
            time.sleep(0.01)
        os.kill(process.pid, signal.SIGKILL)
        process.wait(30)
    is_killed.set()
    assert ((out / first.folder).exists(), (out / second.folder).exists()) == (True, False)
    (draft / f".{process.pid}-0003.dcm").write_bytes(b"what a kill leaves of a file")
    archive.fault, archive.requests = None, []
    assert (get_l221().status, archive.fetched, contents(out)) == (0, [key], served(archive, "L221"))


def test_an_interrupt_does_not_wait_for_further_attempts(archive, get_l221, monkeypatch):
    key = max(dicom_files(next(series for series in archive.series if series.patient == "L221")))

    def interrupt(_display, _phase, done, _total):
        if done == SLICES - 1:
            raise KeyboardInterrupt

    archive.fault = lambda request, response: request.path.endswith(key) and overload(response)
    monkeypatch.setattr("ldct_bench.data.open_data.bucket.PAUSES_S", (20,))
    monkeypatch.setattr("ldct_bench.core.progress.Display.step", interrupt)
    assert get_l221().status == 130
    assert archive.fetched.count(key) <= 1


def test_a_uuid_in_a_files_name_is_no_patient():
    path = Path("tcia/L221/617474ff-c121-4312-859c-32fee25ce57e.dcm")
    assert "C121" not in identify(Evidence(("L221",), path, "L221")).hashes.values()


@pytest.mark.slow
@pytest.mark.usefixtures("hub_server")
def test_published_weights_are_compared_on_the_samples_unseen_patient(archive, cli, tmp_path, monkeypatch):
    pytest.importorskip("bm3d")
    monkeypatch.chdir(tmp_path)
    outcome = cli("evaluate", "hub:redcnn", "hub:wgan-vgg", "bm3d", "--data", "tcia-sample")
    assert (outcome.status, "CC BY 4.0" in outcome.err) == (0, True), outcome.err
    assert contents(tmp_path / "cache/data/tcia") == served(archive, "L221")
    results = Results(next(Path("runs").iterdir()))
    assert set(results.scores.method) == {"input", "gaussian", "hub:redcnn", "hub:wganvgg", "bm3d"}
    assert (set(results.scores.subject), set(results.scores.dataset)) == ({"L221"}, {"tcia-sample"})
    assert r"\cite{mccollough2020tcia} is licensed under CC BY 4.0" in (results.path / "report/methods.tex").read_text()
    entry = (results.path / "report/references.bib").read_text().partition("@misc{mccollough2020tcia")[2]
    assert "doi = {10.7937/9NPB-2637},\n  note = {The data is licensed under CC BY 4.0" in entry
    with pytest.raises(UsageError, match="has seen L131"):
        ldct_bench.evaluate("hub:redcnn", data="tcia-sample", test_subjects="L131", quiet=True)


@pytest.mark.slow
def test_a_run_on_the_sample_keeps_the_split_and_its_manuscript_has_the_licence(archive, tmp_path, capsys):
    results = ldct_bench.run("input", data="tcia-sample", out=tmp_path / "run", quiet=True)
    assert [results.run.split[0][role]["subjects"] for role in ROLES] == SAMPLE_SPLIT
    assert (results.run.settings["data"], capsys.readouterr().err) == ("tcia-sample", "")
    ldct_bench.paper(results, out=tmp_path / "paper")
    assert all("CC BY 4.0" in (tmp_path / "paper" / name).read_text() for name in ("methods.tex", "references.bib"))
