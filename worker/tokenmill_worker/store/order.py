"""Documents in a chosen order, of which any stretch can be read alone.

Each document has a weight of 1 or more, and its position is the weight of all before it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tokenmill_worker.documents import Documents


def random_keys(indices: NDArray[np.int64], seed: int) -> NDArray[np.uint64]:
    """SplitMix64. NumPy's generators may change between releases, and this gives no two documents one key."""
    mixed = indices.astype(np.uint64) * 0x9E3779B97F4A7C15 + xxh3_64_intdigest(str(seed).encode())
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB
    return np.asarray(mixed ^ (mixed >> 31), np.uint64)


class Block(NamedTuple):
    """As many documents as are in memory at once."""

    documents: Documents
    weights: NDArray[np.int64]
    # The documents that count, in their order. None is all, as they are.
    chosen: NDArray[np.intp] | None = None


class Mark(NamedTuple):
    """What comes before a document."""

    documents: int
    tokens: int
    weight: int


class Order:
    """`sizes` has a row of documents, tokens and weight for each block."""

    def __init__(self, sizes: NDArray[np.int64], load: Callable[[int], Block]) -> None:
        self._before = np.concatenate([np.zeros((1, 3), np.int64), sizes.cumsum(axis=0)])
        self._load = load
        self._held: tuple[int, Block, NDArray[np.int64]] | None = None
        self.total = Mark(*self._before[-1].tolist())

    def mark(self, position: int) -> Mark:
        """For the first document at this position or after it."""
        number = self._block_at(position)
        before = Mark(*self._before[number].tolist())
        if position <= before.weight or before == self.total:
            return before
        block, positions = self._block(number)
        count = int(positions.searchsorted(position))
        lengths = block.documents.lengths[slice(count) if block.chosen is None else block.chosen[:count]]
        return Mark(before.documents + count, before.tokens + int(lengths.sum()), int(positions[count]))

    def read(self, start: int, stop: int) -> Documents | None:
        """The documents whose positions are from `start` to `stop`, if there are any."""
        found = []
        for number in range(self._block_at(start), len(self._before) - 1):
            if self._before[number, 2] >= stop:
                break
            if self._before[number, 0] < self._before[number + 1, 0]:
                found.append(self._read_block(number, start, stop))
        found = [documents for documents in found if len(documents)]
        return Documents.concat(found) if found else None

    def _read_block(self, number: int, start: int, stop: int) -> Documents:
        block, positions = self._block(number)
        first, last = positions[:-1].searchsorted([start, stop]).tolist()
        if block.chosen is None:
            return block.documents.slice(first, last)
        return block.documents.take(block.chosen[first:last])

    def _block_at(self, position: int) -> int:
        return int(self._before[:, 2].searchsorted(position, side="right")) - 1

    def _block(self, number: int) -> tuple[Block, NDArray[np.int64]]:
        """A block, and the positions of its documents and of its end."""
        if self._held is None or self._held[0] != number:
            self._held = None
            block = self._load(number)
            weights = block.weights if block.chosen is None else block.weights[block.chosen]
            self._held = number, block, np.append(0, weights.cumsum()) + self._before[number, 2]
        return self._held[1:]
