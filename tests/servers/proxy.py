"""A real HTTP proxy on loopback that asks for a password. Debian: tinyproxy-bin."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import free_port, listening, missing_server, wait_until

PASSWORD = "proxy-pass-4711"


class Proxy(NamedTuple):
    port: int
    log: Path

    def url(self, password=PASSWORD):
        return f"http://user:{password}@127.0.0.1:{self.port}"

    def requests(self):
        """The request lines that it got."""
        return [line.partition("): ")[2] for line in self.log.read_text().splitlines() if "Request (" in line]


@pytest.fixture
def proxy(tmp_path_factory):
    if not shutil.which("tinyproxy"):
        missing_server("tinyproxy (Debian: tinyproxy-bin)")
    folder, port = tmp_path_factory.mktemp("proxy"), free_port()
    settings = [f"Port {port}", "Listen 127.0.0.1", f"BasicAuth user {PASSWORD}", "LogLevel Connect"]
    (folder / "config").write_text("\n".join([*settings, f'LogFile "{folder / "log"}"', "Timeout 30", ""]))
    with subprocess.Popen(["tinyproxy", "-d", "-c", folder / "config"], stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: listening(port))
            yield Proxy(port, folder / "log")
        finally:
            server.kill()
