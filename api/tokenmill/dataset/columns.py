"""Columns. JSON has no schema, so parts may disagree on a type; a column with no common one holds strings."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def strings(values: list[Any]) -> pa.Array:
    return pa.array(
        [v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False, default=str) for v in values],
        pa.string(),
    )


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """The schema to which tables of all these schemas can be conformed."""
    types: dict[str, set[pa.DataType]] = {}
    for schema in schemas:
        for column in schema:
            types.setdefault(column.name, set()).add(column.type)
    common = {name: common_type(sorted(kinds, key=str)) for name, kinds in types.items()}
    return pa.schema({name: pa.string() if kind is None else kind for name, kind in common.items()})


def common_type(types: Iterable[pa.DataType]) -> pa.DataType | None:
    try:
        return pa.unify_schemas([pa.schema([("", kind)]) for kind in types], promote_options="permissive")[0].type
    except pa.ArrowException:
        return None


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The schema's columns, in its types. One that the table lacks is null."""
    if table.schema.equals(schema):
        return table
    return pa.table([_convert(table, column.name, column.type) for column in schema], schema=schema)


def _convert(table: pa.Table, name: str, kind: pa.DataType) -> Any:
    if name not in table.column_names or table[name].type == pa.null():
        return pa.nulls(len(table), kind)
    column = table[name]
    if column.type == kind:
        return column
    # Unsafe only in that an integer past 2**53 is rounded where its column also holds fractions.
    return (
        strings(column.to_pylist()) if kind == pa.string() else column.cast(kind, safe=not pa.types.is_floating(kind))
    )


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    schema = common_schema(table.schema for table in tables)
    return pa.concat_tables([conform(table, schema) for table in tables])


def to_numpy(column: pa.ChunkedArray) -> NDArray[Any]:
    """A null among numbers becomes NaN. Vectors of one size become the rows of a matrix."""
    if not pa.types.is_fixed_size_list(column.type):
        return np.array(column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column)
    rows = to_numpy(pa.chunked_array([each.flatten() for each in column.chunks], column.type.value_type))
    rows = rows.reshape(-1, column.type.list_size)
    if not column.null_count:
        return rows
    matrix = np.full((len(column), column.type.list_size), np.nan, np.result_type(rows, np.float32))
    matrix[np.asarray(column.is_valid())] = rows
    return matrix


def schema_text(schema: pa.Schema) -> str:
    return b64encode(schema.remove_metadata().serialize()).decode()


def read_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(b64decode(text)))
