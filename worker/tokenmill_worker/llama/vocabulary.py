"""A model as llama.cpp holds it, for its vocabulary."""

import ctypes
import weakref
from collections.abc import Callable
from ctypes import c_void_p
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import ModelError
from tokenmill_worker.llama.calls import first_error, on_large_stack
from tokenmill_worker.llama.library import GGUFParams, load_library


class LoadError(ModelError):
    """llama.cpp refused a model. The message is its own."""


class Llama:
    def __init__(self, load: Callable[[], int | None]) -> None:
        self._library = load_library()
        model, cause = on_large_stack(lambda: (load(), first_error()))
        if not model:
            raise LoadError(cause)
        # Freeing takes a third as long as loading, which an exit need not wait for.
        weakref.finalize(self, self._library.llama_model_free, model).atexit = False
        self._vocab = c_void_p(self._library.llama_model_get_vocab(model))
        self.size: int = self._library.llama_vocab_n_tokens(self._vocab)

    @classmethod
    def from_header(cls, header: bytes) -> Self:
        """Load only a vocabulary, from a GGUF in memory."""
        library = load_library()
        params = library.llama_model_default_params()
        no_devices = c_void_p()  # or a GPU build would take memory on every GPU
        params.vocab_only, params.devices = True, ctypes.addressof(no_devices)

        def load() -> int | None:
            keys = library.gguf_init_from_buffer(header, len(header), GGUFParams(no_alloc=True))
            model: int | None = keys and library.llama_model_init_from_user(keys, None, None, params)
            library.gguf_free(keys)
            return model

        return cls(load)

    def tokenize(self, text: bytes, *, add_special: bool = False, parse_special: bool = False) -> NDArray[np.int32]:
        def fill(room: int) -> NDArray[np.int32]:
            ids = np.empty(room, np.int32)
            arguments = (text, len(text), ids.ctypes.data, room, add_special, parse_special)
            count = self._library.llama_tokenize(self._vocab, *arguments)
            return ids[:count] if count >= 0 else fill(-count)

        return on_large_stack(lambda: fill(len(text) + 8), text_size=len(text))

    def token(self, role: Literal["bos", "eos", "sep", "eot"]) -> int | None:
        token: int = getattr(self._library, f"llama_vocab_{role}")(self._vocab)
        return token if token >= 0 else None

    def adds(self, role: Literal["bos", "eos"]) -> bool:
        return bool(getattr(self._library, f"llama_vocab_get_add_{role}")(self._vocab))

    def attributes(self) -> NDArray[np.uint32]:
        get, vocab = self._library.llama_vocab_get_attr, self._vocab
        return np.array([get(vocab, token) for token in range(self.size)], np.uint32)

    def is_end_of_generation(self, token: int) -> bool:
        return bool(self._library.llama_vocab_is_eog(self._vocab, token))

    def pieces(self) -> list[bytes]:
        """What each token decodes to, with control tokens spelled out."""
        fill, vocab, buffer = self._library.llama_token_to_piece, self._vocab, (ctypes.c_char * 256)()
        pieces = []
        for token in range(self.size):
            while (size := fill(vocab, token, buffer, len(buffer), 0, True)) < 0:
                buffer = (ctypes.c_char * -size)()
            pieces.append(buffer.raw[:size])
        return pieces
