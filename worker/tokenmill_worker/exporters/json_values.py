"""Arrow columns as JSON text, a column at a time.

Strings are most of the bytes, so they never become Python objects: their one buffer is escaped in a few passes, and
Arrow joins the values of each row.
"""

import json

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill_worker.documents import offsets_of
from tokenmill_worker.text.utf8 import Utf8

_QUOTE, _BACKSLASH, _SPACE, _NEWLINE = b'"\\ \n'
# The backslash comes first, since the others' escapes hold one.
_ESCAPES = {byte: json.dumps(chr(byte))[1:-1].encode() for byte in (_BACKSLASH, _QUOTE, *range(_SPACE))}
_GROWTH = np.array([len(_ESCAPES.get(byte, b" ")) - 1 for byte in range(256)])
_ENCODER = msgspec.json.Encoder(decimal_format="number")


def json_lines(texts: pa.Array | None, columns: pa.Table | None) -> NDArray[np.uint8]:
    """An object for each row, on a line of its own. `texts` are escaped already, and become its first member."""
    members = {} if texts is None else {"text": (texts, '"')}
    if columns is not None:
        members |= {name: _values(columns[name].combine_chunks()) for name in columns.column_names}
    parts: list[pa.Array | str] = []
    before = "{"
    for name, (values, quote) in members.items():
        parts += [f"{before}{json.dumps(name, ensure_ascii=False)}:{quote}", values]
        before = f"{quote},"
    return Utf8.of(_joined(*parts, before.removesuffix(",") + "}\n")).data


def _values(column: pa.Array) -> tuple[pa.Array, str]:
    """Each value's JSON, and the quote that is still to be put around all of them, which spares texts a copy."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _values(column.dictionary_decode())
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        escaped = escape(column.cast(pa.large_string()))
        if not column.null_count:
            return escaped, '"'
        values = _joined('"', escaped, '"')
    elif isinstance(kind, pa.JsonType):
        values = column.storage.cast(pa.large_string())
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        values = column.cast(pa.large_string())
    else:
        values = _by_msgspec(column)
    return values.fill_null("null"), ""


def escape(texts: pa.Array) -> pa.Array:
    """Each large string as it stands between JSON's quotes."""
    data, offsets = Utf8.of(texts)
    places = np.flatnonzero((data < _SPACE) | (data == _QUOTE) | (data == _BACKSLASH))
    found = data[places]
    escaped, counts = data.tobytes(), np.bincount(found, minlength=256)
    for byte, spelling in _ESCAPES.items():
        if counts[byte]:
            escaped = escaped.replace(bytes([byte]), spelling)
    strings = _strings(escaped, offsets + offsets_of(_GROWTH[found]).view(np.int64)[places.searchsorted(offsets)])
    return pc.if_else(texts.is_valid(), strings, None) if texts.null_count else strings


def _by_msgspec(column: pa.Array) -> pa.Array:
    """Floats, bytes, times and nested values. NaN becomes null, and bytes become Base64."""
    plain = _with_times_as_text(column.type)
    values = (column if plain == column.type else column.cast(plain)).to_pylist(maps_as_pydicts="lossy")
    lines = _ENCODER.encode_lines(values)
    ends = np.flatnonzero(np.frombuffer(lines, np.uint8) == _NEWLINE)
    return _strings(lines.replace(b"\n", b""), np.append(0, ends - np.arange(len(ends))))


def _with_times_as_text(kind: pa.DataType) -> pa.DataType:
    """Python's own times have no nanoseconds, and no year past 9999."""
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return pa.string()
    if pa.types.is_struct(kind):
        return pa.struct([each.with_type(_with_times_as_text(each.type)) for each in kind])
    if pa.types.is_map(kind):
        return pa.map_(_with_times_as_text(kind.key_type), _with_times_as_text(kind.item_type))
    if hasattr(kind, "value_field") and (item := _with_times_as_text(kind.value_type)) != kind.value_type:
        return pa.large_list(item)
    return kind


def _joined(*parts: pa.Array | str) -> pa.Array:
    """For each row, these end to end."""
    arguments = (pa.scalar(part, pa.large_string()) if isinstance(part, str) else part for part in (*parts, ""))
    return pc.binary_join_element_wise(*arguments)


def _strings(data: bytes, offsets: NDArray[np.int64]) -> pa.Array:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))
