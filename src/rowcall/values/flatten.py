"""Records into loose columns, a column at a time: nested objects become `a.b`, lists stay in their cell."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, filterfalse, repeat
from operator import itemgetter
from typing import Any

import polars as pl

from rowcall.values.keys import INSIDE, Own, check_width, key_of
from rowcall.values.loose import as_text, native

MAX_DEPTH = 32
"""An object nested more deeply stays whole in one cell."""

NARROW = 16
"""Wider objects are read one by one, as a pass for each field would fetch them from memory again and again."""

VALUE = Own("value")
_NOTHING: dict[Any, Any] = {}


def flatten(records: list[Any]) -> pl.DataFrame:
    """One row a record, with columns in first-seen order. A record that is no object goes in `value`."""
    if set(map(type, records)) - {dict}:
        records = [each if type(each) is dict else {} if each is None else {VALUE: each} for each in records]
    columns: dict[str, pl.Series] = {}
    debuts: set[int] = set()
    if records:
        _spread(records, "", 1, columns, debuts)
    order = chain.from_iterable(_leaves(records[row], "", 1) for row in sorted(debuts))
    return pl.DataFrame({key: columns[key] for key in order} or None, height=len(records))


def _shared_fields(objects: list[dict[Any, Any]], names: list[Any]) -> list[list[Any]]:
    """Raises KeyError unless every object has every name."""
    if len(names) <= NARROW:
        return [list(map(itemgetter(name), objects)) for name in names]
    cells = list(chain.from_iterable(map(itemgetter(*names), objects)))
    return [cells[at :: len(names)] for at in range(len(names))]


def _fields(objects: list[dict[Any, Any]]) -> Iterator[tuple[Any, list[Any], list[int] | None]]:
    """Each field's name, its value in every object, and where it is rare, the places of those that have it."""
    usual = objects[0] or max(objects, key=len)
    check_width(len(usual))
    try:
        lists, found = _shared_fields(objects, list(usual)), len(usual) * len(objects)
    except KeyError:
        lists, found = [list(map(dict.get, objects, repeat(name))) for name in usual], 0
    yield from zip(usual, lists, repeat(None))
    if found < sum(map(len, objects)):
        others: dict[Any, list[int]] = defaultdict(list)
        for row, each in enumerate(objects):
            for name in filterfalse(usual.__contains__, each):
                others[name].append(row)
        check_width(len(usual) + len(others))
        for name, rows in others.items():
            values = [None] * len(objects)
            for row in rows:
                values[row] = objects[row][name]
            yield name, values, rows


def _spread(
    objects: list[dict[Any, Any]], prefix: str, depth: int, columns: dict[str, pl.Series], debuts: set[int]
) -> None:
    """Add the columns of `objects`, and to `debuts` the row in which each is first seen."""
    for name, values, places in _fields(objects):
        key = prefix + key_of(name)
        series = native(key, values, places and list(map(values.__getitem__, places)))
        rows = iter(places or (row for row, each in enumerate(objects) if name in each))
        if series is None and depth < MAX_DEPTH and dict in (types := set(map(type, values))):
            if len(types) == 1 and all(values):
                _spread(values, key + INSIDE, depth + 1, columns, debuts)
                continue
            inner = [value if type(value) is dict else _NOTHING for value in values]
            _spread(inner, key + INSIDE, depth + 1, columns, debuts)
            rows = (row for row in rows if not inner[row])
            values = [None if opened else value for value, opened in zip(values, inner, strict=True)]
            series = native(key, values)
        if (row := next(rows, None)) is not None:
            debuts.add(row)
            columns[key] = as_text(key, values) if series is None else series
            check_width(len(columns))


def _leaves(record: dict[Any, Any], prefix: str, depth: int) -> Iterator[str]:
    for name, value in record.items():
        if type(value) is dict and value and depth < MAX_DEPTH:
            yield from _leaves(value, prefix + key_of(name) + INSIDE, depth + 1)
        else:
            yield prefix + key_of(name)
