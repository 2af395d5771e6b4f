"""Whatever a server sends, reading gives rows or fails the row."""

import gzip
import random

import pytest

from rowcall.errors import RowError
from rowcall.values.json import dumps
from tests.reply.support import CSV, HTML, JSON, TEXT, XML, reader, reply, settle
from tests.reply.test_files import ZIP_CRYPTO, workbook, zipped

BODIES = [
    b'{"data": [{"a": 1, "b": {"c": [1, {"d": 2.5}]}, "": null}, [1], "x"], "total": 3}',
    b'{"a": 1}\n{"a": [2]}\n',
    b'<r xmlns="u" xmlns:p="v"><a p:k="1">x<b/>y</a><a><p:c>2</p:c><p:c/><c.d>1</c.d></a><![CDATA[z]]></r>',
    b"<html><table><tr><th colspan=2>a<th>a<tr><td rowspan=2>1<td><p:q>2</p:q><tr><td>3</table><a href=x>y</a>",
    b'a,b\n1,"2\n3"\n4,\xc3\xa9\n',
    gzip.compress(b"a,b\n1,2\n"),
    zipped({"a.csv": "a\n1", "b.xml": "<a><b>1</b></a>", "c.json": "[1, null]"}),
    ZIP_CRYPTO,
    workbook(),
]
SETTINGS = [
    {},
    {"find": True},
    {"find": True, "layout": "sparse"},
    {"layout": "dense", "columns": ["a", "b.c"]},
    {"rows": "data[*]", "strict": False},
    {"rows": "//a", "lenient": True},
    {"rows": "//a/@*", "columns": {"x": {"regex": "."}}},
    {"rows": "$..a", "split": False},
    {"rows": "//tr", "columns": {"x": {"css": "td"}, "y": {"jsonata": "td"}}},
    {"columns": {"x": {"xpath": "//*"}, "y": {"index": [0, 2]}, "z": {"reply": "body"}}},
    {"columns": {"x": {"path": "a", "type": "integer", "separator": ","}}, "error_if": "a = 9"},
    {"archive": {"password": "open"}, "encoding": "auto"},
    *({"format": format} for format in ("json", "jsonl", "xml", "html", "csv", "excel", "text", "base64")),
]


@pytest.mark.parametrize("seed", range(2))
def test_a_damaged_body_never_raises_anything_else(seed):
    rng = random.Random(seed)
    outcomes = set()
    for _ in range(1000):
        data = bytearray(rng.choice(BODIES))
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice([0, 1, 1, 5, 999])] = rng.choice(
                [b"", b"\0", b"<", b'"', b"{", rng.randbytes(1)]
            )
        reading = reader(**rng.choice(SETTINGS))
        try:
            page = reading.read(reply(bytes(data), rng.choice([None, None, JSON, XML, HTML, CSV, TEXT])))
        except RowError:
            outcomes.add("failed")
        else:
            outcomes.add("read")
            sample = reading.sample(page)
            assert dumps(sample)
            assert settle(reading, [page]).height == len(sample)
    assert outcomes == {"read", "failed"}
