import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import COMMAND, missing_server

PATIENCE = 60_000
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing_server("Chromium")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def start_ui(tmp_path_factory):
    """`with start_ui() as address` serves the test's working folder. The server may log nothing."""

    @contextmanager
    def start():
        log = tmp_path_factory.mktemp("log") / "errors"
        command = [COMMAND, "ui", "--no-browser"]
        with (
            log.open("w") as errors,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as server,
        ):
            try:
                line = server.stdout.readline()
                assert "token=" in line, log.read_text()
                yield line.split()[-1]
            finally:
                server.send_signal(signal.SIGINT)
                try:
                    server.wait(30)
                finally:
                    server.kill()
                print(log.read_text())
        assert log.read_text() == ""

    return start


@pytest.fixture
def address(start_ui):
    with start_ui() as address:
        yield address


@pytest.fixture
def tab(browser):
    """A blank tab. No script may fail in it, and it may ask for nothing from elsewhere."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(PATIENCE)
        context.on("weberror", lambda error: faults.append(str(error.error)))
        context.on(
            "request",
            lambda request: (
                request.url.startswith(("http://127.0.0.1:", "blob:", "data:")) or faults.append(request.url)
            ),
        )
        yield context.new_page()
    assert not faults


@pytest.fixture
def page(address, tab):
    tab.goto(address)
    return tab
