"""Secrets stay out of all that is shown or stored: errors, `-v`, `preview --curl`, reports and run state."""

import base64
import json
import shlex
import shutil
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

import pytest

from rowcall.engine.login import begin_login
from rowcall.engine.probe import find_connection
from rowcall.flow.yaml import dump
from tests.auth.support import all_files, cli, parts, write_flow
from tests.servers.api import Answer
from tests.support import free_port, missing_server, rowcall_command, write

MARK = "Zq7MARKED"
VALUE = f"{MARK}/+&=<é>{MARK}"
SECRET, TOKEN = "${secret:planted}", f"{MARK}-issued-{MARK}"
LOGIN = {"url": "token", "json": {"user": "reports", "pin": SECRET}}
OAUTH = {"type": "oauth2", "token_url": "token", "client_id": "app", "client_secret": SECRET}
SIGV4 = {"type": "aws_sigv4", "region": "r", "service": "s", "access_key": f"{MARK}-id"}
LOGINS = {
    "basic": {"auth": {"type": "basic", "username": "reports", "password": SECRET}},
    "digest": {"auth": {"type": "digest", "username": "reports", "password": SECRET}},
    "bearer": {"auth": {"type": "bearer", "token": SECRET}},
    **{
        f"key in {place}": {"auth": {"type": "api_key", "name": "k", "value": SECRET, "in": place}}
        for place in ("header", "query", "cookie")
    },
    "login": {
        "auth": {"type": "login", "request": LOGIN, "token": "access_token", "name": "t", "in": "query"}
    },
    "session": {"auth": {"type": "login", "request": LOGIN}},
    "client": {"auth": OAUTH},
    "password": {"auth": OAUTH | {"grant": "password", "username": "reports", "password": SECRET}},
    "refresh": {"auth": OAUTH | {"grant": "refresh_token", "refresh_token": SECRET, "client_in": "body"}},
    "browser": {
        "auth": OAUTH | {"grant": "authorization_code", "authorize_url": "a", "redirect_uri": "app:done"}
    },
    "oauth1": {
        "auth": {"type": "oauth1", "consumer_key": "app-key", "consumer_secret": SECRET, "token": TOKEN}
        | {"signature_method": "PLAINTEXT", "in": "query"}
    },
    "sigv4": {"auth": SIGV4 | {"secret_key": SECRET, "session_token": TOKEN}},
    "written out": {"headers": {"Authorization": f"Token {TOKEN}"}, "query": {"api_key": VALUE}},
}


def _echo(seen):
    headers = [
        seen.headers.get(name, "") for name in ("authorization", "cookie", "k", "x-amz-security-token")
    ]
    return " ".join([seen.target, *headers, seen.body.decode()])


FAILURES = {
    "refused": lambda seen: Answer({"message": _echo(seen)}, 401),
    "broken": lambda seen: Answer(_echo(seen), 500, {"X-Echo": seen.target}),
    "not json": lambda seen: Answer("{" + _echo(seen), 200, {"Content-Type": "application/json"}),
    "error in a 200": lambda seen: {"error": _echo(seen)},
    "a login page": lambda seen: Answer(f"<html>{_echo(seen)}</html>", 200, {"Content-Type": "text/html"}),
    "reset": lambda seen: Answer(fault="reset"),
    "cut": lambda seen: Answer({"echo": _echo(seen)}, fault="cut"),
    "slow": lambda seen: time.sleep(1),
    "too large": lambda seen: _echo(seen) * 2000,
    "endless redirect": lambda seen: Answer(None, 307, {"Location": seen.target}),
    "bad redirect": lambda seen: Answer(None, 302, {"Location": f"ftp://127.0.0.1{seen.target}"}),
    "long wait": lambda seen: Answer({"message": _echo(seen)}, 429, {"Retry-After": 7200}),
}


