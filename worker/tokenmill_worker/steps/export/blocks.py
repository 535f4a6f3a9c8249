"""The dataset as blocks of bounded size, with each document's split.

A document weighs its tokens, plus one that gives an empty document a place, plus one for each four bytes that it brings
along, such as columns.
"""

from base64 import b64decode
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tokenmill.dataset import Dataset
from tokenmill.layout import Json
from tokenmill_worker.steps.export.columns import Columns
from tokenmill_worker.store.order import Block

# The notes that sum up the first two phases.
BLOCKS, BUCKETS = "blocks", "buckets"
# A heavier part is read as several blocks.
MAX_BLOCK = 1 << 25


def whole_parts(dataset: Dataset) -> list[list[int]]:
    """A block for each part, for an export that needs no weighing."""
    sizes = ((part.documents, part.token_count) for part in dataset.parts)
    return [[at, 0, size[0], 1, *size, sum(size), 0, 0, 0] for at, size in enumerate(sizes)]


class Blocks:
    """The blocks, in the dataset's order.

    Each of `rows` has a block's part, start and stop, what each document weighs besides its tokens, and its `sizes`.
    With a split, `read_sides` gives the note in which a part's task has marked the documents for validation.
    """

    def __init__(
        self,
        dataset: Dataset,
        columns: Columns,
        rows: list[list[int]],
        read_sides: Callable[[int], Json] | None,
        tick: Callable[[], None],
    ) -> None:
        self._dataset, self._columns, self._rows = dataset, columns, rows
        self._read_sides, self._tick = read_sides, tick
        # For each block and split: its documents, tokens and weight.
        self.sizes = np.array(rows, np.int64)[:, 4:].reshape(-1, 2, 3)

    def load(self, block: int) -> tuple[Block, NDArray[np.bool_], int]:
        """The block, which of its documents are for validation, and the first one's index in the dataset."""
        self._tick()
        part, start, stop, extra = self._rows[block][:4]
        documents = self._columns.read(self._dataset.parts[part], start, stop)
        held = np.zeros(stop - start, np.bool_)
        if self._read_sides:
            bits = np.frombuffer(b64decode(self._read_sides(part)["held"]), np.uint8)
            held = np.unpackbits(bits)[start:stop].view(np.bool_)
        return Block(documents, documents.lengths + extra), held, self._dataset.parts.first_document(part) + start

    def load_side(self, side: int, block: int) -> Block:
        whole, held, _ = self.load(block)
        return whole._replace(chosen=np.flatnonzero(held == side)) if self._read_sides else whole
