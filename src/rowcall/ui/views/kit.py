"""The page's parts. Text only ever goes in as text, and a pane is simply drawn again when anything changes."""

import html
import inspect
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from nicegui import ui
from nicegui.elements.mixins.text_element import TextElement
from nicegui.events import GenericEventArguments

from rowcall.errors import RowcallError
from rowcall.tables.places import cause_of
from rowcall.ui.shown import Message

Action = Callable[..., Any]
LINGER = 10
"""For this many seconds, a click still reaches a control that has since been drawn again."""


def tag(name: str, classes: str = "", text: str | None = None, /, **attributes: Any) -> ui.element:
    element = ui.element(name) if text is None else TextElement(tag=name, text=text)
    # With no key, the browser reuses the node in this place, and so keeps focus and scrolling.
    given = {key.replace("_", "-"): value for key, value in attributes.items() if value is not None}
    element.props.update({"key": None} | given)
    return element.classes(classes)


def div(classes: str = "", text: str | None = None, /, **attributes: Any) -> ui.element:
    return tag("div", classes, text, **attributes)


def icon(name: str) -> None:
    tag("i", "material-symbols-rounded", name, aria_hidden="true")


def prose(text: str, classes: str = "") -> None:
    """What stands in backticks is set as code."""
    with div(classes):
        for at, piece in enumerate(text.split("`")):
            tag("code" if at % 2 else "span", "", piece)


def sentence(text: str) -> str:
    plain = text.partition(" ")[0].isalpha()
    closed = "\n" in text or not (text[-1:].isalnum() or text[-1:] == "`")
    return (text[:1].upper() + text[1:] if plain else text) + ("" if closed else ".")


def toast(text: str, *, bad: bool = False) -> None:
    classes = "toast bad" if bad else "toast"
    ui.notify(
        sentence(text.replace("`", "")), classes=classes, timeout=7000 if bad else 3500, multi_line=False
    )


def handler(action: Action, arguments: Callable[[Any], Sequence[Any]] = lambda event: ()) -> Action:
    """Runs an action for an event, and shows what it refuses."""
    client = ui.context.client

    async def handle(event: Any) -> None:
        with client:
            try:
                if inspect.iscoroutine(result := action(*arguments(event))):
                    await result
            except RowcallError as error:
                toast(str(error), bad=True)
            except OSError as error:
                toast(f"cannot use {error.filename or 'the file'}: {cause_of(error)}", bad=True)

    return handle


def clickable(classes: str, action: Action, **attributes: Any) -> ui.element:
    return tag("button", classes, type="button", **attributes).on("click", handler(action), [])


def button(
    text: str, action: Action, classes: str = "", symbol: str | None = None, **attributes: Any
) -> ui.element:
    with clickable(f"button {classes}", action, key=text, **attributes) as element:
        if symbol:
            icon(symbol)
        tag("span", "", text)
    return element


def icon_button(symbol: str, label: str, action: Action, classes: str = "", **attributes: Any) -> None:
    with clickable(f"icon-button {classes}", action, aria_label=label, title=label, **attributes):
        icon(symbol)


def _control(
    name: str, classes: str, state: str, value: Any, change: Action, **attributes: Any
) -> ui.element:
    """`change` gets the new value once the user is done with it: on leaving a field, or on Enter."""
    element = tag(name, classes, **attributes)
    element.props[f".{state}"] = value  # The dot sets it only when it changes, so typing is never undone.

    def arguments(event: GenericEventArguments) -> list[Any]:
        return [event.args]

    return element.on(
        "change", handler(change, arguments), js_handler=f"(event) => emit(event.target.{state})"
    )


def text_box(
    label: str, value: str, change: Action, classes: str = "", *, lines: int = 0, **attributes: Any
) -> ui.element:
    attributes = {
        "aria_label": label,
        "key": label,
        "spellcheck": "false",
        "autocomplete": "off",
    } | attributes
    return _control(
        "textarea" if lines else "input", classes, "value", value, change, rows=lines or None, **attributes
    )


def wrapping_box(label: str, value: str, change: Action, **attributes: Any) -> ui.element:
    """For one long line, all of which is to be seen."""
    done = "(event) => event.target.dispatchEvent(new Event('change'))"
    box = text_box(label, value, change, "code wrapping", lines=1, **attributes)
    return box.on("keydown.enter.prevent", js_handler=done)


def choice(label: str, options: Mapping[str, str], value: str, change: Action, **attributes: Any) -> None:
    with _control("select", "", "value", value, change, **{"aria_label": label, "key": label} | attributes):
        for key, text in ({value: value} | dict(options) if value not in options else options).items():
            tag("option", "", text, value=key, key=key)


def tick(label: str, value: bool, change: Action, **attributes: Any) -> None:
    with tag("label", "tick"):
        _control("input", "", "checked", value, change, type="checkbox", **{"key": label} | attributes)
        tag("span", "", label)


@contextmanager
def labelled(label: str, help: str | None = None, key: str | None = None) -> Iterator[None]:
    with div("field"):
        with div("label"):
            tag("span", "", label)
            if key:
                tag("code", "", key, title="Its key in the flow file")
        yield
        if help:
            prose(help, "help")


def suggestions(name: str, values: Iterable[str]) -> None:
    """For a text box with `list=name`."""
    with tag("datalist", id=name):
        for value in values:
            tag("option", value=value)


