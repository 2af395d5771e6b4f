"""The words job from end to end, between the places where users keep their tables."""

import asyncio
import re
import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import rowcall
from rowcall.errors import RunStopped
from tests.servers.api import Answer
from tests.servers.s3 import ACCESS_KEY, SECRET_KEY
from tests.support import ROOT, rowcall_command, start_command, wait_until
from tests.support import write as save

SENSES = {
    "vernier": [("a sliding scale, for fine readings", None)],
    "yak": [("idle talk", 'all that "yak"'), ("to chatter", "they yak on"), ("a shaggy ox", None)],
    "loganberry": [("a dark red fruit", None)],
}
WORDS = ["vernier", "yak", "kkkkk", "loganberry"]
WORDS_CSV = "word\n" + "".join(f"{word}\n" for word in WORDS)
DEFINITIONS = [(word, *sense) for word, senses in SENSES.items() for sense in senses]
DEFINITIONS_CSV = """word,definition,example
vernier,"a sliding scale, for fine readings",
yak,idle talk,"all that ""yak\"""
yak,to chatter,they yak on
yak,a shaggy ox,
loganberry,a dark red fruit,
"""
FLOW = """
connections:
  dictionary:
    base_url: ${env:API}
input: %s
steps:
  - connection: dictionary
    url: dictionary/${word}
    rows: definitions
    columns: [definition, example]
    on_error: keep
output:
  - {%s, where: error IS NULL, columns: [word, definition, example]}
  - {%s, where: error IS NOT NULL, columns: [word]}
"""


@pytest.fixture
def api(serve, monkeypatch):
    def define(seen):
        senses = [(seen.last * 10_000, None)] if seen.last.startswith("long") else SENSES.get(seen.last)
        if not senses:
            return Answer([{"message": "No definition"}], 404)
        return {"word": seen.last, "definitions": [{"definition": d, "example": e} for d, e in senses]}

    api = serve(define)
    monkeypatch.setenv("API", api.url)
    return api


def s3_flow(bucket):
    outputs = (f'path: "{bucket.url}/{name}"' for name in ("definitions.csv", "unknown.csv"))
    return save("flow.yaml", FLOW % (f"{bucket.url}/words.csv", *outputs))


def test_from_and_to_s3(api, bucket):
    bucket.put("words.csv", WORDS_CSV.encode())
    rowcall_command("run", s3_flow(bucket))
    assert bucket.names() == ["definitions.csv", "unknown.csv", "words.csv"]
    assert bucket.get("definitions.csv").decode() == DEFINITIONS_CSV
    assert bucket.get("unknown.csv") == b"word\nkkkkk\n"


class Relay(socketserver.ThreadingTCPServer):
    """Passes traffic on to a server, but holds back what clients send past `room` bytes."""

    daemon_threads = True

    def __init__(self, url, room):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.room = room
        self._port = int(url.rpartition(":")[2])
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, client, address):
        def answer():
            with suppress(OSError):
                while data := server.recv(2**16):
                    client.sendall(data)

        with socket.create_connection(("127.0.0.1", self._port)) as server, suppress(OSError):
            threading.Thread(target=answer, daemon=True).start()
            while data := client.recv(2**16):
                self.room -= len(data)
                if self.room > 0:
                    server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def server_close(self):
        self.shutdown()
        super().server_close()


def test_a_kill_during_the_upload(api, bucket, monkeypatch):
    long = [f"long{number:03}" for number in range(250)]
    bucket.put("words.csv", (WORDS_CSV + "\n".join(long)).encode())
    bucket.put("definitions.csv", b"earlier\n")
    with Relay(bucket.endpoint, room=12 * 2**20) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        with start_command("run", s3_flow(bucket)) as run:
            try:
                wait_until(lambda: relay.room <= 0 or run.poll() is not None)
                assert run.poll() is None, run.stderr.read()
            finally:
                run.kill()
        assert bucket.unfinished_uploads() == 1
        assert bucket.get("definitions.csv") == b"earlier\n"
        relay.room = float("inf")
        rowcall_command("run", "flow.yaml")
    expected = DEFINITIONS_CSV + "".join(f"{word},{word * 10_000},\n" for word in long)
    assert bucket.get("definitions.csv") == expected.encode()
    assert bucket.get("unknown.csv") == b"word\nkkkkk\n"
    assert sorted(seen.last for seen in api.seen) == sorted(WORDS + long)


