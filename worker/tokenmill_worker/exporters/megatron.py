"""Megatron's indexed dataset: flat ids in `.bin`, and each document's length and place in `.idx`."""

import shlex
import struct
from collections.abc import Iterator
from functools import partial

import numpy as np

from tokenmill import storage
from tokenmill.layout import Json
from tokenmill_worker.exporters.base import Exporter, PiecedPart, Written, write_flat

HEADER = struct.Struct("<9sQBQQ")
TYPE_CODES = {"uint16": 8, "int32": 4}
BLEND = ".blend.txt"
# Megatron cannot map a file on S3, and needs a disk for the `.idx` files and for its own indices.
REMOTE_FLAGS = " --no-mmap-bin-files --object-storage-cache-path megatron-cache --data-cache-path megatron-cache"
# Documents whose index entries are in memory at once.
INDEX_STEP = 1 << 20


def dtype(manifest: Json) -> str:
    return "uint16" if manifest["vocabulary"]["size"] < 65_500 else "int32"


def join(part: PiecedPart) -> None:
    index = part.create(".idx")
    index.write(HEADER.pack(b"MMIDIDX", 1, TYPE_CODES[part.dtype.name], part.rows, part.rows + 1))
    for lengths in part.lengths():
        index.write(lengths)
    for ends, lengths in part.ends():
        index.write((ends - lengths) * part.dtype.itemsize)
    # Each document is one sequence.
    for start in range(0, part.rows + 1, INDEX_STEP):
        index.write(np.arange(start, min(start + INDEX_STEP, part.rows + 1), dtype="<i8"))


def settings(written: Written) -> Iterator[str]:
    paths = [_data_path(written.stems[split], parts) for split, parts in written.parts.items()]
    remote = REMOTE_FLAGS if written.is_remote else ""
    if len(paths) == 1:
        yield f"--data-path {paths[0]} --split 100,0,0{remote}"
    else:
        yield f"--train-data-path {paths[0]} --valid-data-path {paths[1]}{remote}"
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


EXPORTER = Exporter(
    write=partial(write_flat, suffix=".bin"),
    join=join,
    list_suffix=BLEND,
    settings=settings,
    suffixes=(".bin", ".idx", BLEND),
    dtype=dtype,
    delimiter="after",
)
