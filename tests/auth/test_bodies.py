"""Each kind of body and upload, as a server reads it."""

import base64
import hashlib
import json
import os
import random
from datetime import date
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest

import rowcall
from rowcall.errors import UsageError
from rowcall.flow.yaml import dump
from tests.auth.support import Issuer, cli, oauth, parts
from tests.servers.api import Answer
from tests.support import read_csv, write

HARD = ["a b+c", "R&D=<1>", "50%", "é😀", "00123", "say \"hi\"\r\nand 'bye'", "${cell}", "back\\slash", "]]>"]
BYTES = random.Random(5).randbytes(300_000)


def _cells(*values):
    return pl.DataFrame({"cell": values})


def _ok(seen):
    return {"ok": True}


def _decoded(text):
    """httpbin gives bytes that are no text as a data URL."""
    return base64.b64decode(text.partition("base64,")[2])


@pytest.fixture
def scans():
    Path("scans/inner").mkdir(parents=True)
    Path("scans/a.png").write_bytes(BYTES)
    write("scans/inner/é b.txt", "inner")
    write("scans/empty", "")


@pytest.mark.parametrize(
    ("body", "kind", "read"),
    [
        ({"json": {"in": ["${cell}"]}}, "application/json", lambda got: got["json"]["in"][0]),
        ({"json": '{"in": ${cell}}'}, "application/json", lambda got: got["json"]["in"]),
        ({"json": {"jsonata": '{"in": cell}'}}, "application/json", lambda got: got["json"]["in"]),
        ({"form": {"in": "${cell}"}}, "application/x-www-form-urlencoded", lambda got: got["form"]["in"]),
        ({"multipart": {"in": "${cell}"}}, "multipart/form-data; boundary=", lambda got: got["form"]["in"]),
        ({"xml": "<a>${cell}</a>"}, "text/xml", lambda got: ElementTree.fromstring(got["data"]).text),
        ({"xml": "<a b='${cell}'/>"}, "text/xml", lambda got: ElementTree.fromstring(got["data"]).get("b")),
        ({"text": "${cell}"}, "text/plain", lambda got: got["data"]),
    ],
)
def test_httpbin_reads_back_each_cell_of_each_body(httpbin, body, kind, read):
    table = rowcall.lookup(_cells(*HARD), f"{httpbin}/post", columns={"got": {"reply": "body"}}, **body)
    replies = list(map(json.loads, table["got"]))
    assert list(map(read, replies)) == HARD
    assert all(got["headers"]["Content-Type"].startswith(kind) for got in replies)


def test_httpbin_reads_back_files(httpbin, scans):
    def sent(**body):
        table = rowcall.lookup(
            _cells("a.png"), f"{httpbin}/anything", columns={"got": {"reply": "body"}}, **body
        )
        return json.loads(table["got"][0])

    raw = sent(method="PUT", file="scans/${cell}", headers={"content-type": "image/png", "Content-Length": 3})
    assert _decoded(raw["data"]) == BYTES
    assert (raw["headers"]["Content-Type"], raw["headers"]["Content-Length"]) == ("image/png", "300000")
    fields = {
        "one": {"file": "scans/${cell}"},
        "two": {"file": f"{httpbin}/base64/cmVtb3Rl"},
        "tag": ["a", 2],
    }
    got = sent(multipart=fields)
    assert (_decoded(got["files"]["one"]), got["files"]["two"]) == (BYTES, "remote")
    assert got["form"] == {"tag": ["a", "2"]}


def test_the_names_and_types_of_parts(serve, scans):
    api, odd = serve(_ok), 'a"b\\c é.csv'
    fields = {
        "files[]": [{"file": "scans/inner/é b.txt"}, {"file": "scans/empty"}],
        "named": {"file": "scans/empty", "filename": "${cell}"},
        "typed": {"text": "1,2", "filename": "t", "content_type": "text/csv"},
        "$${blank}": None,
    }
    kind = {"Content-Type": "multipart/related;boundary=stale; type=x"}
    rowcall.lookup(_cells(odd), api.url, multipart=fields, headers=kind)
    assert parts(api.seen[0]) == [
        ("files[]", "é b.txt", "text/plain", b"inner"),
        ("files[]", "empty", "application/octet-stream", b""),
        ("named", odd, "text/csv", b""),
        ("typed", "t", "text/csv", b"1,2"),
        ("${blank}", None, None, b""),
    ]
    assert api.seen[0].headers["content-type"].startswith("multipart/related; type=x; boundary=")


