"""Checks every stored byte of a dataset against what its manifest and markers say."""

from collections.abc import Iterator

import numpy as np
from xxhash import xxh3_64

from tokenmill import layout, storage
from tokenmill.dataset.parts import Part
from tokenmill.dataset.reader import Dataset
from tokenmill.errors import DatasetError, NotFoundError

CHUNK_SIZE = 1 << 20


def find_faults(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """The location of each file that is not as it was written, and what is wrong with it."""
    manifest = dataset.manifest
    for path, stored in manifest["files"].items():
        yield from _check_file(storage.join(dataset.folder, path), stored)
    # Reading the plan's pages checks them.
    for _ in layout.read_rows(dataset.folder, dataset.plan.shards):
        pass
    documents = tokens = 0
    for part in dataset.parts:
        yield from _check_part(dataset, part)
        documents, tokens = documents + part.documents, tokens + part.token_count
    if (documents, tokens) != (manifest["documents"], manifest["tokens"]):
        yield storage.join(dataset.folder, layout.MANIFEST), "has other totals than its parts"


def _check_part(dataset: Dataset, part: Part) -> Iterator[tuple[str, str]]:
    location = layout.part_location(dataset.folder, part.name, layout.MARKER)
    try:
        marker = layout.read_marker(dataset.folder, part.name)
    except (NotFoundError, DatasetError) as error:
        yield location, "is missing" if isinstance(error, NotFoundError) else "is not a part's marker"
        return
    if (marker.name, marker.documents, marker.tokens) != (part.name, part.documents, part.token_count):
        yield location, "does not agree with the manifest"
        return
    for suffix, stored in marker.files.items():
        headers = {
            layout.TOKENS: (np.dtype(dataset.manifest["dtype"]).newbyteorder("<").str, (part.token_count,)),
            layout.OFFSETS: ("<u8", (part.documents + 1,)),
            layout.MASK: ("|u1", (part.token_count,)),
            layout.SOURCES: ("<u8", ((stored["size"] - layout.NPY_HEADER_SIZE) // 24, 3)),
        }
        header = layout.npy_header(*headers[suffix]) if suffix in headers else b""
        yield from _check_file(layout.part_location(dataset.folder, part.name, suffix), stored, header)


def _check_file(location: str, stored: layout.Json, header: bytes = b"") -> Iterator[tuple[str, str]]:
    try:
        entry = storage.stat(location)
    except NotFoundError:
        yield location, "is missing"
        return
    if entry.size != stored["size"]:
        yield location, f"has {entry.size:,} bytes, not {stored['size']:,}"
        return
    checksum = xxh3_64()
    with storage.open_read(entry) as file:
        found = file.read(len(header))
        while chunk := file.read(CHUNK_SIZE):
            checksum.update(chunk)
    if found != header:
        yield location, "has a wrong header"
    elif checksum.hexdigest() != stored["xxh3"]:
        yield location, "has a wrong checksum"
