"""The selected box's live table, and beside it the request as sent and the reply."""

import re
from functools import partial

from rowcall.engine.summary import count
from rowcall.ui.draft import put
from rowcall.ui.graph import Box
from rowcall.ui.shown import Traffic
from rowcall.ui.trials import SAMPLE, Unconfirmed
from rowcall.ui.views import connections
from rowcall.ui.views.detection import find_paging
from rowcall.ui.views.kit import (
    blank,
    button,
    choice,
    div,
    icon_button,
    message,
    notice,
    prose,
    say,
    table,
    tabs,
    tag,
)
from rowcall.ui.views.session import Session
from rowcall.ui.views.tree import Tree


def _unfinished(session: Session, box: Box) -> tuple[str, str] | None:
    """What a box that was only just added still needs."""
    data = box.data
    if box.kind == "input" and not data:
        return (
            "This flow has no input",
            "Drop a file to look up each of its rows. With no input, the first call imports an API as a table.",
        )
    if box.kind == "input" and (
        data.get("path") in ("", "s3://") or ("path" not in data and not all(data.values()))
    ):
        return "Say where the rows are", "Fill in the settings on the left, and the first rows appear here."
    if box.kind == "call" and not (data.get("url") or data.get("connection") or data.get("base_url")):
        return "Enter the API's address", "Type or paste its URL on the left, and press Enter."
    if box.kind == "call" and "uses no column" in str(session.preview.problem):
        return (
            "Put a column in the URL",
            "Each row makes a call of its own. Click a column under the URL to insert it where the cursor is.",
        )
    if box.kind == "where" and not data.get("where"):
        return "Enter a condition", "Only the rows for which it holds go on."
    return None


def draw_table(session: Session) -> None:
    box, preview = session.box, session.preview
    sheet, todo = preview.sheet, _unfinished(session, session.box)
    with div("strip"):
        tag("h2", "", "Preview")
        if session.loading:
            div("spinner", role="status", aria_label="Loading")
        elif sheet and sheet.heads:
            what = "the rows that come in" if preview.problem else count(len(sheet.rows), "row")
            cut = f", {len(sheet.heads)} of {sheet.width:,} columns" if sheet.width > len(sheet.heads) else ""
            tag(
                "span",
                "help",
                f"{what}{cut}" + ("" if preview.problem else f", from a sample of up to {SAMPLE}"),
            )
        div("grow")
        if not todo:
            icon_button("refresh", "Fetch again", partial(session.changed, fresh=True))
    with div("notices"):
        if todo and sheet and sheet.heads:
            say("info", f"{todo[0]}. {todo[1]}")
        elif not todo:
            _notices(session, box)
    if sheet and sheet.heads and (sheet.rows or not preview.failures):
        table("Preview", sheet.heads, sheet.rows)
        if not sheet.rows:
            prose("No rows in this sample.", "help pad")
    elif todo:
        with div("grow centre"), blank("table", *todo):
            pass
    elif not session.loading:
        with (
            div("grow centre"),
            blank("table", "No rows to show", "They appear here as soon as the flow gives some."),
        ):
            pass


def _notices(session: Session, box: Box) -> None:
    preview = session.preview
    if isinstance(preview.problem, Unconfirmed):
        with notice("warn", str(preview.problem)), div("chips"):
            button("Send and preview", partial(session.changed, send_writes=True), "small")
            if (
                box.kind == "call"
                and box.data.get("method", "POST") == "POST"
                and f"`{box.name}`" in str(preview.problem)
            ):
                button(
                    "It only reads",
                    partial(_put, session, box, "idempotent", True),
                    "small quiet",
                )
    elif secret := re.search(r"the secret `([^`]+)` is not set", str(preview.problem)):
        with notice("bad", f"The secret `{secret[1]}` is not set."), div("chips"):
            button("Set the secret", partial(connections.ask_secret, secret[1], session.changed), "small")
    elif preview.problem:
        say("bad", session.plainly(preview.problem))
    for step in box.lineage():
        failures = [each for each in preview.failures if each.step == step.name]
        policy = step.data.get("on_error") or "fail"
        if failures and (policy == "fail" or step.keys == box.keys):
            first = failures[0]
            fate = {"fail": "A run would stop there.", "keep": "Failed rows are kept."}.get(
                policy, "Failed rows are skipped."
            )
            values = ", ".join(first.values.values())
            what = f"{count(len(failures), 'row')} failed in {step.name}" + (
                f" ({values}{' and others' * (len(failures) > 1)})" if values else ""
            )
            kind = "warn" if policy == "fail" else "info"
            with notice(kind, f"{what}. {fate}\n{first.message}"), div("chips"):
                if first.status in (401, 403):
                    button("Set up the login", partial(connections.open_for, session, step), "small")
                elif policy == "fail" and first.status:
                    button("Keep failed rows", partial(_put, session, step, "on_error", "keep"), "small")
    if preview.shortfall:
        with notice("warn", preview.shortfall), div("chips"):
            if box.kind == "call":
                button("Find the paging", partial(find_paging, session, box), "small")
    for note in preview.notes:
        say("warn", note)


class Inspector:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._view = "tree"
        self._chosen: str | None = None
        self._tree = Tree(session)
        self._pane = session.pane("build", self._draw, "inspector", "section", aria_label="Request and reply")

    def _show(self, view: str | None = None, call: str | None = None) -> None:
        self._view, self._chosen = view or self._view, call or self._chosen
        self._pane.redraw()

    def _draw(self) -> None:
        session = self._session
        self._pane.element.set_visibility(session.box.kind == "call")
        with div("strip"):
            tabs(
                {"tree": "Reply", "raw": "Raw reply", "request": "Request"},
                self._view,
                self._show,
                "tabs small",
            )
        if not (traffic := session.preview.traffic):
            with (
                div("grow centre"),
                blank(
                    "data_object",
                    "No reply yet",
                    "The API's reply appears here, for you to pick rows and columns from.",
                ),
            ):
                return
        calls = {repr(each.request): each for each in sorted(traffic, key=lambda each: each.request.line)}
        best = max(calls, key=lambda key: (_good(calls[key]), len(calls[key].reply.body)))
        chosen = self._chosen if self._chosen in calls else best
        with div("pad"):
            names = {
                str(at): f"{each.status or 'No reply'} · {_short(each)}"
                for at, each in enumerate(calls.values())
            }
            choice(
                "Call",
                names,
                str(list(calls).index(chosen)),
                lambda at: self._show(call=list(calls)[int(at)]),
            )
        with div("scroll", tabindex="0" if self._view != "tree" else None):
            each = calls[chosen]
            if self._view == "tree" and isinstance(each.document, dict | list) and _good(each):
                self._tree.draw(each)
            else:
                message(each.request if self._view == "request" else each.reply)


def _good(traffic: Traffic) -> bool:
    return 200 <= (traffic.status or 0) < 300


def _put(session: Session, box: Box, key: str, value: object) -> None:
    session.edit(lambda data: put(data, (*box.keys, key), value))


def _short(traffic: Traffic) -> str:
    path = "/" + traffic.request.line.partition("://")[2].partition("/")[2]
    return path if len(path) < 36 else "…" + path[-35:]
