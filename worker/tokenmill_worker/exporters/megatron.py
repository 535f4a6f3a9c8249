"""Megatron's indexed dataset: flat ids in `.bin`, and each document's length and place in `.idx`."""

import os
import shlex
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from tokenmill import storage
from tokenmill.layout import Json
from tokenmill_worker.exporters.base import Exporter, Rows, Target, Written

HEADER = struct.Struct("<9sQBQQ")
TYPE_CODES = {"uint16": 8, "int32": 4}
BLEND = ".blend.txt"
# Documents whose index entries are in memory at once.
INDEX_STEP = 1 << 20


def dtype(manifest: Json) -> str:
    return "uint16" if manifest["vocabulary"]["size"] < 65_500 else "int32"


def write(target: Target, batches: Iterable[Rows]) -> None:
    ids, index = target.open(".bin"), target.open(".idx")
    index.write(bytes(HEADER.size))
    count = 0
    for rows in batches:
        ids.write(rows.ids.data)
        index.write(np.diff(rows.offsets).astype("<i4").data)
        count += len(rows)
    _append_places(index, count, target.dtype.itemsize)
    # Each document is one sequence.
    for start in range(0, count + 1, INDEX_STEP):
        index.write(np.arange(start, min(start + INDEX_STEP, count + 1), dtype="<i8").data)
    index.seek(0)
    index.write(HEADER.pack(b"MMIDIDX", 1, TYPE_CODES[target.dtype.name], count, count + 1))


def _append_places(index: BinaryIO, count: int, width: int) -> None:
    """Byte offsets come after all the lengths, which are read back so that they need not stay in memory."""
    before = 0
    for start in range(0, count, INDEX_STEP):
        index.seek(HEADER.size + 4 * start)
        sizes = np.frombuffer(index.read(4 * min(INDEX_STEP, count - start)), "<i4").astype("<i8") * width
        ends = sizes.cumsum() + before
        index.seek(0, os.SEEK_END)
        index.write((ends - sizes).data)
        before = int(ends[-1])


def settings(written: Written) -> Iterator[str]:
    paths = [_data_path(written.stems[split], parts) for split, parts in written.parts.items()]
    if len(paths) == 1:
        yield f"--data-path {paths[0]} --split 100,0,0"
    else:
        yield f"--train-data-path {paths[0]} --valid-data-path {paths[1]}"
    size, delimiter = written.manifest["vocabulary"]["size"], written.record["delimiter"]["id"]
    yield f"# The trainer's tokenizer must have these {size} ids, and {delimiter} as its EOD."


def _data_path(stem: str, parts: dict[str, int]) -> str:
    """One prefix, or a blend list, which is stored too, that weighs each prefix by its tokens."""
    if len(parts) == 1:
        return shlex.quote(next(iter(parts)))
    storage.write(stem + BLEND, "".join(f"{tokens} {prefix}\n" for prefix, tokens in parts.items()).encode())
    if len(parts) > 8 and shlex.quote(stem) == stem and not storage.is_remote(stem):
        return f"$(cat {stem}{BLEND})"
    return " ".join(f"{tokens} {shlex.quote(prefix)}" for prefix, tokens in parts.items())


EXPORTER = Exporter(write=write, settings=settings, suffixes=(".bin", ".idx", BLEND), dtype=dtype, delimiter="after")
