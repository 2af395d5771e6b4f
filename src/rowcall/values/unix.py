"""Unix times, in whole microseconds: a float cannot hold every millisecond."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

UNITS = {"unix": 10**6, "unix_ms": 1000}
"""The microseconds in one unit of each format."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def from_unix(count: Decimal, format: str) -> datetime:
    return _EPOCH + timedelta(microseconds=round(count * UNITS[format]))


def to_unix(moment: datetime, format: str) -> int:
    """Rounds down."""
    return (moment - _EPOCH) // timedelta(microseconds=UNITS[format])
