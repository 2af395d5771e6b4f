"""The queue in front of a connection's pace."""

import math
import time
from collections import deque
from datetime import datetime, timedelta

from rowcall.errors import RunStopped
from rowcall.flow.connection import Connection, parse_rate
from rowcall.http.faults import Unanswered
from rowcall.http.limits import is_throttled, stated_wait
from rowcall.http.loop import Loop, Signal, Task, park
from rowcall.http.pace import Pace
from rowcall.reply.message import Reply

LONGEST_PAUSE = 15 * 60


def least_time(spec: Connection, calls: int) -> float:
    """The seconds from the first to the last of `calls` calls, under the stated rates and delay."""
    times = [(calls - 1) * spec.delay]
    for count, period in map(parse_rate, spec.rate):
        times.append((calls - 1) * period / count if period <= 60 else (calls - 1) // count * period)
    return max(0.0, *times)


class Gate:
    """Each call does `enter() or await wait()`, and then exactly one of `leave` and `cancel`."""

    def __init__(self, loop: Loop, pace: Pace) -> None:
        self.queue: deque[Task] = deque()
        self.clear = Signal(loop)
        """Fires when the last task in the queue gets through."""
        self._loop = loop
        self._pace = pace
        self._timer = False

    def enter(self) -> bool:
        return not self.queue and not self._pace.admit(self._loop.now)

    async def wait(self) -> None:
        self.queue.append(self._loop.current)
        self._admit()
        await park()

    def leave(self, started: float, outcome: Reply | Unanswered) -> None:
        self._pace.in_flight -= 1
        if isinstance(outcome, Reply) and outcome.status >= 400:
            wait = stated_wait(outcome, time.time())
            if wait is not None or is_throttled(outcome, wait):
                self._pace.pause(self._loop.now + (0.5 if wait is None else wait))
        if self.queue:
            self._admit()

    def cancel(self) -> None:
        self._pace.in_flight -= 1
        self._admit()

    def describe(self) -> str | None:
        """What was learned about the API's limit, for the summary."""
        return None

    def _admit(self) -> None:
        while self.queue:
            if wait := self._pace.admit(self._loop.now):
                if wait < math.inf and not self._timer:
                    self._timer = True
                    self._loop.ready.append(self._admit_after(wait))
                return
            self._loop.ready.append(self.queue.popleft())
        self.clear.fire()

    async def _admit_after(self, wait: float) -> None:
        if wait > LONGEST_PAUSE:
            then = datetime.now() + timedelta(seconds=min(wait, 1e9))
            raise RunStopped(
                f"the API's limit is used up. Run the same command after {then:%Y-%m-%d %H:%M:%S}"
            )
        await self._loop.sleep(wait)
        self._timer = False
        self._admit()


class Gates:
    """The gates of one run. Steps that give the same `name` call the same API."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._gates: dict[object, Gate] = {}

    def get(self, name: str, spec: Connection) -> Gate:
        key = name, tuple(spec.rate), spec.delay, spec.concurrency
        if key not in self._gates:
            concurrency = None if spec.concurrency == "auto" else spec.concurrency
            pace = Pace(list(map(parse_rate, spec.rate)), spec.delay, concurrency)
            self._gates[key] = Gate(self._loop, pace)
        return self._gates[key]
