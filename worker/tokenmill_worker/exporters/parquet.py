"""A row for each document or pack, in the columns that `datasets`, TRL and Axolotl take as already tokenized."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from tokenmill_worker.exporters.base import Exporter, Rows, Target, Written

if TYPE_CHECKING:
    import pyarrow

NO_LOSS = -100
COLUMNS = ("input_ids", "attention_mask", "labels", "seq_lengths")


def write(target: Target, batches: Iterable[Rows]) -> None:
    import pyarrow.parquet

    tables = map(_table, batches)
    first = next(tables)
    # Minimums and maximums of ids help no reader, and take a good share of the time.
    with pyarrow.parquet.ParquetWriter(target.open(".parquet"), first.schema, write_statistics=False) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _table(rows: Rows) -> "pyarrow.Table":
    import pyarrow

    flat = {"input_ids": rows.ids, "attention_mask": np.ones(len(rows.ids), np.int8)}
    if rows.mask is not None:
        flat["labels"] = np.where(rows.mask, rows.ids, NO_LOSS)
    offsets = pyarrow.array(rows.offsets, pyarrow.int32())
    columns = {name: pyarrow.ListArray.from_arrays(offsets, values) for name, values in flat.items()}
    if rows.seq_lengths is not None:
        columns["seq_lengths"] = rows.seq_lengths
    if rows.kept is not None:
        # A trainer would take a kept column called `labels` for ours.
        columns |= {f"kept_{name}" if name in COLUMNS else name: rows.kept[name] for name in rows.kept.column_names}
    return pyarrow.table(columns)


def settings(written: Written) -> Iterator[str]:
    files = {split: f"{stem}*.parquet" for split, stem in written.stems.items()}
    yield f"datasets.load_dataset('parquet', data_files={files!r})"
    if length := written.record["pack"]:
        yield f"# TRL reads seq_lengths only with padding_free=True. Leave its packing off: rows fit {length} tokens."


EXPORTER = Exporter(
    write=write,
    settings=settings,
    suffixes=(".parquet",),
    dtype=lambda manifest: "int32",
    keeps_columns=True,
    part_size=1_000_000_000,
)
