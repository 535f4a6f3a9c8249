"""Texts as one array of UTF-8 bytes, and the characters in it that are not ASCII."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill_worker.arrays import Indices

Bytes = NDArray[np.uint8]


class Characters(NamedTuple):
    """Character `i` is `codes[i]`, and takes the bytes from `starts[i]` to `stops[i]`."""

    codes: NDArray[np.uint32]
    starts: Indices
    stops: Indices


class Utf8(NamedTuple):
    """Text `i` is `data[offsets[i]:offsets[i + 1]]`, and the texts cover all of `data`."""

    data: Bytes
    offsets: Indices

    @classmethod
    def of(cls, texts: pa.Array) -> "Utf8":
        """A view of an Arrow array of strings. A null is an empty text."""
        if texts.type != pa.large_string():
            texts = texts.cast(pa.large_string())
        if texts.null_count:
            texts = texts.fill_null("")
        if not len(texts):
            return cls(np.empty(0, np.uint8), np.zeros(1, np.int64))
        _, edges, data = texts.buffers()
        offsets = np.frombuffer(edges, np.int64, len(texts) + 1, 8 * texts.offset)
        return cls(np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0])

    def to_arrow(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), len(self.offsets) - 1, buffers)

    def is_ascii(self) -> bool:
        return bool(self.data.max(initial=0) < 0x80)

    def non_ascii(self) -> Characters:
        starts = np.flatnonzero(self.data >= 0xC0)
        first = self.data.take(starts)
        sizes = np.uint8(2) + (first >= 0xE0) + (first >= 0xF0)
        # Decode each as if it had four bytes, and then drop the bits of those that are not its own.
        codes = (first & (np.uint8(0x7F) >> sizes)).astype(np.uint32)
        for later in range(1, 4):
            codes <<= 6
            codes |= self.data.take(starts + later, mode="clip") & 0x3F
        codes >>= 6 * (4 - sizes)
        return Characters(codes, starts, starts + sizes)
