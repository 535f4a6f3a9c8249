"""Finds bytes in a block, and cuts texts out of it, with no loop in Python."""

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.documents import TextBatch, offsets_of

Places = NDArray[np.intp]

_NOWHERE = np.zeros(0, np.intp)


def find(data: NDArray[np.uint8], wanted: bytes) -> Places:
    """Where any of the wanted bytes are."""
    found = np.zeros(len(data) // 8 * 8 + 8, np.bool_)
    for byte in wanted:
        found[: len(data)] |= data == byte
    # `flatnonzero` is slow where few are set, so the words of eight that have none go first.
    words = found.view(np.uint64)
    some = np.flatnonzero(words != 0)
    inner = np.flatnonzero(words.take(some).view(np.bool_))
    return some.take(inner >> 3) << 3 | inner & 7


def gather(data: NDArray[np.uint8], starts: Places, stops: Places, dropped: Places = _NOWHERE) -> TextBatch:
    """The texts from `starts` to `stops`, without the bytes at `dropped`. All three are in order."""
    borders = np.zeros(2 * len(starts) + 1, np.intp)
    borders[1::2], borders[2::2] = starts, stops
    stays = np.repeat(np.frombuffer(b"\0\1" * len(starts), np.bool_), np.diff(borders))
    dropped = dropped[: dropped.searchsorted(len(stays))]
    dropped = dropped[stays[dropped]]
    stays[dropped] = False
    lost = np.bincount(stops.searchsorted(dropped, "right"), minlength=len(stops))
    return TextBatch(data[: len(stays)][stays], offsets_of(stops - starts - lost))
