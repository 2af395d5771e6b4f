"""The screen of one flow, with its tabs."""

import asyncio
from functools import partial
from typing import Any

from nicegui import ui

from rowcall.flow.load import load
from rowcall.ui import runs
from rowcall.ui.draft import Conflict, put
from rowcall.ui.fence import fenced
from rowcall.ui.graph import INPUT
from rowcall.ui.views import diagram, frame, preview, settings
from rowcall.ui.views.connections import Connections
from rowcall.ui.views.history import History
from rowcall.ui.views.home import keep_upload
from rowcall.ui.views.kit import ask, blank, button, div, drop_zone, handler, icon_button, sentence, tabs, tag
from rowcall.ui.views.session import Session
from rowcall.ui.views.source import Source
from rowcall.ui.workspace import OpenFlow

TABS = {"build": "Build", "connections": "Connections", "yaml": "YAML", "runs": "Runs"}
_SAVE_KEY = (
    "(event) => { if ((event.ctrlKey || event.metaKey) && event.key === 's') {"
    " event.preventDefault(); event.target.dispatchEvent(new Event('change')); emit(); } }"
)


class Editor:
    def __init__(self, flow: OpenFlow, step: int | None, tab: str) -> None:
        self._session = session = Session(flow)
        session.selected = INPUT if step is None else ("steps", step)
        ui.context.client.layout.on("keydown", handler(self._save), js_handler=_SAVE_KEY)
        with frame.bar():
            session.pane("", self._bar, "contents")
        self._screens = {name: div(f"screen {name}") for name in (*TABS, "broken")}
        with self._screens["build"]:
            session.pane("build", partial(diagram.draw, session), "diagram", "nav", aria_label="Flow")
            with div("work"):
                with tag("section", "settings", aria_label="Settings"):
                    session.pane("build", partial(settings.heading, session))
                    with div("scroll form"):
                        self._drop = drop_zone(
                            "Drop a file here, or choose one", "CSV, Excel, JSON or Parquet", self._take
                        )
                        session.pane("build", partial(settings.draw, session), "contents")
                self._table = session.pane(
                    "build", partial(preview.draw_table, session), "preview", "section"
                )
                preview.Inspector(session)
        with self._screens["connections"]:
            Connections(session)
        with self._screens["yaml"]:
            Source(session)
        with self._screens["runs"]:
            self._history = History(session, self._run)
        with self._screens["broken"]:
            session.pane("", self._broken, "grow centre")
        session.on_redraw.append(self._arrange)
        session.go("yaml" if flow.draft.broken else tab if tab in TABS else "build")

    def _arrange(self) -> None:
        session = self._session
        shown = "broken" if session.draft.broken and session.tab in ("build", "connections") else session.tab
        for name, screen in self._screens.items():
            screen.set_visibility(name == shown)
        box = session.box
        self._drop.set_visibility(box.kind == "input" and settings.source_kind(box.data) in ("file", "none"))
        self._table.element.props["aria-busy"] = str(session.loading).lower()

    def _bar(self) -> None:
        session, draft = self._session, self._session.draft
        with div("title"):
            tag("span", "muted", "/")
            tag("strong", "", draft.name)
            tag(
                "span",
                "pill warn" if draft.unsaved else "help",
                "Unsaved" if draft.unsaved else "Saved",
                role="status",
            )
        tabs(TABS, session.tab, session.go)
        with div("tools"):
            icon_button("undo", "Undo", self._undo, disabled=not draft.can_undo)
            button("Save", self._save)
            button("Run now", self._run, "primary", "play_arrow")

    def _broken(self) -> None:
        if error := self._session.draft.broken:
            with blank("code_off", "The flow's text has a mistake", sentence(str(error))):
                button("Mend it in the text", partial(self._session.go, "yaml"), "primary")

    def _undo(self) -> None:
        self._session.draft.undo()
        self._session.changed()

    async def _take(self, file: Any) -> None:
        name = await keep_upload(file, self._session.draft.path.parent)
        self._session.edit(lambda data: put(data, INPUT, name))

    async def _save(self) -> bool:
        session, saved = self._session, True
        try:
            session.save()
        except Conflict as conflict:
            text = f"{conflict}. Loading it drops your changes here, and overwriting drops the others."
            answer = await ask("The file has changed", text, "Load the file", "Overwrite it")
            if saved := answer == "Overwrite it":
                session.save(overwrite=True)
            elif answer:
                session.draft.reload()
                session.changed()
        session.redraw()
        return saved

    async def _run(self, **options: Any) -> None:
        session = self._session
        fenced(load(session.draft.name, text=session.draft.text))
        if await self._save():
            session.go("runs")
            await asyncio.to_thread(session.trials.settle)
            self._history.chosen = runs.start(runs.Request(session.draft.name, **options)).folder.name
            session.redraw()
