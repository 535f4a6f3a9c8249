"""Holds the block that each lane is at, and reads the one after it in the background."""

import logging
import mmap
import time
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.dataset.batching.order import Block, Order
from tokenmill.dataset.batching.rows import Row, Rows
from tokenmill.errors import TransientError

THREADS = 8
# How long storage may be away, in seconds. A training run is costly to start again.
MAX_OUTAGE = 900
_PAUSE = 2


class Feed:
    """One process's. It reads nothing for the positions from `end` on."""

    def __init__(self, rows: Rows, order: Order, end: int, length: int, dtype: np.dtype[Any]) -> None:
        self._length, self._dtype = length, dtype
        self._rows, self._order, self._end = rows, order, end
        self._threads = ThreadPoolExecutor(THREADS, "tokenmill-batches")
        weakref.finalize(self, self._threads.shutdown, wait=False, cancel_futures=True)
        # Both are by position modulo the number of lanes, which stays with one rank from epoch to epoch.
        self._current: list[tuple[int, int, list[Row]]] = [(0, 0, [])] * order.lanes
        self._coming: dict[int, tuple[Block, Future[list[Row]]]] = {}

    def take(self, positions: range) -> list[Row]:
        lanes, current, taken = self._order.lanes, self._current, []
        for position in positions:
            first, stop, rows = current[position % lanes]
            if not first <= position < stop:
                first, stop, rows = self._move_to(position, positions)
            taken.append(rows[(position - first) // lanes])
        return taken

    def _move_to(self, position: int, batch: range) -> tuple[int, int, list[Row]]:
        slot = position % self._order.lanes
        # The old block goes first, or a lane would hold three.
        self._current[slot] = 0, 0, []
        if slot not in self._coming or position not in self._coming[slot][0].positions:
            # At the start, or after a jump. The batch's other lanes will be lacking too.
            for each in batch[batch.index(position) :][: self._order.lanes][::-1]:
                first, stop, _ = self._current[each % self._order.lanes]
                if not first <= each < stop:
                    self._request(each)
        block, reading = self._coming.pop(slot)
        following = block.positions[-1] + self._order.lanes
        if following < self._end:
            self._request(following)
        self._current[slot] = block.positions.start, block.positions[-1] + 1, self._wait_for(block, reading)
        return self._current[slot]

    def _request(self, position: int) -> None:
        slot = position % self._order.lanes
        if slot not in self._coming or position not in self._coming[slot][0].positions:
            block = self._order.block_at(position)
            self._coming[slot] = block, self._start_reading(block)

    def _start_reading(self, block: Block) -> Future[list[Row]]:
        # Straight from the system, so it costs nothing unless it is filled. With malloc the process keeps growing.
        room = mmap.mmap(-1, len(block.rows) * self._length * self._dtype.itemsize, mmap.MAP_PRIVATE)
        ids = np.frombuffer(room, self._dtype).reshape(-1, self._length)
        return self._threads.submit(_read, self._rows, self._order, block, ids)

    def _wait_for(self, block: Block, reading: Future[list[Row]]) -> list[Row]:
        """The waiting is done here and not in the background, where it would keep a process from ending."""
        deadline = time.monotonic() + MAX_OUTAGE
        while isinstance(error := reading.exception(), TransientError) and time.monotonic() < deadline:
            logging.getLogger(__name__).warning("%s Waiting for it.", error)
            time.sleep(_PAUSE)
            reading = self._start_reading(block)
        return reading.result()


def _read(rows: Rows, order: Order, block: Block, ids: NDArray[Any]) -> list[Row]:
    return list(map(rows.read(block.rows, ids).__getitem__, order.shuffle(block)))
