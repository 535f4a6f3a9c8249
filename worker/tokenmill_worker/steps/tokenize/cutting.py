"""Cuts a shard into parts, at points that do not depend on how it is batched."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tokenmill_worker.documents import TextBatch, offsets_of
from tokenmill_worker.readers import Records
from tokenmill_worker.store import PART_DOCUMENTS


def cut_parts(batches: Iterable[Records], limit: int | None) -> Iterator[tuple[int, Records]]:
    """Each batch, or piece of one, with its part's number. A document that finds its part full starts the next.

    A part is full at `PART_DOCUMENTS`, or once their weights reach any `limit`.
    """
    number = filled = held = 0
    for records in batches:
        while True:
            cut = min(len(records), PART_DOCUMENTS - held)
            if limit is not None:
                starts = offsets_of(records.weights()) + filled
                cut, filled = int(starts[:cut].searchsorted(limit)), int(starts[-1])
            if cut == len(records):
                break
            head, records = _split(records, cut)
            yield number, head
            number, filled, held = number + 1, 0, 0
        yield number, records
        held += len(records)


def _split(records: Records, cut: int) -> tuple[Records, Records]:
    place = int(records.slices[cut]), int(records.lines[cut])
    earlier = [reject for reject in records.rejects if (reject.slice, reject.line) < place]
    later = [reject for reject in records.rejects if (reject.slice, reject.line) >= place]
    head = replace(_take(records, 0, cut), rejects=earlier)
    return head, replace(_take(records, cut, len(records)), rejects=later, replaced=0)


def _take(records: Records, start: int, stop: int) -> Records:
    texts, rows, kept, sizes = records.texts, records.rows, records.kept, records.kept_sizes
    return replace(
        records,
        texts=None if texts is None else TextBatch(texts.data, texts.offsets[start : stop + 1]),
        rows=None if rows is None else rows[start:stop],
        kept=None if kept is None else kept.slice(start, stop - start),
        kept_sizes=None if sizes is None else sizes[start:stop],
        slices=records.slices[start:stop],
        lines=records.lines[start:stop],
        sources=None if records.sources is None else records.sources[start:stop],
        split_keys=None if records.split_keys is None else records.split_keys[start:stop],
    )
