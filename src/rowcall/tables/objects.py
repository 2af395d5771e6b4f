"""Columns from Python objects of any type, as a database driver or a dataframe hands them over."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import polars as pl

from rowcall.values.columns import column
from rowcall.values.json import text


def loose_column(cells: Sequence[Any]) -> pl.Series:
    """Instants with a zone become UTC, and objects that JSON has no form for become their text."""
    values = list(cells)
    first = next((value for value in values if value is not None), None)
    if isinstance(first, datetime) and first.tzinfo:
        values = [each.astimezone(UTC) if getattr(each, "tzinfo", None) else each for each in values]
    try:
        return column("", values)
    except TypeError:
        return column("", [None if value is None else _text(value) for value in values])


def _text(value: Any) -> str:
    try:
        return text(value)
    except TypeError:
        return str(value)
