"""Joins Parquet files of one schema into one, without decoding a page.

Arrow writes a file on one core, and cannot take over row groups. But a row group's bytes do not depend on where they
lie: only the footer, which is a Thrift struct, has offsets. The numbers below are field ids in `parquet.thrift`.
"""

from collections.abc import Iterable
from typing import Any

from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

from tokenmill_worker.exporters.base import Sink

MAGIC = b"PAR1"
# In FileMetaData; in RowGroup; in ColumnChunk; in ColumnMetaData.
ROWS, ROW_GROUPS = 3, 4
COLUMNS, GROUP_OFFSETS, ORDINAL = 1, (5,), 7
METADATA, CHUNK_OFFSETS = 3, (2, 4, 6)
PAGE_OFFSETS = (9, 10, 11, 14)

_SCALARS = {
    TType.BOOL: "Bool",
    TType.BYTE: "Byte",
    TType.I16: "I16",
    TType.I32: "I32",
    TType.I64: "I64",
    TType.DOUBLE: "Double",
    TType.STRING: "Binary",
}
# Each field's type and value, by its id. A list is its items' type and its items.
Struct = dict[int, list[Any]]


def join_files(files: Iterable[Any], out: Sink) -> None:
    out.write(MAGIC)
    footers: list[Struct] = []
    shift = 0
    for data in files:
        file = memoryview(data)
        end = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
        footers.append(_read(TCompactProtocol(TMemoryBuffer(bytes(file[end:-8]))), TType.STRUCT))
        for group in _items(footers[-1], ROW_GROUPS):
            _move(group, shift)
        out.write(file[len(MAGIC) : end])
        shift += end - len(MAGIC)
    joined = footers[0]
    for footer in footers[1:]:
        joined[ROWS][1] += footer[ROWS][1]
        _items(joined, ROW_GROUPS).extend(_items(footer, ROW_GROUPS))
    _write(TCompactProtocol(buffer := TMemoryBuffer()), TType.STRUCT, joined)
    out.write(buffer.getvalue() + len(buffer.getvalue()).to_bytes(4, "little") + MAGIC)


def _move(group: Struct, shift: int) -> None:
    group.pop(ORDINAL, None)
    places: list[tuple[Struct, tuple[int, ...]]] = [(group, GROUP_OFFSETS)]
    for chunk in _items(group, COLUMNS):
        places += [(chunk, CHUNK_OFFSETS), (chunk[METADATA][1], PAGE_OFFSETS)]
    for struct, fields in places:
        for field in struct.keys() & fields:
            # An offset of 0 stands for none.
            struct[field][1] += shift if struct[field][1] else 0


def _items(struct: Struct, field: int) -> list[Any]:
    items: list[Any] = struct[field][1][1]
    return items


def _read(protocol: Any, kind: int) -> Any:
    if kind == TType.LIST:
        item, count = protocol.readListBegin()
        items = [_read(protocol, item) for _ in range(count)]
        protocol.readListEnd()
        return item, items
    if kind != TType.STRUCT:
        return getattr(protocol, f"read{_SCALARS[kind]}")()
    struct: Struct = {}
    protocol.readStructBegin()
    while (field := protocol.readFieldBegin())[1] != TType.STOP:
        struct[field[2]] = [field[1], _read(protocol, field[1])]
        protocol.readFieldEnd()
    protocol.readStructEnd()
    return struct


def _write(protocol: Any, kind: int, value: Any) -> None:
    if kind == TType.LIST:
        protocol.writeListBegin(value[0], len(value[1]))
        for item in value[1]:
            _write(protocol, value[0], item)
        protocol.writeListEnd()
    elif kind == TType.STRUCT:
        protocol.writeStructBegin("")
        for field, (inner, content) in value.items():
            protocol.writeFieldBegin("", inner, field)
            _write(protocol, inner, content)
            protocol.writeFieldEnd()
        protocol.writeFieldStop()
        protocol.writeStructEnd()
    else:
        getattr(protocol, f"write{_SCALARS[kind]}")(value)