def database_flow(url, monkeypatch, mode=""):
    monkeypatch.setenv("SHOP_URL", url)
    place = 'database: "${env:SHOP_URL}"'
    outputs = (f"{place}, table: {name}{mode}" for name in ("definitions", "unknown"))
    return save("flow.yaml", FLOW % (f"{{{place}, sql: SELECT word FROM words}}", *outputs))


@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
def test_from_and_to_a_database(api, request, monkeypatch, read, write, kind):
    url = request.getfixturevalue("postgres") if kind == "postgres" else "sqlite:///shop.db"

    def tables():
        return [read(database=url, sql=f"SELECT * FROM {name}").rows() for name in ("definitions", "unknown")]

    write({"word": WORDS}, database=url, table="words")
    rowcall_command("run", database_flow(url, monkeypatch))
    assert tables() == [DEFINITIONS, [("kkkkk",)]]
    assert "Set `mode`" in rowcall_command("run", "flow.yaml", code=2).stderr
    assert len(api.seen) == len(WORDS)
    rowcall_command("run", database_flow(url, monkeypatch, ", mode: append"))
    assert tables() == [DEFINITIONS * 2, [("kkkkk",)] * 2]
    rowcall_command("run", database_flow(url, monkeypatch, ", mode: replace"))
    assert tables() == [DEFINITIONS, [("kkkkk",)]]


def test_a_resume_after_the_commit_appends_no_row_twice(api, read, monkeypatch):
    def publish(draft):
        raise OSError("the disk is gone")

    save("words.csv", WORDS_CSV)
    outputs = [
        'database: "sqlite:///shop.db", table: definitions, mode: append',
        'database: "sqlite:///shop.db", table: unknown, mode: replace',
    ]
    save("flow.yaml", FLOW % ("words.csv", *outputs) + "  - all.csv\n")
    with monkeypatch.context() as patch, pytest.raises(RunStopped, match="the disk is gone"):
        patch.setattr("rowcall.tables.places._LocalDraft.publish", publish)
        rowcall.run("flow.yaml")
    rowcall.run("flow.yaml")
    assert read(database="sqlite:///shop.db", sql="SELECT * FROM definitions").rows() == DEFINITIONS


def test_an_output_that_cannot_be_written_costs_no_call(api, bucket):
    save("words.csv", WORDS_CSV)
    for output in ["absent/a.csv", "s3://absent/a.csv"]:
        done = rowcall_command("lookup", "words.csv", api.url + "/${word}", "-o", output, code=2)
        assert f"cannot write {output}" in done.stderr
    assert api.seen == []


def test_after_a_refused_output_no_call_is_repeated(api, read):
    save("words.csv", "word\nlong\n")
    command = ("lookup", "words.csv", api.url + "/${word}", "--rows", "definitions", "-o")
    assert "a cell holds 32,767" in rowcall_command(*command, "a.xlsx", code=1).stderr
    rowcall_command(*command, "a.parquet")
    assert (read("a.parquet")["definition"].item(), len(api.seen)) == ("long" * 10_000, 1)


def test_an_output_may_be_the_input(api):
    save("words.csv", "\ufeffWord list 2024;\r\n;\r\n Word ;n\r\nloganberry;007\r\n")
    options = ("--rows", "definitions", "--columns", "definition", "-o", "words.csv")
    done = rowcall_command("lookup", "words.csv", api.url + "/${word}", *options)
    assert "taken from row 3" in done.stderr
    assert Path("words.csv").read_text() == "Word,n,definition\nloganberry,007,a dark red fruit\n"


