"""Packs documents into rows of at most a given length."""

from bisect import bisect_left, insort
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill_worker.exporters import Rows


def pack(documents: Rows, length: int) -> Rows:
    """A longer document is first cut into pieces of `length`, and a rest. An empty one has no piece."""
    pieces = -(-np.diff(documents.offsets) // length)
    owners = np.repeat(np.arange(len(documents)), pieces)
    within = np.arange(len(owners)) - np.repeat(pieces.cumsum() - pieces, pieces)
    edges = np.append(documents.offsets[owners] + within * length, len(documents.ids))
    sizes = np.diff(edges)

    rows = best_fit(sizes, length)
    order = rows.argsort(kind="stable")
    firsts = np.append(np.flatnonzero(np.diff(rows[order], prepend=-1)), len(order)).astype(np.int32)

    def gather(values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(pa.LargeListArray.from_arrays(edges, values).take(order).flatten())

    kept = documents.kept
    if kept is not None:
        taken = kept.take(owners[order])
        lists = [pa.ListArray.from_arrays(firsts, column.combine_chunks()) for column in taken.columns]
        kept = pa.table(lists, names=kept.column_names)
    return Rows(
        ids=gather(documents.ids),
        offsets=np.append(0, sizes[order].cumsum())[firsts],
        mask=None if documents.mask is None else gather(documents.mask),
        seq_lengths=pa.ListArray.from_arrays(firsts, sizes[order].astype(np.int32)),
        kept=kept,
    )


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
