"""One tab's view of one flow: what is selected, what its preview shows, and the way to change it."""

import asyncio
import re
import threading
from collections.abc import Callable
from typing import Any

from nicegui import background_tasks, ui

from rowcall.errors import RowcallError
from rowcall.flow.load import Keys, Mistake
from rowcall.ui.credentials import put_away
from rowcall.ui.draft import Data
from rowcall.ui.graph import INPUT, Box, Graph
from rowcall.ui.trials import Preview, Trial
from rowcall.ui.views.kit import Pane, toast
from rowcall.ui.workspace import OpenFlow


class Session:
    def __init__(self, flow: OpenFlow) -> None:
        self.draft = flow.draft
        self.trials = flow.trials
        self.tab = "build"
        self.selected: Keys = INPUT
        self.connection: str | None = None
        self.folds: dict[Keys, bool] = {}
        self.preview = Preview()
        self.loading = False
        self.panes: dict[str, list[Pane]] = {}
        """By tab. Those under "" are on every tab."""
        self.on_redraw: list[Callable[[], None]] = []
        self._stop = threading.Event()
        ui.context.client.on_delete(lambda: self._stop.set())

    @property
    def graph(self) -> Graph:
        return Graph(self.draft.data)

    @property
    def box(self) -> Box:
        return self.graph.find(self.selected)

    def pane(
        self, tab: str, draw: Callable[[], None], classes: str = "", name: str = "div", **attributes: Any
    ) -> Pane:
        self.panes.setdefault(tab, []).append(pane := Pane(draw, classes, name, **attributes))
        return pane

    def redraw(self) -> None:
        for listener in self.on_redraw:
            listener()
        for pane in (*self.panes.get("", ()), *self.panes.get(self.tab, ())):
            pane.redraw()

    def go(self, tab: str) -> None:
        self.tab = tab
        self.changed()

    def select(self, keys: Keys) -> None:
        if keys != self.selected:
            self.selected, self.preview = keys, Preview()
        self.changed()

    def fold(self, place: Keys, opened: bool) -> None:
        self.folds[place] = opened
        self.redraw()

    def blames(self, keys: Keys) -> bool:
        problem = self.preview.problem
        return isinstance(problem, Mistake) and problem.keys[: len(keys)] == keys

    def plainly(self, error: RowcallError) -> str:
        """Beside a form, the line in the file is of no help."""
        return re.sub(rf"\A{re.escape(self.draft.name)}(, line \d+)?: ", "", str(error))

    def edit(self, change: Callable[[Data], Keys | None]) -> None:
        """`change` may give the box to select. A credential that it brings in is stored as a secret."""
        before, chosen = self.draft.text, []

        def apply(data: Data) -> None:
            chosen.append(change(data))
            # A user name counts as a credential while it has no password, which is only typed next.
            self._put_away(data, self.draft.data, "username")

        self.draft.edit(apply)
        if chosen[0]:
            self.selected, self.preview = chosen[0], Preview()
        if chosen[0] or self.draft.text != before:
            self.changed()

    def _put_away(self, data: Data, before: Data, *spare: str) -> None:
        for name in put_away(data, before, self.draft.path.stem, spare=spare):
            toast(f"stored as the secret {name}. The flow file only refers to it")

    def save(self, *, overwrite: bool = False) -> None:
        if not self.draft.broken and self.draft.unsaved:
            self.draft.edit(lambda data: self._put_away(data, self.draft.saved_data))
        self.draft.save(overwrite=overwrite)

    def changed(self, *, send_writes: bool = False, fresh: bool = False) -> None:
        """Draw everything again, and bring the preview up to date."""
        self._stop.set()
        self.loading = self.tab == "build" and not self.draft.broken
        if self.loading:
            self._stop = threading.Event()
            trial = Trial(self.draft.data, self.draft.origin, self.box, send_writes, fresh, self._stop)
            background_tasks.create(self._look(trial))
        self.redraw()

    async def _look(self, trial: Trial) -> None:
        preview = Preview(
            problem=RowcallError("the preview failed unexpectedly. The terminal has the details")
        )
        try:
            preview = await asyncio.to_thread(self.trials.preview, trial)
        finally:
            if not trial.stop.is_set():
                if isinstance(preview.problem, Mistake):  # The last reply helps to mend a setting.
                    preview.traffic = preview.traffic or self.preview.traffic
                self.preview, self.loading = preview, False
                self.redraw()
