"""A reply as a tree. A click on a list makes it the rows, and a click on a field makes it a column."""

from functools import partial
from itertools import islice
from typing import Any

from rowcall.engine.summary import count
from rowcall.reply.jsonpath import Steps
from rowcall.ui import columns as mapping
from rowcall.ui.draft import Data
from rowcall.ui.shown import Traffic, clipped
from rowcall.ui.views.kit import clickable, div, icon, prose, tag
from rowcall.ui.views.session import Session
from rowcall.values.json import dumps

NODES = 300
DEPTH = 12
MERGED = 100
"""One item stands for a list. It has the fields of this many items."""


def _typical(items: list[Any]) -> Any:
    records = [item for item in items[:MERGED] if isinstance(item, dict)]
    merged: Data = {}
    for record in records:
        for key, value in record.items():
            if merged.get(key) in (None, [], {}):
                merged[key] = value
    return merged if records else items[0]


class Tree:
    def __init__(self, session: Session) -> None:
        self._session = session

    def draw(self, traffic: Traffic) -> None:
        session = self._session
        self._mask, self._room, self._step = traffic.mask, NODES, session.box.keys
        given = session.box.data.get("rows") or session.preview.rows_path
        self._rows = mapping.steps_of(given) if given else ()
        columns = mapping.columns_of(session.draft.data, self._step).values()
        self._columns = [mapping.steps_of(each["path"]) for each in columns if "path" in each]
        prose("Click a list to make it the rows, and a field to make it a column.", "help pad-x")
        with div("tree"):
            if isinstance(traffic.document, list):
                self._node("The whole reply", traffic.document, ())
            else:
                self._fields(traffic.document, ())
        if self._room <= 0:
            prose(f"These are the first {NODES} fields. Detect fields finds them all.", "help pad")

    def _fields(self, record: Data, steps: Steps) -> None:
        for key, value in islice(record.items(), NODES):
            self._node(self._mask(key), value, (*steps, key))

    def _node(self, name: str, value: Any, steps: Steps) -> None:
        self._room -= 1
        if self._room < 0 or len(steps) > DEPTH:
            return
        path = self._mask(".".join(step for step in steps if isinstance(step, str))) or "the whole reply"
        if isinstance(value, list):
            chosen = steps == self._rows
            nested = any(isinstance(step, int) for step in steps)
            action = partial(self._pick if nested else self._make_rows, steps)
            on = chosen or (nested and self._within(steps) in self._columns)
            with clickable("node", action, aria_pressed=str(on).lower(), aria_label=f"List {path}"):
                icon("data_array")
                tag("span", "key", name)
                tag("span", "value", count(len(value), "item"))
                tag("span", "use", "column" if nested else "rows")
            if value and isinstance(item := _typical(value), dict):
                with div("inner"):
                    self._fields(item, (*steps, 0))
        elif isinstance(value, dict) and value:
            with div("node"):
                icon("data_object")
                tag("span", "key", name)
            with div("inner"):
                self._fields(value, steps)
        else:
            within = self._within(steps)
            on = within is not None and within in self._columns
            reason = None if within is not None else "This field is outside the rows"
            with clickable(
                "node",
                partial(self._pick, steps),
                aria_pressed=str(on).lower(),
                aria_label=f"Field {path}",
                disabled=within is None,
                title=reason,
            ):
                icon("check_box" if on else "check_box_outline_blank")
                tag("span", "key", name)
                tag("span", "value", clipped(self._mask(dumps(value).decode()), 120))

    def _within(self, steps: Steps) -> Steps | None:
        """The path from a record to this place, or None if it is in no record."""
        rows = self._rows_for(steps)
        if rows is None or steps[: len(rows)] != rows:
            return None
        return steps[len(rows) + (steps[len(rows) : len(rows) + 1] == (0,)) :]

    def _rows_for(self, steps: Steps) -> Steps | None:
        """While nothing is chosen yet, a field in a list makes that list the rows."""
        untouched = self._rows == () and not self._columns and not self._session.box.data.get("rows")
        return steps[: steps.index(0)] if untouched and 0 in steps else self._rows

    def _make_rows(self, steps: Steps) -> None:
        self._session.edit(lambda data: mapping.set_rows(data, self._step, steps))

    def _pick(self, steps: Steps) -> None:
        rows, within = self._rows_for(steps), self._within(steps)

        def change(data: Data) -> None:
            if rows and not self._session.box.data.get("rows") and not self._columns:
                mapping.set_rows(data, self._step, rows)
            if within is not None:
                mapping.toggle(data, self._step, within)

        self._session.edit(change)
