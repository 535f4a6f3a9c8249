"""Checks every stored byte of a dataset or an export against what its records say."""

from collections.abc import Iterator

import numpy as np
from xxhash import xxh3_64

from tokenmill import layout, storage
from tokenmill.dataset.parts import Part, Parts, Stored
from tokenmill.dataset.reader import Dataset
from tokenmill.errors import DatasetError, NotFoundError

CHUNK_SIZE = 1 << 20


def find_faults(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """The location of each file that is not as it was written, and what is wrong with it."""
    for stored in dataset.stored:
        yield from _check_dataset(stored)


def find_export_faults(folder: str, record: layout.Json) -> Iterator[tuple[str, str]]:
    """The same for a finished export. One by release 0.1.0 has sizes, but no checksums."""
    for part in record["parts"]:
        for name, size in part["files"].items():
            stretches = record.get("checksums", {}).get(name, [{"size": size}])
            if fault := check_stretches(location := storage.join(folder, name), stretches):
                yield location, fault


def _check_dataset(stored: Stored) -> Iterator[tuple[str, str]]:
    manifest = stored.manifest
    for path, file in manifest["files"].items():
        yield from _check_file(storage.join(stored.folder, path), file)
    # Reading the plan's pages checks them.
    for _ in layout.read_rows(stored.folder, stored.plan.shards):
        pass
    documents = tokens = 0
    for part in Parts([stored]):
        yield from _check_part(part)
        documents, tokens = documents + part.documents, tokens + part.token_count
    for row in stored.removal_rows():
        if not row["documents"]:
            yield from _check_part(stored.part(shard=row["shard"], number=row["number"]))
    if (documents, tokens) != (manifest["documents"], manifest["tokens"]):
        yield storage.join(stored.folder, layout.MANIFEST), "has other totals than its parts"


def _check_part(part: Part) -> Iterator[tuple[str, str]]:
    location = part.location(layout.MARKER)
    try:
        marker = layout.read_marker(part.stored.folder, part.name)
    except (NotFoundError, DatasetError) as error:
        yield location, "is missing" if isinstance(error, NotFoundError) else "is not a part's marker"
        return
    if (marker.name, marker.documents, marker.tokens) != (part.name, part.documents, part.token_count):
        yield location, "does not agree with the manifest"
        return
    for suffix, stored in marker.files.items():
        headers = {
            layout.TOKENS: (np.dtype(part.stored.manifest["dtype"]).newbyteorder("<").str, (part.token_count,)),
            layout.OFFSETS: ("<u8", (part.documents + 1,)),
            layout.MASK: ("|u1", (part.token_count,)),
            layout.TEXTS: ("|u1", (stored["size"] - layout.NPY_HEADER_SIZE,)),
            layout.TEXT_ENDS: ("<u8", ((stored["size"] - layout.NPY_HEADER_SIZE) // 16, 2)),
            layout.SPLIT_KEYS: ("<u8", (part.documents,)),
            layout.SOURCES: ("<u8", ((stored["size"] - layout.NPY_HEADER_SIZE) // 24, 3)),
        }
        header = layout.npy_header(*headers[suffix]) if suffix in headers else b""
        yield from _check_file(part.location(suffix), stored, header)


def _check_file(location: str, stored: layout.Json, header: bytes = b"") -> Iterator[tuple[str, str]]:
    head = {"size": len(header), "xxh3": xxh3_64(header).hexdigest(), "fault": "has a wrong header"}
    if fault := check_stretches(location, [head, stored | {"size": stored["size"] - len(header)}]):
        yield location, fault


def check_stretches(location: str, stretches: list[layout.Json]) -> str | None:
    """What is wrong with a file that should consist of stretches with these sizes and checksums."""
    try:
        entry = storage.stat(location)
    except NotFoundError:
        return "is missing"
    if entry.size != (size := sum(stretch["size"] for stretch in stretches)):
        return f"has {entry.size:,} bytes, not {size:,}"
    with storage.open_read(location) as file:
        for stretch in (each for each in stretches if "xxh3" in each):
            checksum = xxh3_64()
            for left in range(stretch["size"], 0, -CHUNK_SIZE):
                checksum.update(file.read(min(left, CHUNK_SIZE)))
            if checksum.hexdigest() != stretch["xxh3"]:
                return str(stretch.get("fault", "has a wrong checksum"))
    return None
