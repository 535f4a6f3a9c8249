"""Fits documents into rows of a given length."""

from bisect import bisect_left, insort

import numpy as np
from numpy.typing import NDArray


def best_fit(sizes: NDArray[np.int64], length: int) -> NDArray[np.int64]:
    """Each piece, longest first, goes to the fullest row that has room. Returns each piece's row.

    A row is numbered by the piece that opened it, so rows keep the documents' order and are not sorted by length.
    """
    rows = np.empty(len(sizes), np.int64)
    # The amounts of room that some row has, sorted, and the rows that have each.
    rooms: list[int] = []
    with_room: dict[int, list[int]] = {}
    order = (-sizes).argsort(kind="stable")
    for piece, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        place = bisect_left(rooms, size)
        if place == len(rooms):
            row, room = piece, length
        else:
            room = rooms[place]
            row = with_room[room].pop()
            if not with_room[room]:
                del rooms[place], with_room[room]
        rows[piece] = row
        if room := room - size:
            if room not in with_room:
                insort(rooms, room)
            with_room.setdefault(room, []).append(row)
    return rows
