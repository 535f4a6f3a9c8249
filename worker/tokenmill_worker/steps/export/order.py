"""Documents in the order of an export, as Arrow tables of bounded size.

A document weighs its tokens plus one, which leaves room for a delimiter and gives empty ones a place. Its position
is the weight of all before it. Any range of positions can be read alone, so tasks need nothing from each other.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.dataset import Dataset
from tokenmill_worker.readers.kept import conform


@dataclass(frozen=True, slots=True)
class Order:
    """Blocks that can be loaded one by one. Their columns are `index`, `ids`, and maybe `mask` and `kept`."""

    weights: list[int]
    load: Callable[[int], pa.Table]

    def read(self, start: int, stop: int, step: int) -> Iterator[tuple[int, pa.Table]]:
        """The documents at positions from `start` to `stop`, cut at each multiple of `step`, with its number."""
        edges = np.cumsum([0, *self.weights])
        for block in np.flatnonzero((edges[:-1] < stop) & (edges[1:] > np.maximum(edges[:-1], start))).tolist():
            table = self.load(block)
            weights = weigh(table)
            positions = weights.cumsum() - weights + edges[block]
            first, last = positions.searchsorted([start, stop]).tolist()
            for number, begin, end in _runs(positions[first:last] // step):
                yield number, table.slice(first + begin, end - begin)


def weigh(table: pa.Table) -> NDArray[np.int64]:
    weights: NDArray[np.int64] = table["ids"].combine_chunks().value_lengths().to_numpy() + 1
    return weights


def regroup(tables: Iterable[pa.Table], weight: int) -> Iterator[pa.Table]:
    """The same documents in tables of about this weight, however they came."""

    def pieces() -> Iterator[tuple[int, pa.Table]]:
        before = 0
        for table in tables:
            weights = weigh(table)
            ends = weights.cumsum() + before
            before = int(ends[-1])
            for number, begin, end in _runs((ends - weights) // weight):
                yield number, table.slice(begin, end - begin)

    for _, group in groupby(pieces(), key=lambda piece: piece[0]):
        yield pa.concat_tables(table for _, table in group).combine_chunks()


def _runs(numbers: NDArray[np.int64]) -> Iterator[tuple[int, int, int]]:
    starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
    return ((int(numbers[begin]), begin, end) for begin, end in pairwise([*starts, len(numbers)]))


def is_validation(indices: NDArray[np.int64], share: float) -> NDArray[np.bool_]:
    """Evenly spaced documents, so that every input is represented and no seed changes the choice."""
    chosen: NDArray[np.bool_] = np.floor((indices + 1) * share + 0.5) > np.floor(indices * share + 0.5)
    return chosen


class Stored:
    """A dataset's parts as blocks. `share` of the documents are for validation."""

    def __init__(self, dataset: Dataset, share: float, kept: pa.Schema | None) -> None:
        self._dataset, self._share, self._kept = dataset, share, kept

    def load(self, block: int, split: str | None = None) -> pa.Table:
        part = self._dataset.parts[block]
        indices = self._indices(block, part.documents)
        offsets = part.offsets.view(np.int64)
        columns = {"index": indices, "ids": pa.LargeListArray.from_arrays(offsets, part.tokens)}
        if part.mask is not None:
            columns["mask"] = pa.LargeListArray.from_arrays(offsets, part.mask)
        if self._kept is not None:
            columns["kept"] = conform(part.kept, self._kept).to_struct_array()
        table = pa.table(columns)
        if split is None or not self._share:
            return table
        return table.filter(is_validation(indices, self._share) == (split == "validation"))

    def whole(self) -> Order:
        return Order([part.token_count + part.documents for part in self._dataset.parts], self.load)

    def weigh_splits(self, tick: Callable[[], None]) -> dict[str, list[int]]:
        whole = self.whole().weights
        if not self._share:
            return {"train": whole}
        held = []
        for block, part in enumerate(self._dataset.parts):
            tick()
            chosen = is_validation(self._indices(block, part.documents), self._share)
            held.append(int((np.diff(part.offsets)[chosen] + 1).sum()))
        return {"train": np.subtract(whole, held).tolist(), "validation": held}

    def _indices(self, block: int, count: int) -> NDArray[np.int64]:
        return np.arange(count, dtype=np.int64) + self._dataset.parts.first_document(block)
