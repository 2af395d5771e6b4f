"""The examples of docs/auth.md and docs/bodies.md, against servers that look at what they are sent."""

import base64
import json
import shlex
from pathlib import Path
from urllib.parse import parse_qsl

from rowcall.engine.login import begin_login
from rowcall.engine.probe import find_connection
from rowcall.flow.yaml import parse
from tests.auth.support import cli, form, parts
from tests.servers.api import Answer
from tests.support import ROOT, read_csv, write
from tests.test_docs import blocks

SECRET = "s3cr3t-value"
BASIC = "Basic " + base64.b64encode(f"reports:{SECRET}".encode()).decode()


def _examples(page, api):
    return [
        (kind, text.replace("https://api.example", api.url)) for kind, text in blocks(ROOT / "docs" / page)
    ]


def _shop(seen):
    given = seen.headers.get("authorization", "")
    if seen.path == "/login" and SECRET.encode() in seen.body:
        if seen.body.startswith(b"{"):
            return {"access_token": "issued"}
        return Answer({}, headers={"Set-Cookie": "session=open"})
    if seen.path == "/token" and (given == BASIC or form(seen).get("code") == "agreed"):
        return {"access_token": "issued", "token_type": "Bearer"}
    if (
        given in (BASIC, "Bearer issued", f"Bearer {SECRET}")
        or given.startswith(("OAuth ", "AWS4-HMAC-SHA256 Credential=key-id/"))
        or seen.query.get("key") == SECRET
        or seen.headers.get("cookie") == "session=open"
    ):
        return [{"id": 1}]
    return Answer({"message": "who?"}, 401)


def test_the_examples_of_logins(serve, monkeypatch):
    api, tested = serve(_shop), []
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    paths = {"/orders": {"get": {"operationId": "listOrders"}}}
    write("shop.json", json.dumps({"openapi": "3.0.0", "servers": [{"url": api.url}], "paths": paths}))
    for kind, text in _examples("auth.md", api):
        if kind == "sh":
            for line in text.splitlines():
                cli(*shlex.split(line, comments=True)[1:], stdin=SECRET)
        elif "steps:" in text:
            write("flow.yaml", text)
        else:
            write("more.yaml", text + "steps: [{url: unused}]")
            for name, connection in parse(text, "")[0]["connections"].items():
                if "authorize_url" in connection["auth"]:
                    with begin_login(name, find_connection(name, "more.yaml")) as login:
                        assert dict(parse_qsl(login.url))["code_challenge_method"] == "S256"
                        login.paste("agreed")
                        login.wait()
                assert "works" in cli("test", name, "--flow", "more.yaml").stdout
                tested.append(name)
    assert len(tested) == 8
    assert read_csv("orders.csv") == [{"id": "1"}]
    assert "/accounts/7/select" in [seen.path for seen in api.seen]
    assert SECRET not in Path("copied.yaml").read_text()


def test_the_examples_of_bodies(serve):
    api = serve(lambda seen: b"remote scan" if seen.method == "GET" else {"ok": True})
    Path("scans").mkdir()
    write("scans/a.pdf", "local scan")
    for kind, text in _examples("bodies.md", api):
        if kind == "csv":
            write("items.csv", text)
        elif kind == "yaml":
            api.seen.clear()
            cli("run", write("flow.yaml", text))
        else:
            assert [seen.body.decode() for seen in api.seen] == text.splitlines()
    document, _, archived = api.seen
    assert parts(document) == [
        ("title", None, None, b"R&D <1>"),
        ("about", None, "application/json", b'{"count":7}'),
        ("document", "item-007.pdf", "application/pdf", b"local scan"),
    ]
    assert (archived.method, archived.path, archived.body) == ("PUT", "/archive/a.pdf", b"remote scan")
