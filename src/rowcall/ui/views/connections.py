"""A flow's connections, and the secrets that they refer to."""

import re
from collections.abc import Callable
from functools import partial

from rowcall.auth.store import delete_secret, find_secret, list_secrets, set_secret
from rowcall.errors import RowcallError, UsageError
from rowcall.flow.connection import Connection
from rowcall.flow.load import Keys, shared
from rowcall.importers.references import slug
from rowcall.ui.draft import Data, put, renamed, section
from rowcall.ui.graph import Box, Graph
from rowcall.ui.views.checks import Checks
from rowcall.ui.views.forms import Form
from rowcall.ui.views.kit import (
    ask,
    blank,
    button,
    choice,
    clickable,
    dialog,
    div,
    icon,
    icon_button,
    labelled,
    prose,
    say,
    suggestions,
    tag,
    text_box,
)
from rowcall.ui.views.session import Session
from rowcall.values.json import text
from rowcall.values.keys import unused

OWN: Keys = ("connections",)


def _shared() -> dict[str, Connection]:
    try:
        return shared().connections
    except RowcallError:  # The preview says what is wrong with that file.
        return {}


def _add(session: Session, step: Keys | None = None) -> None:
    """For a step, the server in its URL becomes the connection's."""

    def change(data: Data) -> None:
        url = (
            re.fullmatch(r"(https?://([^/?#$]+))(/.*|)", text(section(data, step).get("url")))
            if step
            else None
        )
        words = re.findall(r"[a-z][\w-]+(?=\.)", url[2].rpartition("@")[2].lower()) if url else []
        taken = [*section(data, OWN), *_shared()]
        session.connection = name = unused(slug(words[-1]) if words else "api", taken.__contains__)
        put(data, (*OWN, name), {"base_url": url[1]} if url else {})
        if step:
            put(data, (*step, "connection"), name)
        if step and url:
            put(data, (*step, "url"), url[3].removeprefix("/"))

    session.tab = "connections"
    session.edit(change)


def _show(session: Session, name: str) -> None:
    session.connection = name
    session.go("connections")


async def ask_secret(name: str, then: Callable[[], object]) -> None:
    given = {"name": name, "value": ""}

    def store() -> None:
        set_secret(given["name"].strip(), given["value"])
        box.close()
        then()

    with dialog(f"Set the secret {name}" if name else "New secret") as box:
        if not name:
            with labelled("Name", "A flow refers to it as `${secret:NAME}`."):
                text_box("Secret name", "", partial(given.__setitem__, "name"), autofocus=True)
        with labelled("Value"):
            text_box(
                "Secret value",
                "",
                partial(given.__setitem__, "value"),
                type="password",
                autofocus=bool(name),
            )
        with div("actions"):
            button("Cancel", box.close)
            button("Store", store, "primary")


def open_for(session: Session, step: Box) -> None:
    """Show the step's connection, which is made if it has none."""
    if name := text(step.data.get("connection")):
        _show(session, name)
    else:
        _add(session, step.keys)


def picker(session: Session, form: Form) -> None:
    """The connection of a call step."""
    own, name = section(session.draft.data, OWN), text(form.data.get("connection"))
    names = {"": "None"} | {each: f"{each} (shared)" for each in _shared()} | {each: each for each in own}
    with labelled("Connection", None, "connection"), div("line"):
        choice(
            "Connection",
            names,
            name,
            lambda new: form.put("connection", new or None),
            **form.marks("connection"),
        )
        if name:
            button("Edit", partial(_show, session, name), "small quiet", aria_label="Edit the connection")
        else:
            button("Add a key or login", partial(_add, session, form.keys), "small quiet", "key")


