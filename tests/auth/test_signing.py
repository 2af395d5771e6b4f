"""The logins whose credentials do not change."""

import base64
import hashlib
import hmac
import re
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote

import polars as pl
import pytest

import rowcall
from rowcall.errors import RunStopped, UsageError
from tests.auth.support import cli, ids, write_flow
from tests.servers.api import Answer
from tests.servers.s3 import ACCESS_KEY, SECRET_KEY
from tests.support import write


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("basic", "basic-auth/user/pass word"),
        ("digest", "digest-auth/auth/user/pass-word"),
        ("digest", "digest-auth/auth/user/pass-word/SHA-256"),
    ],
)
def test_a_password_gets_in_and_a_wrong_one_does_not(httpbin, kind, path):
    auth = {"type": kind, "username": "user", "password": re.search("pass.word", path)[0]}
    # A header tells the rows apart. httpbin cannot check Digest for a URL with a query or an escape.
    table = rowcall.lookup(ids(5), f"{httpbin}/{path}", headers={"X-Id": "${id}"}, auth=auth)
    assert table["authenticated"].to_list() == [True] * 5
    with pytest.raises(RunStopped, match="HTTP 401"):
        rowcall.fetch(f"{httpbin}/{path}", auth=auth | {"password": "wrong"})


def test_a_write_answers_a_digest_challenge_and_is_carried_out_once(serve):
    challenge = Answer(None, 401, {"WWW-Authenticate": 'Digest realm="r", nonce="n", qop="auth"'})
    api = serve(lambda seen: seen.json if "authorization" in seen.headers else challenge)
    auth = {"type": "digest", "username": "user", "password": "word"}
    table = rowcall.lookup(ids(3), api.url, json={"sent": "${id}"}, auth=auth, concurrency=1)
    assert table["sent"].to_list() == ["0", "1", "2"]
    assert sum("authorization" in seen.headers for seen in api.seen) == 3


def test_basic_sends_utf8(serve):
    api = serve(lambda seen: {"ok": 1})
    rowcall.fetch(api.url, auth={"type": "basic", "username": "zoë", "password": "a:b€"})
    assert (
        base64.b64decode(api.seen[0].headers["authorization"].removeprefix("Basic ")).decode() == "zoë:a:b€"
    )


@pytest.mark.parametrize("token", ["abc123", "Bearer abc123", "abc123\n"])
def test_a_bearer_token_has_its_word_once(serve, token):
    api = serve(lambda seen: {"ok": 1})
    rowcall.fetch(api.url, auth={"type": "bearer", "token": token})
    assert api.seen[0].headers["authorization"] == "Bearer abc123"


def test_an_api_key_goes_where_it_is_told(serve):
    api = serve(lambda seen: {"ok": 1})
    for place in ("header", "query", "cookie"):
        auth = {"type": "api_key", "name": "k", "value": "a+b/c&d=", "in": place}
        rowcall.fetch(f"{api.url}?q=1", auth=auth, cookies={"other": "1"})
    header, query, cookie = api.seen
    assert header.headers["k"] == "a+b/c&d="
    assert query.query == {"q": "1", "k": "a+b/c&d="}
    assert cookie.headers["cookie"] == "other=1; k=a+b/c&d="


def test_a_key_in_the_query_goes_along_links_and_redirects_once(serve):
    answers = {
        "/first": {"data": [{"n": 1}], "next": "/moved?k=the-key"},
        "/moved": Answer(None, 302, {"Location": "/last"}),
        "/last": {"data": [{"n": 2}], "next": None},
    }
    api = serve(lambda seen: answers[seen.path])
    auth = {"type": "api_key", "name": "k", "value": "the-key", "in": "query"}
    assert rowcall.fetch(f"{api.url}/first", auth=auth)["n"].to_list() == [1, 2]
    assert [seen.target for seen in api.seen] == [f"{path}?k=the-key" for path in answers]


def _oauth1_holds(seen, origin, digest):
    """By RFC 5849, section 3.4."""
    header = re.findall(r'(oauth_\w+)="([^"]*)"', seen.headers.get("authorization", ""))
    pairs = [(name, unquote(value)) for name, value in header]
    pairs += parse_qsl(seen.target.partition("?")[2], keep_blank_values=True)
    if "urlencoded" in seen.headers.get("content-type", ""):
        pairs += parse_qsl(seen.body.decode(), keep_blank_values=True)
    signed = sorted((quote(k, safe=""), quote(v, safe="")) for k, v in pairs if k != "oauth_signature")
    parts = seen.method, origin + seen.path, "&".join(map("=".join, signed))
    base = "&".join(quote(part, safe="") for part in parts)
    expected = base64.b64encode(hmac.digest(b"app%20secret&user-secret", base.encode(), digest)).decode()
    return dict(pairs)["oauth_signature"] == expected, dict(pairs)["oauth_nonce"]


@pytest.mark.parametrize(
    ("keys", "body", "digest"),
    [
        ({}, {}, "sha1"),
        ({"in": "query"}, {"form": {"status": "é & ${id}"}}, "sha1"),
        ({"signature_method": "HMAC-SHA256", "realm": "123"}, {"json": {"a": "${id}"}}, "sha256"),
    ],
)
def test_oauth1_signs_each_attempt_anew(serve, keys, body, digest):
    api = serve(lambda seen: {"ok": 1} if len(api.seen) > 1 else Answer(None, 429, {"Retry-After": "0"}))
    auth = {"type": "oauth1", "consumer_key": "app-key", "consumer_secret": "app secret", **keys}
    auth |= {"token": "user-key", "token_secret": "user-secret"}
    rowcall.lookup(
        pl.DataFrame({"id": ["a b"]}), f"{api.url}/x/${{id}}?f[a]=1|2&bare&q=${{id}}", auth=auth, **body
    )
    valid, nonces = zip(*(_oauth1_holds(seen, api.url, digest) for seen in api.seen), strict=True)
    assert valid == (True, True)
    assert len(set(nonces)) == 2


