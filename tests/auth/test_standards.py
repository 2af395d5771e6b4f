"""Details of RFC 6749 (OAuth 2), RFC 7636 (PKCE) and RFC 9110 (redirects)."""

import re
from urllib.parse import parse_qsl

import pytest

import rowcall
from rowcall.engine.login import begin_login
from rowcall.flow.connection import Connection
from rowcall.http.faults import LoginFailed
from tests.auth.support import Issuer, cli, form, ids, oauth, write_flow
from tests.servers.api import Answer


@pytest.mark.parametrize(
    "keys",
    [
        {"scopes": "read write"},
        {"token_params": {"scope": "read write"}},
        {"scopes": ["read", "write"], "grant": "refresh_token", "refresh_token": "first-refresh"},
    ],
)
def test_the_scopes_reach_the_token_server(serve, keys):
    api = serve(Issuer())
    rowcall.lookup(ids(1), api.url + "/${id}", auth=oauth(api.url, **keys))
    assert form(api.seen[0])["scope"] == "read write"


@pytest.mark.parametrize(("kind", "code"), [("bearer", 0), ("BearerToken", 0), ("DPoP", 1), ("mac", 1)])
def test_a_token_of_another_type_is_not_sent_as_a_bearer_token(serve, kind, code):
    api = serve(Issuer(token_type=kind))
    said = cli("run", write_flow({"base_url": api.url, "auth": oauth(api.url)}, 1), code=code).stderr
    assert (f"of the type {kind}" in said, len(api.seen)) == ((True, 1) if code else (False, 2))


def test_the_authorization_request_and_its_answer(serve):
    api = serve(Issuer())
    keys = {"authorize_url": "/authorize?tenant=a#top", "redirect_uri": "https://app.example/done"}
    auth = oauth("", grant="authorization_code", **keys)
    spec = Connection.model_validate({"base_url": f"{api.url}/v1", "auth": auth})
    with begin_login("api", spec=spec) as login:
        page, _, query = login.url.partition("?")
        asked = dict(parse_qsl(query))
        assert (page, asked["tenant"]) == (f"{api.url}/v1/authorize", "a")
        login.paste("https://app.example/done?code=stateless")
        with pytest.raises(LoginFailed, match="another login"):
            login.wait()
        assert not api.seen
        api.handler = lambda seen: {"access_token": "issued"}
        login.paste(f"https://app.example/done?code=a%2Fb&state={asked['state']}")
        login.wait()
    sent = form(*api.seen)
    assert (api.seen[0].path, sent["code"], sent["redirect_uri"]) == (
        "/v1/token",
        "a/b",
        asked["redirect_uri"],
    )
    assert re.fullmatch(r"[\w.~-]{43,128}", sent["code_verifier"], re.ASCII)


def _redirected(serve, status, **keys):
    there = serve(lambda seen: {"ok": True})
    here = serve(lambda seen: Answer(None, status, {"Location": f"{there.url}/next"}))
    headers = {"Host": "shop.example", "Content-Encoding": "identity", "Digest": "sha-256=x", "X-Own": "1"}
    rowcall.lookup(ids(1), here.url, text="${id}", headers=headers, **keys)
    (seen,) = there.seen
    assert seen.headers["host"] == there.url.removeprefix("http://")
    return seen


def test_a_get_after_a_redirect_has_no_header_about_the_body_or_the_host_before(serve):
    seen = _redirected(serve, 303, keep_sensitive_headers=True)
    assert (seen.method, seen.headers["x-own"]) == ("GET", "1")
    assert not seen.headers.keys() & {"content-type", "content-encoding", "content-length", "digest"}


def test_a_body_keeps_its_encoding_on_the_way_to_another_origin(serve):
    seen = _redirected(serve, 308)
    assert (seen.method, seen.body, seen.headers["content-encoding"]) == ("POST", b"0", "identity")
    assert "x-own" not in seen.headers
