import os
import threading
from pathlib import Path
from urllib.parse import parse_qsl

import polars as pl
from click.testing import CliRunner
from werkzeug.http import parse_options_header
from werkzeug.sansio.multipart import Data, Epilogue, Field, File, MultipartDecoder

from rowcall.cli import commands
from rowcall.flow.yaml import dump
from tests.servers.api import Answer
from tests.support import write


def cli(*args, code=0, stdin=None):
    """The command in this process, which is much quicker than starting it. `code=None` takes any status."""
    done = CliRunner().invoke(commands, list(map(str, args)), input=stdin, catch_exceptions=False)
    assert code in (done.exit_code, None), done.output
    return done


def ids(count):
    return pl.DataFrame({"id": list(map(str, range(count)))})


def write_flow(connection, rows=3, name="flow.yaml", **step):
    """A lookup of `items/${id}` into a CSV file with the flow's name."""
    ids(rows).write_csv("ids.csv")
    steps = [{"connection": "api", "url": "items/${id}", **step}]
    output = name.replace(".yaml", ".csv")
    return write(
        name, dump({"connections": {"api": connection}, "input": "ids.csv", "steps": steps, "output": output})
    )


def all_files():
    """Of the working folder and the per-user folder."""
    paths = [path for folder in (Path.cwd(), Path(os.environ["ROWCALL_HOME"])) for path in folder.rglob("*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def files_with(text):
    return [path.name for path, data in all_files().items() if text.encode() in data]


def form(seen):
    return dict(parse_qsl(seen.body.decode(), keep_blank_values=True))


def parts(seen):
    """The name, file name, content type and content of each part of a multipart body."""
    decoder = MultipartDecoder(parse_options_header(seen.headers["content-type"])[1]["boundary"].encode())
    decoder.receive_data(seen.body)
    decoder.receive_data(None)
    found = []
    while not isinstance(event := decoder.next_event(), Epilogue):
        if isinstance(event, Field | File):
            found.append(
                [event.name, getattr(event, "filename", None), event.headers.get("content-type"), b""]
            )
        elif isinstance(event, Data):
            found[-1][3] += event.data
    return list(map(tuple, found))


class Issuer:
    """An API whose /token gives numbered tokens. Only the latest is good, for `uses` calls."""

    def __init__(self, uses=10**9, refusal=None, **fields):
        self.issued = self.used = 0
        self._uses = uses
        self._refusal = refusal or Answer({"message": "expired"}, 401)
        self._fields = fields
        self._lock = threading.Lock()

    def __call__(self, seen):
        with self._lock:
            if seen.path == "/token":
                self.issued, self.used = self.issued + 1, 0
                return {"access_token": f"issued-token-{self.issued}", **self._fields}
            if (
                seen.headers.get("authorization") != f"Bearer issued-token-{self.issued}"
                or self.used >= self._uses
            ):
                return self._refusal
            self.used += 1
        return {"item": seen.last}


def oauth(url, **keys):
    return {
        "type": "oauth2",
        "token_url": f"{url}/token",
        "client_id": "app",
        "client_secret": "app-secret",
        **keys,
    }
