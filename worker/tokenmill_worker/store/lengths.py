"""Document lengths, counted in buckets so that parts can be summed in constant memory."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tokenmill.layout import Json

PERCENTILES = (50, 90, 99)

# A bucket is the top half of the length's float32: exact below 256, and within 1% above.
_BUCKETS = 1 << 15


def _bucket(lengths: NDArray[np.uint64]) -> NDArray[np.integer]:
    return lengths.astype(np.float32).view(np.uint32) >> 16


def _shortest(buckets: NDArray[np.intp]) -> NDArray[np.uint64]:
    return (buckets.astype(np.uint32) << 16).view(np.float32).astype(np.uint64)


class Lengths:
    def __init__(self) -> None:
        self._counts = np.zeros(_BUCKETS, np.int64)
        self._min = 2**63
        self._max = 0

    def add(self, lengths: NDArray[np.uint64]) -> None:
        if len(lengths):
            np.add.at(self._counts, _bucket(lengths), 1)
            self._extend(int(lengths.min()), int(lengths.max()))

    def merge(self, stored: Json) -> None:
        """Add what `to_json` gave."""
        if stored["counts"]:
            self._counts[_bucket(np.array(stored["from"], np.uint64))] += stored["counts"]
            self._extend(stored["min"], stored["max"])

    def to_json(self) -> Json:
        used = np.flatnonzero(self._counts)
        return {**self._range(), "from": _shortest(used).tolist(), "counts": self._counts[used].tolist()}

    def summary(self) -> Json:
        """Percentiles, rounded up to their bucket's end, and a histogram by powers of two."""
        used = np.flatnonzero(self._counts)
        if not len(used):
            return {**self._range(), **{f"p{percent}": 0 for percent in PERCENTILES}, "histogram": []}
        counts, shortest = self._counts[used], _shortest(used)
        longest = np.minimum(np.maximum(_shortest(used + 1), shortest + 1) - 1, self._max)
        below = counts.cumsum()
        percentiles = {f"p{each}": int(longest[np.searchsorted(below * 100, below[-1] * each)]) for each in PERCENTILES}
        edges = [(1 << bits) >> 1 for bits in range(self._min.bit_length(), self._max.bit_length() + 2)]
        histogram = [
            {"from": start, "to": stop - 1, "documents": int(counts[(shortest >= start) & (shortest < stop)].sum())}
            for start, stop in pairwise(edges)
        ]
        return {**self._range(), **percentiles, "histogram": histogram}

    def _extend(self, shortest: int, longest: int) -> None:
        self._min, self._max = min(self._min, shortest), max(self._max, longest)

    def _range(self) -> Json:
        return {"min": min(self._min, self._max), "max": self._max}
