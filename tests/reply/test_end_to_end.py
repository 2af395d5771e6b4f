"""The installed command against a server: the examples of docs/replies.md, and what a user sees of a failure."""

import gzip
import re
from pathlib import Path

import polars as pl
import pytest

import rowcall
from tests.reply.test_files import workbook, zipped
from tests.servers.api import Answer
from tests.support import ROOT, read_csv, rowcall_command, shared_data, write


def typed(body, kind):
    return Answer(body, headers={"Content-Type": kind, "Server": "test"})


ORDERS = """{"data": [{"id": 1, "customer": {"address": {"city": "Lyon"}}, "date": "02/01/2026",
"lines": [{"sku": "a", "price": 1}, {"sku": "b", "price": 2.5}]}]}"""
FEED = """<feed xmlns="http://www.w3.org/2005/Atom" xmlns:dc="http://purl.org/dc/elements/1.1/"><entry>
<title>One</title><link rel="self" href="s"/><link rel="alternate" href="a"/>
<dc:creator>x</dc:creator><dc:creator>y</dc:creator></entry></feed>"""
EXPORT = zipped({"sales-1.csv": "n\n1\n", "notes.txt": "x", "sales-2.csv": "n\n2\n"}, "open")
EXAMPLES = {
    "orders": (
        [typed(ORDERS, "application/json")],
        'id,city,skus,total,placed,server\n1,Lyon,"a, b",3.5,2026-01-02,test\n',
    ),
    "feed": ([typed(FEED, "application/atom+xml")], "title,link,authors\nOne,a,x; y\n"),
    "catalogue": (
        [typed('<ul><li class="product"><h2>Tea</h2><a href="/t">4.50 €</a></ul>', "text/html")],
        "name,link,price\nTea,/t,4.50\n",
    ),
    "export.zip": ([typed(EXPORT, "application/zip")], "n,member\n1,sales-1.csv\n2,sales-2.csv\n"),
    "invoices": ([typed(b"%PDF", "application/pdf")], "id,file\n../7,invoices/%2E.%2F7.pdf\n"),
    "users": ([{"ok": False, "error": "ratelimited"}, {"ok": True, "members": [{"id": "U1"}]}], "id\nU1\n"),
}  # fmt: skip
FLOWS = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/replies.md").read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("flow", FLOWS, ids=list(EXAMPLES))
def test_the_examples_in_the_manual(flow, serve, monkeypatch):
    origin, name = re.search(r"(https://\w+\.example)/([\w.]+)", flow).groups()
    answers, expected = EXAMPLES[name]
    script = iter(answers)
    api = serve(lambda seen: next(script))
    monkeypatch.setenv("EXPORT_PASSWORD", "open")
    write("invoices.csv", "id\n../7\n")
    rowcall_command("run", write("flow.yaml", flow.replace(origin, api.url) + "output: out.csv\n"))
    assert Path("out.csv").read_text("utf-8") == expected
    if name == "invoices":
        assert Path(read_csv("out.csv")[0]["file"]).read_bytes() == b"%PDF"


def test_one_lookup_reads_replies_of_every_format(serve):
    answers = {
        "json": typed('[{"a": "1", "b": "007"}]', "application/json"),
        "xml": typed("<r><a>1</a><b>007</b></r>", "text/xml"),
        "html": typed("<table><tr><th>a<th>b<tr><td>1<td>007</table>", "text/html"),
        "csv": typed("a;b\n1;007", "text/csv"),
        "gzip": typed(gzip.compress(b"a,b\n1,007\n"), "text/csv"),
        "excel": typed(workbook(), "application/octet-stream"),
    }
    api = serve(lambda seen: answers[seen.last])
    for settings in ({}, {"columns": ["a", "b"]}):
        table = rowcall.lookup(pl.DataFrame({"kind": list(answers)}), api.url + "/${kind}", **settings)
        assert table.rows() == [(kind, "1", "007") for kind in answers]


def test_a_reply_that_cannot_be_read_fails_only_its_row(serve):
    answers = {
        "good": {"n": "1"},
        "word": {"n": "many"},
        "login": typed("<html><title>Sign in</title></html>", "text/html"),
        "cut": typed('{"n": "1', "application/json"),
    }
    api = serve(lambda seen: answers[seen.last])
    frame = pl.DataFrame({"id": list(answers)})
    table = rowcall.lookup(frame, api.url + "/${id}", columns={"n": {"type": "integer"}}, on_error="keep")
    assert table["n"].to_list() == [1, None, None, None]
    assert table["status_code"].to_list() == [200] * 4
    for error, cause in zip(table["error"][1:], ("column `n`", "Sign in", "cut off"), strict=True):
        assert cause in error


def test_a_bad_expression_is_refused_with_its_line_before_any_call(serve):
    api = serve(lambda seen: {})
    flow = f"steps:\n  - url: {api.url}\n    columns:\n      a: a\n      b: {{regex: '('}}\n"
    done = rowcall_command("run", write("flow.yaml", flow), code=2)
    assert re.search(r"flow.yaml\D+5\b.*not a valid regular expression", done.stderr, re.DOTALL)
    assert not api.seen


def test_pubmed_with_no_configuration(serve):
    source = shared_data("pubmed/pubmed1.xml").read_bytes()
    api = serve(lambda seen: typed(source, "text/xml"))
    rowcall_command("fetch", api.url, "-o", "out.parquet")
    assert pl.read_parquet("out.parquet")["MedlineCitation.PMID"].to_list() == ["12091962", "9997"]


@pytest.mark.parametrize(
    ("kind", "start", "item", "end"),
    [("text/xml", "<books>", "<book><id>{}</id></book>", "</books>"), ("text/csv", "id\n", "{}\n", "")],
)
def test_pages_of_xml_and_csv_end_on_an_empty_one(kind, start, item, end, serve):
    pages = {"1": "12", "2": "3"}
    api = serve(
        lambda seen: typed(start + "".join(map(item.format, pages.get(seen.query["p"], ""))) + end, kind)
    )
    assert rowcall.fetch(api.url, paginate={"type": "page", "param": "p"}).rows() == [("1",), ("2",), ("3",)]


def test_a_reply_large_enough_to_stream(serve):
    records = [{"id": number, "about": {"text": "x" * 200}} for number in range(50_000)]
    api = serve(lambda seen: {"orders": records, "total": len(records)})
    table = rowcall.fetch(api.url)
    assert (table.columns, table["id"].to_list()) == (["id", "about.text"], list(range(50_000)))
