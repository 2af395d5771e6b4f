"""How many calls a step may have in flight."""

import math
from collections.abc import Callable

FIRST = 4
MOST = 32
SAMPLE = 24
"""The outcomes that it takes to judge that the server is strained."""


class Width:
    """A stated number, or with None one that follows the server's latency and errors.

    `cpu` reads the processor time used, since replies also wait while this process is busy.
    """

    def __init__(self, stated: int | None, cpu: Callable[[], float]) -> None:
        self.in_flight = 0
        self.limit = stated or FIRST
        self.most = stated or MOST
        self.strained = False
        """The limit is held down by the server's latency or errors."""
        self._adapts = stated is None
        self._cpu = cpu
        self._used = cpu()
        self._latencies: list[float] = []
        self._failures = 0
        self._needed = FIRST
        self._base = math.inf
        """The latency of the server at ease."""
        self._before = math.inf
        """The latency that led to the last cut, until the cut is judged."""
        self._background = 0.0
        """The share of calls that fail however few are in flight."""
        self._settling = False
        self._patience = self._calm = 0

    def answered(self, latency: float) -> None:
        self._latencies.append(latency)
        self._needed -= 1
        if self._needed <= 0:
            self._review()

    def failed(self) -> None:
        """A call failed in a way that an overloaded server would cause."""
        self._failures += 1
        self._needed -= 1
        if self._needed <= 0:
            self._review()

    def refused(self) -> None:
        if self._adapts and self.limit > FIRST:
            self.limit = max(FIRST, self.limit // 2)

    def _review(self) -> None:
        latencies, used = self._latencies, self._cpu()
        count = len(latencies) + self._failures
        latencies.sort()
        usual = latencies[: len(latencies) - len(latencies) // 8]
        latency = sum(usual) / len(usual) if usual else self._base
        own = 4 * self.limit * (used - self._used) / count
        slow = latency > 2 * self._base + own + 0.01
        share = self._failures / count
        failing = share > 0.3 + self._background
        if (slow or failing) and count < SAMPLE and not self._settling:
            self._needed = SAMPLE - count
            return
        if self._settling:
            self._settling = False  # these calls started before the cut
        elif self._adapts:
            self._adapt(latency, share, slow=slow, failing=failing)
        latencies.clear()
        self._failures, self._used = 0, used
        self._needed = max(self.limit, SAMPLE) if self._before < math.inf else self.limit

    def _adapt(self, latency: float, share: float, *, slow: bool, failing: bool) -> None:
        before, self._before = self._before, math.inf
        if slow and (latency > 0.85 * before or self.limit == 1):
            # Fewer calls are no quicker, so the load is not the cause.
            self._base, self.strained, slow = latency, False, False
        if failing and self.limit == 1 and share < 0.7:
            self._background, self.strained, failing = share, False, False
        if slow or failing:
            self.limit = max(1, int(self.limit * 0.7))
            self._before = latency if slow else math.inf
            self._patience = min(16, 2 * self._patience + 1) if failing and share < 1 else 0
            self.strained = self._settling = True
            self._calm = 0
            return
        self._base = min(self._base, latency) if self.limit <= 2 * FIRST else self._lower(latency)
        self._calm += 1
        if self._calm > self._patience:
            self._calm = 0
            self.limit = min(MOST, self.limit + 1 if self.strained else 2 * self.limit)
        if self.limit == MOST:
            self.strained, self._patience = False, 0

    def _lower(self, latency: float) -> float:
        """One lucky sample does not set the standard."""
        return min(self._base, (self._base + latency) / 2)
