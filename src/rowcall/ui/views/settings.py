"""The settings of the selected box."""

from functools import partial
from typing import Any

from rowcall.flow.model import Flow, Generated
from rowcall.flow.steps import Select, Where
from rowcall.flow.tables import Output, Source
from rowcall.ui import folder
from rowcall.ui.draft import Data, put
from rowcall.ui.graph import INPUT, Box, Graph
from rowcall.ui.views import call
from rowcall.ui.views.forms import Form
from rowcall.ui.views.kit import (
    button,
    choice,
    div,
    icon,
    icon_button,
    labelled,
    prose,
    suggestions,
    tag,
    text_box,
    tick,
)
from rowcall.ui.views.session import Session
from rowcall.ui.views.words import KINDS
from rowcall.values.json import text

_FILE_KEYS = ("format", "sheet", "encoding", "separator")
_SOURCES: dict[str, tuple[str, Data | None]] = {
    "file": ("A file in this folder", {"path": ""}),
    "remote": ("An S3 path or a URL", {"path": "s3://"}),
    "database": ("A database query", {"database": "", "sql": ""}),
    "generated": ("Values or date windows", {"values": {}}),
    "none": ("Nothing: import an API as a table", None),
}


def source_kind(data: Data) -> str:
    if data.keys() & {"values", "dates"}:
        return "generated"
    if data.keys() & {"database", "sql"}:
        return "database"
    return "none" if not data else "remote" if "://" in text(data.get("path")) else "file"


def heading(session: Session) -> None:
    box = session.box
    with div(f"heading {box.kind}"):
        icon(KINDS[box.kind][0])
        tag("h2", "", KINDS[box.kind][1])
        if box.kind not in ("input", "output"):
            rename = lambda name: session.edit(lambda data: Graph(data).rename(box.keys, name.strip()))  # noqa: E731
            text_box("Step name", box.name, rename, "name grow", key=repr(box.keys), title="The step's name")
        div("grow" if box.kind in ("input", "output") else "hidden")
        if box.kind != "input":
            icon_button("delete", "Remove this box", partial(_remove, session, box))


def _remove(session: Session, box: Box) -> None:
    def change(data: Data) -> tuple[str | int, ...]:
        Graph(data).remove(box.keys)
        return box.parent.keys if box.parent else INPUT

    session.edit(change)


def draw(session: Session) -> None:
    box = session.box
    suggestions("placeholders", (f"${{{name}}}" for name in session.preview.incoming))
    {"input": _input, "call": call.draw, "where": _where, "select": _select, "output": _output}[box.kind](
        session, box
    )


def _input(session: Session, box: Box) -> None:
    kind = source_kind(box.data)
    names = {key: name for key, (name, _) in _SOURCES.items()}
    with labelled("Rows come from"):
        choice(
            "Rows come from",
            names,
            kind,
            lambda new: session.edit(lambda data: put(data, INPUT, _SOURCES[new][1])),
        )
    form = Form(session, Generated if kind == "generated" else Source, INPUT)
    if kind == "file":
        files = {name: name for name in folder.tables(session.draft.path.parent)}
        with labelled("File", None, "path"):
            choice(
                "File",
                files if box.data.get("path") else {"": "Choose a file"} | files,
                text(box.data.get("path")),
                partial(form.put, "path"),
            )
        with form.fold("How the file is read", [*_FILE_KEYS, "header"]) as opened:
            if opened:
                form.show(*_FILE_KEYS, "header")
                form.field(
                    "path",
                    label="Path or pattern",
                    help="Such as `orders/*.csv`, for many files as one table.",
                )
    elif kind == "remote":
        form.field(
            "path",
            label="Address",
            help="Such as `s3://bucket/words.csv`. `gs://`, `az://` and `https://` work too.",
        )
        form.show("storage")
        form.group("How the file is read", *_FILE_KEYS, "header", "connection")
    elif kind == "database":
        form.show("database", "sql")
    elif kind == "generated":
        form.field(
            "values",
            help='For each column, a list or a file: `{"region": ["eu", "us"], "account": "accounts.csv"}`',
        )
        form.show("dates")
    else:
        prose("The first call is then an import: it fetches every page of an API.", "help")
    Form(session, Flow, ()).group("Parameters of the flow", "params")