def look_up(frame, api):
    return rowcall.lookup(frame, api.url + "/${word}", rows="definitions", columns=["definition"])


GIVEN = pl.DataFrame({"word": ["yak", None, "vernier"], "n": pl.Series([1, None, 3], dtype=pl.Int8)})
TAKEN = [0, 0, 0, 1, 2]
FOUND = ["idle talk", "to chatter", "a shaggy ox", None, "a sliding scale, for fine readings"]


def test_polars_in_and_out(api):
    expected = GIVEN[TAKEN].with_columns(definition=pl.Series(FOUND))
    assert_frame_equal(look_up(GIVEN, api), expected)
    assert_frame_equal(look_up(GIVEN.lazy(), api), expected.lazy())


def test_pandas_in_and_out(api):
    frame = GIVEN.to_pandas().astype({"word": "category", "n": "Int8"})
    frame.index = pd.date_range("2024-01-01", periods=3, tz="Europe/Oslo", name="day")
    pd.testing.assert_frame_equal(look_up(frame, api), frame.iloc[TAKEN].assign(definition=FOUND))


def test_arrow_in_and_out_inside_an_event_loop(api):
    async def notebook_cell():
        return look_up(GIVEN.to_arrow(), api)

    expected = GIVEN.to_arrow().take(TAKEN).append_column("definition", pa.array(FOUND, pa.large_string()))
    assert asyncio.run(notebook_cell()).equals(expected)


def example(page, holding):
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    (block,) = [block for block in blocks if holding in block]
    return block


def run_example(page, holding):
    rowcall.run(save("flow.yaml", example(page, holding)))


def test_the_example_of_file_settings(read):
    Path("export.txt").write_bytes("a;b\nword;n\ncafé;1\n".encode("cp1252"))
    run_example("inputs.md", "export.txt")
    assert read("words.parquet").rows() == [("café",)]


def test_the_example_of_a_store(bucket, read, monkeypatch):
    bucket.put("in/a.csv", WORDS_CSV.encode())
    for name, value in {"URL": bucket.endpoint, "KEY": ACCESS_KEY, "SECRET": SECRET_KEY}.items():
        monkeypatch.setenv(f"LAKE_{name}", value)
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "other")
        rowcall.run(save("flow.yaml", example("inputs.md", "lake").replace("s3://words", bucket.url)))
    assert read(f"{bucket.url}/out/words.parquet")["word"].to_list() == WORDS


def test_the_examples_of_modes_and_queries(read, monkeypatch):
    save("words.csv", "word\nyak\nemus\n")
    for _ in range(2):
        run_example("outputs.md", "history.csv")
    assert read("history.csv").rows() == [("yak", "3"), ("emus", "4")] * 2
    monkeypatch.setenv("SHOP_URL", "sqlite:///words.db")
    run_example("inputs.md", "SHOP_URL")
    assert read("words.parquet").rows() == [("emus",), ("yak",)]


def test_the_example_of_a_dataframe(api):
    names = {"pandas": pd, "rowcall": rowcall, "api": api.url}
    exec(example("inputs.md", "pandas.DataFrame"), names)
    assert list(names["senses"].columns) == ["word", "definition"]


def test_the_example_of_two_outputs(api, read):
    save("words.csv", WORDS_CSV)
    run_example("outputs.md", "definitions.xlsx")
    assert read("definitions.xlsx").rows() == DEFINITIONS
    assert Path("unknown.csv").read_text() == "unknown word\nkkkkk\n"


def test_the_example_of_where_and_select():
    save("orders.csv", "id,qty,Unit Price,status\n1,9,1,open\n2,30,0.10,held\n3,10,1,paid\n")
    run_example("outputs.md", "orders.csv")
    assert Path("totals.csv").read_text() == "id,qty,Unit Price,status,total\n2,30,0.10,HELD,3.00\n"
    assert Path("ids.csv").read_text() == "id\n2\n"
