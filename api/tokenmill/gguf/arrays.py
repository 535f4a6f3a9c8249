"""Flat arrays, kept as they were stored until someone asks for their elements."""

import struct
from typing import Any, NamedTuple

from tokenmill.gguf.types import STRUCT_LETTER, STRUCT_PREFIX, ByteOrder


def decode_string(data: bytes) -> str | bytes:
    """Text, or the bytes themselves if they are not UTF-8, as some tokens are not."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


class StoredArray(NamedTuple):
    element_type: str
    length: int
    data: bytes
    byte_order: ByteOrder

    def decode(self, limit: int | None = None) -> list[Any]:
        """The elements, or only the first `limit` of them."""
        length = self.length if limit is None else min(limit, self.length)
        prefix = STRUCT_PREFIX[self.byte_order]
        if self.element_type != "string":
            return list(struct.unpack_from(f"{prefix}{length}{STRUCT_LETTER[self.element_type]}", self.data))

        # Most of the time of a full read is this loop, so it calls no Python function.
        data, size_at, end = self.data, struct.Struct(f"{prefix}Q").unpack_from, 0
        strings: list[str | bytes] = []
        for _ in range(length):
            start = end + 8
            end = start + size_at(data, end)[0]
            try:
                strings.append(data[start:end].decode())
            except UnicodeDecodeError:
                strings.append(data[start:end])
        return strings
