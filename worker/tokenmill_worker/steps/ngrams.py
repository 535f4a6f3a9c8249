"""Hashes of runs of tokens, and the moves on flat arrays that the steps which compare documents share."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.documents import Documents, offsets_of

Hashes = NDArray[np.uint64]
Indices = NDArray[np.int64]

# As many tokens as leave NumPy's temporary arrays in the processor's cache.
CACHED_TOKENS = 1 << 15
_POWERS = [np.uint64(pow(0x9E3779B97F4A7C15, 2**doublings, 2**64)) for doublings in range(32)]


def ngram_hashes(ids: NDArray[Any], n: int) -> Hashes:
    """The hash of the `n` ids from each place on. The last `n - 1` mean nothing. High bits are the best mixed."""
    hashes, width = ids.astype(np.uint64), 1
    hashes *= np.uint64(0xBF58476D1CE4E5B9)
    while width < n:
        # Two runs that touch or overlap make a longer one.
        step = min(width, n - width)
        longer = hashes * _POWERS[width.bit_length() - 1]
        longer[:-step] += hashes[step:]
        hashes, width = longer, width + step
    return hashes


def cut_off(documents: Documents, n: int) -> Indices:
    """The places at which no n-gram starts, since their document ends too soon."""
    counts = np.minimum(documents.lengths, n - 1)
    return ranges(documents.offsets[1:].view(np.int64) - counts, counts)


def batches(sizes: Indices, limit: int) -> Iterator[tuple[int, int]]:
    """The start and stop of consecutive items whose sizes add up to about the limit. A larger item comes whole."""
    # An item takes some room, however small it is.
    starts = offsets_of(sizes + 32)
    edges = starts[:-1].searchsorted(np.arange(0, int(starts[-1]) + 1, limit, dtype=np.uint64))
    return pairwise(sorted({*edges.tolist(), len(sizes)}))


def ranges(starts: Indices, counts: Indices) -> Indices:
    """`arange(start, start + count)` for each, end to end."""
    ends = counts.cumsum()
    places = np.repeat(starts - ends + counts, counts)
    places += np.arange(len(places))
    return places


def is_first(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each differs from the one before it."""
    first = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return first


def runs(values: NDArray[Any]) -> tuple[Indices, Indices]:
    """The start and the length of each run of equal values."""
    starts = np.flatnonzero(is_first(values))
    return starts, np.diff(starts, append=len(values))


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Sorted. For large arrays `np.unique` takes many times as long."""
    values = np.sort(values)
    return values[is_first(values)]
