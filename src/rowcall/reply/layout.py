"""The `dense` and `sparse` layouts: one record becomes several, in which an array's place holds one item."""

from collections.abc import Callable
from typing import Any

from rowcall.values.flatten import MAX_DEPTH, VALUE
from rowcall.values.keys import Own


def dense(record: Any) -> list[Any]:
    """Each item of an array makes a row with its parents' values. Sibling arrays stack."""
    base, rows = _dense(record, 1)
    return rows or [base]


def _dense(value: Any, depth: int) -> tuple[Any, list[Any]]:
    """The value without its arrays, and the rows that those make."""
    if isinstance(value, list) and depth < MAX_DEPTH:
        items = [_dense(item, depth + 1) for item in value]
        return None, [row for base, rows in items for row in rows or [base]]
    if not isinstance(value, dict) or depth >= MAX_DEPTH:
        return value, []
    base = dict(value)
    branches: list[tuple[str, Any]] = []
    for name, field in value.items():
        if isinstance(field, dict | list):
            base[name], rows = _dense(field, depth + 1)
            branches += [(name, row) for row in rows]
    return base, [{**base, name: row} for name, row in branches]


def sparse(value: Any, depth: int = 1) -> list[Any]:
    """Each object and item has a row, with its parents' plain values. An array leaves an empty column."""
    if depth >= MAX_DEPTH - 1:
        return [value]
    if isinstance(value, list):
        rows = [row for item in value for row in sparse(item, depth + 1)]
        return [row if isinstance(row, dict) else {VALUE: row} for row in rows]
    if not isinstance(value, dict):
        return [value]
    base: dict[Any, Any] = {}
    branches: list[tuple[str, Any]] = []
    for name, field in value.items():
        if isinstance(field, list):
            base[Own(name)] = None
        if isinstance(field, dict | list) and field:
            branches += [(name, row) for row in sparse(field, depth + 1)]
        elif not isinstance(field, list):
            base[name] = field
    return [base, *({**base, name: row} for name, row in branches)]


def without_own(value: Any) -> Any:
    """A row of `sparse` as plain JSON."""
    if not isinstance(value, dict):
        return value
    if VALUE in value and len(value) == 1:
        return value[VALUE]
    return {name: without_own(field) for name, field in value.items() if not isinstance(name, Own)}


LAYOUTS: dict[str, Callable[[Any], list[Any]]] = {"dense": dense, "sparse": sparse}
