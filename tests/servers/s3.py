"""A real S3 server on loopback, started by ../shared/servers/s3.sh. Debian: radosgw ceph-mon ceph-osd."""

import os
import random
import secrets
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress

import pycurl
import pytest
from obstore.store import S3Store

from tests.support import SHARED, missing_server

SCRIPT = SHARED / "servers" / "s3.sh"
ACCESS_KEY, SECRET_KEY = "testkey", "testsecret12345"


def _free_ports(count):
    # Below the range from which the system hands out ports.
    for first in random.SystemRandom().sample(range(20_000, 30_000, count), 50):
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return first
    raise OSError(f"found no {count} free ports in a row")


@pytest.fixture(scope="session")
def s3_server():
    """The server's URL."""
    if not (SCRIPT.exists() and all(map(shutil.which, ["radosgw", "ceph-mon", "ceph-osd"]))):
        missing_server("the S3 server (../shared/servers/s3.sh, and Debian's radosgw ceph-mon ceph-osd)")
    port = _free_ports(21)
    with subprocess.Popen(["bash", SCRIPT, str(port)], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline() == "ready\n"
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.fixture
def no_cloud(monkeypatch, tmp_path):
    """No credentials of whoever runs the tests, and no look-up at a cloud's metadata address."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for name in ("AWS_METADATA_ENDPOINT", "AWS_ENDPOINT_URL", "AZURE_MSI_ENDPOINT"):
            monkeypatch.setenv(name, f"http://{address}")
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
            monkeypatch.setenv(name, address)
        yield


class Bucket:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.name = f"test-{secrets.token_hex(4)}"
        self.url = f"s3://{self.name}"
        self.request("PUT")
        self._store = S3Store(self.name, client_options={"allow_http": True})

    def request(self, method, query=""):
        curl = pycurl.Curl()
        curl.setopt(pycurl.URL, f"{self.endpoint}/{self.name}{query}")
        curl.setopt(pycurl.CUSTOMREQUEST, method)
        curl.setopt(pycurl.AWS_SIGV4, "aws:amz:us-east-1:s3")
        curl.setopt(pycurl.USERPWD, f"{ACCESS_KEY}:{SECRET_KEY}")
        curl.setopt(pycurl.PROXY, "")
        curl.setopt(pycurl.FAILONERROR, True)
        return curl.perform_rs()

    def put(self, key, data):
        self._store.put(key, data)

    def get(self, key):
        return bytes(self._store.get(key).bytes())

    def names(self):
        return sorted(found["path"] for found in self._store.list().collect())

    def unfinished_uploads(self):
        return self.request("GET", "?uploads=").count("<Upload>")


@pytest.fixture
def bucket(s3_server, no_cloud, monkeypatch):
    """An empty bucket, with the usual environment variables set to reach it."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    return Bucket(s3_server)
