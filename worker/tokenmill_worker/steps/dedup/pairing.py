"""From keys to the pairs that are worth comparing: each document with the first few that have a key of its.

However many share a key, a block sends on only its first few of them. So no bucket is crowded, and no document has
more than a few pairs for each of its keys.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tokenmill_worker.steps.corpus import BLOCK_BITS
from tokenmill_worker.steps.dedup.similarity import EMPTY
from tokenmill_worker.steps.ngrams import Hashes, Indices, distinct, is_first, runs

FIRSTS = 4
# An entry is a key's high bits, and then its document's place in the block. NumPy sorts such words fastest.
_PLACE = np.uint64((1 << BLOCK_BITS) - 1)
# A pair is a place in the block, and then the number of the earlier document.
NUMBER_BITS = 63 - BLOCK_BITS


def deal(keys: Hashes, first: int, buckets: int) -> tuple[pa.Table, Indices]:
    """The entries for a block's rows of keys, and their buckets. Those that it holds back go in an extra, last one."""
    entries = (keys & ~_PLACE | np.arange(len(keys), dtype=np.uint64)[:, None])[keys != EMPTY]
    entries.sort()
    chosen = ((entries >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)).view(np.int64)
    chosen[FIRSTS:][entries[FIRSTS:] ^ entries[:-FIRSTS] <= _PLACE] = buckets
    return pa.table({"entry": entries}, metadata={"first": str(first)}), chosen


def meet(tables: Iterable[pa.Table], older: int) -> tuple[pa.Table, Indices]:
    """A bucket's entries of new documents that are not their key's first, with its firsts. Also their numbers."""
    read = [(table["entry"].to_numpy(), int(table.schema.metadata[b"first"])) for table in tables]
    entries = np.concatenate([np.empty(0, np.uint64), *(each for each, _ in read)])
    firsts = np.repeat(np.array([first for _, first in read], np.int64), [len(each) for each, _ in read])
    # The highest bits of a key, which chose its bucket, make room for the entry's place in the bucket.
    bits = np.uint64(len(entries).bit_length())
    words = entries >> np.uint64(BLOCK_BITS) << bits | np.arange(len(entries), dtype=np.uint64)
    words.sort()
    alone = is_first(words >> bits)
    alone[:-1] &= alone[1:].copy()
    words = words[~alone]
    order = (words & (np.uint64(1) << bits) - np.uint64(1)).view(np.int64)
    entries = entries[order]
    numbers = firsts[order] + (entries & _PLACE).view(np.int64)
    starts, counts = runs(words >> bits)
    wanted = ~is_first(words >> bits) & (numbers >= older)
    columns = {
        str(rank): np.repeat(numbers[starts + np.minimum(rank, counts - 1)], counts)[wanted] for rank in range(FIRSTS)
    }
    return pa.table({"entry": entries[wanted], **columns}), numbers[wanted]


def pair_up(met: Iterable[pa.Table], held_back: pa.Table | None, first: int) -> tuple[Indices, Indices]:
    """A block's pairs in order, each once: a place in the block, and the number of an earlier document."""
    pairs = [np.empty(0, np.int64)]
    if tables := list(met):
        table = pa.concat_tables(tables)
        entries = table["entry"].to_numpy()
        rows = np.arange(len(entries))
        if held_back:
            # Each follows entries of its key that were sent on.
            order, more = entries.argsort(), held_back["entry"].to_numpy()
            rows = np.append(rows, order[entries[order].searchsorted(more) - 1])
            entries = np.append(entries, more)
        places = (entries & _PLACE).view(np.int64)
        for rank in range(FIRSTS):
            others = table[str(rank)].to_numpy()[rows]
            pairs.append(distinct((places << NUMBER_BITS | others)[others < places + first]))
    joined = distinct(np.concatenate(pairs))
    return joined >> NUMBER_BITS, joined & (1 << NUMBER_BITS) - 1