def _traces(data):
    """The mark, as it is or in base64 at any offset."""
    encoded = [base64.b64encode(b"x" * shift + MARK.encode())[4:12] for shift in range(3)]
    return [form for form in (MARK.encode(), *encoded) if form in data]


@pytest.mark.parametrize("login", LOGINS)
def test_a_marked_secret_is_in_no_output_log_or_file(serve, tls, login):
    now = {}

    def handler(seen):
        if seen.path == "/token" and not now["at login"]:
            tokens = {"access_token": TOKEN, "refresh_token": f"refresh-{TOKEN}"}
            tokens |= {"expires_in": 0.001} if b"code_verifier" in seen.body else {}
            return Answer(tokens, headers={"Set-Cookie": f"s=cookie-{TOKEN}"})
        return {"n": 1, "echo": _echo(seen)} if seen.last == "0" else FAILURES[now["failure"]](seen)

    api, nowhere = serve(handler), f"127.0.0.1:{free_port()}"
    logs_in = LOGINS[login].get("auth", {}).get("type") in ("login", "oauth2")
    cases = [({}, failure, at_login) for at_login in {False, logs_in} for failure in FAILURES]
    unreachable = [
        {"base_url": f"http://{nowhere}"},
        {"base_url": serve(handler, tls=tls()).url},
        {"proxy": f"http://user:{quote(VALUE, safe='')}@{nowhere}"},
        {"max_request": 1},
    ]
    cases += [(keys, "broken", False) for keys in unreachable]
    cli("secret", "set", "planted", stdin=VALUE)
    for number, (keys, failure, at_login) in enumerate(cases):
        now.update({"failure": failure, "at login": at_login})
        connection = {
            "base_url": api.url,
            "test": "items/1",
            "retry": 0,
            "max_response": 20_000,
            **LOGINS[login],
        }
        connection |= keys | ({"timeout": 0.2} if failure == "slow" else {})
        step = {
            "columns": ["n"],
            "error_if": "error",
            "json": {"id": "${id}"},
            "idempotent": True,
            "format": "json",
        }
        flow = write_flow(connection, 2, on_error=("fail", "keep", "skip")[number % 3], **step)
        cli("login", "api", "--forget")
        if login == "browser" and not keys:
            now["at login"] = False
            with begin_login("api", find_connection("api")) as pending:
                pending.paste(f"code-{TOKEN}")
                pending.wait()
            now["at login"] = at_login
        run = cli("run", flow, "-v", "--fresh", "--report", "report.json", code=None)
        assert run.exit_code or json.loads(Path("report.json").read_text())["failures"], run.output
        shown = [run, cli("test", "api", "-v", code=None), cli("preview", flow, "--curl")]
        for output in (each.output for each in shown):
            assert not _traces(output.encode()), output
        files = [path for path, data in all_files().items() if _traces(data)]
        assert {path.name for path in files} <= {flow}, (failure, keys)
    assert any(_traces(repr(seen).encode()) for seen in api.seen) or login == "digest"


@pytest.mark.parametrize(
    "text",
    [
        f"auth: {{type: bearer, token: [{MARK}]}}",
        f"auth: {{type: basic, password: {MARK}}}",
        f"auth: {{type: bearer, tokn: {MARK}}}",
        f"auth: {MARK}",
        f'auth: {{type: bearer, token: "{MARK}\\nb"}}',
        f'auth: {{type: bearer, token: "{MARK}${{"}}',
        f'headers: {{Authorization: "{MARK}}}',
        f"headers: [Authorization {MARK}]",
        f"base_url: ftp://user:{MARK}@127.0.0.1",
        f"base_url: 'http://user:{MARK}@127.0.0.1:port'",
    ],
)
def test_a_wrong_setting_is_not_repeated(text):
    url = "a" if "base_url" in text else "http://127.0.0.1:9/"
    write("flow.yaml", f"steps:\n  - url: {url}\n    {text}\n")
    assert MARK not in cli("check", "flow.yaml", code=2).output


