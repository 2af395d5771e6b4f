"""What a login and TLS cost a lookup, and what a large upload costs. Each figure is for a whole process.

    python -m benchmarks.auth

Needs nginx.
"""

import json
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import trustme

from benchmarks.harness import ROWCALL, measure, row, words
from benchmarks.jobs import CONFIG, serving

LOOKUPS = 200_000
UPLOAD = 10**9
TOKEN = "t0k3n" * 160
"""As long as a usual JWT."""
GUARDED = CONFIG.replace(
    "PORT;",
    f"""PORT ssl; ssl_certificate FOLDER/server.pem; ssl_certificate_key FOLDER/server.pem;
    location = /token {{ return 200 '{json.dumps({"access_token": TOKEN, "expires_in": 3600})}'; }}""",
).replace("/one {", f'/one {{ if ($http_authorization != "Bearer {TOKEN}") {{ return 401; }}')
PLAIN_UPLOAD = """import http.client, os, sys
connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), blocksize=2**20)
connection.request("PUT", "/", open("large.bin", "rb"), {"Content-Length": os.path.getsize("large.bin")})
connection.getresponse().read()"""

Figures = tuple[str, float, float]


def flow(folder: Path, name: str, step: dict, **keys: str) -> list[object]:
    (folder / f"{name}.yaml").write_text(json.dumps({"steps": [step], "output": f"{name}.csv", **keys}))
    return [ROWCALL, "run", f"{name}.yaml"]


def lookups(folder: Path) -> Figures:
    authority, source = trustme.CA(), words(folder, LOOKUPS)
    (inner := folder / "tls").mkdir()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(inner / "server.pem")
    auth = {"type": "oauth2", "token_url": "token", "client_id": "bench", "client_secret": "bench-secret"}
    with serving(folder) as plain, serving(inner, GUARDED) as guarded:
        step = {"url": "one/${word}", "rows": "items"}
        login = {"base_url": guarded.replace("http", "https"), "auth": auth, "tls": {"ca": "ca.pem"}}
        commands = [
            flow(folder, "guarded", step | login, input=source),
            flow(folder, "plain", step | {"base_url": plain}, input=source),
        ]
        turns = [[measure(command, folder).seconds for command in commands] for _ in range(3)]
    assert (folder / "guarded.csv").read_bytes() == (folder / "plain.csv").read_bytes()
    with_login, without = map(min, zip(*turns, strict=True))
    return f"{LOOKUPS:,} lookups, OAuth 2 over TLS", with_login, without


class Sink(BaseHTTPRequestHandler):
    """Says how many bytes it got."""

    def do_PUT(self) -> None:
        size, got = int(self.headers["Content-Length"]), 0
        while block := self.rfile.read(min(2**20, size - got)):
            got += len(block)
        self.wfile.write(b'HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{"bytes": %d}' % got)


def uploads(folder: Path) -> Iterator[Figures]:
    with (folder / "large.bin").open("wb") as file:
        file.writelines([os.urandom(10**6)] * (UPLOAD // 10**6))
    with HTTPServer(("127.0.0.1", 0), Sink) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        plain = measure([sys.executable, "-c", PLAIN_UPLOAD, server.server_port], folder)
        for kind, body in (("file", "large.bin"), ("multipart", {"part": {"file": "large.bin"}})):
            step = {"method": "PUT", "url": f"http://127.0.0.1:{server.server_port}/", kind: body}
            cost = measure(flow(folder, kind, step), folder)
            assert UPLOAD <= int((folder / f"{kind}.csv").read_text().split()[1]) < UPLOAD + 1000
            yield f"1 GB upload as `{kind}`, in {cost.megabytes:.0f} MB", cost.seconds, plain.seconds
        server.shutdown()


def rows() -> Iterator[Figures]:
    # The token's key must not go to the keyring of whoever runs this.
    os.environ["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"
    with tempfile.TemporaryDirectory() as name:
        yield lookups(Path(name))
        yield from uploads(Path(name))


if __name__ == "__main__":
    for figures in rows():
        row(*figures)
