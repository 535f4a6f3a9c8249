"""Packs documents into rows of at most a given length."""

import numpy as np
import pyarrow as pa

from tokenmill.dataset.packing import best_fit
from tokenmill_worker.documents import Documents
from tokenmill_worker.exporters.base import SEQ_LENGTHS


def pack(documents: Documents, length: int) -> Documents:
    """A longer document is first cut into pieces of `length`, and a rest. Each column gets a list for each row."""
    pieces = -(-documents.lengths // length)
    owners = np.repeat(np.arange(len(documents)), pieces)
    within = np.arange(len(owners)) - np.repeat(pieces.cumsum() - pieces, pieces)
    edges = np.append(documents.offsets.view(np.int64)[owners] + within * length, len(documents.ids))
    sequences = Documents(documents.ids, edges.view(np.uint64), mask=documents.mask)

    rows = best_fit(sequences.lengths, length)
    order = rows.argsort(kind="stable")
    firsts = np.append(np.flatnonzero(np.diff(rows[order], prepend=-1)), len(order)).astype(np.int32)
    sequences = sequences.take(order)
    columns = {SEQ_LENGTHS: sequences.lengths.astype(np.int32)}
    if documents.columns is not None:
        taken = documents.columns.take(owners[order])
        columns |= {name: taken[name].combine_chunks() for name in taken.column_names}
    lists = {name: pa.ListArray.from_arrays(firsts, values) for name, values in columns.items()}
    return Documents(sequences.ids, sequences.offsets[firsts], mask=sequences.mask, columns=pa.table(lists))