def test_sigv4_writes_lists_and_reads_a_bucket(bucket):
    from_environment = {"type": "aws_sigv4", "region": "us-east-1", "service": "s3"}
    auth = from_environment | {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY}
    base, names = f"{bucket.endpoint}/{bucket.name}", pl.DataFrame({"name": ["a b.txt", "é+&=(1).txt"]})
    for name in names["name"]:
        write(name, f"file {name}")
    put = {"method": "PUT", "auth": auth, "strict": False}
    rowcall.lookup(names, f"{base}/files/${{name}}", file="./${name}", **put)
    rowcall.lookup(names, f"{base}/texts/${{name}}", text="text ${name}", **put)
    assert bucket.get("files/a b.txt") == b"file a b.txt"
    listed = rowcall.fetch(base, query={"prefix": "texts/é", "list-type": 2}, rows="//Contents", auth=auth)
    assert listed["Key"].to_list() == ["texts/é+&=(1).txt"]
    read = {"columns": {"body": {"reply": "body"}}, "format": "text", "encoding": "utf-8"}
    got = rowcall.lookup(names, f"{base}/texts/${{name}}", auth=from_environment, **read)
    assert got["body"].to_list() == [f"text {name}" for name in names["name"]]
    with pytest.raises(RunStopped, match="HTTP 403"):
        rowcall.fetch(base, auth=auth | {"secret_key": "not the key"})


def test_sigv4_signs_a_session_token_and_the_hash_of_a_file(serve):
    api = serve(lambda seen: {"ok": 1})
    auth = {
        "type": "aws_sigv4",
        "region": "eu-west-1",
        "service": "execute-api",
        "session_token": "temporary",
    }
    rowcall.fetch(
        api.url, file=write("a.txt", "data"), auth=auth | {"access_key": "AKID", "secret_key": "hush"}
    )
    headers = api.seen[0].headers
    assert headers["x-amz-content-sha256"] == hashlib.sha256(b"data").hexdigest()
    assert headers["x-amz-security-token"] == "temporary"
    assert re.search(r"=AKID/\d+/eu-west-1/execute-api/.*;x-amz-security-token", headers["authorization"])


def test_netrc_is_ignored(serve, monkeypatch):
    Path(write(".netrc", "default login user password word\n")).chmod(0o600)
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setenv("NETRC", str(Path.cwd() / ".netrc"))
    api = serve(lambda seen: {"ok": 1})
    rowcall.fetch(api.url)
    assert "authorization" not in api.seen[0].headers


@pytest.mark.parametrize(
    ("auth", "said"),
    [
        ("basic", "line 4: connections.api.auth: expected `{type: …}` with one of basic, digest"),
        ({"type": "basic"}, "auth.username: this is required"),
        ({"type": "basic", "username": "a", "token": "b"}, "`token` does not go with `type: basic`"),
        ({"type": "basic", "username": "a", "pasword": "b"}, "did you mean `password`"),
        ({"type": "basic", "username": "a:b", "password": "c"}, "holds a colon"),
        ({"type": "bearer", "token": "${id}"}, "auth.token: `${id}` is a column"),
        ({"type": "bearer", "token": "one\ntwo"}, "line break"),
        ({"type": "bearer", "token": ""}, "auth.token: this is empty"),
        ({"type": "bearer", "token": "${secret:absent}"}, "rowcall secret set absent"),
        ({"type": "api_key", "name": "a b", "value": "value"}, "cannot be the name of a header"),
        (
            {"type": "oauth2", "grant": "refresh_token", "token_url": "t", "client_id": "c"},
            "needs `refresh_token`",
        ),
        ({"type": "login", "request": "login/${id}"}, "auth.request: `${id}` is a column"),
        ({"type": "login", "request": "login", "token": "$.["}, "auth.token"),
        ({"type": "login", "request": "login", "renew_if": "a ="}, "auth.renew_if"),
        ({"type": "aws_sigv4", "service": "s3", "region": "r", "access_key": "only"}, "give both"),
    ],
)
def test_a_wrong_setting_is_named_before_any_call(serve, auth, said):
    api = serve(lambda seen: {})
    assert said in cli("run", write_flow({"base_url": api.url, "auth": auth}), code=2).stderr
    assert not api.seen


@pytest.mark.parametrize(
    "keys",
    [
        {"auth": {"type": "basic", "username": "u", "password": "p"}},
        {"auth": {"type": "oauth2", "token_url": "http://127.0.0.1/token", "client_id": "public"}},
        {"headers": {"X-Api-Key": "literal"}},
    ],
)
def test_credentials_with_a_url_from_a_cell_need_a_base_url(serve, keys):
    api = serve(lambda seen: {})
    with pytest.raises(UsageError, match="Set `base_url`"):
        rowcall.lookup(pl.DataFrame({"link": [api.url]}), "${link}", **keys)
    assert not api.seen
