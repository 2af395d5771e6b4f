"""The first screen: start a flow, or open one."""

import asyncio
import filecmp
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from nicegui import ui

from rowcall.errors import RowcallError, UsageError
from rowcall.flow.tables import Source
from rowcall.importers import Operation, openapi_operations
from rowcall.tables.inputs import read_source
from rowcall.ui import creation, folder, runs
from rowcall.ui.shown import doubts
from rowcall.ui.views import frame
from rowcall.ui.views.history import pill, when
from rowcall.ui.views.kit import (
    Pane,
    blank,
    button,
    choice,
    clickable,
    column_chips,
    dialog,
    div,
    drop_zone,
    icon,
    labelled,
    prose,
    say,
    tag,
    text_box,
)
from rowcall.ui.workspace import Workspace

OPERATIONS_SHOWN = 100


async def keep_upload(file: Any, place: Path) -> str:
    """Copies it into the folder, never over another file, and gives its name there."""
    with tempfile.TemporaryDirectory(prefix=".rowcall-", dir=place) as scratch:
        arrived = Path(scratch, "upload")
        await file.save(arrived)
        same = place / folder.free_name(file.name, Path(scratch))
        if (
            same.is_file()
            and not same.is_symlink()
            and await asyncio.to_thread(filecmp.cmp, arrived, same, False)
        ):
            return same.name
        name = folder.free_name(file.name, place)
        arrived.rename(place / name)
    return name


def _numbered(number: int, title: str, note: str) -> None:
    with div("numbered"):
        tag("span", "count", str(number))
        tag("span", "", title)
        tag("span", "help", note)


class Home:
    def __init__(self, workspace: Workspace) -> None:
        self._source = ""
        self._text = ""
        self._columns: list[str] = []
        self._problem: str | None = None
        with frame.bar():
            tag("span", "help", str(Path.cwd()), title="The working folder")
        with div("home scroll"):
            with tag("section", "card stack"):
                with div():
                    tag("h1", "", "New flow")
                    prose("Look up each row of a table in an API, or import an API as a table.", "muted")
                with div("field"):
                    _numbered(1, "Your table", "Leave it out to import an API")
                    drop_zone("Drop a file here, or choose one", "CSV, Excel, JSON or Parquet", self._take)
                    self._files = Pane(self._draw_files, "contents")
                self._form = Pane(self._draw_form, "contents")
            with tag("section", "card"):
                _flows(workspace)
        self._files.redraw()
        self._form.redraw()

    def _draw_files(self) -> None:
        if files := folder.tables(Path.cwd()):
            names = {"": "Or pick a file in this folder"} | {name: name for name in files}
            choice("File", names, self._source, self._choose)
        if self._problem:
            say("bad", self._problem)

    def _draw_form(self) -> None:
        with div("field"):
            _numbered(2, "The API", "Its URL, or a curl command from its manual")
            hint = (
                f"https://api.example/search/${{{self._columns[0]}}}"
                if self._columns
                else "https://api.example/orders"
            )
            box = text_box(
                "URL or curl command",
                self._text,
                partial(setattr, self, "_text"),
                "code",
                lines=3,
                placeholder=hint,
            )
            column_chips(box, self._columns)
        with div("line"):
            button("Create flow", lambda: self._open(creation.from_text(self._text, self._source)), "primary")
        with div("chips others"):
            tag("span", "help", "Or start")
            button("From an OpenAPI file", self._from_openapi, "small quiet")
            button(
                "With an empty flow", lambda: self._open(creation.from_text("", None), None), "small quiet"
            )

    def _open(self, name: str, step: int | None = 0) -> None:
        ui.navigate.to(frame.address(name) if step is None else frame.address(name, step=step))

    async def _take(self, file: Any) -> None:
        await self._choose(await keep_upload(file, Path.cwd()))

    async def _choose(self, name: str) -> None:
        def columns() -> list[str]:
            folder.inside(name)
            with doubts(lambda doubt: None):  # The preview tells them.
                return next(read_source(Source(path=name), Path.cwd(), limit=1)).columns

        self._source, self._columns, self._problem = name, [], None
        try:
            self._columns = await asyncio.to_thread(columns) if name else []
        except RowcallError as error:
            self._problem = str(error)
        self._files.redraw()
        self._form.redraw()

    async def _from_openapi(self) -> None:
        with tempfile.TemporaryDirectory(prefix="rowcall-") as scratch:
            with dialog("Start from an OpenAPI file", "wide") as box:
                _Operations(Path(scratch), self._source, box)
            if name := await box:
                self._open(name, None)


class _Operations:
    def __init__(self, scratch: Path, source: str, box: ui.dialog) -> None:
        self._file = scratch / "openapi"
        self._source, self._box = source, box
        self._operations: list[Operation] | None = None
        self._search = self._server = ""
        self._drop = drop_zone(
            "Drop the API's description here, or choose it", "OpenAPI or Swagger, as JSON or YAML", self._take
        )
        self._pane = Pane(self._draw, "contents")
        self._pane.redraw()

    async def _take(self, file: Any) -> None:
        self._file = self._file.with_name(await keep_upload(file, self._file.parent))
        try:
            self._operations = await asyncio.to_thread(openapi_operations, self._file)
        except UsageError as error:  # The user knows the file by its name, and not by where it is kept.
            raise UsageError(str(error).replace(str(self._file), self._file.name)) from None
        self._drop.set_visibility(not self._operations)
        self._pane.redraw()

    def _find(self, words: str) -> None:
        self._search = words
        self._pane.redraw()

    async def _create(self, operation: Operation) -> None:
        server = self._server.strip() or None
        self._box.submit(
            await asyncio.to_thread(creation.from_operation, self._file, operation.id, self._source, server)
        )

    def _draw(self) -> None:
        if self._operations:
            with labelled("Server"):
                text_box(
                    "Server",
                    self._server,
                    partial(setattr, self, "_server"),
                    placeholder="As the description says",
                )
            with labelled("Choose an operation"):
                text_box("Search", self._search, self._find, placeholder="Search, and press Enter")
                found = [each for each in self._operations if self._search.lower() in " ".join(each).lower()]
                with div("operations"):
                    for each in found[:OPERATIONS_SHOWN]:
                        with clickable(
                            "entry", partial(self._create, each), aria_label=f"{each.method} {each.path}"
                        ):
                            tag("span", "pill good" if each.method == "GET" else "pill warn", each.method)
                            with div("box-text"):
                                tag("strong", "", each.path)
                                tag("span", "", each.summary)
                if not 0 < len(found) <= OPERATIONS_SHOWN:
                    prose(f"{len(found):,} operations match. Try other words.", "help")
        elif self._operations is not None:
            say("warn", "This description has no operations")
        with div("actions"):
            button("Cancel", self._box.close)


def _flows(workspace: Workspace) -> None:
    tag("h2", "", "Flows in this folder")
    if not (names := folder.flows()):
        with blank(
            "account_tree",
            "No flows yet",
            "A flow is a small file that says what to call and where the rows go. `rowcall run` runs the same file.",
        ):
            return
    with div("flows"):
        for name in sorted(names, key=lambda name: -Path(name).stat().st_mtime):
            with tag("a", "entry", href=frame.address(name)):
                icon("account_tree")
                with div("box-text"):
                    tag("strong", "", name)
                    tag("span", "", f"Saved: {when(Path(name).stat().st_mtime)}")
                if workspace.unsaved(name):
                    tag("span", "pill warn", "Unsaved")
                elif past := runs.past(name):
                    pill(past[0].status())
