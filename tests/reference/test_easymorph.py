"""EasyMorph's Import from Web API."""

import pytest

import rowcall
from tests.reference.support import table
from tests.servers.api import Answer
from tests.support import write

ORDER = {"id": 1, "to": {"city": "Lyon"}, "lines": [{"sku": "a"}, {"sku": "b"}]}


@pytest.fixture
def api(serve):
    return serve(lambda seen: [{"a": 1}, {"a": 2}])


@pytest.mark.parametrize(
    ("path", "target"),
    [
        ("products", "/api/v3/products"),
        ("product/${param:Product ID}", "/api/v3/product/123"),
        ("${param:path}", "/api/v3/product/9"),
    ],
)
def test_the_path_is_appended_to_the_endpoint(api, path, target):
    flow = f"""
    params: {{Product ID: 123, path: product/9}}
    steps: [{{base_url: API/api/v3, url: "{path}"}}]
    """
    table(flow, api)
    assert [seen.target for seen in api.seen] == [target]


def test_parameters_and_headers_join_the_connectors_permanent_ones(api):
    flow = """
    params: {year: 2019, header: X-Team}
    connections:
      shop: {base_url: API, query: {key: k1}, headers: {X-Secret: s1}}
    steps:
      - connection: shop
        url: orders
        query: {year: "${param:year}", q: a&b, archived: }
        headers: {"${param:header}": "sales ${param:year}"}
    """
    table(flow, api)
    (seen,) = api.seen
    assert sorted(seen.target.partition("?")[2].split("&")) == ["archived", "key=k1", "q=a%26b", "year=2019"]
    assert (seen.headers["x-secret"], seen.headers["x-team"]) == ("s1", "sales 2019")


def test_a_parameter_chooses_the_connector(api):
    flow = """
    params: {stage: test}
    connections: {test: {base_url: API/test}, live: {base_url: API/live}}
    steps: [{connection: "${param:stage}", url: orders}]
    """
    table(flow, api)
    table(flow, api, stage="live")
    assert [seen.path for seen in api.seen] == ["/test/orders", "/live/orders"]
    with pytest.raises(rowcall.UsageError, match=r"line 4: connection: .* needs a value"):
        table(flow.replace("stage: test", "stage: "), api)


def test_a_parameter_gives_the_base_url(api):
    rowcall.fetch("orders", base_url="${param:base}", params={"base": api.url + "/v2"})
    assert [seen.path for seen in api.seen] == ["/v2/orders"]


def test_the_first_value_of_a_column_gives_base_url_path_parameter_and_header(api):
    write("settings.csv", f"base,path,year\n{api.url}/v2,orders/open,2019\nnot,used,0\n")
    flow = """
    input: settings.csv
    steps:
      - url: ${base|first}/${path|first|raw}
        query: {year: "${year|first}"}
    """
    assert table(flow, api)["a"].to_list() == [1, 2, 1, 2]
    flow = """
    input: settings.csv
    steps: [{url: API, headers: {X-Year: "${year|first}"}}]
    """
    table(flow, api)
    assert [(seen.target, seen.headers.get("x-year")) for seen in api.seen] == [
        ("/v2/orders/open?year=2019", None),
        ("/", "2019"),
    ]


def test_content_length_is_worked_out(api):
    rowcall.fetch(api.url, text="né")
    assert api.seen[0].headers["content-length"] == "3"


def test_the_parsing_modes(serve):
    api = serve(lambda seen: ORDER)
    assert rowcall.fetch(api.url, layout="dense").rows() == [(1, "Lyon", "a"), (1, "Lyon", "b")]
    sparse = rowcall.fetch(api.url, layout="sparse")
    assert sparse.select("to.city", "lines", "lines.sku").rows() == [
        (None, None, None),
        ("Lyon", None, None),
        (None, None, "a"),
        (None, None, "b"),
    ]


def test_xml_is_parsed_with_no_settings(serve):
    body = "<orders><order id='1'><to><city>Lyon</city></to></order><order id='2'/></orders>"
    api = serve(lambda seen: Answer(body, headers={"Content-Type": "application/xml"}))
    assert rowcall.fetch(api.url).to_dicts() == [
        {"@id": "1", "to.city": "Lyon"},
        {"@id": "2", "to.city": None},
    ]


def test_cookies_pass_from_step_to_step_and_end_with_the_run(serve):
    api = serve(lambda seen: Answer({"id": 1}, headers={"Set-Cookie": f"{seen.last}=1"}))
    flow = """
    connections: {shop: {base_url: API}}
    steps:
      - {connection: shop, url: login}
      - {connection: shop, url: "orders?id=${id}"}
      - {connection: shop, url: "lines?id=${id}"}
    """
    table(flow, api)
    table(flow, api)
    assert [seen.headers.get("cookie") for seen in api.seen] == [None, "login=1", "login=1; orders=1"] * 2
