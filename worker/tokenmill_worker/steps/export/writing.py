"""The phase that writes: documents become rows, and rows become a piece of each of a part's files."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from tokenmill.layout import Json
from tokenmill_worker.documents import Documents
from tokenmill_worker.exporters import Piece, Sink
from tokenmill_worker.steps import Counts
from tokenmill_worker.steps.export.job import Export, Group
from tokenmill_worker.store.streams import Stream


def write(export: Export, index: int) -> Counts:
    group = export.writes[index]
    pieces: list[Json] = []

    def count() -> Counts:
        return export.counts(*(sum(piece[name] for piece in pieces) for name in ("documents", "stored_tokens")))

    for number in group.numbers:
        pieces.append({"documents": 0, "stored_tokens": 0, "rows": 0, "tokens": 0, "placed": {}, "saved": {}})
        _write_piece(export, group, number, index, pieces[-1], lambda: export.context.tick(count()))
    return export.write_note("write", index, count(), {"pieces": pieces})


def placed_location(export: Export, group: Group, number: int, suffix: str) -> str:
    """Where the pieces of a part's file gather."""
    return export.folder.work(f"{group.split}-{number:05}{suffix}")


def saved_location(export: Export, number: int, task: int, name: str) -> str:
    return export.folder.work(f"{name}-{task:06}-{number:05}")


def _write_piece(export: Export, group: Group, number: int, task: int, piece: Json, tick: Callable[[], None]) -> None:
    order, window = export.orders[group.split], export.window
    # Batches are counted from the part's first document, so no row depends on where the tasks meet.
    origin = order.mark(number * group.step)
    start = origin.weight + group.writes.index(task) * group.stride
    stop = min(start + group.stride, (number + 1) * group.step)
    if start >= stop:
        return
    first = order.mark(start)
    added = export.delimiter.added - export.delimiter.replaces_end if export.delimiter else 0
    tokens_before = first.tokens - origin.tokens + added * (first.documents - origin.documents)
    read = (order.read(at, min(at + window, stop)) for at in range(start, stop, window))
    batches = _rows(export, filter(None, read), piece, tick)
    if (batch := next(batches, None)) is None:
        return
    streams: dict[tuple[str, str], Stream] = {}
    with ExitStack() as stack:

        def place(suffix: str, header_size: int, width: int) -> Sink:
            location = placed_location(export, group, number, suffix)
            return streams.setdefault(
                ("placed", suffix), Stream(stack, location, at=header_size + tokens_before * width)
            )

        def save(name: str) -> Sink:
            location = saved_location(export, number, task, name)
            return streams.setdefault(("saved", name), Stream(stack, location, durable=False))

        export.exporter.write(Piece(place, save, export.record()), chain([batch], batches))
        for (kind, name), stream in streams.items():
            piece[kind][name] = stream.finish()


def _rows(export: Export, batches: Iterator[Documents], piece: Json, tick: Callable[[], None]) -> Iterator[Documents]:
    """The rows of one piece, counted in its entry as they pass."""
    for documents in batches:
        rows = export.columns.with_text(documents)
        if export.delimiter:
            rows = export.delimiter.apply(rows)
        if export.spec.pack:
            from tokenmill_worker.steps.export.packing import pack

            rows = pack(rows, export.spec.pack)
        piece["documents"] += len(documents)
        piece["stored_tokens"] += len(documents.ids)
        piece["rows"] += len(rows)
        piece["tokens"] += len(rows.ids)
        yield _with_dtype(rows, export.dtype) if export.exporter.has_ids else rows
        tick()


def _with_dtype(rows: Documents, dtype: np.dtype[Any]) -> Documents:
    # No id has its top bit set, so a change of sign alone needs no copy.
    return replace(rows, ids=rows.ids.view(dtype) if rows.ids.itemsize == dtype.itemsize else rows.ids.astype(dtype))
