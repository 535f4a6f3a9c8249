"""Shuffles a dataset of any size in two passes.

Each document has a random key, and the export is in the order of the keys. The first pass deals stretches of the
dataset into buckets by key, and stores each stretch as a run. The second sorts a bucket from all the runs.
"""

from collections.abc import Callable
from itertools import pairwise
from math import isqrt

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tokenmill import storage
from tokenmill_worker.steps.export.order import Order, is_validation, weigh
from tokenmill_worker.store.threads import map_requests

# The weight of a run and of a bucket. It grows with the dataset, which keeps a bucket's piece of a run worth a read.
MIN_BLOCK, MAX_BLOCK = 1 << 23, 1 << 26
PIECE = 1 << 14


def keys(indices: NDArray[np.int64], seed: int) -> NDArray[np.uint64]:
    """SplitMix64. NumPy's generators may change between releases, and this gives no two documents one key."""
    mixed = indices.astype(np.uint64) * 0x9E3779B97F4A7C15 + xxh3_64_intdigest(str(seed).encode())
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB
    return np.asarray(mixed ^ (mixed >> 31), np.uint64)


class Shuffle:
    """A run starts with a row of (end of its piece, weight) for each bucket: first train's, then validation's."""

    def __init__(self, whole: Order, seed: int, share: float, folder: str, tick: Callable[[], None]) -> None:
        self._whole, self._seed, self._share, self._folder, self._tick = whole, seed, share, folder, tick
        total = sum(whole.weights)
        self._step = min(max(isqrt(total * PIECE), MIN_BLOCK), MAX_BLOCK)
        self._runs = -(-total // self._step)
        self._train = int(self._runs * (1 - share)) + 1
        self._validation = int(self._runs * share) + 1 if share else 0
        self._header_size = 16 * (self._train + self._validation)

    def deal(self) -> dict[str, list[int]]:
        """Write the runs that are missing. Returns the weights of each split's buckets."""
        weights = np.zeros(self._train + self._validation, np.int64)
        for run in range(self._runs):
            self._tick()
            if not storage.exists(self._location(run)):
                self._write_run(run)
            weights += self._header(storage.stat(self._location(run)), 0, len(weights))[:, 1]
        splits = {"train": weights[: self._train].tolist(), "validation": weights[self._train :].tolist()}
        return {split: buckets for split, buckets in splits.items() if buckets}

    def load(self, block: int, split: str) -> pa.Table:
        bucket = block + (self._train if split == "validation" else 0)
        pieces = map_requests(lambda run: self._piece(run, bucket), range(self._runs), self._folder, self._tick)
        table = pa.concat_tables(piece for piece in pieces if piece is not None).combine_chunks()
        return table.take(keys(table["index"].to_numpy(), self._seed).argsort())

    def _write_run(self, run: int) -> None:
        tables = [table for _, table in self._whole.read(run * self._step, (run + 1) * self._step, self._step)]
        header = np.zeros((self._train + self._validation, 2), "<i8")
        with storage.create(self._location(run)) as file:
            file.write(header.data)
            # A run is empty if one document spans it.
            if tables:
                table = pa.concat_tables(tables).combine_chunks()
                buckets = self._buckets(table["index"].to_numpy())
                rows = buckets.argsort(kind="stable")
                for bucket, (start, stop) in enumerate(
                    pairwise(buckets[rows].searchsorted(np.arange(len(header) + 1)))
                ):
                    piece = table.take(rows[start:stop])
                    if len(piece):
                        with pa.ipc.new_stream(file, piece.schema) as stream:
                            stream.write_table(piece)
                    header[bucket] = file.tell(), weigh(piece).sum()
            file.seek(0)
            file.write(header.data)

    def _buckets(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Buckets are ranges of keys, so their number does not change the order."""
        held = is_validation(indices, self._share)
        top = (keys(indices, self._seed) >> 32).astype(np.int64)
        return np.where(held, self._train + (top * self._validation >> 32), top * self._train >> 32)

    def _piece(self, run: int, bucket: int) -> pa.Table | None:
        entry = storage.stat(self._location(run))
        rows = self._header(entry, max(bucket - 1, 0), bucket + 1).tolist()
        start, (stop, weight) = rows[0][0] if bucket else self._header_size, rows[-1]
        return pa.ipc.open_stream(storage.read_range(entry, start, stop - start)).read_all() if weight else None

    def _header(self, run: storage.Entry, start: int, stop: int) -> NDArray[np.int64]:
        return np.frombuffer(storage.read_range(run, 16 * start, 16 * (stop - start)), "<i8").reshape(-1, 2)

    def _location(self, run: int) -> str:
        return storage.join(self._folder, f"run-{run:06}")
