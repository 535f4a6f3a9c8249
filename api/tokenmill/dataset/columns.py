"""Columns. JSON has no schema, so rows and parts may disagree on a type.

A column of lists, objects or mixed types is stored in Arrow's JSON type, from which an export can give each value as it
came. Everything else sees a column of strings: a string as it is, and any other value as its JSON text.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.dataset.integers import Bits, holds, integer_bits, leaves
from tokenmill.errors import DatasetError

JSON = pa.json_()


def json_column(values: Iterable[Any], written: type | tuple[()] = ()) -> pa.Array:
    """A value of the type `written` is JSON text already."""
    texts = [value if value is None or isinstance(value, written) else _dumps(value) for value in values]
    return pa.ExtensionArray.from_storage(JSON, pa.array(texts, pa.string()))


def shown_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(column.with_type(_shown_type(column.type)) for column in schema)


def _shown_type(kind: pa.DataType) -> pa.DataType:
    return pa.string() if kind == JSON else kind


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _strings(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    if column.type != JSON:
        values = column.to_pylist()
        return pa.array([it if it is None or isinstance(it, str) else _dumps(it) for it in values], pa.string())
    import pyarrow.compute as pc

    texts = column.cast(pa.string())
    if not pc.any(pc.starts_with(texts, '"')).as_py():
        return texts
    return pa.array([json.loads(it) if it and it[0] == '"' else it for it in texts.to_pylist()], pa.string())


def common_schema(schemas: Iterable[pa.Schema], bits: Bits) -> pa.Schema:
    """The schema to which tables of all these schemas, with integers of these sizes, can be conformed."""
    types: dict[str, set[pa.DataType]] = {}
    for schema in schemas:
        for column in schema:
            types.setdefault(column.name, set()).add(column.type)
    common = {name: common_type(sorted(kinds, key=str)) for name, kinds in types.items()}
    return pa.schema(
        pa.field(name, kind if kind is not None and holds(pa.field(name, kind), bits) else JSON)
        for name, kind in common.items()
    )


def common_type(types: Sequence[pa.DataType]) -> pa.DataType | None:
    schemas = [pa.schema([("", _shown_type(kind))]) for kind in types]
    try:
        common = pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        return None
    return JSON if JSON in types else common


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The schema's columns, in its types. One that the table lacks is null."""
    if table.schema.equals(schema):
        return table
    return pa.table([_convert(table, column) for column in schema], schema=schema)


def _convert(table: pa.Table, wanted: pa.Field) -> Any:
    name, kind = wanted.name, wanted.type
    if name not in table.column_names or table[name].type == pa.null():
        return pa.nulls(len(table), kind)
    column = table[name]
    if column.type == kind:
        return column
    if kind == JSON:
        return json_column(column.to_pylist())
    if kind == pa.string():
        return _strings(column)
    if not holds(wanted, integer_bits(table.select([name]))):
        # Only the datasets of earlier releases come this far, since they did not record their integers' sizes.
        raise DatasetError(
            f'The column "{name}" mixes {column.type} with {kind}, which cannot hold its largest integers. '
            "Tokenize its files again, as one dataset, and it will hold strings."
        )
    return column.cast(kind)


def concat(batches: Sequence[pa.Table | int]) -> pa.Table:
    """A number stands for that many rows that have none of the columns."""
    tables = [pa.table({"": pa.nulls(each)}).select([]) if isinstance(each, int) else each for each in batches]
    if all(table.schema.equals(tables[0].schema) for table in tables):
        return pa.concat_tables(tables)
    schema = common_schema((table.schema for table in tables), integer_bits(*tables))
    return pa.concat_tables([conform(table, schema) for table in tables])


def to_numpy(column: pa.ChunkedArray) -> NDArray[Any]:
    """A null among numbers becomes NaN, and vectors of one size become the rows of a matrix.

    A NaN makes floats of the integers beside it. Where that would round one, the values are Python's own instead.
    """
    if _has_nulls(column) and integer_bits(pa.table({"": column})):
        return np.fromiter(column.to_pylist(), object, len(column))
    if not pa.types.is_fixed_size_list(column.type):
        return np.array(column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column)
    rows = to_numpy(pa.chunked_array([each.flatten() for each in column.chunks], column.type.value_type))
    rows = rows.reshape(-1, column.type.list_size)
    if not column.null_count:
        return rows
    matrix = np.full((len(column), column.type.list_size), np.nan, np.result_type(rows, np.float32))
    matrix[np.asarray(column.is_valid())] = rows
    return matrix


def _has_nulls(column: pa.ChunkedArray) -> bool:
    inner = (values for chunk in column.chunks for _, values in leaves("", chunk))
    return bool(column.null_count) or any(values.null_count for values in inner)


def schema_text(schema: pa.Schema) -> str:
    return b64encode(schema.remove_metadata().serialize()).decode()


def read_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(b64decode(text)))
