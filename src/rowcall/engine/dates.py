"""Dates as people give them, and windows over a range."""

import calendar
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta

from rowcall.errors import SettingError

MOST_WINDOWS = 1_000_000
_SPAN = re.compile(r"([-+]?\d{0,6})\s*([A-Za-z]+?)s?")
_MONTHS = {"mo": 1, "M": 1, "month": 1, "q": 3, "quarter": 3, "y": 12, "year": 12}
_SECONDS = {"s": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_SECONDS |= {"d": 86400, "day": 86400, "w": 604800, "week": 604800}
_DAYS = {"today": 0, "yesterday": -1, "tomorrow": 1}


def _span(text: str) -> tuple[int, int] | None:
    """Months and seconds."""
    match = _SPAN.fullmatch(text.strip())
    if not match or text.strip().endswith("ms") or match[2] not in _MONTHS | _SECONDS:
        return None
    count = int(match[1] + "1" if match[1] in "+-" else match[1])
    return count * _MONTHS.get(match[2], 0), count * _SECONDS.get(match[2], 0)


def _shifted(moment: date, months: int, seconds: int) -> date:
    year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    day = min(moment.day, calendar.monthrange(year, month + 1)[1])
    return moment.replace(year, month + 1, day) + timedelta(seconds=seconds)


def resolve(text: str, key: str, now: datetime | None = None) -> date:
    """A date, or a datetime where the text names a time. Days are the local ones."""
    now = now or datetime.now().astimezone()
    word = text.strip()
    instant = now.astimezone(UTC).replace(microsecond=0)
    try:
        if word.lower() in _DAYS:
            return now.date() + timedelta(_DAYS[word.lower()])
        if word.lower() == "now":
            return instant
        if word[:1] in "+-" and (span := _span(word)):
            whole_days = not re.search(r"\d\s*(h|m|min|s)(our|ute|econd)?s?$", word)
            return _shifted(now.date() if whole_days else instant, *span)
        return date.fromisoformat(word) if len(word) <= 10 else datetime.fromisoformat(word)
    except (ValueError, OverflowError):
        raise SettingError(
            f"{text!r} is not a date. Write 2026-01-31, 2026-01-31T08:00, today, yesterday, now or -7d", key
        ) from None


def windows(start: date, end: date, step: str | None) -> Iterator[tuple[date, date]]:
    """Both ends are included. A window ends a day, or else a microsecond, before the next starts."""
    span = _span(step) if step else (0, 0)
    if not span or (step and max(span) <= 0):
        raise SettingError("expected a length such as 6h, 1d, 1w, 1mo or 1y", "step")
    tick = timedelta(days=1)
    if span[1] % 86400 or isinstance(start, datetime) or isinstance(end, datetime):
        tick = timedelta(microseconds=1)
        zone = getattr(start, "tzinfo", None) or getattr(end, "tzinfo", None)
        ends = [
            each if isinstance(each, datetime) else datetime.combine(each, clock)
            for each, clock in ((start, time.min), (end, time.max))
        ]
        start, end = (
            each.replace(tzinfo=each.tzinfo or zone).astimezone(UTC) if zone else each for each in ends
        )
    if end < start:
        raise SettingError(f"the range ends ({end}) before it starts ({start})", "end")
    first = start
    for count in range(1, MOST_WINDOWS + 1):
        try:
            following = _shifted(start, span[0] * count, span[1] * count) if step else None
        except (ValueError, OverflowError):
            following = None
        if following is None or following > end:
            yield first, end
            return
        yield first, following - tick
        first = following
    raise SettingError(f"the range has more than {MOST_WINDOWS:,} windows, the limit", "step")
