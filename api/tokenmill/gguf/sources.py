"""From a model's location to its header: files, URLs, Ollama's names and split models."""

import os
import re

from tokenmill import storage
from tokenmill.cache import cache_folder
from tokenmill.errors import ModelError, NotFoundError, StorageError, TransientError
from tokenmill.gguf import ollama
from tokenmill.gguf.metadata import Metadata
from tokenmill.gguf.parser import Parser, parse
from tokenmill.gguf.writer import encode_header

_FIRST_FETCH = 128 * 1024
_PART_NAME = re.compile(r"-(\d{5})-of-(\d{5})\.gguf(?=$|\?)", re.IGNORECASE)


def read_metadata(model: str | os.PathLike[str]) -> Metadata:
    """The metadata of a GGUF path, URL or `ollama://` name. Only the header is read.

    Any part of a split model gives the whole model's keys, and the tensors of every part that is there.
    """
    entry = find(model)
    metadata = _read_header(entry)
    if not isinstance(metadata.get("split.count"), int) or not (parts := find_parts(entry)):
        return metadata
    headers = {number: metadata if part == entry else _read_header(part) for number, part in parts.items()}
    first = headers.get(1, metadata)
    return Metadata(
        first.stored | metadata.stored,
        types=first.types | metadata.types,
        tensors=[tensor._replace(part=number) for number, header in headers.items() for tensor in header.tensors],
        version=metadata.version,
        byte_order=metadata.byte_order,
        header_size=metadata.header_size,
    )


def locate(model: str | os.PathLike[str]) -> str:
    """A local file with the model's vocabulary: the first part of a split model, or a remote model's cached header."""
    entry = find(model)
    if part_number(entry.location) > 1 and "tokenizer.ggml.model" not in _read_header(entry):
        first = part_location(entry.location, 1)
        if not storage.exists(first):
            raise ModelError(f"{storage.redact(first)} is missing, and only that part has the vocabulary. Download it.")
        entry = storage.stat(first)
    return _cached_header(entry) if storage.is_remote(entry.location) else entry.location


def find(model: str | os.PathLike[str]) -> storage.Entry:
    location = storage.absolute(model)
    try:
        return storage.stat(ollama.find_blob(location) if location.startswith(ollama.PREFIX) else location)
    except NotFoundError as error:
        raise ModelError(f"{error.message} Give the path or URL of a GGUF file.") from None


def find_parts(entry: storage.Entry) -> dict[int, storage.Entry]:
    """By number, the parts that lie beside this one, and itself. Empty if it is not named as a part."""
    match = _PART_NAME.search(entry.location)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        return {}
    # A signature is good for one URL alone.
    if re.search(r"[?&][\w-]*sig(nature)?=", entry.location, re.IGNORECASE):
        return {int(match[1]): entry}
    parts = {}
    for number in range(1, int(match[2]) + 1):
        try:
            parts[number] = entry if number == int(match[1]) else storage.stat(part_location(entry.location, number))
        except TransientError:
            raise
        except StorageError:  # S3 says "denied" for a missing object, to those who may not list its bucket.
            continue
    return parts


def part_number(location: str) -> int:
    """The number in a name such as `model-00002-of-00005.gguf`, or 0."""
    match = _PART_NAME.search(location)
    return int(match[1]) if match else 0


def part_location(location: str, number: int) -> str:
    return _PART_NAME.sub(lambda match: f"-{number:05}{match[0][6:]}", location, count=1)


def _read_header(entry: storage.Entry) -> Metadata:
    name = storage.redact(entry.location)
    if not storage.is_remote(entry.location):
        return parse(storage.map_file(entry.location), name)

    data = b""
    with storage.open_read(entry) as stream:

        def load(size: int) -> bytes:
            # A header does not say how long it is. Doubling takes few requests, and at most twice its size.
            nonlocal data
            data += stream.read(max(2 ** size.bit_length(), _FIRST_FETCH) - len(data))
            if len(data) < size:
                raise entry.changed()
            return data

        return Parser(name, entry.size, load).header()


def _cached_header(entry: storage.Entry) -> str:
    import hashlib  # Loading OpenSSL would slow every local read.

    key = hashlib.sha256(repr((entry.location, entry.size, entry.version)).encode()).hexdigest()
    path = cache_folder().absolute() / "headers" / f"{key[:32]}.gguf"
    # Without a version, nothing tells whether the cached copy is still the server's file.
    if not (entry.version and path.exists()):
        found = _read_header(entry)
        header = encode_header(
            found.stored, found.types, tensors=found.tensors, version=found.version, byte_order=found.byte_order
        )
        with storage.unconfined():
            storage.write(str(path), header)
    return str(path)
