"""Kept columns. JSON has no schema, so batches may disagree on a type; a column with no common one holds strings."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill_worker.documents import offsets_of
from tokenmill_worker.readers.arrow_values import OFFSET_TYPES, VIEW_TYPES, is_list, text_offsets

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
    return _strings(values)


def _strings(values: list[Any]) -> pa.Array:
    return pa.array(
        [v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False, default=str) for v in values],
        pa.string(),
    )


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """The schema to which tables of all these schemas, which have the same names, can be conformed."""
    types: dict[str, set[pa.DataType]] = {}
    for schema in schemas:
        for column in schema:
            types.setdefault(column.name, set()).add(column.type)
    return pa.schema([(name, _common_type(sorted(kinds, key=str))) for name, kinds in types.items()])


def _common_type(types: list[pa.DataType]) -> pa.DataType:
    try:
        return pa.unify_schemas([pa.schema([("", kind)]) for kind in types], promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.string()


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    if table.schema.equals(schema):
        return table
    return pa.table([_convert(table[column.name], column.type) for column in schema], schema=schema)


def _convert(column: pa.ChunkedArray, kind: pa.DataType) -> Any:
    if column.type == kind:
        return column
    # Unsafe only in that an integer past 2**53 is rounded where its column also holds fractions.
    return (
        _strings(column.to_pylist()) if kind == pa.string() else column.cast(kind, safe=not pa.types.is_floating(kind))
    )


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    schema = common_schema(table.schema for table in tables)
    return pa.concat_tables([conform(table, schema) for table in tables])
