"""Write GGUF headers."""

import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

from tokenmill import storage
from tokenmill.errors import ModelError
from tokenmill.gguf.arrays import StoredArray
from tokenmill.gguf.metadata import Metadata
from tokenmill.gguf.tensors import Tensor, tensor_type_code
from tokenmill.gguf.types import STRUCT_LETTER, STRUCT_PREFIX, VALUE_TYPES, ByteOrder, base_type, element_types

TOKENS, TOKEN_TYPES, SCORES = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type", "tokenizer.ggml.scores"
_NORMAL, _CONTROL, _USER_DEFINED = 1, 3, 4


def encode_header(
    values: Mapping[str, Any],
    types: Mapping[str, str],
    *,
    tensors: Sequence[Tensor] = (),
    version: int = 3,
    byte_order: ByteOrder = "little",
) -> bytes:
    prefix = STRUCT_PREFIX[byte_order]
    chunks = [b"GGUF", struct.pack(f"{prefix}IQQ", version, len(tensors), len(values))]
    for key, value in values.items():
        chunks += _encode(key, "string", byte_order)
        chunks.append(VALUE_TYPES.index(base_type(types[key])).to_bytes(4, byte_order))
        chunks += _encode(value, types[key], byte_order)
    for tensor in tensors:
        chunks += _encode(tensor.name, "string", byte_order)
        fields = (len(tensor.shape), *tensor.shape, tensor_type_code(tensor.type), tensor.offset)
        chunks.append(struct.pack(f"{prefix}I{len(tensor.shape)}QIQ", *fields))
    return b"".join(chunks)


def write_gguf(path: str | os.PathLike[str], metadata: Mapping[str, Any], types: Mapping[str, str]) -> None:
    """Write a little-endian GGUF v3 file with these keys and no tensors."""
    storage.write(storage.absolute(path), encode_header(metadata, types))


def write_vocabulary(
    metadata: Metadata,
    path: str | os.PathLike[str],
    *,
    changes: Mapping[str, Any] | None = None,
    add_tokens: Sequence[str] = (),
    add_control_tokens: Sequence[str] = (),
    first_id: int | None = None,
) -> None:
    """Write a model's keys in a form that llama.cpp loads: no tensors, no file layout and no nested arrays.

    `changes` sets keys, and removes those set to None. Control tokens are added after the other new tokens.
    New tokens are appended, or with `first_id` take the place of the tokens from there on.
    """
    types = {
        key: name
        for key, name in metadata.types.items()
        if not (key.startswith("split.") or key == "general.alignment" or name.startswith("array[array"))
    }
    values = {key: metadata.stored[key] for key in types}
    changed = Metadata(values, types=types).changed(changes or {})
    values, types = changed.stored, changed.types
    if add_tokens or add_control_tokens:
        added = [(text, _USER_DEFINED) for text in add_tokens] + [(text, _CONTROL) for text in add_control_tokens]
        values |= _with_tokens(Metadata(values, types=types), added, first_id)
        types.setdefault(TOKEN_TYPES, "array[int32]")
    write_gguf(path, values, types)


def _with_tokens(metadata: Metadata, added: Sequence[tuple[str, int]], first_id: int | None) -> dict[str, Any]:
    """The keys that change when tokens, each with its type, are added."""
    tokens = list(metadata[TOKENS])
    kinds = list(metadata.get(TOKEN_TYPES, [_NORMAL] * len(tokens))[: len(tokens)])
    first = len(tokens) if first_id is None else first_id
    places = slice(first, first + len(added))
    changed: dict[str, Any] = {TOKENS: tokens, TOKEN_TYPES: kinds}
    if SCORES in metadata:
        changed[SCORES] = list(metadata[SCORES][: len(tokens)])
        changed[SCORES][places] = [0] * len(added)
    ids = {text: index for index, text in enumerate(tokens)}
    for token, (text, _) in enumerate(added, start=first):
        if text in ids:
            raise ModelError(f"{text!r} is already token {ids[text]}. Leave it out.")
        ids[text] = token
    tokens[places] = [text for text, _ in added]
    kinds[places] = [kind for _, kind in added]
    if (size_key := f"{metadata.get('general.architecture')}.vocab_size") in metadata:
        changed[size_key] = len(tokens)
    return changed


def _encode(value: Any, type_name: str, byte_order: ByteOrder) -> Iterator[bytes]:
    prefix = STRUCT_PREFIX[byte_order]
    if type_name in STRUCT_LETTER:
        yield struct.pack(prefix + STRUCT_LETTER[type_name], value)
    elif type_name == "string":
        data = value.encode() if isinstance(value, str) else value
        yield len(data).to_bytes(8, byte_order) + data
    elif isinstance(value, StoredArray) and value.byte_order == byte_order:
        yield struct.pack(f"{prefix}IQ", VALUE_TYPES.index(value.element_type), value.length)
        yield value.data
    else:
        elements = value.decode() if isinstance(value, StoredArray) else value
        names = element_types(type_name)
        yield struct.pack(f"{prefix}IQ", VALUE_TYPES.index(base_type(names[0])), len(elements))
        for element, name in zip(elements, cycle(names)):
            yield from _encode(element, name, byte_order)
