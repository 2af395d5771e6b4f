"""What is left of the quota that the server's headers describe."""

import math

from rowcall.http.limits import Allowance

LONGEST_HOLD = 0.25


class Quota:
    """Spends what is left at full speed, and then waits for the reset.

    The last call is held back a moment. A token bucket refills meanwhile, long before a reset that is told in
    whole seconds, and the reply shows it.
    """

    def __init__(self) -> None:
        self._left = math.inf
        self._reset = -math.inf
        self._heard = -math.inf
        self._most = 0.0
        self._hold = 0.02

    def hear(self, started: float, now: float, told: Allowance) -> None:
        calls, reset = told.calls, now + told.seconds
        running = now < self._reset
        if not told.counted:
            calls, reset = (self._left - 1, self._reset) if running else (calls - 1, reset)
        self._most = max(self._most, calls)
        if running and self._left == 1 and started >= self._heard:
            change = 0.6 if calls > min(8, 0.8 * self._most) else 1 if calls else 2
            self._hold = min(max(0.001, self._hold * change), LONGEST_HOLD)
        # Replies overtake each other. Only a call that started after the lowest count came can raise it.
        if calls < self._left or started >= self._heard or not running:
            # Resets are rounded up to whole seconds, so the earliest that was told for a window is the truest.
            same = running and calls < self._left and told.seconds % 1 == 0 and reset - self._reset < 1
            self._reset = min(self._reset, reset) if same else reset
            self._left, self._heard = calls, now

    def over(self, now: float) -> bool:
        return now >= self._reset

    def due(self, now: float, in_flight: int) -> float:
        if in_flight < self._left - 1:
            return now
        if in_flight < self._left:
            return min(self._reset, self._heard + self._hold)
        # After the reset one call finds out what there is. Should it hang, another follows each second.
        return self._reset + max(0, in_flight - max(0, self._left - 1))
