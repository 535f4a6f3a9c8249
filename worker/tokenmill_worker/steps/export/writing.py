"""One task of an export: documents become rows, and rows become a part's files."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, groupby
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.errors import DatasetError
from tokenmill.layout import Json
from tokenmill_worker.exporters import Rows, Target
from tokenmill_worker.steps import Counts
from tokenmill_worker.steps.export.job import Export, Task
from tokenmill_worker.steps.export.order import Order, regroup
from tokenmill_worker.steps.export.packing import pack

# Tokens in a batch of rows, and so in a Parquet row group and in the window within which rows are packed.
BATCH_WEIGHT = 1 << 20
MIN_PACKED_ROWS = 32


def write_parts(export: Export, order: Order, task: Task, tick: Callable[[Counts], None]) -> list[Json]:
    """Returns each part's entry for `export.json`."""
    parts: list[Json] = []
    for number, tables in groupby(order.read(task.start, task.stop, task.step), key=lambda found: found[0]):
        name = export.stem(task.split) + (f"-{number:05}" if task.numbered else "")
        part = {"name": name, "split": task.split, "documents": 0, "rows": 0, "tokens": 0, "empty": 0, "files": {}}
        parts.append(part)
        batches = _batches(export, (table for _, table in tables), part, lambda: tick(count(export, parts)))
        if first := next(batches, None):
            part["files"] = _write_files(export, name, chain([first], batches))
    return parts


def count(export: Export, parts: list[Json]) -> Counts:
    documents, tokens = (sum(part[name] for part in parts) for name in ("documents", "tokens"))
    return Counts(tokens * export.dtype.itemsize, documents, tokens)


def check_owner(export: Export) -> Json:
    record = export.folder.read()
    if record is None or record["id"] != export.id:
        shown = storage.redact(export.spec.out)
        raise DatasetError(f"{shown} was overwritten or removed while this job ran. Give each export its own --out.")
    return record


def _batches(export: Export, tables: Iterable[pa.Table], part: Json, tick: Callable[[], None]) -> Iterator[Rows]:
    """The rows of one part, counted in its entry as they pass."""
    length = export.spec.pack
    for table in regroup(tables, max(BATCH_WEIGHT, MIN_PACKED_ROWS * (length or 0))):
        rows = _rows(table)
        if export.delimiter:
            rows = export.delimiter.apply(rows)
        if length:
            part["empty"] += int((np.diff(rows.offsets) == 0).sum())
            rows = pack(rows, length)
        part["documents"] += len(table)
        part["rows"] += len(rows)
        part["tokens"] += len(rows.ids)
        if len(rows):
            yield replace(rows, ids=rows.ids.astype(export.dtype, copy=False))
        tick()


def _rows(table: pa.Table) -> Rows:
    columns = {name: table[name].chunk(0) for name in table.column_names}
    offsets = columns["ids"].offsets.to_numpy()
    return Rows(
        ids=columns["ids"].flatten().to_numpy(),
        offsets=offsets - offsets[0],
        mask=columns["mask"].flatten().to_numpy() if "mask" in columns else None,
        kept=pa.Table.from_struct_array(columns["kept"]) if "kept" in columns else None,
    )


def _write_files(export: Export, name: str, batches: Iterable[Rows]) -> dict[str, int]:
    """Returns each file's size."""
    files: dict[str, BinaryIO] = {}
    with ExitStack() as stack:

        def open_file(suffix: str) -> BinaryIO:
            files[name + suffix] = stack.enter_context(storage.create(storage.join(export.spec.out, name + suffix)))
            return files[name + suffix]

        export.exporter.write(Target(open_file, export.dtype, export.dataset.manifest), batches)
        sizes = {path: file.seek(0, os.SEEK_END) for path, file in files.items()}
        check_owner(export)
    try:
        check_owner(export)
    except DatasetError:
        # These may have replaced a newer export's files. Missing ones are noticed, and wrong ones are not.
        for path in sizes:
            storage.remove(storage.join(export.spec.out, path))
        raise
    return sizes