def column_chips(box: ui.element, names: Sequence[str]) -> None:
    """A button for each column, which puts its placeholder in the box where the cursor is."""
    insert = (
        f"(event) => {{ const box = getHtmlElement({box.id}); const text = event.target.dataset.text;"
        " box.setRangeText(text, box.selectionStart, box.selectionEnd, 'end'); box.focus();"
        " box.dispatchEvent(new Event('change')); }"
    )
    with div("chips"):
        if names:
            tag("span", "help", "Insert a column:")
        for name in names[:60]:
            chip = tag(
                "button", "chip", name, type="button", data_text=f"${{{name}}}", aria_label=f"Insert {name}"
            )
            chip.on("mousedown", js_handler="(event) => event.preventDefault()").on(
                "click", js_handler=insert
            )


def tabs(
    options: Mapping[str, str], current: str, choose: Callable[[str], Any], classes: str = "tabs"
) -> None:
    with div(classes):
        for key, text in options.items():
            with clickable("", lambda key=key: choose(key), aria_pressed=str(key == current).lower()):
                tag("span", "", text)


@contextmanager
def notice(kind: str, text: str) -> Iterator[None]:
    """`kind` is `info`, `good`, `warn` or `bad`. What the block draws goes after the text."""
    with div(f"notice {kind}", role="alert" if kind == "bad" else "status"):
        icon({"info": "info", "good": "check_circle", "warn": "warning", "bad": "error"}[kind])
        prose(sentence(text), "grow")
        yield


def say(kind: str, text: str) -> None:
    with notice(kind, text):
        pass


@contextmanager
def blank(symbol: str, title: str, text: str) -> Iterator[None]:
    """What stands where there is nothing to show yet."""
    with div("blank"):
        icon(symbol)
        tag("h3", "", title)
        prose(text)
        yield


def table(label: str, heads: Sequence[tuple[str, str]], rows: Iterable[Sequence[str | None]]) -> None:
    """Each head is a name and a type. It is one element, since thousands of cells would be slow as many."""

    def cell(value: str | None, kind: str) -> str:
        if value is None:
            return '<td class="null"></td>'
        numeric = ' class="number"' if kind in ("integer", "number", "decimal") else ""
        return f'<td{numeric} title="{html.escape(value)}">{html.escape(value)}</td>'

    head = "".join(
        f'<th scope="col" data-type="{html.escape(kind)}">{html.escape(name)}</th>' for name, kind in heads
    )
    kinds = [kind for _, kind in heads]
    body = "".join(f"<tr>{''.join(map(cell, row, kinds))}</tr>" for row in rows)
    markup = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    div("sheet", innerHTML=markup, key="sheet", role="region", aria_label=label, tabindex="0")


def message(shown: Message) -> None:
    with div("message"):
        tag("strong", "", shown.line)
        for name, value in shown.headers[:100]:
            with div():
                tag("span", "muted", f"{name}: ")
                tag("span", "", value)
        if shown.body:
            tag("pre", "", shown.body)


class Pane:
    """A part of the page that is drawn by a function."""

    def __init__(
        self, draw: Callable[[], None], classes: str = "", name: str = "div", **attributes: Any
    ) -> None:
        self.element = tag(name, classes, **attributes)
        self._draw = draw
        self._drawn: list[tuple[ui.element, float]] = []
        with ui.context.client.layout:
            self._attic = ui.element("q-dialog")  # It is never opened, so what it holds is never rendered.

    def redraw(self) -> None:
        if self.element.is_deleted:
            return
        if self._drawn:
            last, _ = self._drawn.pop()
            last.move(self._attic)
            self._drawn.append((last, time.monotonic()))
        while self._drawn and time.monotonic() - self._drawn[0][1] > LINGER:
            self._drawn.pop(0)[0].delete()
        with self.element, div("contents") as contents:
            self._drawn.append((contents, 0))
            self._draw()


@contextmanager
def dialog(title: str, classes: str = "") -> Iterator[ui.dialog]:
    """Await it for what was given to its `submit`, or None."""
    with ui.context.client.layout, ui.dialog(value=True) as box, div(f"dialog {classes}"):
        box.props.update({"aria-label": title, "transition-duration": 100})
        box.on("hide", box.delete)
        tag("h2", "", title)
        yield box


async def ask(title: str, text: str, *answers: str, decline: str = "Cancel") -> str | None:
    with dialog(title) as box:
        prose(text)
        with div("actions"):
            button(decline, box.close, autofocus=True)
            for answer in answers:
                button(
                    answer,
                    lambda answer=answer: box.submit(answer),
                    "primary" if answer == answers[-1] else "",
                )
    chosen: str | None = await box
    return chosen


def drop_zone(label: str, hint: str, take: Action) -> ui.element:
    """`take` gets the uploaded file."""
    with div("drop") as zone:
        upload = ui.upload(auto_upload=True, on_upload=handler(take, lambda event: [event.file]))
        upload.on("finish", upload.reset, []).on(
            "failed", lambda: toast("the file did not arrive", bad=True), []
        )
        with upload.add_slot("header"), tag("button", "drop-face", type="button") as face:
            face.on(
                "click", js_handler=f"(event) => event.isTrusted && runMethod({upload.id}, 'pickFiles', [])"
            )
            icon("upload_file")
            tag("strong", "", label)
            tag("span", "help", hint)
        with upload.add_slot("list"):
            ui.element("q-uploader-add-trigger")
    return zone
