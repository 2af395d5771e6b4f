"""`rowcall demo`: the words job, against a small dictionary API on this machine."""

import json
import tempfile
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import click

from rowcall.cli.show import print_table, say
from rowcall.engine.options import Options
from rowcall.engine.run import open_run
from rowcall.engine.summary import summary
from rowcall.flow.load import load

SENSES: dict[str, list[tuple[str, str | None]]] = {
    "vernier": [("a small sliding scale for reading fractions of a division", None)],
    "yak": [
        ("a long-haired ox of the Himalayas", None),
        ("idle, lengthy talk", "we had a good yak"),
        ("to talk on and on about little", "they yakked all evening"),
    ],
    "loganberry": [("a dark red berry, a cross of raspberry and blackberry", None)],
}
WORDS = "word\nvernier\nyak\nloganberry\nkkkkk\n"
FLOW = """\
input: words.csv
steps:
  - name: senses
    url: {url}/dictionary/${{word}}
    rows: definitions
    columns: [definition, example]
    on_error: keep
output: definitions.csv
"""


class _Dictionary(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        word = unquote(self.path.rpartition("/")[2])
        senses = [
            {"definition": definition, "example": example} for definition, example in SENSES.get(word, [])
        ]
        body = json.dumps(
            {"word": word, "definitions": senses} if senses else {"message": "No such word"}
        ).encode()
        self.send_response(200 if senses else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def dictionary_api() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Dictionary) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@click.command()
def demo() -> None:
    """Look up four words in a small local API, and print the flow and the table. It leaves no files."""
    with dictionary_api() as url, tempfile.TemporaryDirectory() as folder, chdir(folder):
        flow = FLOW.format(url=url)
        Path("words.csv").write_text(WORDS, encoding="utf-8")
        click.echo(
            f"# words.csv\n{WORDS}\n# flow.yaml\n{flow}\n# rowcall run flow.yaml gives definitions.csv"
        )
        # The API is on this machine, where no proxy can reach it.
        with open_run(
            load("flow.yaml", text=flow.replace("    rows:", "    proxy: none\n    rows:")), Options()
        ) as run:
            run.compute()
            run.publish()
            run.finish()
            print_table(run.table().collect())
        say("\n" + "\n".join(summary(run.report)))
