"""How many calls a step may have in flight."""

import math
from collections.abc import Callable

FIRST = 4
MOST = 32
SAMPLE = 24
"""The outcomes that it takes to judge that the server is strained."""
SHORTEST_REVIEW = 0.02
"""Seconds. Against a server that is this quick and at ease, looking more often would only cost time."""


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
        self._before: tuple[int, float] | None = None
        """The limit at which a series of slow samples began, and the worst latency in it."""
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
        latencies, used, limit = self._latencies, self._cpu(), self.limit
        count = len(latencies) + self._failures
        latency, doubt = _typical(latencies) if latencies else (0, math.inf)
        own = 4 * limit * (used - self._used) / count
        slow = latency - doubt > 2 * self._base + own + 0.01
        share = self._failures / count
        failing = share > 0.3 + self._background
        if self._settling:
            self._settling = False  # these calls started before the last verdict
        elif (slow or failing) and count < SAMPLE:
            self._needed = SAMPLE - count
            return
        elif self._adapts:
            self._base = min(self._base, latency + doubt)
            self._adapt(latency, share, slow=slow, failing=failing)
        latencies.clear()
        self._failures, self._used = 0, used
        self._needed = max(limit, self.limit)
        if limit == self.limit == self.most and not (slow or share) and latency < SHORTEST_REVIEW / 8:
            self._needed *= 8

    def _adapt(self, latency: float, share: float, *, slow: bool, failing: bool) -> None:
        limit = self.limit
        first_limit, first_latency = self._before or (limit, latency)
        if slow and (limit == 1 or (limit <= first_limit / 2 and latency > 0.8 * first_latency)):
            # Fewer calls are no quicker, so the load is not the cause.
            self._base, self.strained, slow = latency, False, False
        if failing and limit == 1 and share < 0.7:
            self._background, self.strained, failing = share, False, False
        # One slow sample may be a hiccup, or a stall of this machine.
        unconfirmed = slow and not failing and not self._before
        self._before = (first_limit, max(first_latency, latency)) if slow else None
        self._calm += 1
        if unconfirmed:
            self._settling = True
        elif slow or failing:
            self.limit, self._calm = max(1, int(limit * 0.7)), 0
            # A failed call is wasted, so the limit that caused it is tried ever less often.
            self._patience = min(16, 2 * self._patience + 1) if failing and share < 1 else 0
            self.strained = self._settling = True
        elif self._calm > self._patience:
            self.limit, self._calm = min(MOST, limit + 1 if self.strained else 2 * limit), 0
            if self.limit == MOST:
                self.strained, self._patience = False, 0


def _typical(latencies: list[float]) -> tuple[float, float]:
    """The mean without the slowest few, and about how far off it may be."""
    latencies.sort()
    count = len(latencies)
    usual = latencies[: count - count // 8]
    return sum(usual) / len(usual), (usual[-1] - usual[count // 8]) / math.sqrt(count)
