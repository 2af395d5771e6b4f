"""`rowcall new --from-openapi`."""

import copy
import json
import random
from pathlib import Path

import pytest

from rowcall.errors import UsageError
from rowcall.flow.load import load
from rowcall.flow.yaml import dump
from rowcall.importers import from_openapi, openapi_operations
from tests.auth.support import cli, form, parts
from tests.support import rowcall_command, shared_data, write

ITEM = {"$ref": "#/components/schemas/Item"}
TEXT, FILE = {"type": "string"}, {"type": "string", "format": "binary"}


def _body(kind, schema):
    return {"requestBody": {"content": {kind: {"schema": schema}}}}


def _needed(place, name, **keys):
    return {"in": place, "name": name, "required": True, **keys}


SHOP = {
    "openapi": "3.1.0",
    "info": {"title": "Mý Shop"},
    "servers": [{"url": "http://{host}/v1", "variables": {"host": {"default": "127.0.0.1:9"}}}],
    "security": [{"key": []}],
    "paths": {
        "/items/{item id}": {
            "parameters": [_needed("path", "item id", example="a/b")],
            "get": {
                "operationId": "getinput",
                "parameters": [
                    _needed("query", "tag", schema={"type": "array", "items": {"enum": ["new"]}}),
                    _needed("query", "by", style="deepObject", example={"size": "010"}),
                    _needed("header", "X-Day", schema={"type": "string", "format": "date"}),
                    {"in": "query", "name": "optional", "schema": TEXT},
                ],
            },
            "put": {"operationId": "putItem", "security": [{"machine": ["write"]}]}
            | _body("application/json", ITEM),
        },
        "/${odd}": {"get": {"operationId": "input", "security": []}},
        "/pictures": {
            "post": _body("multipart/form-data", {"properties": {"note": TEXT, "picture": FILE}}),
            "put": _body("image/png", FILE),
            "patch": _body("application/x-www-form-urlencoded", {"properties": {"note": TEXT}}),
        },
    },
    "components": {
        "schemas": {
            "Item": {
                "allOf": [{"properties": {"id": {"readOnly": True}, "${name}": {"example": "${a}"}}}],
                "properties": {"parts": {"type": "array", "items": ITEM}, "price": {"example": 1e-7}},
            }
        },
        "securitySchemes": {
            "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
            "machine": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token"}}},
        },
    },
}
SWAGGER = {
    "swagger": "2.0",
    "host": "127.0.0.1:9",
    "schemes": ["http"],
    "basePath": "/v2",
    "security": [{"login": []}],
    "securityDefinitions": {"login": {"type": "basic"}},
    "paths": {
        "/items": {
            "post": {
                "parameters": [
                    _needed("query", "ids", type="array", collectionFormat="pipes", default=[1, 2]),
                    _needed("body", "item", schema={"properties": {"count": {"type": "integer"}}}),
                ]
            }
        }
    },
}


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("petstore.json", 3),
        ("petstore.yaml", 3),
        ("petstore-expanded.yaml", 4),
        ("tictactoe.yaml", 3),
        ("uspto.yaml", 3),
    ],
)
def test_each_operation_of_the_published_examples_passes_the_check(name, count):
    path = shared_data("openapi-examples") / name
    operations = [line.split("\t")[0] for line in cli("new", "--from-openapi", path).stdout.splitlines()]
    assert len(operations) == count
    for operation in operations:
        for line in cli("new", "--from-openapi", path, operation, "--force").stderr.splitlines():
            if "rowcall secret set" in line:
                cli(*line.split("`")[1].split()[1:], stdin="a-value")
        assert "flow.yaml is valid" in cli("check", "flow.yaml").stdout


@pytest.fixture
def sent(serve, monkeypatch):
    api = serve(lambda seen: {"access_token": "issued"})
    write("upload.bin", "content")

    def run(operation, description=SHOP):
        write("api.json", json.dumps(description).replace("127.0.0.1:9", api.url.removeprefix("http://")))
        for name in from_openapi("api.json", operation)[1]:
            monkeypatch.setenv(f"ROWCALL_SECRET_{name.upper()}", name)
        cli("new", "--from-openapi", "api.json", operation, "--force")
        cli("run", "flow.yaml")
        return api.seen[-1]

    return run


