"""RapidMiner's Enrich Data by Webservice. Its keep_sensitive_headers is in tests/auth/test_origins.py."""

import time

import polars as pl
import pytest

import rowcall
from tests.servers.api import Answer

EXAMPLES = pl.DataFrame({"first name": ["Zoë & co"]})
TEXT = "Name: Zoë\nAge: 41\nMember: yes\n"
XML = '<p xmlns:x="urn:people"><x:name>Zoë<![CDATA[ <3]]></x:name><languages>en,de;fr</languages></p>'


@pytest.fixture
def enrich(serve):
    def enrich(body, kind, **keys):
        api = serve(lambda seen: Answer(body, headers={"Content-Type": kind}))
        (row,) = rowcall.lookup(EXAMPLES, api.url + "/?name=${first name}", **keys).rows()
        assert [seen.query for seen in api.seen] == [{"name": row[0]}]
        return row[1:]

    return enrich


@pytest.mark.parametrize(
    ("query", "value"),
    [
        ({"between": ["Name:", "\n"]}, " Zoë"),
        ({"regex": r"Name:\s*(.*)\n"}, "Zoë"),
        ({"region": [r"A\w+:\s", r"\s+M"]}, "41"),
        ({"index": [6, 3]}, "Zoë"),
        ({"between": ["Age:", "\n"], "type": "number"}, 41.0),
        ({"regex": r"Member: (\w+)", "type": "boolean"}, True),
        ({"regex": r"Town: (\w+)"}, None),
    ],
)
def test_each_query_type_and_attribute_type_on_text(enrich, query, value):
    assert enrich(TEXT, "text/plain", columns={"found": query}) == (value,)


@pytest.mark.parametrize(("ignore", "name"), [(False, "Zoë <3"), (True, "Zoë")])
def test_xpath_with_namespaces_and_cdata(enrich, ignore, name):
    keys = {"namespaces": {"people": "urn:people"}, "ignore_cdata": ignore}
    assert enrich(XML, "text/xml", columns={"name": {"xpath": "//people:name/text()"}}, **keys) == (name,)


def test_a_separator_deals_one_result_out_to_several_attributes_and_leaves_others_whole(enrich):
    query = {"xpath": "//languages/text()"}
    columns = {name: query | {"separator": ",;"} for name in "abcd"} | {"whole": query}
    assert enrich(XML, "text/xml", columns=columns) == ("en", "de", "fr", None, "en,de;fr")


def test_assume_html_adds_missing_tags_and_binds_h(enrich):
    columns = {"second": {"xpath": "/h:html/h:body/h:ul/h:li[2]/text()"}}
    assert enrich("<ul><li>one<li>two", "text/xml", format="html", columns=columns) == ("two",)


def test_an_xpath_on_a_list_of_results_gives_one_row(enrich):
    body = "<results><hit><n>1</n></hit><hit><n>2</n></hit></results>"
    assert enrich(body, "text/xml", columns={"n": {"xpath": "//hit/n", "first": True}}) == ("1",)


def test_the_encoding(enrich):
    body = TEXT.encode("cp850")
    assert enrich(body, "text/plain", encoding="cp850", columns={"name": {"index": [6, 3]}}) == ("Zoë",)


def test_a_post_with_request_properties_and_a_user_agent(serve):
    api = serve(lambda seen: {"a": 1})
    keys = {"headers": {"Content-Type": "application/soap+xml"}, "user_agent": "miner/1"}
    rowcall.lookup(EXAMPLES, api.url, xml="<name>${first name}</name>", **keys)
    (seen,) = api.seen
    assert (seen.method, seen.body.decode()) == ("POST", "<name>Zoë &amp; co</name>")
    assert (seen.headers["content-type"], seen.headers["user-agent"]) == ("application/soap+xml", "miner/1")


def test_the_delay(serve):
    api = serve(lambda seen: {"a": 1})
    started = time.monotonic()
    rowcall.lookup(pl.DataFrame({"n": [1, 2, 3]}), api.url + "/${n}", delay="300ms")
    assert api.seen[-1].time - started >= 0.6
