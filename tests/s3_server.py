"""moto's S3 server on loopback, holding generated series in place of the Imaging Data Commons' bucket.

The catalogue is the real one, cut to a few patients of three slices. `Archive.fault` spoils answers on their way out.
"""

import csv
import io
import logging
import os
import threading
import uuid
from contextlib import contextmanager
from dataclasses import astuple, fields, replace

import pytest
from scans import dicom, low_and_full

from ldct_bench.data.open_data.catalogue import OPEN_SETS, TCIA, Series

PATIENTS = ("L131", "L187", "L221", "L006", "C121")
SLICES = 3


def dicom_files(series, shape=(64, 64)):
    """Return a series' objects by key. As in the real bucket, their names are UUIDs, which tell no order."""
    objects = {}
    for number in range(series.files):
        low, full = low_and_full(1000 * int(series.patient[1:]) + number, shape)
        tags = {"PatientID": series.patient, "SeriesDescription": f"{series.scan.title()} Dose Images"}
        header = dicom(low if series.scan == "low" else full, 2.0 * number, SeriesInstanceUID=series.series_uid, **tags)
        header.save_as(content := io.BytesIO(), enforce_file_format=True)
        objects[f"{series.uuid}/{uuid.uuid5(uuid.UUID(series.uuid), str(number))}.dcm"] = content.getvalue()
    return objects


def sets_with(catalogue):
    return {
        name: replace(entry, collection=replace(entry.collection, catalogue=catalogue))
        for name, entry in OPEN_SETS.items()
    }


def use_catalogue(catalogue):
    """For a command's own process."""
    OPEN_SETS.update(sets_with(catalogue))


class Archive:
    """`requests` are the paths and queries asked for. `fault(request, response)` may change a response, or stall it."""

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app

        self._s3, self.requests, self.fault = create_backend_app("s3"), [], None
        self.series = [replace(series, files=SLICES) for series in TCIA.series() if series.patient in PATIENTS]
        self.objects = {}

    def __call__(self, environ, start_response):
        from werkzeug import Request, Response

        request, response = Request(environ), Response.from_app(self._s3, environ, buffered=True)
        self.requests.append(request)
        if fault := self.fault:
            fault(request, response)
        return response(environ, start_response)

    @contextmanager
    def serving(self):
        import boto3
        from botocore.config import Config
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server("127.0.0.1", 0, self, threaded=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.url = f"http://127.0.0.1:{server.port}"
        config = Config(region_name="us-east-1", defaults_mode="legacy", proxies={})
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        self.owner = boto3.client("s3", endpoint_url=self.url, config=config, **keys)
        self.owner.create_bucket(Bucket="idc-open-data", ACL="public-read")
        try:
            yield self
        finally:
            server.shutdown()

    def put(self, objects):
        self.objects |= objects
        for key, content in objects.items():
            self.owner.put_object(Bucket="idc-open-data", Key=key, Body=content, ACL="public-read")

    def write_catalogue(self, series):
        with self.catalogue.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([[field.name for field in fields(Series)], *map(astuple, series)])

    @property
    def fetched(self):
        """The keys of the objects that were asked for."""
        paths = (request.path for request in self.requests if request.method == "GET")
        return [path.removeprefix("/idc-open-data/") for path in paths if path.endswith(".dcm")]


@pytest.fixture(scope="session")
def _filled_archive():
    with Archive().serving() as archive:
        for series in archive.series:
            archive.put(dicom_files(series))
        yield archive


@pytest.fixture
def archive(_filled_archive, tmp_path, monkeypatch):
    """Point downloads at the server, with an empty cache and no pause between attempts."""
    archive = _filled_archive
    archive.requests, archive.fault, archive.catalogue = [], None, tmp_path / "catalogue.csv"
    archive.write_catalogue(archive.series)
    for name, entry in sets_with(archive.catalogue).items():
        monkeypatch.setitem(OPEN_SETS, name, entry)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("LDCT_BENCH_DATA_URL", archive.url)
    monkeypatch.setenv("LDCT_BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("ldct_bench.data.open_data.bucket.PAUSES_S", (0, 0))
    return archive
