from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.documents import Buffer

NOT_NORMAL: str  # the reason for refusing a document that may not be in the screen's normal form

_Encoded = tuple[NDArray[Any], NDArray[np.uint64], NDArray[np.uint32] | None, dict[int, str]]

class Unsupported(Exception):
    """The vocabulary has a kind or setting that the core lacks."""

def instruction_sets() -> list[str]:
    """What this processor can run, best first. "scalar" is always last."""

def is_utf8(data: Buffer) -> bool: ...
def screen(data: Buffer, offsets: NDArray[np.uint64], marks: Buffer) -> list[tuple[int, int]]:
    """Each document that has a marked character, with the union of the marks. See screen.h."""

class Tokenizer:
    """One vocabulary's tables and word cache. One thread uses it at a time, and others wait."""

    users: int  # the threads that are inside a call

    def __init__(
        self,
        *,
        model: str,
        pre: str,
        tokens: Buffer,
        merges: Buffer,
        scores: NDArray[np.float32],
        attributes: NDArray[np.uint32],
        charsmap: Buffer,
        unknown: int,
        settings: dict[str, str],
        prefix: list[int],
        suffix: list[int],
        exact_scores: NDArray[np.float64],
        classes: bytes = ...,
        marks: bytes = ...,
        orders: bytes = ...,
        always: list[str] = ...,
        with_controls: list[str] = ...,
        instructions: str = "",
        general_splitter: bool = False,
    ) -> None:
        """Copy what is needed from the arguments.

        `model` and `pre` are the GGUF's `tokenizer.ggml.*` values. `tokens` and `merges` are strings as a
        little-endian GGUF stores them, each after its 64-bit length. `scores` may be empty. `attributes` and
        `unknown` (-1 for none) are as llama.cpp resolves them. `settings` has the other scalar
        `tokenizer.ggml.*` keys without that prefix, with booleans as "true" and "false".
        `prefix` and `suffix` are what `encode_text` adds.
        `exact_scores` to `with_controls` are for another library than llama.cpp: see vocabulary.h and screen.h.
        With `marks`, documents are screened, and of special tokens that overlap the leftmost wins.
        `instructions` and `general_splitter` choose the slow twins of the tuned loops, for tests.
        """

    def sibling(self) -> Tokenizer:
        """One for another thread, with the same tables and a cache of its own. This one may be in use meanwhile."""

    def encode(
        self,
        data: Buffer,
        offsets: NDArray[np.uint64],
        *,
        prefix: list[int],
        suffix: list[int],
        parse_special: bool,
        trusted: NDArray[np.uint64] | None = None,
        literals: NDArray[np.uint64] | None = None,
        spans: bool = False,
        is_normal: bool = False,
    ) -> _Encoded:
        """Take the fields of a `TextBatch`; return ids, offsets, spans and the refused documents.

        `prefix` and `suffix` go around each document. Ids are uint16 if the vocabulary has at most 65,536 entries.
        With `is_normal`, the screen takes the caller's word for the normal form.
        """

    def encode_texts(self, texts: list[Any], add_special: bool, parse_special: bool, /) -> _Encoded | None:
        """The same for a list. None unless every item is a `str` without surrogates."""

    def to_lists(self, ids: NDArray[Any], offsets: NDArray[np.uint64], /) -> list[list[int]]:
        """A list for each document. Equal ids are one `int`, which spares making one for each token."""

    def encode_text(self, text: object, add_special: bool, parse_special: bool, count: bool, /) -> Any:
        """One `str`'s ids as a list, or their count. None if it takes `encode` to say why not, or to wait its turn."""

def join_texts(texts: list[Any]) -> tuple[NDArray[np.uint8], NDArray[np.uint64]] | None:
    """The data and offsets of a `TextBatch`. None unless every item is a `str` without surrogates."""

class Decoder:
    """The `to_` methods give None unless `ids` is a list, tuple or flat array of the vocabulary's ids."""

    def __init__(self, pieces: Buffer, offsets: NDArray[np.uint32], adds_space: bool, stretch_ends: list[int]) -> None:
        """With `adds_space`, a space is taken off the first text, and off the text after each of `stretch_ends`."""

    def to_bytes(self, ids: object, /) -> bytes | None: ...
    def to_text(self, ids: object, /) -> str | None: ...
    def to_bytes_each(self, documents: list[Any], /) -> list[bytes | None]:
        """`to_bytes` of each, while other threads run."""

    def piece(self, token: object, /) -> bytes | None:
        """One id's bytes, with any space in front."""

    def join_ranges(
        self, ids: NDArray[np.uint32], ranges: NDArray[np.uint64]
    ) -> tuple[NDArray[np.uint8], NDArray[np.uint64]]:
        """The bytes of each row of (start, stop) in `ids`, end to end, and their offsets."""

class JsonLines:
    """Takes one string field out of each line of JSONL."""

    def __init__(self, path: list[str], instructions: str = "") -> None: ...
    def parse(
        self, data: Buffer, length: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.uint64], NDArray[np.uint64], NDArray[np.uint64], int]:
        """Parse the whole lines in `data[:length]`. At least 128 more bytes of `data` spare a copy.

        Returns the texts, their offsets, each text's line (from 0), the doubtful lines and the count of lines.
        Blank lines give no text. Nor does a doubtful one: any line that is not strict JSON with a string at
        `path`. Each is a row of (line, begin, end), for the caller to read leniently or to reject.
        """
