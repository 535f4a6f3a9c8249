"""The only door to llama.cpp.

It calls the library that llama-cpp-python installs, without importing that package, which takes longer than loading
most vocabularies. Nothing here is guarded: `tokenizer_keys` and `engines.hazards` say what llama.cpp may be given.
"""

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int32, c_size_t, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import ModelError

T = TypeVar("T")

# std::regex recurses once for each character of a match, at up to 600 bytes. Only touched pages cost memory, but
# clusters limit address space too, so only a long text gets the whole stack.
_SHORT_TEXT, _SHORT_STACK, _LONG_STACK = 2**14, 2**25, 2**30
_LOG_LEVEL_ERROR = 4
_LOAD_MODE_MMAP = 1


class ModelParams(ctypes.Structure):
    """`llama_model_params` in llama.h."""

    _fields_ = (
        *((name, c_void_p) for name in ("devices", "tensor_buft_overrides")),
        *((name, c_int32) for name in ("n_gpu_layers", "split_mode", "load_mode", "lazy_mode", "main_gpu")),
        *((name, c_void_p) for name in ("tensor_split", "progress_callback", "progress_callback_user_data")),
        ("kv_overrides", c_void_p),
        *((name, c_bool) for name in ("vocab_only", "check_tensors", "use_extra_bufts", "no_host", "no_alloc")),
        ("load_mtp", c_bool),
    )


class _GGUFParams(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("ctx", c_void_p))


_LogCallback = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "gguf_free": (None, c_void_p),
    "gguf_init_from_buffer": (c_void_p, c_char_p, c_size_t, _GGUFParams),
    "llama_backend_init": (None,),
    "llama_log_set": (None, _LogCallback, c_void_p),
    "llama_model_default_params": (ModelParams,),
    "llama_model_free": (None, c_void_p),
    "llama_model_get_vocab": (c_void_p, c_void_p),
    "llama_model_init_from_user": (c_void_p, c_void_p, c_void_p, c_void_p, ModelParams),
    "llama_model_load_from_file": (c_void_p, c_char_p, ModelParams),
    "llama_supports_gpu_offload": (c_bool,),
    "llama_token_to_piece": (c_int32, c_void_p, c_int32, c_void_p, c_int32, c_int32, c_bool),
    "llama_tokenize": (c_int32, c_void_p, c_char_p, c_int32, c_void_p, c_int32, c_bool, c_bool),
    "llama_vocab_get_attr": (c_int32, c_void_p, c_int32),
    "llama_vocab_is_eog": (c_bool, c_void_p, c_int32),
    "llama_vocab_n_tokens": (c_int32, c_void_p),
    **{f"llama_vocab_{role}": (c_int32, c_void_p) for role in ("bos", "eos", "sep", "eot")},
    **{f"llama_vocab_get_add_{role}": (c_bool, c_void_p) for role in ("bos", "eos")},
}
_errors: list[str] = []
_this_thread = threading.local()
_stack_size_lock = threading.Lock()  # the size is a setting of the whole process


class LoadError(ModelError):
    """llama.cpp refused a model. The message is its own."""


def library_path() -> Path:
    package = find_spec("llama_cpp")
    if package is None or package.origin is None:
        raise ModelError("llama-cpp-python is not installed. Install tokenmill again, with its dependencies.")
    return Path(package.origin).parent / "lib" / ("libllama.dylib" if sys.platform == "darwin" else "libllama.so")


@_LogCallback  # type: ignore[untyped-decorator]
def _keep_errors(level: int, line: bytes, _: None) -> None:
    if level == _LOG_LEVEL_ERROR:
        _errors.append(line.decode(errors="replace"))


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(library_path()))
    except OSError as error:
        raise ModelError(f"llama.cpp's library does not load: {error}. Install llama-cpp-python again.") from None
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    library.llama_log_set(_keep_errors, None)
    return library


def can_offload() -> bool:
    """Whether this build of llama.cpp has a GPU backend, and finds a device for it."""
    return bool(_library().llama_supports_gpu_offload())


def on_large_stack(work: Callable[[], T], *, text_size: int = 0) -> T:
    """Run `work` on a new thread, unless this is one with room enough. Signals still reach the waiting caller."""
    stack_size = _SHORT_STACK if text_size <= _SHORT_TEXT else _LONG_STACK
    if getattr(_this_thread, "stack_size", 0) >= stack_size:
        return work()
    results: list[T] = []
    failures: list[BaseException] = []

    def run() -> None:
        _this_thread.stack_size = stack_size
        try:
            results.append(work())
        except BaseException as error:
            failures.append(error)

    thread = threading.Thread(target=run, name="llama.cpp", daemon=True)
    with _stack_size_lock:
        usual_size = threading.stack_size(stack_size)
        try:
            thread.start()
        except RuntimeError:
            raise ModelError(f"No room for llama.cpp's stack of {stack_size >> 20} MiB. Raise ulimit -v.") from None
        finally:
            threading.stack_size(usual_size)
    thread.join()
    if failures:
        raise failures[0]
    return results[0]


class Llama:
    """A model as llama.cpp holds it."""

    def __init__(self, load: Callable[[], int | None]) -> None:
        self._library = _library()
        _errors.clear()
        model = on_large_stack(load)
        if not model:
            first = _errors[0] if _errors else "no reason given"
            raise LoadError(first.partition("error loading model: ")[2].strip() or first.strip())
        # Freeing takes a third as long as loading, which an exit need not wait for.
        weakref.finalize(self, self._library.llama_model_free, model).atexit = False
        self._vocab = c_void_p(self._library.llama_model_get_vocab(model))
        self.size: int = self._library.llama_vocab_n_tokens(self._vocab)

    @classmethod
    def from_header(cls, header: bytes) -> "Llama":
        """Load only a vocabulary, from a GGUF in memory."""
        library = _library()
        params = library.llama_model_default_params()
        no_devices = c_void_p()  # or a GPU build would take memory on every GPU
        params.vocab_only, params.devices = True, ctypes.addressof(no_devices)

        def load() -> int | None:
            keys = library.gguf_init_from_buffer(header, len(header), _GGUFParams(no_alloc=True))
            model: int | None = keys and library.llama_model_init_from_user(keys, None, None, params)
            library.gguf_free(keys)
            return model

        return cls(load)

    @classmethod
    def with_weights(cls, path: str, *, gpu_layers: int) -> "Llama":
        library = _library()
        library.llama_backend_init()
        params = library.llama_model_default_params()
        # Extra buffer types would repack the weights into a private copy.
        params.n_gpu_layers, params.load_mode, params.use_extra_bufts = gpu_layers, _LOAD_MODE_MMAP, False
        return cls(lambda: library.llama_model_load_from_file(os.fsencode(path), params))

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
