"""OAuth 2 against oidc-provider, whose tokens last two seconds and whose refresh tokens work once."""

import subprocess
from urllib.error import HTTPError
from urllib.parse import parse_qs
from urllib.request import urlopen

import pytest

from tests.auth.support import cli, files_with, write_flow
from tests.servers.oidc import MACHINE_SECRET
from tests.support import COMMAND, read_csv, rowcall_command, start_command

ROWS = 1000
"""At 100 ms a call and 32 at once, they outlast a token."""


def _connection(oidc, **auth):
    return {
        "base_url": f"{oidc.url}/api",
        "concurrency": 32,
        "auth": {"type": "oauth2", "token_url": f"{oidc.url}/token", **auth},
    }


def _in_browser(oidc, **keys):
    keys = {"redirect_uri": "http://127.0.0.1:0/callback", **keys}
    return _connection(
        oidc,
        grant="authorization_code",
        client_id="public",
        authorize_url=f"{oidc.url}/auth",
        scopes=["openid"],
        **keys,
    )


def _log_in(oidc, answer, code=0):
    """`answer` gets the address that the browser is sent to, and gives what to paste."""
    command = [COMMAND, "login", "api", "--no-browser", "-v"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as login:
        try:
            end = oidc.agree(login.stdout.readline().strip())
            said = login.communicate(answer(end), timeout=60)[1]
        finally:
            login.kill()
    assert login.returncode == code, said
    assert _code(end) not in said
    return said


def _code(address):
    return parse_qs(address.partition("?")[2])["code"][0]


def _call_back(address):
    with pytest.raises(HTTPError, match="400"):
        urlopen(address.replace("state=", "state=stale"))
    urlopen(address).close()


def _whole(name):
    return [row["item"] for row in read_csv(name)] == list(map(str, range(ROWS)))


def test_client_credentials_outlast_their_tokens(oidc):
    rowcall_command("secret", "set", "machine", stdin=MACHINE_SECRET + "\n")
    rowcall_command(
        "run", write_flow(_connection(oidc, client_id="machine", client_secret="${secret:machine}"), ROWS)
    )
    assert _whole("flow.csv")
    counts = oidc.counts()
    assert 2 <= counts["granted"] < 30
    assert (counts["refused"], counts["mostAtOnce"]) == (0, 32)
    assert not files_with(MACHINE_SECRET)


def test_rotating_refresh_tokens_survive_two_runs_at_once_and_one_after(oidc):
    first, second = (write_flow(_in_browser(oidc), ROWS, name) for name in ("first.yaml", "second.yaml"))
    assert "Run `rowcall login api`" in cli("run", first, code=2).stderr
    assert "Logged in" in _log_in(oidc, _call_back)
    for run in [start_command("run", first), start_command("run", second)]:
        said = run.communicate(timeout=120)[1]
        assert run.returncode == 0, said
    assert _whole("first.csv") and _whole("second.csv")
    rotations = oidc.counts()["granted"]
    rowcall_command("run", first)
    assert _whole("first.csv")
    assert oidc.counts()["granted"] > rotations >= 3
    assert oidc.counts()["refused"] == 0


def test_a_pasted_address_or_code_logs_in_and_each_login_is_its_own_account(oidc):
    for user, paste in (("first", str), ("second", _code)):
        keys = {"redirect_uri": "https://app.example/done", "authorize_params": {"login_hint": user}}
        flow = write_flow(_in_browser(oidc, **keys), 1, cache="1h")
        assert "Paste the address" in _log_in(oidc, paste)
        cli("run", flow)
        assert read_csv("flow.csv")[0]["account"] == user
    cli("login", "api", "--forget")
    assert "is not logged in" in cli("test", "api", code=1).stderr


def test_a_wrong_answer_stores_nothing(oidc):
    write_flow(_in_browser(oidc))
    assert "another login" in _log_in(oidc, lambda end: end.replace("state=", "state=x"), code=1)
    assert "refused the login: access_denied" in _log_in(oidc, lambda end: "error=access_denied", code=1)
    assert "Check the client's settings" in _log_in(oidc, lambda end: "not-the-code", code=1)
    assert "is not logged in" in cli("test", "api", code=1).stderr
