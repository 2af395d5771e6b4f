"""A real OAuth 2 server on loopback. npm: oidc-provider, in a folder that NODE_PATH names."""

import json
import shutil
import subprocess
from pathlib import Path
from urllib.request import HTTPCookieProcessor, HTTPRedirectHandler, ProxyHandler, build_opener

import pytest

from tests.support import missing_server

SCRIPT = Path(__file__).with_suffix(".mjs")
MACHINE_SECRET = "machine secret+/=%"
TOKEN_LIFE = 2


class Provider:
    def __init__(self, url):
        self.url = url

    def counts(self):
        with build_opener(ProxyHandler({})).open(f"{self.url}/counts") as reply:
            return json.load(reply)

    def agree(self, url):
        """Be the browser until the provider sends it elsewhere, and give that address without calling it."""
        provider, ends = self.url, []

        class WithinProvider(HTTPRedirectHandler):
            def http_error_303(self, request, reply, code, message, headers):
                if headers["location"].startswith(("/", f"{provider}/")):
                    return super().http_error_303(request, reply, code, message, headers)
                ends.append(headers["location"])
                return reply

        build_opener(ProxyHandler({}), HTTPCookieProcessor(), WithinProvider()).open(url).close()
        return ends[0]


@pytest.fixture
def oidc():
    probe = ["node", "-e", "require.resolve('oidc-provider')"]
    if not shutil.which("node") or subprocess.run(probe, capture_output=True).returncode:
        missing_server("oidc-provider (npm; set NODE_PATH to its node_modules)")
    command = ["node", SCRIPT, str(TOKEN_LIFE)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield Provider(next(line for line in server.stdout if line.startswith("ready ")).split()[1])
        finally:
            server.terminate()
