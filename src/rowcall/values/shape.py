"""What kinds of value a column has held, and the one type that holds them all exactly."""

import math
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any

import polars as pl

from rowcall.values.json import Number
from rowcall.values.loose import Many

MAX_NESTING = 16
"""Lists and objects inside a cell become native types down to here. A deeper cell is JSON text."""
MAX_FIELDS = 1000
DECIMAL_DIGITS = 38

_PLAIN = {str: "text", bool: "boolean", float: "float"}
_NUMBERS: list[tuple[set[str], pl.DataType]] = [
    ({"integer", "long"}, pl.Int64()),
    ({"integer", "float", "nan"}, pl.Float64()),
    ({"integer", "long", "huge"}, pl.Decimal(DECIMAL_DIGITS, 0)),
]


class Shape:
    """Kinds only ever join the set, so neither the order nor the grouping of the values matters."""

    def __init__(self, depth: int = 0) -> None:
        self.kinds: set[str | pl.DataType] = set()
        self._depth = depth
        self._item: Shape | None = None
        self._fields: dict[str, Shape] | None = None
        self._whole_digits = self._scale = 0

    def see(self, values: list[Any]) -> None:
        types = set(map(type, values))
        for kind in types:
            some: list[Any] = (
                values if len(types) == 1 else [value for value in values if type(value) is kind]
            )
            if kind is NoneType:
                continue
            if kind in _PLAIN:
                self.kinds.add(_PLAIN[kind])
            elif kind is int:
                self.see_integers(min(some), max(some))
            elif kind is Number:
                self.kinds.update("nan" if value.text[-1].isalpha() else "exact" for value in some)
            elif kind is Decimal:
                self._see_decimals(some)
            elif self._depth == MAX_NESTING:
                self.kinds.add("ragged")
            elif kind is dict:
                self._see_objects(some)
            else:
                self.kinds.add("many" if kind is Many else "list")
                self._item = self._item or Shape(self._depth + 1)
                self._item.see(list(chain.from_iterable(some)))

    def only_text(self) -> bool:
        """It has text beside other plain values, so no further JSON value can change its type."""
        return "text" in self.kinds and not self.kinds.isdisjoint(("integer", "float", "boolean"))

    def merge(self, other: "Shape") -> None:
        """As if its values had been seen."""
        self.kinds |= other.kinds
        self._whole_digits = max(self._whole_digits, other._whole_digits)
        self._scale = max(self._scale, other._scale)
        if other._item:
            self._item = self._item or Shape(self._depth + 1)
            self._item.merge(other._item)
        if other._fields:
            self._fields = self._fields or {name: Shape(self._depth + 1) for name in other._fields}
            if list(self._fields) != list(other._fields):
                self.kinds.add("ragged")
                return
            for name, shape in self._fields.items():
                shape.merge(other._fields[name])

    def see_integers(self, low: int, high: int) -> None:
        size = max(-low, high)
        if size <= 2**53:
            self.kinds.add("integer")
        elif low >= -(2**63) and high < 2**63:
            self.kinds.add("long")
        else:
            self.kinds.add("huge" if size < 10**DECIMAL_DIGITS else "exact")

    def _see_decimals(self, values: list[Decimal]) -> None:
        self.kinds.add("decimal")
        for value in values:
            exponent = value.as_tuple().exponent
            self._scale = max(self._scale, -exponent if isinstance(exponent, int) else DECIMAL_DIGITS + 1)
            self._whole_digits = max(self._whole_digits, value.adjusted() + 1 if math.isfinite(value) else 0)

    def _see_objects(self, objects: list[dict[str, Any]]) -> None:
        if not all(objects):
            self.kinds.add("empty")
            objects = list(filter(None, objects))
        if not objects or "ragged" in self.kinds:
            return
        # A struct would add nulls to an object that lacks a field, so all must have the same fields.
        names = list(self._fields or objects[0])
        alike = len(names) <= MAX_FIELDS and all(list(each) == names for each in objects)
        if not alike or not all(name and name.isprintable() for name in names):
            self.kinds.add("ragged")
            return
        self.kinds.add("object")
        self._fields = self._fields or {name: Shape(self._depth + 1) for name in names}
        for name, shape in self._fields.items():
            shape.see([each[name] for each in objects])

    def dtype(self) -> pl.DataType | None:
        """None if only text can hold every value."""
        kinds = self.kinds
        if "many" in kinds:
            assert self._item is not None
            both = Shape(1)
            both.kinds = self._item.kinds | {
                "text" if isinstance(kind, pl.DataType) else kind for kind in kinds - {"many", "list"}
            }
            both._item, both._fields = self._item._item, None
            return _list_of(None if "object" in both.kinds else both.dtype())
        if kinds <= {"text"}:
            return pl.String()
        if self._depth and kinds & {"nan", "huge"}:
            return None  # polars cannot read these from JSON
        for allowed, dtype in _NUMBERS:
            if kinds <= allowed:
                return dtype
        return self._only(*kinds) if len(kinds) == 1 else None

    def _only(self, kind: str | pl.DataType) -> pl.DataType | None:
        if isinstance(kind, pl.DataType):
            return kind
        if kind == "boolean":
            return pl.Boolean()
        if kind == "decimal" and self._whole_digits + self._scale <= DECIMAL_DIGITS:
            return pl.Decimal(DECIMAL_DIGITS, self._scale)
        if kind == "list" and self._item:
            return _list_of(self._item.dtype())
        if kind == "object" and self._fields:
            fields = {name: dtype for name, shape in self._fields.items() if (dtype := shape.dtype())}
            return pl.Struct(fields) if len(fields) == len(self._fields) else None
        return None


def _list_of(item: pl.DataType | None) -> pl.DataType | None:
    return None if item is None else pl.List(item)
