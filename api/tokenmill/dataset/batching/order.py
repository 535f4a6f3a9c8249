"""The order of rows: a shuffle that has no index, and that can be read in long stretches.

The rows are cut into equal stretches, one for each lane, and the lanes take turns. A lane reads its stretch a block at
a time, with the blocks in a random order and each block's rows in a random order. With 2 lanes and blocks of 3 rows:

    lane 0 has rows 6 to 11:    10  9 11 |  7  8  6
    lane 1 has rows 0 to 5:      2  0  1 |  5  3  4
    the order:                  10 2 9 0 11 1 7 5 8 3 6 4

So neighbours in the order come from all over the dataset, and the row at any position follows from a little arithmetic.
A rank that takes every 2nd, 4th or 8th position needs only its own lanes.

A change here changes every user's order, and a run that resumes across it would repeat and skip rows.
"""

from math import gcd
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

# Long enough that a block's few requests are cheap, and short enough that two for each lane fit in memory.
BLOCK_TOKENS = 320 * 2048
# A small dataset has fewer lanes, so that its blocks stay long.
LANE_COUNTS = (8, 16, 32, 64)


class Block(NamedTuple):
    """Consecutive `rows` of the dataset, and the `positions` at which they stand, though not in that order."""

    rows: range
    positions: range


class Order:
    """Positions count on through the epochs. Without a seed there is one lane, and nothing is shuffled."""

    def __init__(self, rows: int, length: int, seed: int | None) -> None:
        self._rows, self._seed = rows, seed
        longest = max(BLOCK_TOKENS // length, 1)
        enough = next((lanes for lanes in LANE_COUNTS if lanes * longest >= rows), LANE_COUNTS[-1])
        self.lanes = 1 if seed is None else enough
        turns = _divide_up(rows, self.lanes)
        self._block_rows = _divide_up(turns, _divide_up(turns, longest))

    def block_at(self, position: int) -> Block:
        epoch, within = divmod(position, self._rows)
        turn, lane = divmod(within, self.lanes)
        stretch, size = self._stretch(epoch, lane), self._block_rows
        number = turn // size
        start = self._place(epoch, lane, number, len(stretch) // size) * size
        rows = stretch[start : start + size]
        first = epoch * self._rows + number * size * self.lanes + lane
        return Block(rows, range(first, first + len(rows) * self.lanes, self.lanes))

    def shuffle(self, block: Block) -> list[int]:
        """For each of a block's positions in turn, the place of its row in the block."""
        if self._seed is None:
            return list(range(len(block.rows)))
        places: list[int] = _permutation(len(block.rows), self._key("rows", block.positions.start)).tolist()
        return places

    def _stretch(self, epoch: int, lane: int) -> range:
        """A lane's rows. The stretches lie in the dataset in another order in each epoch."""
        lanes = _permutation(self.lanes, self._key("lanes", epoch)).tolist()
        sizes = [len(range(each, self._rows, self.lanes)) for each in lanes[: lanes.index(lane) + 1]]
        return range(sum(sizes[:-1]), sum(sizes))

    def _place(self, epoch: int, lane: int, number: int, whole_blocks: int) -> int:
        """Where in its stretch a lane's nth block lies. A short last block stays last."""
        if self._seed is None or number == whole_blocks:
            return number
        # Steps of a size that shares no factor with the count reach every block once.
        stride, first = divmod(self._key("blocks", epoch, lane), whole_blocks)
        while gcd(stride, whole_blocks) != 1:
            stride += 1
        return (first + number * stride) % whole_blocks

    def _key(self, *subject: str | int) -> int:
        return xxh3_64_intdigest(repr((self._seed, *subject)).encode())


def _permutation(count: int, key: int) -> NDArray[np.intp]:
    """NumPy promises that the raw numbers of a seed never change. It does not promise that of `permutation`."""
    return np.random.PCG64(key).random_raw(count).argsort(kind="stable")


def _divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