def _known_columns(session: Session) -> None:
    if names := session.preview.incoming:
        with div("chips"):
            tag("span", "help", "Columns:")
            for name in names[:60]:
                tag("code", "", name)


def _where(session: Session, box: Box) -> None:
    form = Form(session, Where, box.keys)
    with labelled("Condition", form.fields["where"].description, "where"):
        text_box(
            "Condition",
            text(box.data.get("where")),
            partial(form.put, "where"),
            "code",
            **form.marks("where"),
        )
    _known_columns(session)


def _select(session: Session, box: Box) -> None:
    form, given = Form(session, Select, box.keys), box.data.get("select")
    if isinstance(given, dict):
        with labelled("Columns", "Each new name, with a column or an SQL expression.", "select"):
            form.pairs("select", "Column")
    else:
        shown = "\n".join(map(text, given)) if isinstance(given, list) else text(given)
        help = (
            "One on each line: a column, `*` for all, or an expression such as `price * quantity AS total`."
        )
        with labelled("Columns", help, "select"):
            text_box(
                "Columns",
                shown,
                lambda new: form.put(
                    "select", [line.strip() for line in new.splitlines() if line.strip()] or ["*"]
                ),
                "code",
                lines=7,
                **form.marks("select"),
            )
    _known_columns(session)


def _output(session: Session, box: Box) -> None:
    form, incoming = Form(session, Output, box.keys), session.preview.incoming
    database = bool(box.data.keys() & {"database", "table"})

    def switch(kind: str) -> None:
        kept = {key: value for key, value in box.data.items() if key in ("from", "where", "columns")}
        new = {"database": "", "table": ""} if kind == "database" else {"path": ""}
        session.edit(lambda data: put(data, box.keys, new | kept))

    with labelled("Write to"):
        choice(
            "Write to",
            {"file": "A file", "database": "A database table"},
            "database" if database else "file",
            switch,
        )
    if database:
        form.show("database", "table", "mode")
    else:
        form.field(
            "path",
            label="File",
            help="Its ending sets the format: .csv, .xlsx, .json or .parquet. `s3://` works too.",
        )
    form.field("where", label="Only rows where", placeholder="All rows")
    if "error" in incoming:
        with div("chips"):
            for name, condition in (
                ("Rows that worked", "error IS NULL"),
                ("Rows that failed", "error IS NOT NULL"),
            ):
                button(name, partial(form.put, "where", condition), "small")
    _output_columns(form, incoming)
    form.drawn.update(("from", "path", "database", "table", *(_FILE_KEYS if database else ())))
    form.group("More settings")


def _output_columns(form: Form, incoming: list[str]) -> None:
    given: Any = form.data.get("columns")
    form.drawn.add("columns")
    if isinstance(given, dict):
        with labelled("Columns", "Each new name, with the column that it stands for.", "columns"):
            return form.pairs("columns", "Column")
    chosen = list(map(text, given)) if isinstance(given, list) else [text(given)] if given else incoming

    def change(name: str, on: bool) -> None:
        now = list(form.session.box.data.get("columns") or incoming) if not isinstance(given, str) else chosen
        new = [*now, name] if on else [each for each in now if each != name]
        if now == [each for each in incoming if each in now]:
            new = [each for each in incoming if each in new]
        form.put("columns", None if new == incoming else new)

    with labelled("Columns", None, "columns"), div("ticks"):
        for name in dict.fromkeys([*incoming, *chosen]):
            tick(name, name in chosen, partial(change, name), disabled=chosen == [name])
    return None
