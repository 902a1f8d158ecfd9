"""The Imaging Data Commons' public S3 bucket. Only a download that starts imports this file, and so the client."""

import hashlib
import os
import re
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

import boto3
import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError
from urllib3.exceptions import HTTPError

from ldct_bench.core.errors import UsageError

T = TypeVar("T")

ENDPOINT, NAME = "https://s3.amazonaws.com", "idc-open-data"
CONNECTIONS = 16
PAUSES_S = (1.0, 2.0, 4.0, 8.0)
"""Before each further attempt. The client's own retries would not cover a connection that drops within a file."""

_NO_AWS_SETTINGS = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
}
"""The user's own AWS account has no bearing on a public bucket, and a broken profile must not stop a download."""


class DamagedError(Exception):
    """What arrived is not what the listing describes."""


@dataclass(frozen=True)
class ListedObject:
    key: str
    size_bytes: int
    etag: str

    @property
    def has_checksum(self) -> bool:
        """Tell whether the ETag is its MD5. That of an object which was uploaded in parts is not."""
        return bool(re.fullmatch(r'"?[0-9a-f]{32}"?', self.etag))

    def matches(self, content: bytes) -> bool:
        md5 = hashlib.md5(content, usedforsecurity=False).hexdigest()
        return len(content) == self.size_bytes and (not self.has_checksum or md5 == self.etag.strip('"'))


def _advice(error: Exception) -> str:
    if isinstance(error, exceptions.ProxyConnectionError):
        return "check the proxy that HTTPS_PROXY or HTTP_PROXY names, and its user name and password"
    if isinstance(error, exceptions.SSLError):
        return "if your network inspects HTTPS, set AWS_CA_BUNDLE to the file of its certificates"
    if isinstance(error, DamagedError):
        return "try again later, or name another server in LDCT_BENCH_DATA_URL"
    if isinstance(error, exceptions.ClientError | ResponseParserError):
        return "a proxy or a login page may be in the way. If not, check LDCT_BENCH_DATA_URL, or try again later"
    return (
        "go online, or set HTTPS_PROXY if your network needs a proxy. Or run `ldct-bench download` with --out on "
        "another machine, and give a copy of that folder as --data"
    )


class Bucket:
    """Lists and reads objects without an account. `LDCT_BENCH_DATA_URL` names another server that has the bucket."""

    def __init__(self) -> None:
        self.endpoint = os.environ.get("LDCT_BENCH_DATA_URL") or ENDPOINT
        self._given_up = threading.Event()
        # Unsigned, and with region and mode stated, the client asks no cloud's metadata service for anything.
        config = Config(
            signature_version=UNSIGNED,
            region_name="us-east-1",
            defaults_mode="legacy",
            s3={"addressing_style": "path"},
            use_dualstack_endpoint=False,
            use_fips_endpoint=False,
            retries={"total_max_attempts": 1},
            response_checksum_validation="when_required",  # `read` checks the listing's ETag instead
            max_pool_connections=CONNECTIONS,
            connect_timeout=10,
            read_timeout=30,
        )
        session = boto3.Session(botocore_session=botocore.session.Session(_NO_AWS_SETTINGS))
        try:
            self._client = session.client("s3", endpoint_url=self.endpoint, config=config)
        except ValueError:
            raise UsageError(f"LDCT_BENCH_DATA_URL is {self.endpoint!r}: write an address like {ENDPOINT}") from None

    def give_up(self) -> None:
        """Let no thread try again, so that an interrupt need not wait for a dead network."""
        self._given_up.set()

    def close(self) -> None:
        self._client.close()

    def _with_retries(self, request: Callable[[], T]) -> T:
        pauses_s = list(PAUSES_S)
        while True:
            try:
                return request()
            except (
                exceptions.BotoCoreError,
                exceptions.ClientError,
                ResponseParserError,
                HTTPError,
                DamagedError,
            ) as error:
                if not pauses_s or self._given_up.wait(pauses_s.pop(0)):
                    cause = " ".join(str(error).split())[:160]
                    raise UsageError(
                        f"cannot download from {self.endpoint} ({cause}): {_advice(error)}. What has arrived is kept, "
                        "and the same command resumes"
                    ) from error

    def listing(self, folder: str) -> list[ListedObject]:
        """Return the objects under a folder of the bucket, in the order of their keys."""

        def request() -> list[ListedObject]:
            pages = list(self._client.get_paginator("list_objects_v2").paginate(Bucket=NAME, Prefix=f"{folder}/"))
            if any(page.get("Name") != NAME for page in pages):  # a login page would pass for an empty listing
                raise ResponseParserError("the answer is no listing of the bucket")
            rows = (row for page in pages for row in page.get("Contents", ()))
            return [ListedObject(row["Key"], row["Size"], row["ETag"]) for row in rows]

        return self._with_retries(request)

    def read(self, listed: ListedObject) -> bytes:
        """Return an object's content, checked against the listing."""

        def request() -> bytes:
            answer = self._client.get_object(Bucket=NAME, Key=listed.key)
            with closing(answer["Body"]) as body:
                content: bytes = body.read() if answer.get("ContentLength", 0) <= listed.size_bytes else b""
            if not listed.matches(content) or not (listed.has_checksum or answer.get("ETag") == listed.etag):
                raise DamagedError(f"{listed.key} arrived damaged: its size or ETag is not the listed one")
            return content

        return self._with_retries(request)
