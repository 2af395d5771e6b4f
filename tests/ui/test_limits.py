"""Who can use the page, and which files it can reach."""

import asyncio
import http.client
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from starlette.responses import PlainTextResponse

from rowcall.auth.store import set_secret
from rowcall.errors import UsageError
from rowcall.flow.load import build
from rowcall.ui import folder, runs
from rowcall.ui.draft import Draft
from rowcall.ui.fence import fenced
from rowcall.ui.graph import Graph
from rowcall.ui.guard import Guard
from rowcall.ui.trials import Trial, Trials
from tests.support import rowcall_command, wait_until, write

SOCKET = "/_nicegui_ws/socket.io/?EIO=4&transport=websocket"
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture
def outside(tmp_path_factory, monkeypatch):
    """A folder beside the working folder, with a link to it and one to its file."""
    path = tmp_path_factory.mktemp("outside")
    (path / "a.csv").write_text("id\nprivate\n")
    (path / "a.yaml").write_text("steps: [{url: private}]\n")
    Path("link").symlink_to(path)
    Path("linked.csv").symlink_to(path / "a.csv")
    monkeypatch.setenv("ELSEWHERE", str(path))
    return path


def test_requests_and_sockets_need_the_token_the_host_and_the_origin(address, outside):
    url = urlsplit(address)

    def ask(target, method="GET", **headers):
        connection = http.client.HTTPConnection(url.netloc, timeout=60)
        try:
            connection.request(
                method, target, headers={name.replace("_", "-"): each for name, each in headers.items()}
            )
            reply = connection.getresponse()
            return reply.status, reply.headers, reply.read()
        finally:
            connection.close()

    assert url.hostname == "127.0.0.1"
    status, headers, _ = ask(f"/?{url.query}")
    assert status == 200
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert "HttpOnly; SameSite=Strict" in headers["Set-Cookie"]
    cookie, own = headers["Set-Cookie"].partition(";")[0], f"http://{url.netloc}"
    for target in ("/", "/?token=wrong", "/?token=%C3%A9", "/flow?file=a.yaml", "/download", "/favicon.ico"):
        assert ask(target)[0] == 403
    assert ask("/", Cookie=cookie)[0] == 200
    assert ask("/", Cookie=cookie, Host=f"other.example:{url.port}")[0] == 403
    assert ask("/", Cookie=cookie, Origin="http://127.0.0.1:1")[0] == 403
    assert ask("/", Cookie=cookie, Sec_Fetch_Site="same-site")[0] == 403
    assert ask("/_nicegui/client/a/upload/1", "POST", Cookie=cookie)[0] == 403
    assert ask(SOCKET, Cookie=cookie, Origin=own, **UPGRADE)[0] == 101
    assert ask(SOCKET, Origin=own, **UPGRADE)[0] == 403
    assert ask(SOCKET, Cookie=cookie, **UPGRADE)[0] == 403
    assert ask(SOCKET, Cookie=cookie, Origin="http://other.example", **UPGRADE)[0] == 403
    assert ask(SOCKET, Cookie=cookie, Origin=own, Host="other.example", **UPGRADE)[0] == 403

    for name in (f"../{outside.name}/a.yaml", outside / "a.yaml", "link/a.yaml"):
        body = ask(f"/flow?file={name}", Cookie=cookie)[2]
        assert b"outside the working folder" in body and b"private" not in body
    assert ask("/download?flow=a.yaml&run=..&file=0", Cookie=cookie)[0] == 404


def call(**keys):
    return {"steps": [{"url": "http://127.0.0.1:1/${id}", **keys}]}


@pytest.mark.parametrize(
    "flow",
    [
        {"input": "../a.csv"},
        {"input": "${env:ELSEWHERE}/a.csv"},
        {"input": "${param:place}/a.csv", "params": {"place": ".."}},
        {"input": "linked.csv"},
        {"input": "link/a.csv"},
        {"input": "*/a.csv"},
        {"input": "named", "inputs": {"named": "../a.csv"}},
        {"input": {"values": {"id": "../a.csv"}}},
        {"input": {"database": "sqlite:///../a.db", "sql": "SELECT 1"}},
        {"input": {"path": "s3://b/a.csv", "storage": {"options": {"service_account_path": "linked.csv"}}}},
        {"output": "../a.csv"},
        {"output": ["a.csv", {"path": "link/${start}.csv"}]},
        {"output": {"database": "sqlite:///${env:ELSEWHERE}/a.db", "table": "a"}},
        call(save_to="../${id}.pdf"),
        call(file="link/${id}"),
        call(save_to="${start|date:../%Y}.pdf"),
        call(multipart={"scan": {"file": "linked.csv"}}),
        call(tls={"ca": "../ca.pem"}),
        call(navigate=[{"url": "a", "file": "../a.csv"}]),
        call(connection="api") | {"connections": {"api": {"tls": {"cert": "linked.csv"}}}},
    ],
    ids=str,
)
def test_a_flow_that_names_a_file_outside_is_refused(flow, outside):
    with pytest.raises(UsageError, match="outside the working folder"):
        fenced(build(call() | flow))


