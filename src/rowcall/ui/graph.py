"""A flow as a tree of boxes, and the edits that keep every box attached to its parent."""

from dataclasses import dataclass, field
from typing import Any

from rowcall.errors import UsageError
from rowcall.flow.load import Keys
from rowcall.ui.draft import Data, section
from rowcall.values.keys import unused

INPUT: Keys = ("input",)
_NEW: dict[str, tuple[str, Data]] = {
    "call": ("call", {"url": ""}),
    "where": ("filter", {"where": ""}),
    "select": ("columns", {"select": ["*"]}),
}


@dataclass(eq=False)
class Box:
    keys: Keys
    kind: str
    """`input`, `call`, `where`, `select` or `output`."""
    name: str
    data: Data
    parent: "Box | None" = None
    children: list["Box"] = field(default_factory=list)

    def lineage(self) -> list["Box"]:
        return [*(self.parent.lineage() if self.parent else ()), self]


class Graph:
    """It takes unfinished flows too. An edit changes the data that it was made from, and gives the box to show."""

    def __init__(self, data: Data) -> None:
        self._data = data
        self.input = Box(INPUT, "input", "input", section(data, INPUT))
        self.steps: list[Box] = []
        self.outputs: list[Box] = []
        for group, boxes in (("steps", self.steps), ("output", self.outputs)):
            for at in range(len(section(data, (group,)))):
                given = section(data, (group, at))
                if group == "output":
                    kind, name = group, str(given.get("path") or given.get("table") or "")
                else:
                    kind = next((each for each in ("where", "select") if each in given), "call")
                    kind, name = "call" if "url" in given else kind, str(given.get("name") or f"step{at + 1}")
                before = [self.input, *self.steps]
                parent = next((box for box in before if box.name == str(given.get("from"))), before[-1])
                boxes.append(Box((group, at), kind, name, given, parent))
                parent.children.append(boxes[-1])

    def find(self, keys: Keys) -> Box:
        return next((box for box in (*self.steps, *self.outputs) if box.keys == keys), self.input)

    def add_step(self, after: Keys, kind: str, *, branch: bool) -> Keys:
        """Between a box and all that follows it, or else beside that."""
        parent = self.find(after)
        stem, given = _NEW[kind]
        name = unused(stem, lambda name: any(box.name == name for box in self.steps))
        box = Box((), kind, name, {"name": name, **given}, parent)
        for child in () if branch else parent.children:
            child.parent = box
        at = len(self.steps) if branch else [self.input, *self.steps].index(parent)
        self.steps.insert(at, box)
        self._store()
        return ("steps", at)

    def add_output(self, after: Keys, path: str) -> Keys:
        self.outputs.append(Box((), "output", path, {"path": path}, self.find(after)))
        self._store()
        return ("output", len(self.outputs) - 1)

    def remove(self, keys: Keys) -> None:
        if (box := self.find(keys)) is self.input:
            return
        for child in box.children:
            child.parent = box.parent
        (self.outputs if box.kind == "output" else self.steps).remove(box)
        self._store()

    def rename(self, keys: Keys, name: str) -> None:
        box = self.find(keys)
        if not name or any(other.name == name for other in (self.input, *self.steps) if other is not box):
            raise UsageError("each step needs a name of its own")
        box.name, box.data = name, {"name": name} | box.data | {"name": name}
        self._store()

    def _store(self) -> None:
        chain = [self.input, *self.steps]
        usual = [*chain[:-1], *[chain[-1]] * len(self.outputs)]
        for box, default in zip((*self.steps, *self.outputs), usual, strict=True):
            parent = box.parent
            assert parent
            if parent is not default or "from" in box.data:
                box.data["from"] = parent.name
                if parent is not self.input:
                    parent.data.setdefault("name", parent.name)
        self._data["steps"] = [box.data for box in self.steps]
        outputs: Any = [box.data["path"] if list(box.data) == ["path"] else box.data for box in self.outputs]
        written = section(self._data, ("output",))
        outputs = [
            box.data if any(box.data is each for each in written) else short
            for box, short in zip(self.outputs, outputs, strict=True)
        ]
        if not outputs:
            self._data.pop("output", None)
        else:
            single = len(outputs) == 1 and not isinstance(self._data.get("output"), list)
            self._data["output"] = outputs[0] if single else outputs
