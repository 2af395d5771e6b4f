"""A flow file while it is being edited. The text is the truth, and the forms see it as plain data."""

import copy
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rowcall.errors import UsageError
from rowcall.flow.load import Keys, Origin, read_text
from rowcall.flow.yaml import parse
from rowcall.tables.outputs import writing
from rowcall.tables.places import LocalFile
from rowcall.ui.rewrite import rewritten

Data = dict[str, Any]
UNDO_STEPS = 100

_STANDS_FOR = {
    "input": "path",
    "output": "path",
    "steps": "url",
    "test": "url",
    "request": "url",
    "paginate": "type",
    "retry": "times",
    "batch": "size",
    "cache": "ttl",
}
"""The key that a single value stands for, where a setting has a short form."""
_LISTS = ("steps", "output")
_ORDER = ["version", "params", "connections", "inputs", "outputs", "input", "steps", "output"]
_saving = threading.Lock()


class Conflict(UsageError):
    """The file has changed since it was read."""


class Draft:
    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        self._history: list[str] = []
        self.reload()

    def reload(self) -> None:
        self._on_disk = read_text(self.path)
        self.write(self._on_disk.replace("\r\n", "\n"), undoable=False)
        self.saved_data = self.data

    def fork(self) -> "Draft":
        """A copy for another tab."""
        other = copy.copy(self)
        other._history = list(self._history)
        return other

    @property
    def unsaved(self) -> bool:
        return self.text != self._on_disk.replace("\r\n", "\n")

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    def write(self, text: str, *, undoable: bool = True) -> None:
        """Take any text. If it is not YAML with keys, `broken` says why and there is no data."""
        if undoable and text != self.text:
            self._history = [*self._history[-UNDO_STEPS:], self.text]
        self.text: str = text
        self.data: Data = {}
        self.origin = Origin(self.name)
        self.broken: UsageError | None = None
        try:
            data, lines = parse(text, self.name)
            if not isinstance(data, dict | None):
                raise UsageError(f"{self.name} is not a flow: it needs at least `steps:`")
            self.data, self.origin = data or {}, Origin(self.name, lines)
        except UsageError as error:
            self.broken = error

    def undo(self) -> None:
        if self._history:
            self.write(self._history.pop(), undoable=False)

    def edit(self, change: Callable[[Data], object]) -> None:
        if self.broken:
            raise self.broken
        data = copy.deepcopy(self.data)
        change(data)
        for key in [key for key in _ORDER if key in data and key not in self.data]:
            later = [each for each in data if each in _ORDER[_ORDER.index(key) + 1 :]]
            names = [each for each in data if each != key]
            names.insert(names.index(later[0]) if later else len(names), key)
            data = {name: data[name] for name in names}
        if repr(data) != repr(self.data):
            self.write(rewritten(self.text, data))

    def save(self, *, overwrite: bool = False) -> None:
        text = self.text.replace("\n", "\r\n") if "\r\n" in self._on_disk else self.text
        with _saving, writing(self.name, UsageError):
            if not overwrite and self.path.exists() and read_text(self.path) not in (self._on_disk, text):
                raise Conflict(f"{self.name} was changed elsewhere after you opened it")
            file = LocalFile(self.path, self.name, self.path.parent).draft()
            try:
                file.file.write(text.encode())
                file.finish()
                file.publish()
            finally:
                file.discard()
        self._on_disk, self.saved_data = text, self.data


def _long(value: Any, keys: Keys) -> Any:
    """The value at `keys` as the list or mapping that its short form stands for."""
    if len(keys) == 1 and keys[0] in _LISTS:
        return value if isinstance(value, list) else [] if value is None else [value]
    if isinstance(value, dict):
        return value
    name = next((key for key in reversed(keys) if isinstance(key, str)), "")
    if name == "retry" and value in (False, "none"):
        return {"times": 0}
    return {_STANDS_FOR[name]: value} if value is not None and name in _STANDS_FOR else {}


def section(data: Data, keys: Keys) -> Any:
    """The mapping at `keys`, or the list of steps or outputs. Empty if there is none."""
    return _long(get(data, keys), keys)


def get(data: Data, keys: Keys) -> Any:
    if not keys:
        return data
    parent, key = section(data, keys[:-1]), keys[-1]
    if isinstance(parent, list):
        return parent[key] if isinstance(key, int) and key < len(parent) else None
    return parent.get(key)


def put(data: Data, keys: Keys, value: Any) -> None:
    """None removes the key, and a mapping that this leaves empty."""
    above, key = keys[:-1], keys[-1]
    parent = section(data, above)
    if isinstance(parent, list) and int(key) >= len(parent):
        raise UsageError("that box has been removed")
    if value is not None:
        parent[key] = value
    elif isinstance(parent, dict):
        parent.pop(key, None)
    else:
        del parent[key]
    if above:
        named = isinstance(above[-1], int) or (len(above) == 2 and above[0] == "connections")
        if above[-1] in ("input", "paginate") or above[:-1] == ("output",):
            short = _STANDS_FOR[str(above[0] if isinstance(above[-1], int) else above[-1])]
            if list(parent) == [short] and not isinstance(get(data, above), dict):
                parent = parent[short]
        if above == ("output",) and len(parent) == 1 and not isinstance(data.get("output"), list):
            parent = parent[0]
        put(data, above, parent if parent or named else None)


def renamed(mapping: Data, old: str, new: str) -> Data:
    if new != old and new in mapping:
        raise UsageError(f"`{new}` is there already. Choose another name")
    return {new if key == old else key: value for key, value in mapping.items()}