class Connections:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._checks = Checks(session)
        session.pane("connections", self._list, "side", "nav", aria_label="Connections and secrets")
        session.pane("connections", self._detail, "contents")

    @property
    def _own(self) -> Data:
        own: Data = section(self._session.draft.data, OWN)
        return own

    @property
    def _name(self) -> str | None:
        names = [*self._own, *_shared()]
        return self._session.connection if self._session.connection in names else next(iter(names), None)

    def _list(self) -> None:
        session, current = self._session, self._name
        tag("h2", "", "Connections")
        urls = dict.fromkeys(_shared(), "Shared by all flows")
        urls |= {name: text(section(session.draft.data, (*OWN, name)).get("base_url")) for name in self._own}
        for name, url in urls.items():
            with (
                clickable("entry", partial(_show, session, name), aria_pressed=str(name == current).lower()),
                div("box-text"),
            ):
                tag("strong", "", name)
                tag("span", "", url or "No address yet")
        button("New connection", partial(_add, session), "small quiet", "add")
        div("divide")
        tag("h2", "", "Secrets")
        prose("Stored encrypted for your user. A secret can be replaced, but never read back.", "help")
        try:
            stored = list_secrets()
            used = re.findall(r"\$\{secret:([\w.-]+)", repr(session.draft.data))
            missing = [name for name in dict.fromkeys(used) if find_secret(name) is None]
        except RowcallError as error:
            return say("bad", str(error))
        suggestions("placeholders", (f"${{secret:{name}}}" for name in stored))
        for name in (*missing, *stored):
            with div("secret"):
                icon("lock")
                tag("span", "grow", name, title=name)
                if name in missing:
                    tag("span", "pill bad", "Not set")
                icon_button("edit", f"Set {name}", partial(ask_secret, name, session.redraw))
                if name in stored:
                    icon_button("delete", f"Delete {name}", partial(self._delete_secret, name))
        button("New secret", partial(ask_secret, "", session.redraw), "small quiet", "add")
        return None

    async def _delete_secret(self, name: str) -> None:
        if await ask(
            f"Delete {name}?",
            "Every flow that refers to it stops working until it is set again.",
            "Delete it",
        ):
            delete_secret(name)
            self._session.redraw()

    def _detail(self) -> None:
        session, name = self._session, self._name
        if name is None:
            text = "A connection holds an API's address, its key or login, and its pace, for every step that uses it."
            with div("grow centre"), blank("key", "No connections yet", text):
                button("Add a connection", partial(_add, session), "primary")
            return
        with tag("section", "settings", aria_label="Connection"):
            with div("heading call"):
                icon("key")
                tag("h2", "", "Connection")
                if name in self._own:
                    text_box("Connection name", name, partial(self._rename, name), "name grow", key=name)
                    icon_button("delete", "Remove this connection", partial(self._remove, name))
            with div("scroll form"):
                if name in self._own:
                    self._form(name)
                else:
                    prose(
                        f"`{name}` is shared by all your flows. Change it in `connections.yaml` in your rowcall folder."
                    )
        with div("run scroll"):
            self._checks.draw(name)

    def _form(self, name: str) -> None:
        form = Form(self._session, Connection, (*OWN, name))
        form.field(
            "base_url",
            placeholder="https://api.example/v1/",
            help="The URLs of steps join it. Credentials go to this server only.",
        )
        form.nested("auth")
        form.field(
            "headers",
            help="A key or token that you type is stored as a secret, and not in the flow.",
        )
        with div("folds"):
            form.group("Query and cookies", "query", "cookies")
            form.group("Pace and retries", "rate", "concurrency", "delay", "timeout", "retry")
            form.show("test")
            form.group("More settings")

    def _users(self, data: Data, name: str, new: str | None) -> None:
        graph = Graph(data)
        for box in (graph.input, *graph.steps, *graph.outputs):
            if box.data.get("connection") == name:
                put(data, (*box.keys, "connection"), new)

    def _rename(self, name: str, new: str) -> None:
        def change(data: Data) -> None:
            if not new.strip():
                raise UsageError("a connection needs a name")
            put(data, OWN, renamed(section(data, OWN), name, new.strip()))
            self._users(data, name, new.strip())
            self._session.connection = new.strip()

        self._session.edit(change)

    def _remove(self, name: str) -> None:
        def change(data: Data) -> None:
            put(data, (*OWN, name), None)
            self._users(data, name, None)

        self._session.edit(change)
