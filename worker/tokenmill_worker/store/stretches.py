"""Reads a few consecutive documents of a part, checked, without reading the rest.

A part's checksums cover whole files. So `divide` checks those once, and makes a table with a row for each stretch of
documents: where it lies in each file, and the checksum of those bytes. For documents of 3, 1 and 4 ids of two bytes:

    documents    offsets         ids
    0 to 2       bytes 0 to 24   bytes 0 to 8
    2 to 3       bytes 16 to 32  bytes 8 to 16

All rows have one size, so a reader fetches only its own.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tokenmill import layout
from tokenmill.dataset import Part
from tokenmill_worker.documents import Documents

if TYPE_CHECKING:
    import pyarrow

_FILES = (layout.OFFSETS, layout.TOKENS, layout.MASK, layout.TEXT_ENDS, layout.TEXTS)
# `start` and `stop` count documents in a row, and bytes in a span. A file that the part lacks has an empty span.
_SPAN = np.dtype([("start", "<i8"), ("stop", "<i8"), ("checksum", "<u8")])
ROW = np.dtype([("start", "<i8"), ("stop", "<i8"), *((suffix, _SPAN) for suffix in _FILES)])
_TEXT_END = np.dtype([("document", "<i8"), ("end", "<i8")])


def divide(part: Part, edges: Sequence[int]) -> NDArray[np.void]:
    """The rows of the stretches between these documents. The part must be `checked`."""
    assert part.checked
    documents, tokens = np.array(edges), part.offsets[edges].astype(np.int64)
    table = np.zeros(len(edges) - 1, ROW)
    table["start"], table["stop"] = documents[:-1], documents[1:]

    def describe(suffix: str, items: NDArray[np.generic], starts: NDArray[np.int64], stops: NDArray[np.int64]) -> None:
        spans = table[suffix]
        spans["start"], spans["stop"] = starts * items.itemsize, stops * items.itemsize
        spans["checksum"] = [xxh3_64_intdigest(items[a:b].data) for a, b in zip(starts, stops, strict=True)]

    describe(layout.OFFSETS, part.offsets, documents[:-1], documents[1:] + 1)
    describe(layout.TOKENS, part.tokens, tokens[:-1], tokens[1:])
    if part.mask is not None:
        describe(layout.MASK, part.mask, tokens[:-1], tokens[1:])
    if layout.TEXTS in part.marker.files:
        ends = part.read_whole(layout.TEXT_ENDS).view(_TEXT_END)
        texts = ends["document"].searchsorted(documents)
        text_edges = np.concatenate([[0], ends["end"]])[texts]
        describe(layout.TEXT_ENDS, ends, texts[:-1], texts[1:])
        describe(layout.TEXTS, part.read_whole(layout.TEXTS), text_edges[:-1], text_edges[1:])
    return table


def read_stretch(part: Part, row: np.void) -> Documents:
    """The ids, masks and texts of one row's documents."""

    def read(suffix: str) -> NDArray[np.uint8]:
        start, stop, checksum = row[suffix].item()
        part.read_into(suffix, start, data := np.empty(stop - start, np.uint8))
        if len(data) and xxh3_64_intdigest(data.data) != checksum:
            raise part.damaged(suffix, "has a wrong checksum")
        return data

    manifest = part.stored.manifest
    offsets = read(layout.OFFSETS).view("<u8")
    ends = read(layout.TEXT_ENDS).view(_TEXT_END)
    return Documents(
        read(layout.TOKENS).view(manifest["dtype"]),
        offsets - offsets[0],
        mask=read(layout.MASK) if manifest["mask"] else None,
        texts=_texts(row, ends, read(layout.TEXTS)) if len(ends) else None,
    )


def _texts(row: np.void, ends: NDArray[np.void], data: NDArray[np.uint8]) -> "pyarrow.Array":
    """A text for each document, which is null if the part stores none."""
    import pyarrow as pa

    count, owners = row["stop"] - row["start"], ends["document"] - row["start"]
    edges, is_stored = np.zeros(count + 1, np.int64), np.zeros(count, np.bool_)
    edges[owners + 1], is_stored[owners] = ends["end"] - row[layout.TEXTS]["start"], True
    buffers = np.packbits(is_stored, bitorder="little"), np.maximum.accumulate(edges), data
    return pa.Array.from_buffers(pa.large_string(), count, list(map(pa.py_buffer, buffers)))
