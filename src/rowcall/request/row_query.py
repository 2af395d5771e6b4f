"""A JSONata expression over a row, and the columns that it names."""

import importlib
from collections.abc import Callable, Iterator
from typing import Any

from rowcall.errors import SettingError
from rowcall.request.placeholders import Row, Scope, Several
from rowcall.values.json import dumps, loads

Jsonata = Callable[[str], Callable[[Any], Any]]
"""Compiles an expression."""

_OF_EACH_ITEM = ("stages", "predicate", "group", "terms", "pattern", "update", "delete")


def compile_row_query(template: str, scope: Scope, jsonata: Jsonata) -> Callable[[Row], Any]:
    """In a batch, the expression sees a list of rows."""
    expression = scope.constants.expand(template, _in_string)
    evaluate = jsonata(expression)
    tree = importlib.import_module("jsonata.parser").Parser().parse(expression)
    cells = {name: scope.cell(name) for name in _columns(tree, True)}

    def make(row: Row) -> Any:
        values = [get(row) for get in cells.values()]
        if values and type(values[0]) is Several:
            data: Any = [dict(zip(cells, each, strict=True)) for each in zip(*values, strict=True)]
        else:
            data = dict(zip(cells, values, strict=True))
        return evaluate(loads(dumps(data)))  # Dates and decimals become what JSON makes of them.

    return make


def _in_string(value: str) -> str:
    return dumps(value).decode()[1:-1].replace("'", "\\u0027")


def _columns(node: Any, on_row: bool) -> Iterator[str]:
    """`on_row` says that a name at this place of the syntax tree is a field of the row."""
    if isinstance(node, list):
        for each in node:
            yield from _columns(each, on_row)
    if not hasattr(node, "type"):
        return
    if node.type == "name" and on_row:
        yield node.value
    elif _is_row(node, on_row) or (on_row and node.type in ("wildcard", "descendant")):
        raise SettingError(
            "the expression must name each column that it uses, so it cannot take the whole row"
        )
    children = {key: child for key, child in vars(node).items() if key not in ("_outer_instance", "ancestor")}
    if node.type == "path":
        first, *rest = children.pop("steps")
        if _is_row(first, on_row) and rest:
            # `$.name`, or in a batch `$.{"id": id}` and `$[total > 5].id`
            yield from _columns([getattr(first, key, None) for key in _OF_EACH_ITEM], True)
            first, *rest = rest
            yield from _columns(first, True)
        else:
            yield from _columns(first, on_row)
        yield from _columns(rest, False)
    for key, child in children.items():
        yield from _columns(child, on_row and key not in _OF_EACH_ITEM)


def _is_row(node: Any, on_row: bool) -> bool:
    return bool(node.type == "variable" and (node.value == "$" or (on_row and not node.value)))
