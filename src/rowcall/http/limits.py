"""What a reply says about the server's limits."""

import email.utils
import math

from rowcall.reply.message import Reply


def stated_wait(reply: Reply, clock: float) -> float | None:
    """The seconds that the server asks for before the next call. `clock` is the time since the epoch."""
    value = reply.header("retry-after")
    if value is None:
        return None
    try:
        return max(0.0, wait) if math.isfinite(wait := float(value)) else None
    except ValueError:
        then, sent = _instant(value), _instant(reply.header("date") or "")
        return None if then is None else max(0.0, then - (clock if sent is None else sent))


def is_throttled(reply: Reply, wait: float | None) -> bool:
    """The server refused the call for its pace, and did not act on it."""
    return reply.status == 429 or (reply.status in (403, 503) and wait is not None)


def _instant(text: str) -> float | None:
    parts = email.utils.parsedate_tz(text)
    return None if parts is None else float(email.utils.mktime_tz(parts))
