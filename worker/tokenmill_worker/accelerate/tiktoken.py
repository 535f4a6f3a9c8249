"""A `tiktoken.Encoding` on our core."""

import re
from collections.abc import Callable, Collection
from collections.abc import Set as AbstractSet
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from tiktoken import Encoding

from tokenmill_worker.accelerate.views import View, view_of
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.batches import thread_count

Allowed = Literal["all"] | AbstractSet[str]
Disallowed = Literal["all"] | Collection[str]
_NONE: AbstractSet[str] = frozenset()


class FastEncoding(Encoding, View):
    __slots__ = ("_encode", "_find_special", "_original", "_tokenizer")
    _original: Encoding
    _tokenizer: ModelTokenizer
    _encode: Callable[[object, bool, bool, bool], list[int] | None]
    # Finds what a special token starts with, such as "<|".
    _find_special: Callable[[str], object]

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return accelerate, (self._original,)

    def __getstate__(self) -> object:
        """It is the encoding's name, if tiktoken made the original."""
        return self._original.__getstate__()

    def encode_ordinary(self, text: str) -> list[int]:
        ids = self._encode(text, False, False, False)
        return super().encode_ordinary(text) if ids is None else ids

    def encode(
        self, text: str, *, allowed_special: Allowed = _NONE, disallowed_special: Disallowed = "all"
    ) -> list[int]:
        ids = self._by_core(text, allowed_special, disallowed_special)
        if ids is None:
            return super().encode(text, allowed_special=allowed_special, disallowed_special=disallowed_special)
        return ids

    def encode_to_numpy(
        self, text: str, *, allowed_special: Allowed = _NONE, disallowed_special: Disallowed = "all"
    ) -> NDArray[np.uint32]:
        ids = self._by_core(text, allowed_special, disallowed_special)
        if ids is None:
            return super().encode_to_numpy(text, allowed_special=allowed_special, disallowed_special=disallowed_special)
        return np.array(ids, np.uint32)

    def encode_ordinary_batch(self, text: list[str], *, num_threads: int = 8) -> list[list[int]]:
        return self.encode_batch(text, num_threads=num_threads, disallowed_special=())

    def encode_batch(
        self,
        text: list[str],
        *,
        num_threads: int = 8,
        allowed_special: Allowed = _NONE,
        disallowed_special: Disallowed = "all",
    ) -> list[list[int]]:
        texts = list(text)
        if num_threads > 0 and all(self._suits_core(each, allowed_special, disallowed_special) for each in texts):
            threads = min(num_threads, thread_count(None))
            rows = self._tokenizer.quick_lists(texts, parse_special=allowed_special == "all", threads=threads)
            if rows is not None:
                return rows
        return super().encode_batch(
            texts, num_threads=num_threads, allowed_special=allowed_special, disallowed_special=disallowed_special
        )

    def _by_core(self, text: str, allowed: Allowed, disallowed: Disallowed) -> list[int] | None:
        suits = self._suits_core(text, allowed, disallowed)
        return self._encode(text, False, allowed == "all", False) if suits else None

    def _suits_core(self, text: str, allowed: Allowed, disallowed: Disallowed) -> bool:
        """The core takes all special tokens or none, and refuses no text."""
        if type(text) is not str or (disallowed and disallowed != "all"):
            return False
        return allowed == "all" or not (allowed or disallowed) or not self._find_special(text)


def accelerate(original: Encoding) -> Encoding:
    view = view_of(original, FastEncoding)
    view._original = original
    view._tokenizer = ModelTokenizer(original)
    view._encode = view._tokenizer.shortcut()
    starts = {re.escape(text[:2]) for text in original.special_tokens_set}
    view._find_special = re.compile("|".join(starts) or "(?!)").search
    return view
