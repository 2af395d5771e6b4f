"""A column's `type`. Each conversion raises ValueError rather than give a value that is not the one sent."""

import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import partial
from typing import Any

import polars as pl

from rowcall.errors import RowError, SettingError
from rowcall.values.json import text
from rowcall.values.loose import Many
from rowcall.values.unix import UNITS, from_unix

EMPTY: dict[str, pl.DataType] = {
    "text": pl.String(),
    "integer": pl.Int64(),
    "number": pl.Float64(),
    "decimal": pl.Decimal(38, 0),
    "boolean": pl.Boolean(),
    "date": pl.Date(),
    "datetime": pl.Datetime("us"),
}
"""The type of a column that has no values."""

_NUMBER = re.compile(r"[+-]?([0-9]{1,1000}(\.[0-9]{0,1000})?|\.[0-9]{1,1000})([eE][+-]?[0-9]{1,3})?")
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


def _digits(value: Any) -> str:
    if not _NUMBER.fullmatch(source := text(value).strip()):
        raise ValueError
    return source


def _decimal(value: Any) -> Decimal:
    return Decimal(_digits(value))


def _integer(value: Any) -> int:
    if type(value) is int:
        return value
    exact = _decimal(value)
    if exact != (whole := int(exact)):
        raise ValueError
    return whole


def _number(value: Any) -> float:
    if type(value) is float:
        return value
    if not math.isfinite(result := float(_digits(value))):
        raise ValueError
    return result


def _boolean(value: Any) -> bool:
    return _BOOLEANS[text(value).strip().lower()]


def _moment(format: str | None, value: Any) -> datetime:
    if isinstance(value, date):  # from a workbook
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    if format in UNITS:
        return from_unix(_decimal(value), format)
    source = text(value).strip()
    return datetime.strptime(source, format) if format else datetime.fromisoformat(source)


def _date(format: str | None, value: Any) -> date:
    return _moment(format, value).date()


def _datetime(format: str | None, value: Any) -> datetime:
    moment = _moment(format, value)
    return moment.astimezone(UTC) if moment.tzinfo else moment


def _check_format(format: str) -> None:
    try:
        if "%" not in format:
            raise ValueError
        datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(format), format)
    except (ValueError, re.error):
        raise SettingError(
            f"{format} is not a date format. Write one such as %d/%m/%Y %H:%M, or unix or unix_ms", "format"
        ) from None


def converter(column: str, kind: str, format: str | None) -> Callable[[Any], Any]:
    """Null stays null, blank text is null, and a list is converted item by item."""
    if format is not None and format not in UNITS:
        _check_format(format)
    conversions: dict[str, Callable[[Any], Any]] = {
        "text": text,
        "integer": _integer,
        "number": _number,
        "decimal": _decimal,
        "boolean": _boolean,
        "date": partial(_date, format),
        "datetime": partial(_datetime, format),
    }
    conversion = conversions[kind]
    wanted = f"{'an' if kind == 'integer' else 'a'} {kind}"
    if kind.startswith("date"):
        wanted += f" in the format {format}" if format else " in ISO 8601 (`format` sets another)"

    def convert(value: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, list):
            return (Many if type(value) is Many else list)(map(convert, value))
        try:
            return conversion(value)
        except (ValueError, KeyError, OverflowError):
            if isinstance(value, str) and not value.strip():
                return None
            raise RowError(f"column `{column}`: {text(value)[:80]!r} is not {wanted}") from None

    return convert
