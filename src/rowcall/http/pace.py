"""When the next call on a connection may start. Pure logic: the caller gives the time."""

import math
from collections.abc import Sequence


class Pace:
    def __init__(self, rates: Sequence[tuple[float, float]], delay: float, concurrency: int | None) -> None:
        self.in_flight = 0
        self._limit = concurrency or 32
        self._gap = max([delay, *(1.01 * period / calls for calls, period in rates)])
        self._next = -math.inf

    def admit(self, now: float) -> float:
        """0 if a call starts now; else the seconds until one may, or infinity if one must end first."""
        if now < self._next:
            return self._next - now
        if self.in_flight >= self._limit:
            return math.inf
        self.in_flight += 1
        self._next = now + self._gap
        return 0

    def pause(self, until: float) -> None:
        self._next = max(self._next, until)
