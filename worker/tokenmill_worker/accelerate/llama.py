"""A `llama_cpp.Llama` on our core."""

from collections.abc import Callable
from typing import Any

from llama_cpp import Llama
from llama_cpp.llama_tokenizer import LlamaTokenizer

from tokenmill_worker.accelerate.views import View, view_of
from tokenmill_worker.tokenizer import ModelTokenizer


class FastLlama(Llama, View):
    __slots__ = ("_encode", "_original")
    _encode: Callable[[object, bool, bool, bool], list[int] | None]
    _original: Llama

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return accelerate, (self._original,)

    def __del__(self) -> None:
        """The original frees the model, once nothing uses either."""

    def tokenize(self, text: bytes, add_bos: bool = True, special: bool = False) -> list[int]:
        ids = None
        # A `Llama` can be given a tokenizer other than its file's.
        if type(text) is bytes and type(self.tokenizer_) is LlamaTokenizer:
            # The core declines the surrogates that stand for bytes which are not UTF-8.
            ids = self._encode(text.decode(errors="surrogateescape"), add_bos, special, False)
        return super().tokenize(text, add_bos, special) if ids is None else ids


def accelerate(original: Llama) -> Llama:
    view = view_of(original, FastLlama)
    view._encode = ModelTokenizer(original).shortcut()
    view._original = original
    return view
