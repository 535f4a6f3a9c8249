"""Cuts a shard that may hold any amount of text into parts, at points that do not depend on how it is batched."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.documents import TextBatch
from tokenmill_worker.readers import Records

# What a document weighs besides its text, so that a part of empty documents ends too.
DOCUMENT_WEIGHT = 16
# A chat's size is not known before it is rendered, and a resume must find the cuts without rendering.
CHAT_WEIGHT = 2000


def cut_parts(batches: Iterable[Records], limit: int) -> Iterator[tuple[int, Records]]:
    """Each batch, or piece of one, with its part's number. A document that finds its part full starts the next."""
    number = filled = 0
    for records in batches:
        while True:
            starts = _weight_before(records) + filled
            cut = int(starts[:-1].searchsorted(limit))
            if cut == len(records):
                break
            head, records = _split(records, cut)
            yield number, head
            number, filled = number + 1, 0
        yield number, records
        filled = int(starts[-1])


def _weight_before(records: Records) -> NDArray[np.int64]:
    """The weight of the documents before each document, and last that of them all."""
    counts = np.arange(len(records) + 1, dtype=np.int64)
    if records.texts is None:
        return counts * CHAT_WEIGHT
    offsets = records.texts.offsets.view(np.int64)
    weights: NDArray[np.int64] = offsets - offsets[0] + counts * DOCUMENT_WEIGHT
    return weights


def _split(records: Records, cut: int) -> tuple[Records, Records]:
    place = int(records.slices[cut]), int(records.lines[cut])
    earlier = [reject for reject in records.rejects if (reject.slice, reject.line) < place]
    later = [reject for reject in records.rejects if (reject.slice, reject.line) >= place]
    head = replace(_take(records, 0, cut), rejects=earlier)
    return head, replace(_take(records, cut, len(records)), rejects=later, replaced=0)


def _take(records: Records, start: int, stop: int) -> Records:
    texts, rows, kept = records.texts, records.rows, records.kept
    return replace(
        records,
        texts=None if texts is None else TextBatch(texts.data, texts.offsets[start : stop + 1]),
        rows=None if rows is None else rows[start:stop],
        kept=None if kept is None else kept.slice(start, stop - start),
        slices=records.slices[start:stop],
        lines=records.lines[start:stop],
    )
