"""Kept columns, as Arrow tables with the size of each row."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.dataset.columns import json_column
from tokenmill_worker.documents import offsets_of
from tokenmill_worker.readers.arrow_values import OFFSET_TYPES, VIEW_TYPES, is_list, text_offsets
from tokenmill_worker.readers.records import JsonText

_MISFITS = (pa.ArrowException, OverflowError)


def table_of(columns: dict[str, pa.Array | list[Any]]) -> tuple[pa.Table, NDArray[np.int64]]:
    """A table of typed columns and of values from JSON, and the bytes of each row."""
    arrays = {name: _column(each) if isinstance(each, list) else each for name, each in columns.items()}
    sizes = [_value_sizes(each) if isinstance(each, list) else _sizes(each) for each in columns.values()]
    return pa.table(arrays), np.sum(sizes, axis=0)


def _value_sizes(values: list[Any]) -> NDArray[np.int64]:
    """Not from the column, whose type depends on the other values of the batch."""
    return np.array([len(value.encode()) if isinstance(value, str) else 8 for value in values], np.int64)


def _sizes(column: pa.Array) -> NDArray[np.int64]:
    """About how many bytes each value takes."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return _sizes(column.storage)
    if pa.types.is_dictionary(kind):
        indices: NDArray[np.int64] = column.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return np.append(_sizes(column.dictionary), 0)[indices]
    if pa.types.is_struct(kind):
        return sum(map(_sizes, column.flatten()), np.zeros(len(column), np.int64))
    if pa.types.is_map(kind):
        return _sizes(column.view(pa.list_(kind.field(0))))
    if is_list(kind):
        counts = column.value_lengths().fill_null(0).to_numpy()
        ends = offsets_of(_sizes(column.flatten()))[offsets_of(counts)]
        return np.diff(ends).view(np.int64)
    if kind in OFFSET_TYPES:
        return np.diff(text_offsets(column)).astype(np.int64)
    if kind in VIEW_TYPES:
        return _sizes(column.cast(pa.large_binary()))
    is_fixed = not kind.num_fields and not pa.types.is_null(kind)
    return np.full(len(column), math.ceil(kind.bit_width / 8) if is_fixed else 0, np.int64)


def _column(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float} or kinds in ({str}, {bool}):
        try:
            return pa.array(values)
        except _MISFITS:
            pass  # An integer that 64 bits, or a float, cannot hold exactly.
    return json_column(values, JsonText)
