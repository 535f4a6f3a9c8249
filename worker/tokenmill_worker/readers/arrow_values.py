"""Arrow's types: which hold text, JSON or media, and their values as a JSON file would give them."""

import json
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Decoder = Callable[[Any], Any]

OFFSET_TYPES = {pa.string(): np.int32, pa.binary(): np.int32, pa.large_string(): np.int64, pa.large_binary(): np.int64}
VIEW_TYPES = (pa.string_view(), pa.binary_view())


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return kind in OFFSET_TYPES or kind in VIEW_TYPES or isinstance(kind, pa.JsonType)


def text_offsets(column: pa.Array) -> NDArray[Any]:
    """Where each value begins in the column's data, and where the last one ends."""
    if not len(column):
        return np.zeros(1, np.int64)
    stop = column.offset + len(column) + 1
    return np.frombuffer(column.buffers()[1], OFFSET_TYPES[column.type], stop)[column.offset :]


def is_list(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field")


def has_json(kind: pa.DataType) -> bool:
    """Where rows differ in shape, `datasets` stores a field as JSON text, at any depth."""
    return isinstance(kind, pa.JsonType) or any(has_json(kind.field(index).type) for index in range(kind.num_fields))


def without_media(kind: pa.DataType) -> pa.DataType:
    """`datasets` stores an image or a sound as `bytes` and a `path`. A chat only needs to know that it has one."""
    if pa.types.is_struct(kind):
        media = ("bytes", pa.binary()) if "path" in kind.names else None
        return pa.struct([each.with_type(without_media(each.type)) for each in kind if (each.name, each.type) != media])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        item = kind.value_field.with_type(without_media(kind.value_type))
        return pa.list_(item) if pa.types.is_list(kind) else pa.large_list(item)
    return kind


def without(kind: pa.StructType, path: str) -> pa.StructType:
    """A struct less the member at a dotted path, and less any struct that held nothing else."""
    name, _, rest = path.partition(".")
    members = []
    for member in kind:
        if rest and member.name == name and pa.types.is_struct(member.type):
            inner = without(member.type, rest)
            members += [member.with_type(inner)] if inner.num_fields else []
        elif member.name != path:
            members.append(member)
    return pa.struct(members)


def decoder(kind: pa.DataType, *, nulls: bool) -> Decoder | None:
    """What to apply to a value from `to_pylist` that is not None, if anything. It raises ValueError for bad JSON.

    A struct has the fields of every row. Without `nulls` those that a row lacks are left out, or else a tool call
    would gain the arguments of all the others.
    """
    if isinstance(kind, pa.JsonType):
        return _parse
    if pa.types.is_struct(kind):
        return _struct_decoder(kind, nulls)
    if pa.types.is_map(kind) and (decode := decoder(kind.item_type, nulls=nulls)):
        return lambda items: {key: None if item is None else decode(item) for key, item in items.items()}
    if is_list(kind) and (inner := decoder(kind.value_type, nulls=nulls)):
        return lambda items: [None if item is None else inner(item) for item in items]
    return None


def _struct_decoder(kind: pa.StructType, nulls: bool) -> Decoder:
    inner = {each.name: decode for each in kind if (decode := decoder(each.type, nulls=nulls))}
    return lambda fields: {
        name: inner[name](value) if name in inner and value is not None else value
        for name, value in fields.items()
        if nulls or value is not None
    }


def _parse(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        # This one takes NaN too. A lone surrogate could not be stored, and raises here.
        value = json.loads(text)
        json.dumps(value, ensure_ascii=False).encode()
        return value
