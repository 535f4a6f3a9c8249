"""A row for each document or pack, in the columns that `datasets`, TRL and Axolotl take as already tokenized."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from tokenmill_worker.documents import Documents
from tokenmill_worker.exporters.base import Exporter, Part, Piece, Written

if TYPE_CHECKING:
    import pyarrow

NO_LOSS = -100


def write(piece: Piece, batches: Iterable[Documents]) -> None:
    import pyarrow.parquet

    tables = (_table(rows, labels=piece.record["labels"]) for rows in batches)
    first = next(tables)
    # Minimums and maximums of ids help no reader, and take a good share of the time.
    with pyarrow.parquet.ParquetWriter(piece.save("rows"), first.schema, write_statistics=False) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def join(part: Part) -> None:
    from tokenmill_worker.exporters.parquet_files import join_files

    join_files(part.saved("rows"), part.create(".parquet"))


def _table(rows: Documents, *, labels: bool) -> "pyarrow.Table":
    import pyarrow

    flat = {"input_ids": rows.ids, "attention_mask": np.ones(len(rows.ids), np.int8)}
    if labels:
        flat["labels"] = rows.ids if rows.mask is None else np.where(rows.mask, rows.ids, NO_LOSS)
    offsets = pyarrow.array(rows.offsets, pyarrow.int32())
    columns = {name: pyarrow.ListArray.from_arrays(offsets, values) for name, values in flat.items()}
    if rows.columns is not None:
        columns |= dict(zip(rows.columns.column_names, rows.columns.columns, strict=True))
    return pyarrow.table(columns)


def settings(written: Written) -> Iterator[str]:
    files = {split: f"{stem}*.parquet" for split, stem in written.stems.items()}
    yield f"datasets.load_dataset('parquet', data_files={files!r})"
    if length := written.record["pack"]:
        yield f"# TRL reads seq_lengths only with padding_free=True. Leave its packing off: rows fit {length} tokens."


EXPORTER = Exporter(
    write=write,
    join=join,
    settings=settings,
    suffixes=(".parquet",),
    dtype=lambda manifest: "int32",
    keeps_columns=True,
    part_size=1_000_000_000,
)
