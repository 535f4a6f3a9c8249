"""Small jobs' numbers and latency. Workers count them into buckets, as there are too many to report each."""

from bisect import bisect_left
from collections.abc import Iterable

from msgspec import Struct, field

# The upper bounds of the buckets, in seconds. One more bucket takes the rest.
BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0)
OUTCOMES = ("done", "failed", "retried", "cancelled")


class SmallJobTotals(Struct):
    outcomes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    seconds: float = 0.0

    def observe(self, latencies: Iterable[float]) -> None:
        for latency in latencies:
            self.buckets[bisect_left(BOUNDS, latency)] += 1
            self.seconds += latency

    def add_change(self, before: "SmallJobTotals", after: "SmallJobTotals") -> None:
        """Add what a worker has counted between two of its reports."""
        for outcome in OUTCOMES:
            self.outcomes[outcome] += after.outcomes[outcome] - before.outcomes[outcome]
        for index in range(len(self.buckets)):
            self.buckets[index] += after.buckets[index] - before.buckets[index]
        self.seconds += after.seconds - before.seconds
