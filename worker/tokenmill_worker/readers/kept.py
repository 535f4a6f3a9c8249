"""Kept columns. JSON has no schema, so batches may disagree on a type; a column with no common one holds strings."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

_MISFITS = (pa.ArrowException, OverflowError)


def table_of(columns: dict[str, list[Any]]) -> pa.Table:
    return pa.table({name: _column(values) for name, values in columns.items()})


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
