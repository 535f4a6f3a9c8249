"""The keys of a GGUF that define its tokenizer, and the checks that keep llama.cpp from aborting on them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from tokenmill.errors import ModelError
from tokenmill.gguf import Metadata
from tokenmill.gguf.arrays import StoredArray
from tokenmill.gguf.types import element_types
from tokenmill.gguf.writer import encode_header
from tokenmill.lazy import lazy

MAX_TOKEN_SIZE = 16_384
BPE_KINDS = ("gpt2", "gemma4", "hybriddna", "whitespace")

_PREFIX = "tokenizer.ggml."
_ARCHITECTURE, _NAME = "general.architecture", "general.name"
_ARRAY_TYPES = {
    "tokens": ("array[string]",),
    "merges": ("array[string]",),
    "scores": ("array[float32]", "array[int32]"),
    "token_type": ("array[int32]",),
    "precompiled_charsmap": ("array[uint8]", "array[int8]"),
}
_BYTE_TYPE = 6


class TokenizerKeys:
    """llama.cpp is given these alone, so a bare header, a part of a split model or a big-endian file loads too."""

    def __init__(self, metadata: Metadata, location: str) -> None:
        self._location = location
        self._metadata = metadata
        self.kind = str(metadata.get(f"{_PREFIX}model", "none"))
        self.pre = str(metadata.get(f"{_PREFIX}pre", ""))
        if self.kind in ("none", "no_vocab") or f"{_PREFIX}tokens" not in metadata:
            advice = "Give the model's first part." if metadata.get("split.no") else "Give a language model's GGUF."
            raise ModelError(f"{location} has no vocabulary. {advice}")
        self._arrays = {name: self._little_endian(name) for name in _ARRAY_TYPES if _PREFIX + name in metadata}
        self.scalars: Mapping[str, Any] = {
            key.removeprefix(_PREFIX): metadata[key]
            for key in sorted(metadata)
            if key.startswith(_PREFIX) and not metadata.types[key].startswith("array")
        }

    def array(self, name: str) -> bytes:
        """The elements as a little-endian file stores them, or nothing if the key is absent."""
        return self._arrays[name].data if name in self._arrays else b""

    def scores(self) -> NDArray[np.float32]:
        if "scores" not in self._arrays:
            return np.empty(0, np.float32)
        scores = np.frombuffer(self.array("scores"), self._arrays["scores"].element_type)
        return scores[: self._arrays["tokens"].length].astype(np.float32)

    def numbers(self, name: str, chosen: NDArray[np.intp]) -> StoredArray:
        """Some elements of an array of numbers."""
        array = self._arrays[name]
        return array._replace(length=len(chosen), data=np.frombuffer(array.data, array.element_type)[chosen].tobytes())

    def texts(self) -> list[bytes]:
        """Each token as llama.cpp reads it: up to the first NUL, and never empty."""
        return [text.partition(b"\0")[0] or b"[EMPTY_%d]" % token for token, text in enumerate(self.strings("tokens"))]

    def strings(self, name: str) -> list[bytes]:
        stored = self._arrays[name].decode() if name in self._arrays else []
        return [text.encode() if isinstance(text, str) else text for text in stored]

    @lazy
    def general(self) -> dict[str, Any]:
        """Some tokens' attributes depend on the model's name and architecture."""
        present = (key for key in (_ARCHITECTURE, _NAME) if self._metadata.types.get(key) == "string")
        return {key: self._metadata[key] for key in present}

    @property
    def marks_first_stretch(self) -> bool:
        """Whether BPE puts a space in front of a text, but not after its special tokens."""
        return self.kind in BPE_KINDS and self.scalars.get("metaspace.prepend_scheme") == "first"

    def header(self, *, architecture: str | None = None, changes: Mapping[str, Any] = {}) -> bytes:
        """A GGUF that holds only the vocabulary. `changes` has new values for some of its keys."""
        own = {**self.scalars, **self._arrays}
        values = {_PREFIX + name: changes.get(name, value) for name, value in own.items()} | self.general
        if architecture:
            values[_ARCHITECTURE] = architecture
        return encode_header(values, self._metadata.types | {_ARCHITECTURE: "string"})

    def digest(self) -> str:
        """A hash of all that `header` holds, with no copy of its arrays."""
        hashed = {name: array._replace(data=xxh3_128_digest(array.data)) for name, array in self._arrays.items()}
        return xxh3_128_hexdigest(self.header(changes=hashed))

    def check(self, texts: list[bytes]) -> None:
        """Refuse what would abort or hang llama.cpp, where it has no error of its own."""
        if not texts:
            raise self.error("it has no tokens")
        if len(set(texts)) < len(texts):
            [(text, _)] = Counter(texts).most_common(1)
            first = texts.index(text)
            shown = text[:40].decode(errors="replace")
            raise self.error(f"tokens {first} and {texts.index(text, first + 1)} are duplicates, both {shown!r}")
        if len(longest := max(texts, key=len)) > MAX_TOKEN_SIZE:
            raise self.error(f"token {texts.index(longest)} is past the limit of {MAX_TOKEN_SIZE:,} bytes")
        if self.kind == "bert" and _BYTE_TYPE in np.frombuffer(self.array("token_type"), np.int32):
            raise self.error("it is WordPiece, which cannot have byte tokens")
        if self.kind == "rwkv" and (b"\\n" not in texts and b"\\x0a" not in texts and b"\n" not in texts):
            raise self.error("it has no token for a newline")
        if self.kind == "t5" and not _is_sound_charsmap(self.array("precompiled_charsmap")):
            raise self.error(f"{_PREFIX}precompiled_charsmap is damaged")

    def error(self, cause: str, advice: str = "Convert the model again.") -> ModelError:
        return ModelError(f"{self._location}: the vocabulary cannot be used: {cause}. {advice}")

    def _little_endian(self, name: str) -> StoredArray:
        key = _PREFIX + name
        if self._metadata.types[key] not in _ARRAY_TYPES[name]:
            raise self.error(f"{key} is {self._metadata.types[key]}, not {_ARRAY_TYPES[name][0]}")
        array, types = self._metadata.stored[key], self._metadata.types
        if isinstance(array, StoredArray) and array.byte_order == "little":
            return array
        # The elements are the end of a header that holds nothing else.
        data = encode_header({key: array}, types)[len(encode_header({key: []}, types)) :]
        return StoredArray(element_types(types[key])[0], self._metadata.length(key), data, "little")


def _is_sound_charsmap(charsmap: bytes) -> bool:
    """Whether every path through a Unigram normalizer's trie stays inside it, and ends at a whole replacement."""
    if not charsmap:
        return True
    size = int.from_bytes(charsmap[:4], "little")
    if size + 4 >= len(charsmap):
        return False
    nodes = np.frombuffer(charsmap, np.uint32, size // 4, offset=4)
    bases = (nodes >> 10) << ((nodes & 512) >> 6)
    labels = np.arange(1, 256, dtype=np.uint32)
    seen = np.zeros(len(nodes), bool)
    last_replacement_end = charsmap.rfind(b"\0") - size - 4
    frontier = bases[:1]
    while len(frontier):
        if (frontier | 255).max() >= len(nodes):
            return False
        seen[frontier] = True
        children = frontier[:, None] ^ labels
        children = children[(nodes[children] & 0x800000FF) == labels]
        reached = children ^ bases[children]
        if (reached >= len(nodes)).any():
            return False
        if ((nodes[reached[nodes[children] & 256 > 0]] & 0x7FFFFFFF).astype(np.int64) > last_replacement_end).any():
            return False
        frontier = np.unique(reached[~seen[reached]])
    return True
