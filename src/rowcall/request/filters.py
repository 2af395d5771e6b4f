"""The filters of a placeholder that change its value. Each raises ValueError for a value that does not fit."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

from rowcall.errors import SettingError
from rowcall.flow.load import suggestion
from rowcall.values.json import dumps, loads, text
from rowcall.values.unix import UNITS, to_unix

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)


def _number(value: Any) -> Any:
    written = text(value).strip()
    if not written:
        return None
    if not _NUMBER.fullmatch(written):
        raise ValueError(f"{written[:60]!r} is not a number")
    return int(written) if written.lstrip("+-").isdecimal() else Decimal(written)


def _boolean(value: Any) -> bool | None:
    words = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": None}
    if (word := text(value).strip().lower()) not in words:
        raise ValueError(f"{text(value)[:60]!r} is not true or false")
    return words[word]


def _json(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return loads(value) if value.strip() else None
    except ValueError as error:
        raise ValueError(f"{value[:60]!r} is not JSON: {error}") from None


def instant(value: Any) -> datetime:
    """A date, a datetime, or ISO 8601 text for one."""
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime.combine(value, time())
    try:
        return datetime.fromisoformat(text(value).strip())
    except ValueError:
        raise ValueError(f"{text(value)[:60]!r} is not a date such as 2026-01-31") from None


def _date(pattern: str) -> Callable[[Any], Any]:
    pattern = "unix" if pattern == "%s" else pattern

    def write(value: Any) -> Any:
        if value == "":
            return None
        moment = instant(value)
        moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        return to_unix(moment, pattern) if pattern in UNITS else moment.strftime(pattern)

    return write


_PLAIN: dict[str, Callable[[Any], Any]] = {
    "number": _number,
    "boolean": _boolean,
    "json": _json,
    "text": text,
    "quote": lambda value: dumps(text(value)).decode(),
}


def compile_filter(written: str) -> Callable[[Any], Any]:
    name, _, argument = written.partition(":")
    if (name := name.strip()) == "date":
        return _date(argument or "%Y-%m-%d")
    if name not in _PLAIN:
        raise SettingError(
            f"there is no filter `{name}`{suggestion(name, [*_PLAIN, 'date', 'raw', 'first'])}"
        )
    return _PLAIN[name]
