"""The flow as boxes, from its input through its steps to its outputs."""

from functools import partial

from rowcall.ui.draft import Data
from rowcall.ui.graph import Box, Graph
from rowcall.ui.views.kit import button, clickable, dialog, div, icon, icon_button, tag, tick
from rowcall.ui.views.session import Session
from rowcall.ui.views.words import KINDS
from rowcall.values.json import text
from rowcall.values.keys import unused


def draw(session: Session) -> None:
    _branch(session, session.graph.input)


def _caption(box: Box) -> tuple[str, str]:
    data = box.data
    if box.kind == "input":
        if data.keys() & {"values", "dates"}:
            return "Generated rows", "Input"
        return text(data.get("path")) or ("Database query" if "database" in data else "No input"), "Input"
    if box.kind == "output":
        return box.name or "No file yet", text(data.get("where")) or "Output"
    if box.kind == "call":
        url = text(data.get("url")).partition("?")[0]
        short = url.partition("://")[2].partition("/")[2] or url
        if short in ("", box.name):
            return box.name, "API call"
        return box.name, f"{text(data.get('method'))} {short}".strip()
    return box.name, (text(data.get("where")) if box.kind == "where" else "") or KINDS[box.kind][1]


def _branch(session: Session, box: Box) -> None:
    title, detail = _caption(box)
    with div("branch"):
        chosen = str(box.keys == session.box.keys).lower()
        label = f"{KINDS[box.kind][1]}: {title}"
        with clickable(
            f"box {box.kind}", partial(session.select, box.keys), aria_pressed=chosen, aria_label=label
        ):
            icon(KINDS[box.kind][0])
            with div("box-text"):
                tag("strong", "", title)
                tag("span", "", detail)
        if box.kind != "output":
            div("wire")
            icon_button("add", f"Add after {box.name}", partial(_add, session, box), "plus")
        if box.children:
            div("wire")
            with div("branches"):
                for child in box.children:
                    _branch(session, child)


async def _add(session: Session, after: Box) -> None:
    options = {"branch": False}
    with dialog(f"Add after {after.name}") as box:
        with div("options"):
            for kind, (symbol, name, purpose) in list(KINDS.items())[1:]:
                with clickable(
                    f"option {kind}", partial(box.submit, kind), aria_label=name, autofocus=kind == "call"
                ):
                    icon(symbol)
                    with div("box-text"):
                        tag("strong", "", name)
                        tag("span", "", purpose)
        with div("actions"):
            if after.children:
                tick("As a new branch, beside what follows", False, partial(options.__setitem__, "branch"))
            button("Cancel", box.close)
    if not (kind := await box):
        return

    def change(data: Data) -> tuple[str | int, ...]:
        graph = Graph(data)
        if kind != "output":
            return graph.add_step(after.keys, kind, branch=options["branch"])
        folder, names = session.draft.path.parent, [each.name for each in graph.outputs]
        name = unused(
            f"{session.draft.path.stem}_result",
            lambda name: name in names or (folder / name).exists(),
            ".csv",
        )
        return graph.add_output(after.keys, name)

    session.edit(change)