def test_a_cell_cannot_add_a_header_to_a_part(serve):
    api, cell = serve(_ok), "a\r\nContent-Type: b"
    rowcall.lookup(_cells(cell), api.url, multipart={"f": {"text": "x", "filename": "${cell}"}})
    assert parts(api.seen[0])[0][2:] == (None, b"x")
    fields = {"f": {"text": "x", "content_type": "${cell}"}}
    assert (
        "line break" in rowcall.lookup(_cells(cell), api.url, multipart=fields, on_error="keep")["error"][0]
    )
    assert len(api.seen) == 1


def test_jsonata_keeps_the_values_of_a_row_and_of_a_batch(serve):
    api = serve(lambda seen: seen.json)
    row = {"id": 2**62 + 1, "day": date(2026, 1, 31), "price": Decimal("0.1234567890123456789012345")}
    table = pl.DataFrame([row, row | {"id": 2}])
    rowcall.lookup(table[:1], api.url, json={"jsonata": '{"id": id, "day": day, "price": price}'})
    assert json.loads(api.seen[0].body, parse_float=Decimal) == row | {"day": "2026-01-31"}
    batch = {"size": 2, "match": {"id": "key"}}
    rowcall.lookup(table, api.url, json={"jsonata": '[$.{"key": id}]'}, batch=batch)
    assert api.seen[1].json == [{"key": 2**62 + 1}, {"key": 2}]


def test_a_path_from_a_cell_stays_in_its_folder(serve, scans):
    api = serve(_ok)
    Path("scans2").mkdir()
    private = Path(write("scans2/private.txt", "private")).resolve()
    outside = ["../scans2/private.txt", "inner/../../scans2/private.txt", str(private), ".."]
    if os.name != "nt":  # where making a link takes a privilege
        Path("scans/link").symlink_to(private.parent)
        outside.append("link/private.txt")
    others = {
        "none.txt": "No such file",
        "inner": "not a file",
        "a\0b": "not a valid path",
        "x" * 5000: "xxx",
    }
    cells = _cells(*outside, *others, "", "inner/é b.txt")
    errors = rowcall.lookup(cells, api.url, file="scans/${cell}", on_error="keep")["error"].to_list()
    for error, said in zip(
        errors[:-2], ["outside the folder scans"] * len(outside) + [*others.values()], strict=True
    ):
        assert said in error
    assert errors[-2:] == [None, None]
    assert [seen.body for seen in api.seen] == [b"inner"]


def test_a_path_from_a_cell_needs_a_folder(serve, scans):
    api = serve(_ok)
    table = rowcall.lookup(_cells("scans/a.png", "file:///a"), api.url, file="${cell}", on_error="keep")
    assert "name the folder" in table["error"][0]
    assert "not an http or https URL" in table["error"][1]
    assert not api.seen


def test_paths_are_relative_to_the_flow(serve, scans):
    api = serve(_ok)
    write("scans/names.csv", "cell\né b.txt\n")
    fields = {"a": {"file": "a.png"}, "b": {"file": "inner/${cell}"}}
    cli(
        "run",
        write("scans/f.yaml", dump({"input": "names.csv", "steps": [{"url": api.url, "multipart": fields}]})),
    )
    assert [part[3] for part in parts(api.seen[0])] == [BYTES, b"inner"]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"file": "none.bin"}, "cannot upload none.bin"),
        ({"json": {}, "text": "a"}, "one body"),
        ({"json": '{"a": }'}, "not JSON"),
        ({"json": {"jsonata": "$"}}, "must name each column"),
        ({"json": {"jsonata": "{"}}, "JSONata"),
        ({"multipart": {"a": {"filename": "b"}}}, "one of `file`, `text` and `json`"),
    ],
)
def test_a_wrong_body_is_refused_before_any_call(serve, body, said):
    api = serve(_ok)
    with pytest.raises(UsageError, match=said):
        rowcall.lookup(_cells("a"), api.url + "/${cell}", **body)
    assert not api.seen


