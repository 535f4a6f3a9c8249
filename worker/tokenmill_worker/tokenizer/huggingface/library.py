"""The `tokenizers` library. Version 1 is compiled and has no offsets; transformers still needs version 0."""

import os
import threading
from importlib.util import find_spec
from typing import Any

import orjson
from xxhash import xxh3_64_hexdigest

from tokenmill_worker.tokenizer.library_engine import refusing

# An added token of our own. Text after it is tokenized as text after any special token is.
BREAK = "\U0010fffd\U0010fffcbreak\U0010fffb"
# Version 0 takes over 100 bytes of memory for each byte.
MAX_OLD_DOCUMENT_SIZE = 16 << 20


class Library:
    """One tokenizer.json, with truncation, padding and the trimming of offsets off. Failures are RefusedError."""

    def __init__(self, json: bytes, *, exact_scores: bool = False) -> None:
        import tokenizers

        with refusing("tokenizers"):
            tokenizer = _load(json, exact_scores)
            tokenizer.add_tokens([tokenizers.AddedToken(BREAK, normalized=False)])
            self.has_offsets = not hasattr(tokenizer, "compile")
            if self.has_offsets:
                tokenizer.no_truncation()
                tokenizer.no_padding()
            else:
                tokenizer.truncation = tokenizer.padding = None
                tokenizer = tokenizer.compile()
            self.break_id: int = tokenizer.token_to_id(BREAK)
            ids = tokenizer.encode(BREAK).ids
            self.prefix: list[int] = ids[: ids.index(self.break_id)]
            self.suffix: list[int] = ids[ids.index(self.break_id) + 1 :]
            if self.has_offsets:
                tokenizer.post_processor = None
        self._tokenizer = tokenizer
        self._locks: dict[int, threading.Lock] = {}

    def added_ids(self) -> dict[str, int]:
        """The library numbers added tokens itself, whatever ids the file gives them.

        `get_vocab` will not do: version 1 also lists some added tokens in a second, byte-level spelling.
        """
        tokenizer = self._tokenizer
        added = tokenizer.get_added_tokens_decoder() if self.has_offsets else tokenizer.added_tokens
        return {token.content: number for number, token in sorted(added.items()) if token.content != BREAK}

    def decode(self, ids: list[int]) -> str:
        with refusing("tokenizers"):
            return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def encode(self, text: str, *, parse_special: bool = False) -> Any:
        """The library's `Encoding`, with nothing added."""
        with refusing("tokenizers"):
            if not self.has_offsets:
                return self._tokenizer.encode(text, add_special_tokens=False, encode_special_tokens=not parse_special)
            if len(text) > MAX_OLD_DOCUMENT_SIZE:
                raise ValueError(f"it has over {MAX_OLD_DOCUMENT_SIZE:,} characters, which needs tokenizers 1.0")
            # A lock for each process, since another thread may hold it at a fork.
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                self._tokenizer.encode_special_tokens = not parse_special
                return self._tokenizer.encode(text, add_special_tokens=False)


def unigram_scores(json: bytes, *, exact_scores: bool) -> list[float]:
    """The scores as the library has them."""
    with refusing("tokenizers"):
        return [score for _, score in orjson.loads(_load(json, exact_scores).to_str())["model"]["vocab"]]


def _load(json: bytes, exact_scores: bool) -> Any:
    """The library reads a score's last bit wrongly now and then, and that bit decides between equally good cuts.

    For a file, what the library reads is right by definition. `exact_scores` is for the JSON of a live object.
    """
    import tokenizers

    tokenizer: Any = tokenizers.Tokenizer.from_str(json.decode())
    if exact_scores and isinstance(tokenizer.model, tokenizers.models.Unigram):
        model = orjson.loads(json)["model"]
        pieces = [(text, score) for text, score in model["vocab"]]
        tokenizer.model = tokenizers.models.Unigram(pieces, model["unk_id"], model["byte_fallback"])
    return tokenizer


def installed_build() -> str:
    """A hash of the library's version and date. Importing it or its metadata to ask would slow every start."""
    spec = find_spec("tokenizers")
    if spec is None or spec.origin is None:
        return ""
    status, packages = os.stat(spec.origin), os.path.dirname(os.path.dirname(spec.origin))
    versions = sorted(name for name in os.listdir(packages) if name.startswith("tokenizers-"))
    return xxh3_64_hexdigest(f"{versions} {status.st_size} {status.st_mtime_ns}".encode())
