"""Small operations on flat NumPy arrays that hold many rows end to end."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Indices = NDArray[np.int64]

# A row takes some room in a batch, however small it is.
_ROW_OVERHEAD = 32


@cache
def keep_freed_memory() -> None:
    """Spare each batch the page faults of fresh memory for its temporary arrays, which can take a third of the time.

    glibc gives freed memory back to the system at once, until it has seen a block this large freed (see `mallopt(3)`).
    """
    np.empty(30 << 20, np.uint8)


def edges_of(lengths: NDArray[Any]) -> Indices:
    """Where each row starts, and where the last one ends: [2, 0, 3] gives [0, 2, 2, 5]."""
    edges = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=edges[1:])
    return edges


def batches(sizes: Indices, limit: int) -> Iterator[tuple[int, int]]:
    """The start and stop of consecutive rows whose sizes add up to about the limit. A larger row comes whole."""
    edges = edges_of(sizes + _ROW_OVERHEAD)
    starts = edges[:-1].searchsorted(np.arange(0, edges[-1] + 1, limit))
    return pairwise(sorted({*starts.tolist(), len(sizes)}))


def ranges(starts: Indices, counts: Indices) -> Indices:
    """`arange(start, start + count)` for each, end to end."""
    ends = counts.cumsum()
    places = np.repeat(starts - ends + counts, counts)
    places += np.arange(len(places))
    return places


def is_first(values: NDArray[Any]) -> Flags:
    """Whether each value differs from the one before it."""
    first = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return first


def runs(values: NDArray[Any]) -> tuple[Indices, Indices]:
    """The start and the length of each run of equal values."""
    starts = np.flatnonzero(is_first(values))
    return starts, np.diff(starts, append=len(values))


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Each value once, sorted. For large arrays `np.unique` takes many times as long."""
    values = np.sort(values)
    return values[is_first(values)]


def look_up(table: NDArray[Any], values: NDArray[Any]) -> tuple[Indices, Indices]:
    """Which of the values are in the sorted table, and where it has them."""
    if not len(table):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    places = table.searchsorted(values)
    found = np.flatnonzero(table.take(places, mode="clip") == values)
    return found, places[found]


def pack(highs: NDArray[Any], lows: NDArray[Any]) -> Indices:
    """Pairs of numbers below 2**31 as single numbers that sort as the pairs would, and many times as fast."""
    packed: Indices = highs.astype(np.int64)
    packed <<= 32
    packed |= lows
    return packed


def unpack(packed: Indices) -> tuple[Indices, Indices]:
    return packed >> 32, packed & 0xFFFFFFFF


def row_sums(values: NDArray[Any], edges: Indices) -> NDArray[Any]:
    """The sum of each row, where the rows cover all of `values`. An empty row gives 0."""
    sums = np.zeros(len(edges) - 1, np.int64 if values.dtype == np.bool_ else values.dtype)
    filled = np.flatnonzero(edges[1:] > edges[:-1])
    sums[filled] = np.add.reduceat(values, edges[filled], dtype=sums.dtype)
    return sums
