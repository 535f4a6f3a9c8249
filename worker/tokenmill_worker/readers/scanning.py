"""Finds bytes in a block, and cuts texts out of it, with no loop in Python."""

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.documents import TextBatch, offsets_of

Places = NDArray[np.intp]

_NOWHERE = np.zeros(0, np.intp)


def find(data: NDArray[np.uint8], wanted: bytes) -> Places:
    """Where any of the wanted bytes are."""
    found = np.empty(len(data) // 8 * 8 + 8, np.bool_)
    found[len(data) :] = False
    np.equal(data, wanted[0], out=found[: len(data)])
    for byte in wanted[1:]:
        found[: len(data)] |= data == byte
    # `flatnonzero` is slow where few are set, so the words of eight that have none go first.
    words = found.view(np.uint64)
    some = np.flatnonzero(words != 0)
    inner = np.flatnonzero(words.take(some).view(np.bool_))
    return some.take(inner >> 3) << 3 | inner & 7


def gather(data: NDArray[np.uint8], starts: Places, stops: Places, dropped: Places = _NOWHERE) -> TextBatch:
    """The texts of UTF-8 from `starts` to `stops`, without the bytes at `dropped`. All three are in order."""
    borders = np.zeros(2 * len(starts) + 1, np.intp)
    borders[1::2], borders[2::2] = starts, stops
    data, runs = data[: borders[-1]], np.diff(borders)
    places = borders.searchsorted(dropped, "right")
    # Inside a text, an even number of borders lie at or before a byte.
    dropped, places = dropped.compress(places % 2 == 0), places.compress(places % 2 == 0)
    offsets = offsets_of(runs[1::2] - np.bincount(places // 2 - 1, minlength=len(starts)))
    if offsets[-1] < 0.97 * len(data):
        stays = np.repeat(np.frombuffer(b"\0\1" * len(starts), np.bool_), runs)
        stays[dropped] = False
        return TextBatch(data[stays], offsets)
    # Where little goes, `replace` is three times as fast. It removes a byte that UTF-8 never has.
    marked = np.frombuffer(copy := bytearray(data.data), np.uint8)
    gaps = runs[0::2]
    marked[np.repeat(starts - gaps.cumsum(), gaps) + np.arange(gaps.sum())] = marked[dropped] = 0xFF
    return TextBatch(copy.replace(b"\xff", b""), offsets)
