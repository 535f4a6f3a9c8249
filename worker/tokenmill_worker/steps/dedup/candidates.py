"""Pairs each document with the earliest documents that share one of its keys. Only those candidates are compared.

If documents 3, 8, 9, 20, 31 and 40 share a key, then 8 is paired with 3, and 31 and 40 each with 3, 8, 9 and 20. So a
million copies of a page cost a few comparisons each. The keys of all documents do not fit in memory, so this takes
three moves:

    deal_keys       a block of documents deals its keys into buckets, so that equal keys meet in one
    find_shared     a bucket finds the keys that several documents have, and tells those documents' blocks
    list_pairs      a block turns what it was told into pairs

A block sends only its own earliest documents for each key, so that no bucket is crowded. It holds the others back, and
later gives them the same answer.

Keys travel as entries: 64-bit numbers with a key's high bits, and below them its document's place in the block.
Sorting those orders by key and then by document, many times as fast as sorting two columns would.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tokenmill_worker.arrays import Hashes, Indices, distinct, is_first, runs
from tokenmill_worker.steps.corpus import BLOCK_BITS
from tokenmill_worker.steps.dedup.minhash import NO_KEY

# A document is paired with this many of those that have a key.
EARLIEST = 4
_PLACE_MASK = np.uint64((1 << BLOCK_BITS) - 1)
# A pair is sorted as one number too: a place in the block, and below it the number of the earlier document.
_NUMBER_BITS = 63 - BLOCK_BITS


def deal_keys(keys: Hashes, first_document: int, buckets: int) -> tuple[pa.Table, Indices]:
    """The entries for a block's rows of keys, and the bucket of each. Those held back go in an extra, last bucket."""
    places = np.arange(len(keys), dtype=np.uint64)
    entries = np.extract(keys != NO_KEY, keys & ~_PLACE_MASK | places[:, None])
    entries.sort()
    chosen = ((entries >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)).view(np.int64)
    is_held_back = entries[EARLIEST:] ^ entries[:-EARLIEST] <= _PLACE_MASK
    chosen[EARLIEST:][is_held_back] = buckets
    return pa.table({"entry": entries}, metadata={"first": str(first_document)}), chosen


def find_shared(dealt: Iterable[pa.Table], first_new: int) -> tuple[pa.Table, Indices]:
    """A row for each entry whose key an earlier document has too, with the numbers of that key's earliest documents.

    It also returns the number of each row's own document. Documents before `first_new` always stay, and get no rows.
    """
    tables = list(dealt)
    entries = np.concatenate([np.empty(0, np.uint64), *(table["entry"].to_numpy() for table in tables)])
    block_starts = np.array([int(table.schema.metadata[b"first"]) for table in tables], np.int64)
    table_ends = np.cumsum([len(table) for table in tables])

    order, keys = _sort_shared(entries)
    entries = entries[order]
    numbers = block_starts[table_ends.searchsorted(order, side="right")] + _places(entries)
    starts, counts = runs(keys)
    wanted = ~is_first(keys) & (numbers >= first_new)
    columns = {"entry": entries[wanted]}
    for rank in range(EARLIEST):
        # A key with fewer documents repeats its last.
        columns[str(rank)] = np.repeat(numbers[starts + np.minimum(rank, counts - 1)], counts)[wanted]
    return pa.table(columns), numbers[wanted]


def _sort_shared(entries: Hashes) -> tuple[Indices, Hashes]:
    """The indices of the entries that share their key, by key and then as they came. Also the key of each."""
    # The index takes the place's room, and if need be that of the key's highest bits, which chose the bucket.
    index_bits = np.uint64(len(entries).bit_length())
    indexed = entries >> np.uint64(BLOCK_BITS) << index_bits | np.arange(len(entries), dtype=np.uint64)
    indexed.sort()
    is_alone = is_first(indexed >> index_bits)
    is_alone[:-1] &= is_alone[1:].copy()
    indexed = indexed[~is_alone]
    keys = indexed >> index_bits
    return (indexed - (keys << index_bits)).view(np.int64), keys


def list_pairs(shared: Iterable[pa.Table], held_back: pa.Table | None, first_document: int) -> tuple[Indices, Indices]:
    """A block's pairs in order, each once: a place in the block, and the number of an earlier document."""
    pairs = [np.empty(0, np.int64)]
    if tables := list(shared):
        table = pa.concat_tables(tables)
        entries = table["entry"].to_numpy()
        rows = np.arange(len(entries))
        if held_back:
            # The entry that sorts just before one that was held back has the same key.
            order, more = entries.argsort(), held_back["entry"].to_numpy()
            rows = np.append(rows, order[entries[order].searchsorted(more) - 1])
            entries = np.append(entries, more)
        places = _places(entries)
        for rank in range(EARLIEST):
            others = table[str(rank)].to_numpy()[rows]
            is_earlier = others < places + first_document
            pairs.append(distinct((places << _NUMBER_BITS | others)[is_earlier]))
    places, others = np.divmod(distinct(np.concatenate(pairs)), 1 << _NUMBER_BITS)
    return places, others


def _places(entries: Hashes) -> Indices:
    return (entries & _PLACE_MASK).view(np.int64)
