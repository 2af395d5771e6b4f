"""The flow's YAML, editable, with a mistake marked at its line."""

import re

from nicegui import ui
from nicegui.events import ValueChangeEventArguments

from rowcall.errors import UsageError
from rowcall.flow.load import load
from rowcall.ui.views.kit import button, div, notice, prose, say
from rowcall.ui.views.session import Session


class Source:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._typing = False
        session.pane("yaml", self._verdict, "notices")
        self._holder = div("editor")
        self._editor: ui.codemirror | None = None
        prose("Press `Esc` and then `Tab` to leave the editor.", "help")
        session.on_redraw.append(self._follow)

    def _follow(self) -> None:
        session = self._session
        if session.tab != "yaml":
            self._typing = False
        elif not self._editor:
            with self._holder:
                self._editor = ui.codemirror(
                    session.draft.text,
                    language="YAML",
                    theme="githubLight",
                    indent="  ",
                    on_change=self._typed,
                )
        elif self._editor.value != session.draft.text:
            self._typing = False
            self._editor.value = session.draft.text

    def _typed(self, event: ValueChangeEventArguments[str]) -> None:
        if event.value != self._session.draft.text:
            self._session.draft.write(event.value, undoable=not self._typing)
            self._typing = True
            self._session.redraw()

    def _mark(self, editor: ui.codemirror, line: int | None) -> None:
        marks = [{"kind": "line", "line": line, "class": "wrong-line"}] if line else []
        if self._typing:  # Setting a property also sends the text back, over what has been typed since.
            editor.run_method("setDecorations", marks)
        else:
            editor.decorations = marks

    def _verdict(self) -> None:
        draft, editor = self._session.draft, self._editor
        assert editor
        try:
            load(draft.name, text=draft.text)
        except UsageError as error:
            found = re.search(r", line (\d+)", str(error))
            line = min(int(found[1]), draft.text.count("\n") + 1) if found else None
            self._mark(editor, line)
            with notice("bad", str(error).removeprefix(f"{draft.name}, ")):
                if line:
                    button(
                        f"Show line {line}",
                        lambda: editor.reveal_line(line),
                        "small",
                    )
        else:
            self._mark(editor, None)
            say("good", "The flow is well formed")
