"""The web server: its routes, behind the guard, on this machine's loopback address only."""

import secrets
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.responses import FileResponse, PlainTextResponse, Response
from nicegui import Client, app, ui

from rowcall.errors import RowcallError, UsageError
from rowcall.ui import runs
from rowcall.ui.guard import Guard
from rowcall.ui.views import frame
from rowcall.ui.views.editor import Editor
from rowcall.ui.views.home import Home
from rowcall.ui.workspace import Workspace


def serve(port: int, ready: Callable[[str, str], None]) -> None:
    """`ready` gets the page's address, and one that works only once."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(
            f"cannot listen on port {port}: {error.strerror}. Choose another with --port"
        ) from None
    port, tokens = listener.getsockname()[1], (secrets.token_urlsafe(24), secrets.token_urlsafe(24))
    with listener, tempfile.TemporaryDirectory(prefix="rowcall-ui-", ignore_cleanup_errors=True) as scratch:
        site = _site(Workspace(Path(scratch)))
        addresses = [f"http://127.0.0.1:{port}/?token={token}" for token in tokens]
        app.on_startup(lambda: threading.Thread(target=ready, args=addresses, daemon=True).start())
        config = uvicorn.Config(
            Guard(site, port, *tokens), log_level="warning", proxy_headers=False, timeout_graceful_shutdown=2
        )
        app.on_shutdown(_close_tabs)
        # So that the previews' answers are deleted.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _close_tabs() -> None:
    """This ends the previews and logins that they wait for."""
    for client in list(Client.instances.values()):
        client.delete()


def _site(workspace: Workspace) -> FastAPI:
    site = FastAPI(openapi_url=None)

    @site.get("/download")
    def download(flow: str, run: str, file: int) -> Response:
        record = next((each for each in runs.past(flow) if each.folder.name == run), None)
        if path := record and record.download(file):
            return FileResponse(path, filename=path.name, media_type="application/octet-stream")
        return PlainTextResponse("This file has changed or gone since that run.", 404)

    @ui.page("/")
    def home() -> None:
        frame.begin()
        Home(workspace)

    @ui.page("/flow")
    def flow(file: str = "", step: int | None = None, tab: str = "build") -> None:
        frame.begin(file)
        try:
            Editor(workspace.open(file), step, tab)
        except RowcallError as error:
            frame.dead_end(str(error))

    assets = files("rowcall.ui")
    ui.add_css((assets / "style.css").read_text(encoding="utf-8"), shared=True)
    ui.run_with(
        site,
        title="rowcall",
        favicon=(assets / "logo.svg").read_text(encoding="utf-8"),
        dark=None,
        language="en-US",
        tailwind=False,
        binding_refresh_interval=None,
        gzip_middleware_factory=None,
        reconnect_timeout=60,
        show_welcome_message=False,
    )
    return site