def test_xml_refuses_what_it_cannot_hold(serve):
    api = serve(_ok)
    table = rowcall.lookup(_cells("a\x01", "<b/>"), api.url, xml="<a>${cell|raw}${cell}</a>", on_error="keep")
    assert "XML cannot hold" in table["error"][0]
    assert [seen.body for seen in api.seen] == [b"<a><b/>&lt;b/&gt;</a>"]


@pytest.mark.parametrize("source", ["text", "path", "url"])
def test_max_request_is_exact(serve, source):
    files, api = serve(lambda seen: seen.last), serve(_ok)
    cells = [write("a" * size, "a" * size) for size in (10, 11)]
    body = {
        "text": {"text": "${cell}"},
        "path": {"file": "./${cell}"},
        "url": {"file": files.url + "/${cell}"},
    }
    table = rowcall.lookup(_cells(*cells), api.url, max_request=10, on_error="keep", **body[source])
    assert "11 bytes, more than `max_request` (10)" in table["error"][1]
    assert [seen.body for seen in api.seen] == [b"a" * 10]


def test_a_large_download_is_uploaded_whole_and_leaves_no_file(serve):
    large = BYTES * 40
    files = serve(lambda seen: large if seen.last == "é.pdf" else Answer({"message": "gone"}, 404))
    api = serve(_ok)
    write("links.csv", f"link\n{files.url}/%C3%A9.pdf?v=1\n{files.url}/none\n")
    step = {"url": api.url, "multipart": {"f": {"file": "${link}"}}, "on_error": "keep"}
    cli("run", write("flow.yaml", dump({"input": "links.csv", "steps": [step], "output": "out.csv"})))
    ((name, filename, kind, content),) = parts(*api.seen)
    assert (name, filename, kind) == ("f", "é.pdf", "application/pdf")
    assert hashlib.sha256(content).digest() == hashlib.sha256(large).digest()
    assert "to upload it: HTTP 404: gone" in read_csv("out.csv")[1]["error"]
    assert sum(path.stat().st_size for path in Path().rglob("*")) < 10**6


@pytest.mark.parametrize("hurdle", [Answer({}, 429), Answer({}, 401), Answer(None, 307, {"Location": "/b"})])
def test_a_file_is_sent_again_from_its_start(serve, scans, hurdle):
    issuer, hurdles = Issuer(), [hurdle]
    api = serve(lambda seen: hurdles.pop() if hurdles and seen.path != "/token" else issuer(seen))
    rowcall.lookup(_cells("a.png"), api.url, multipart={"f": {"file": "scans/${cell}"}}, auth=oauth(api.url))
    assert [parts(seen)[0][3] == BYTES for seen in api.seen if seen.path != "/token"] == [True, True]


def test_a_file_answers_a_digest_challenge(serve, scans):
    challenge = Answer({}, 401, {"WWW-Authenticate": 'Digest realm="r", nonce="n", qop="auth"'})
    api = serve(lambda seen: {"ok": True} if "authorization" in seen.headers else challenge)
    auth = {"type": "digest", "username": "user", "password": "word"}
    rowcall.lookup(_cells("a.png"), api.url, file="scans/${cell}", auth=auth)
    assert api.seen[-1].body == BYTES


@pytest.mark.parametrize("content", ["grown longer", "short"])
def test_a_file_that_changes_size_is_not_sent_in_part(serve, content):
    def changing(seen):
        write("report.txt", content)
        return {"ok": True}

    api = serve(changing)
    write("report.txt", "as it was")
    keys = {"file": "report.txt", "concurrency": 1, "on_error": "keep", "timeout": 5}
    table = rowcall.lookup(_cells("a", "b"), api.url + "/${cell}", **keys)
    assert "report.txt has changed" in table["error"][1]
    assert [seen.body for seen in api.seen] == [b"as it was"]
