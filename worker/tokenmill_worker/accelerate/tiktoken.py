"""A `tiktoken.Encoding` on our core."""

from collections.abc import Callable, Collection
from collections.abc import Set as AbstractSet
from os.path import commonprefix
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from tiktoken import Encoding

from tokenmill_worker.accelerate.views import View, view_of
from tokenmill_worker.tokenizer import ModelTokenizer

Allowed = Literal["all"] | AbstractSet[str]
Disallowed = Literal["all"] | Collection[str]
_NONE: AbstractSet[str] = frozenset()


class FastEncoding(Encoding, View):
    __slots__ = ("_encode", "_original", "_special_start")
    _encode: Callable[[object, bool, bool, bool], list[int] | None]
    _original: Encoding
    # What all special tokens start with, such as "<|".
    _special_start: str

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return accelerate, (self._original,)

    def encode_ordinary(self, text: str) -> list[int]:
        ids = self._encode(text, False, False, False)
        return super().encode_ordinary(text) if ids is None else ids

    def encode(
        self, text: str, *, allowed_special: Allowed = _NONE, disallowed_special: Disallowed = "all"
    ) -> list[int]:
        ids = None
        if type(text) is str and (disallowed_special == "all" or not disallowed_special):
            if allowed_special == "all":
                ids = self._encode(text, False, True, False)
            elif self._special_start not in text or not (allowed_special or disallowed_special):
                ids = self._encode(text, False, False, False)
        if ids is None:
            return super().encode(text, allowed_special=allowed_special, disallowed_special=disallowed_special)
        return ids

    def encode_to_numpy(self, text: str, **options: Any) -> NDArray[np.uint32]:
        return np.array(self.encode(text, **options), np.uint32)

    # tiktoken's threads cost more for each text than the core takes for it.

    def encode_ordinary_batch(self, text: list[str], *, num_threads: int = 8) -> list[list[int]]:
        return list(map(self.encode_ordinary, text))

    def encode_batch(self, text: list[str], *, num_threads: int = 8, **options: Any) -> list[list[int]]:
        return [self.encode(each, **options) for each in text]


def accelerate(original: Encoding) -> Encoding:
    view = view_of(original, FastEncoding)
    view._encode = ModelTokenizer(original).shortcut()
    view._original = original
    view._special_start = commonprefix(list(original.special_tokens_set))
    return view