def test_files_inside_and_in_stores_are_not_refused(outside):
    Path("flows").mkdir()
    flow = call(save_to="../scans/${id|number}/${day|date:%Y}.pdf", file="https://files.example/${id}")
    flow |= {"input": "../in.csv", "output": ["s3://bucket/a.csv", "${start|date:%Y}.csv", "-"]}
    job = build(flow, path=Path("flows/a.yaml").resolve())
    assert fenced(job) is job


def test_lists_hold_no_file_from_outside(outside):
    write("a.csv", "id\n")
    write("job.yaml", "steps: []\n")
    write("compose.yaml", "jobs:\n  steps: []\n")
    Path("linked.yaml").symlink_to(outside / "a.yaml")
    assert (folder.flows(), folder.tables(Path.cwd())) == (["job.yaml"], ["a.csv"])
    assert folder.free_name("../../a.csv", Path.cwd()) == "a_2.csv"


def test_the_secret_store_is_out_of_reach_even_inside_the_folder(monkeypatch):
    monkeypatch.setenv("ROWCALL_HOME", str(Path("home").resolve()))
    for template in ("home/anything", "./${id}"):
        with pytest.raises(UsageError, match="holds your secrets"):
            fenced(build(call(file=template)))


def test_a_preview_never_shows_a_secret(serve, tmp_path_factory):
    set_secret("key", "hunter2-hunter2")
    api = serve(lambda seen: {"echo": seen.query["k"], seen.query["k"]: 1})
    draft = Draft(
        Path(write("a.yaml", f"steps:\n  - url: {api.url}/?k=${{secret:key}}\n")).resolve(), "a.yaml"
    )
    trial = Trial(draft.data, draft.origin, Graph(draft.data).steps[0])
    preview = Trials(draft.path, tmp_path_factory.mktemp("scratch")).preview(trial)
    assert preview.sheet.rows == [["***", "1"]]
    assert "hunter2" not in repr([preview.sheet, preview.traffic[0].request, preview.traffic[0].reply])


def test_a_run_checks_the_file_as_it_is_then(outside):
    write("a.yaml", "steps: [{where: 'true'}]\ninput: linked.csv\noutput: copy.csv\n")
    record = runs.start(runs.Request("a.yaml"))
    wait_until(lambda: not record.status().active)
    assert "outside the working folder" in record.status().message
    assert not Path("copy.csv").exists()


def test_a_flow_with_no_output_gives_a_download():
    write("in.csv", "id\n1\n")
    write("a.yaml", "input: in.csv\nsteps: [{where: 'true'}]\n")
    record = runs.start(runs.Request("a.yaml"))
    wait_until(lambda: not record.status().active)
    assert "Wrote 1 row to a.csv." in record.status().summary
    assert record.download(0).read_text() == "id\n1\n"


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert (
            f"cannot listen on port {port}"
            in rowcall_command("ui", "--no-browser", "--port", port, code=2).stderr
        )


def test_a_missing_extra_names_the_command_that_installs_it(monkeypatch):
    from click.testing import CliRunner

    from rowcall.cli import commands

    monkeypatch.setitem(sys.modules, "nicegui", None)
    result = CliRunner().invoke(commands, ["ui", "--no-browser"])
    assert result.exit_code == 2
    assert 'pip install ".[ui]"' in result.stderr


def test_the_address_that_is_handed_to_the_browser_works_once():
    statuses = []

    async def send(message):
        statuses.extend([message["status"]] if "status" in message else [])

    guard = Guard(PlainTextResponse("in"), 8000, "token", "ticket")
    for given in (b"ticket", b"ticket", b"token", b"token"):
        scope = {
            "type": "http",
            "method": "GET",
            "query_string": b"token=" + given,
            "headers": [(b"host", b"127.0.0.1:8000")],
        }
        asyncio.run(guard(scope, None, send))
    assert statuses == [200, 403, 200, 200]
