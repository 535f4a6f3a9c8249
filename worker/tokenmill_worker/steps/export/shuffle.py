"""Shuffles a dataset of any size: each document has a random key, and the export is in the order of the keys."""

from dataclasses import replace
from math import isqrt

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill_worker.documents import Documents
from tokenmill_worker.steps.export.blocks import MAX_BLOCK, Blocks
from tokenmill_worker.store.buckets import Buckets
from tokenmill_worker.store.folder import Folder
from tokenmill_worker.store.order import Block, random_keys

# The weight of a bucket and of a task's share grows with the dataset, so that what they have in common is worth a read.
MIN_BLOCK = 1 << 22
WORTH_A_READ = 1 << 14


class Shuffle:
    """Buckets are ranges of keys, so their number does not change the order. Training's come before validation's."""

    def __init__(self, stored: Blocks, seed: int, folder: Folder, dtype: str, *, has_text: bool) -> None:
        self._has_text = has_text
        self._stored, self._seed, self._dtype = stored, seed, dtype
        weights = stored.sizes[:, :, 2]
        self.step = min(max(isqrt(int(weights.sum()) * WORTH_A_READ), MIN_BLOCK), MAX_BLOCK)
        self.counts: NDArray[np.int64] = -(-weights.sum(axis=0) // self.step)
        # A task deals the blocks that end in one step.
        self._tasks = np.unique((weights.sum(axis=1).cumsum() - 1) // self.step, return_inverse=True)[1]
        self.buckets = Buckets(folder, "shuffle", files=int(self._tasks[-1]) + 1, buckets=self.counts.sum(), sums=3)

    def deal(self, task: int) -> tuple[int, int]:
        """Returns the number of documents and of tokens."""
        tables, sides, lengths = [], [], []
        for number in np.flatnonzero(self._tasks == task).tolist():
            block, held, first = self._stored.load(number)
            own = random_keys(np.arange(first, first + len(held)), self._seed)
            table = block.documents.to_arrow(key=own, weight=block.weights)
            if self._has_text:
                texts = block.documents.texts
                table = table.append_column("text", pa.nulls(len(own), pa.large_string()) if texts is None else texts)
            tables.append(table)
            sides.append(held)
            lengths.append(block.documents.lengths)
        table, side, tokens = pa.concat_tables(tables), np.concatenate(sides), np.concatenate(lengths)
        top = (table["key"].to_numpy() >> 32).astype(np.int64)
        buckets = (top * self.counts[side.view(np.uint8)] >> 32) + side * self.counts[0]
        self.buckets.write(task, table, buckets, np.ones_like(tokens), tokens, table["weight"].to_numpy())
        return len(tokens), int(tokens.sum())

    def load(self, side: int, block: int) -> Block:
        table = pa.concat_tables(self.buckets.read(block + side * int(self.counts[0])))
        documents = Documents.from_arrow(table, self._dtype)
        if self._has_text:
            documents = replace(documents, texts=table["text"].combine_chunks())
        return Block(documents, table["weight"].to_numpy(), table["key"].to_numpy().argsort())
