"""A set of hashes that is quick to search for many others, of which it holds few."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.arrays import Hashes, Indices, look_up

# With two bits for each, about one in 50 of the hashes that are not in the set passes the filter, or fewer.
_HASHES_PER_CELL = 2
_BUILD_BATCH = 1 << 16


class Lookup(NamedTuple):
    # Sorted and distinct.
    hashes: Hashes
    # A Bloom filter of those. It answers with one read of memory, where a binary search takes twenty.
    cells: NDArray[np.uint32]

    @classmethod
    def build(cls, hashes: Hashes) -> "Lookup":
        cells = np.zeros(1 << max((len(hashes) // _HASHES_PER_CELL).bit_length(), 14), np.uint32)
        for start in range(0, len(hashes), _BUILD_BATCH):
            np.bitwise_or.at(cells, *_cell_and_bits(hashes[start : start + _BUILD_BATCH], len(cells)))
        return cls(hashes, cells)

    def find(self, hashes: Hashes) -> tuple[Indices, Indices]:
        """Which of these are in the set, in any order, and where `self.hashes` has them."""
        cells, bits = _cell_and_bits(hashes, len(self.cells))
        passed = np.flatnonzero(self.cells.take(cells) & bits == bits)
        # Sorted values are found several times as fast.
        passed = passed[hashes[passed].argsort()]
        found, places = look_up(self.hashes, hashes[passed])
        return passed[found], places


def _cell_and_bits(hashes: Hashes, cells: int) -> tuple[Indices, NDArray[np.uint32]]:
    """A hash's high bits choose its cell, and ten in its middle choose two bits of that."""
    middle, one = hashes.astype(np.uint32), np.uint32(1)
    bits = one << (middle >> np.uint32(27)) | one << (middle >> np.uint32(22) & np.uint32(31))
    return (hashes >> np.uint64(65 - cells.bit_length())).view(np.int64), bits
