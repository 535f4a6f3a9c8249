"""Counts the different documents that hold each line, over any number of blocks of documents.

Equal hashes meet in one bucket, which answers to the blocks that sent them. That happens twice: first for the hashes of
whole documents, to find the copies, and then for the hashes of the other documents' lines. A block sends each hash
once, so a line that is on every page costs its bucket one row for each block.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill_worker.arrays import Flags, Hashes, Indices, distinct, runs
from tokenmill_worker.steps.strip.lines import Lines


def deal(hashes: Hashes, block: int, buckets: int, **more: NDArray[np.uint32]) -> tuple[pa.Table, Indices]:
    """A block's rows, and the bucket of each."""
    table = pa.table({"hash": hashes, "block": np.full(len(hashes), block, np.uint32), **more})
    return table, (((hashes >> np.uint64(32)) * np.uint64(buckets)) >> np.uint64(32)).view(np.int64)


def find_copies(tables: Iterable[pa.Table]) -> tuple[pa.Table, Indices]:
    """From a bucket of documents' hashes, those that an earlier block has too. Also the block to tell of each."""
    hashes, blocks = _columns(tables, "hash", "block")
    is_copy = ~_is_new(hashes)
    return pa.table({"hash": hashes[is_copy]}), blocks[is_copy].astype(np.int64)


def count_lines(lines: Lines, copies: Iterable[pa.Table]) -> tuple[Hashes, NDArray[np.uint32]]:
    """A block's distinct lines, and how many of its documents hold each. Copies of earlier ones do not count."""
    [copied] = _columns(copies, "hash")
    counts_itself = _is_new(lines.document_hashes) & (_places_in(lines.document_hashes, copied) < 0)
    hashes, numbers = np.unique(lines.hashes, return_inverse=True)
    counted = np.repeat(counts_itself, lines.counts)
    pairs = distinct(lines.documents[counted] * len(hashes) + numbers[counted])
    return hashes, np.bincount(pairs % max(len(hashes), 1), minlength=len(hashes)).astype(np.uint32)


def find_repeated(tables: Iterable[pa.Table], repeats: int) -> tuple[pa.Table, Indices]:
    """From a bucket of lines' counts, those whose total reaches `repeats`. Also the block to tell of each."""
    hashes, blocks, counts = _columns(tables, "hash", "block", "documents")
    numbers = np.unique(hashes, return_inverse=True)[1]
    totals = np.bincount(numbers, counts).astype(np.int64)[numbers]
    is_repeated = totals >= repeats
    return pa.table({"hash": hashes[is_repeated], "documents": totals[is_repeated]}), blocks[is_repeated].astype(
        np.int64
    )


def documents_holding(lines: Lines, repeated: Iterable[pa.Table]) -> Indices:
    """For each of a block's lines, how many documents hold it if it is repeated, and else 0."""
    hashes, totals = _columns(repeated, "hash", "documents")
    return np.append(totals, 0).astype(np.int64)[_places_in(lines.hashes, hashes)]


def _places_in(values: Hashes, known: Hashes) -> Indices:
    """Where each value is in `known`, or -1."""
    return np.asarray(pc.index_in(pa.array(values), pa.array(known)).fill_null(-1))


def _is_new(hashes: Hashes) -> Flags:
    """Whether each hash appears here for the first time."""
    order = hashes.argsort()
    is_new = np.zeros(len(hashes), np.bool_)
    is_new[np.minimum.reduceat(order, runs(hashes[order])[0])] = True
    return is_new


def _columns(tables: Iterable[pa.Table], *names: str) -> list[NDArray[np.uint64]]:
    if not (tables := list(tables)):
        return [np.empty(0, np.uint64) for _ in names]
    table = pa.concat_tables(tables)
    return [table[name].to_numpy() for name in names]
