"""Columns as DuckDB is to see them. It cannot read float16, and takes NaN for the greatest number."""

import pyarrow as pa
import pyarrow.compute as pc


def for_sql(values: pa.Array) -> pa.Array:
    """At any depth, float16 becomes float32 and NaN becomes null."""
    kind = values.type
    if not _has_floats(kind):
        return values
    if pa.types.is_floating(kind):
        floats = values.cast(pa.float32()) if kind == pa.float16() else values
        return pc.if_else(pc.is_nan(floats), None, floats)
    if isinstance(kind, pa.BaseExtensionType):
        return for_sql(values.storage)
    if pa.types.is_dictionary(kind):
        return for_sql(values.dictionary_decode())
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(list(map(for_sql, values.flatten())), kind.names, mask=values.is_null())
    if pa.types.is_map(kind):
        items = for_sql(values.items)
        kind = pa.map_(kind.key_type, items.type)
        return _with_items(values, kind, pa.StructArray.from_arrays([values.keys, items], fields=kind.field(0).type))
    if pa.types.is_fixed_size_list(kind):
        items = for_sql(values.values)
        return _with_items(values, pa.list_(items.type, kind.list_size), items)
    lists = values.cast(pa.large_list(kind.value_field))
    items = for_sql(lists.values)
    return _with_items(lists, pa.large_list(items.type), items)


def _has_floats(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _has_floats(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _has_floats(kind.value_type)
    return pa.types.is_floating(kind) or any(_has_floats(kind.field(index).type) for index in range(kind.num_fields))


def _with_items(lists: pa.Array, kind: pa.DataType, items: pa.Array) -> pa.Array:
    """Lists of the same lengths, with the same nulls."""
    own_buffers = lists.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(kind, len(lists), own_buffers, offset=lists.offset, children=[items])