def test_verbose_shows_each_exchange(serve):
    answers = [Answer({"found": 1}, headers={"X-Trace": "t-1"}), Answer(None, 307, {"Location": "/moved"})]
    api = serve(lambda seen: answers.pop() if len(api.seen) > 1 else Answer("busy\x1b[2J", 503))
    auth = {"type": "bearer", "token": TOKEN}
    flow = write_flow(
        {"base_url": api.url, "auth": auth}, 1, method="PUT", form={"id": "${id}", "password": "abc"}
    )
    lines = rowcall_command("run", flow, "-v").stderr.splitlines()
    assert [line for line in lines if line.startswith("> PUT")] == [
        f"> PUT {api.url}/{path}" for path in ("items/0", "items/0", "moved")
    ]
    assert [line[:5] for line in lines if line.endswith("bytes)")] == ["< 503", "< 307", "< 200"]
    expected = ["> Authorization: Bearer ***", "> id=0&password=***", "< x-trace: t-1", '< {"found": 1}']
    assert {*expected, r"< busy\x1b[2J"} <= set(lines)


@pytest.mark.parametrize(
    "step",
    [
        {"query": {"q[]": "${cell}"}, "headers": {"X-Empty": ""}},
        {"method": "HEAD", "query": {"q": "${cell}"}},
        {"json": {"text": "${cell}", "n": 1}},
        {"method": "GET", "form": {"text": "${cell}"}},
        {"method": "PATCH", "text": "${cell}"},
        {"method": "PUT", "file": "a;b.txt", "query": {"q": "${cell}"}},
        {
            "multipart": {
                "text": "${cell}",
                "long": "é" * 3000,
                "f": {"file": "a;b.txt", "filename": 'x"y.txt'},
            }
        },
    ],
)
def test_curl_sends_what_the_run_sends(serve, step):
    if not shutil.which("curl"):
        missing_server("curl")
    api = serve(lambda seen: {"ok": True})
    write("cells.csv", 'cell\n"@it\'s ""é"";type=x $HOME\\\n\tend"\n')
    write("a;b.txt", "content\n")
    steps = [{"url": api.url, "columns": {"status": {"reply": "status"}}, **step}]
    flow = write("flow.yaml", dump({"input": "cells.csv", "steps": steps}))
    command = cli("preview", flow, "--curl").stdout
    assert not api.seen
    subprocess.run(shlex.split(command.replace(" \\\n", " ")), check=True, capture_output=True, timeout=60)
    cli("run", flow)

    def essence(seen):
        ignored = ["accept-encoding", *(["content-type", "content-length"] if "multipart" in step else [])]
        headers = {name: value for name, value in seen.headers.items() if name not in ignored}
        return seen.method, seen.target, headers, parts(seen) if "multipart" in step else seen.body

    assert essence(api.seen[0]) == essence(api.seen[1])


def test_the_curl_preview_explains_rows_and_steps_that_it_cannot_show(serve):
    api = serve(lambda seen: {"ok": True})
    write("cells.csv", "cell,n\na,1\n,2\n..,3\nb,4\n")
    steps = [{"url": api.url + "/${cell}", "auth": LOGINS["client"]["auth"] | {"client_secret": TOKEN}}]
    steps.append({"name": "later", "url": api.url + "/${ok}"})
    flow = write("flow.yaml", dump({"input": "cells.csv", "steps": steps}))
    first, empty, failing = rowcall_command("preview", flow, "--curl", "-n", 3).stdout.split("\n\n")
    assert first.startswith(f"curl {api.url}/a ") and "'Authorization: Bearer ***'" in first
    assert empty == "# input row 2 has empty values, and makes no call"
    assert failing.startswith("# input row 3 would fail: '..' cannot be a path segment")
    assert "Use -v instead" in cli("preview", flow, "--curl", "--step", "later", code=2).stderr
    assert not api.seen