def test_parameters_and_logins_reach_the_server(sent):
    seen = sent("getinput")
    assert seen.target == "/v1/items/a%2Fb?tag=new&by[size]=010"
    assert (seen.headers["x-day"], seen.headers["x-key"]) == ("2026-01-31", "my_shop_x_key")
    assert load("flow.yaml").flow.steps[0].name == "getinput"
    assert sent("putItem").headers["authorization"] == "Bearer issued"
    seen = sent("input")
    assert seen.target == "/v1/%24example" and "x-key" not in seen.headers
    seen = sent("post /items", SWAGGER)
    assert (seen.target, seen.json) == ("/v2/items?ids=1%7C2", {"count": 1})
    assert seen.headers["authorization"].startswith("Basic ")


def test_each_kind_of_body_reaches_the_server(sent):
    assert sent("putItem").json == {"${name}": "${a}", "parts": [], "price": 1e-7}
    assert [(part[0], part[3]) for part in parts(sent("POST /pictures"))] == [
        ("note", b"example"),
        ("picture", b"content"),
    ]
    seen = sent("PUT /pictures")
    assert (seen.headers["content-type"], seen.body) == ("image/png", b"content")
    assert form(sent("PATCH /pictures")) == {"note": "example"}


def test_the_command_says_what_is_left_to_do():
    write("api.yaml", dump(SHOP | {"servers": []}))
    said = rowcall_command("new", "--from-openapi", "api.yaml", "getinput").stderr
    assert all(
        words in said for words in ("set `base_url`", "are examples", "rowcall secret set my_shop_x_key")
    )
    flow = cli(
        "new", "--from-openapi", "api.yaml", "input", "--base-url", "http://127.0.0.1:9", "-o", "-"
    ).stdout
    assert "base_url: http://127.0.0.1:9\n" in flow


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "not an OpenAPI description"),
        ("<html>: [", "not valid YAML"),
        ("[" * 100_000, "nested"),
        (json.dumps(SHOP).replace("putItem", "putItems"), "putItems"),
        (json.dumps(SHOP).replace("#/components", "other.yaml#/components"), "Bundle"),
        (json.dumps(SHOP).replace("schemas/Item", "schemas/None"), "does not define"),
        (json.dumps(SHOP).replace("1e-07", "1e999999999"), "1e999999999"),
        (json.dumps(SHOP).replace("{host}", "["), "OpenAPI format"),
        (json.dumps(SHOP | {"paths": ["a"]}), "OpenAPI format"),
    ],
    ids=lambda each: each[:20],
)
def test_a_wrong_description_is_refused(text, said):
    assert said in cli("new", "--from-openapi", write("api.json", text), "putItem", code=2).stderr
    assert not Path("flow.yaml").exists()


def test_schemas_that_multiply_give_a_small_example():
    schemas = {
        f"S{n}": {"properties": {key: {"$ref": f"#/components/schemas/S{(n + 1) % 40}"} for key in "abcdef"}}
        for n in range(40)
    }
    paths = {"/a": {"post": _body("application/json", schemas["S0"])}}
    write("api.json", json.dumps({"openapi": "3.0.0", "paths": paths, "components": {"schemas": schemas}}))
    assert 1000 < len(json.dumps(from_openapi("api.json", "POST /a")[0])) < 100_000


def _places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _places(node[key])


def test_a_damaged_description_gives_a_flow_or_a_clear_error():
    rng, outcomes = random.Random(5), set()
    scraps = [
        None,
        True,
        0,
        -1.5,
        "",
        "${",
        "{",
        "//[",
        "#/",
        "\ud83d",
        "a\0",
        [],
        [[]],
        [None],
        {},
        {"a": 1},
        ITEM,
    ]
    for _ in range(300):
        description = copy.deepcopy(rng.choice([SHOP, SHOP, SWAGGER]))
        for node, key in rng.sample(list(_places(description)), rng.randint(1, 3)):
            node[key] = rng.choice(scraps)
        write("api.json", json.dumps(description))
        try:
            for operation in rng.sample(known := openapi_operations("api.json"), min(2, len(known))):
                text = dump(from_openapi("api.json", operation.id)[0]).encode().decode()
                assert load("flow.yaml", text=text).flow.steps[0].verb == operation.method
                outcomes.add("read")
        except UsageError:
            outcomes.add("refused")
    assert outcomes == {"refused", "read"}
