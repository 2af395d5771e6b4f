import base64
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from rowcall.errors import RowError
from tests.reply.support import CSV, HTML, JSON, TEXT, XML, cell, reply, rows, table_of


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"regex": r"Name:\s*(.*)\n"}, "Paul"),
        ({"regex": r"\d+"}, "42"),
        ({"regex": "Nome"}, None),
        ({"between": ["Name:", "\n"]}, " Paul"),
        ({"between": ["Age:", "!"]}, None),
        ({"region": [r"N\w+:\s", r"\s+Age"]}, "Paul"),
        ({"region": ["Age", "Name"]}, None),
        ({"index": [0, 4]}, "Name"),
        ({"index": [99, 4]}, None),
    ],
)
@pytest.mark.parametrize("kind", [TEXT, HTML, JSON, None])
def test_text_queries_read_any_body(query, expected, kind):
    assert cell("Name: Paul\nAge: 42", kind, **query) == expected


def test_a_text_query_beside_a_path_sees_the_body_as_it_was_sent():
    columns = {"a": "a", "raw": {"between": ['"a":', "}"]}}
    assert rows('{"a":  1}', columns=columns) == [{"a": 1, "raw": "  1"}]


@pytest.mark.parametrize(
    ("value", "separator", "expected"),
    [
        ("en,de;fr", ",;", ("en", "de", "fr")),
        (" en , de", ", ", ("en", "de", None)),
        ("a,,c,d", ",", ("a", None, "c")),
    ],
)
def test_columns_that_share_a_query_take_successive_pieces(value, separator, expected):
    columns = {name: {"xpath": "//languages", "separator": separator} for name in "abc"}
    assert table_of(reply(f"<r><languages>{value}</languages></r>", XML), columns=columns).rows() == [
        expected
    ]


@pytest.mark.parametrize(
    ("value", "kind", "format", "expected"),
    [
        (5, "text", None, "5"),
        (" 007 ", "integer", None, 7),
        ("1234567890123456789.0", "integer", None, 1234567890123456789),
        ("1e3", "number", None, 1000.0),
        ("0.1234567890123456789012345", "decimal", None, Decimal("0.1234567890123456789012345")),
        (0.1, "decimal", None, Decimal("0.1")),
        ("Yes", "boolean", None, True),
        (0, "boolean", None, False),
        ("02/01/2026", "date", "%d/%m/%Y", date(2026, 1, 2)),
        ("2026-01-02T03:00:00+01:00", "datetime", None, datetime(2026, 1, 2, 2, tzinfo=UTC)),
        ("2026-01-02 03:00", "datetime", None, datetime(2026, 1, 2, 3)),
        (1500, "datetime", "unix_ms", datetime(1970, 1, 1, 0, 0, 1, 500000, tzinfo=UTC)),
        (["1", None], "integer", None, [1, None]),
        (" ", "integer", None, None),
    ],
)
def test_types(value, kind, format, expected):
    found = cell({"a": value}, JSON, path="a", type=kind, format=format)
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ("n/a", "integer"), (1.5, "integer"), (True, "integer"), ("1_000", "integer"), ("1,5", "number"),
        ("1e999", "number"), ("NaN", "decimal"), (2, "boolean"), ("02/01/2026", "date"), ({"a": 1}, "datetime"),
    ],
)  # fmt: skip
def test_a_value_that_does_not_convert_fails_its_row_and_names_the_column(value, kind):
    with pytest.raises(RowError, match=f"column `x`: .* is not an? {kind}"):
        cell({"a": value}, JSON, path="a", type=kind)


def test_a_typed_column_has_its_type_with_no_values():
    columns = {"a": {"type": "integer"}, "b": {"type": "date"}}
    assert table_of(reply([]), columns=columns).schema == {"a": pl.Int64, "b": pl.Date}


def test_parts_of_the_reply_as_columns():
    columns = {name: {"reply": name} for name in ("status", "url", "body", "headers")} | {
        "h": {"header": "X-A"}
    }
    (row,) = table_of(
        reply("{not json", status=201, headers=["x-a: 1", "X-A: 2"]), columns=columns
    ).to_dicts()
    assert json.loads(row.pop("headers")) == {"content-type": JSON, "x-a": "1, 2"}
    assert row == {"status": 201, "url": "http://api.example/x", "body": "{not json", "h": "1, 2"}
    assert table_of(reply("", status=204), columns={"s": {"reply": "status"}}).rows() == [(204,)]


def test_binary_replies():
    data = b"\x1f\x8b\x00\xff"
    assert rows(data, "image/png", format="base64") == [{"base64": base64.b64encode(data).decode()}]
    with pytest.raises(RowError, match="save_to"):
        rows(b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR" + bytes(range(256)), "image/png")


ENCODED = [
    ("utf-8", "é€"), ("utf-8-sig", "é€"), ("utf-16", "é€"), ("utf-16-le", "é€"), ("iso-8859-1", "é"),
    ("iso-8859-9", "ğş"), ("iso-8859-15", "€"), ("shift_jis", "日本語"), ("cp437", "╬é"),
    ("windows-1250", "Łódź"), ("windows-1251", "да"), ("windows-1252", "“é”"),
]  # fmt: skip


@pytest.mark.parametrize(("encoding", "word"), ENCODED)
@pytest.mark.parametrize(
    ("kind", "form"), [(JSON, '{"a": "%s"}'), (CSV, "a\n%s\n"), (XML, "<r><a>%s</a></r>")]
)
def test_encodings_declared_or_set(encoding, word, kind, form):
    data = (form % word).encode(encoding)
    assert rows(data, f"{kind}; charset={encoding}") == [{"a": word}]
    assert rows(data, f"{kind}; charset=koi8-r", encoding=encoding) == [{"a": word}]


def test_auto_overrules_a_wrong_declaration():
    words = "Съешь же ещё этих мягких французских булок"
    assert rows(words.encode("cp1251"), "text/plain; charset=utf-8", encoding="auto") == [{"text": words}]


@pytest.mark.parametrize("settings", [{"lenient": True}, {"encoding": "utf-8 lenient"}])
def test_garbage_fails_unless_lenient(settings):
    with pytest.raises(RowError, match=r"not utf-8 text.*lenient"):
        rows(b'{"a": "x\xffy"}')
    assert rows(b'{"a": "x\xffy"}', **settings) == [{"a": "x\ufffdy"}]
    assert rows(b"<r><a>x\xff\x01</a></r>", XML, **settings) == [{"a": "x\ufffd\ufffd"}]
