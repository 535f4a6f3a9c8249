"""The functions of the library that llama-cpp-python installs.

That package is not imported, because importing it takes longer than loading most vocabularies.
"""

import ctypes
import os
import sys
from ctypes import c_bool, c_char_p, c_int32, c_size_t, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tokenmill.errors import ModelError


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


class GGUFParams(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("ctx", c_void_p))


_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "ggml_backend_dev_by_type": (c_void_p, c_int32),
    "ggml_backend_dev_memory": (None, c_void_p, c_void_p, c_void_p),
    "ggml_backend_load_all_from_path": (None, c_char_p),
    "ggml_backend_reg_count": (c_size_t,),
    "ggml_set_abort_callback": (c_void_p, c_void_p),
    "gguf_free": (None, c_void_p),
    "gguf_init_from_buffer": (c_void_p, c_char_p, c_size_t, GGUFParams),
    "llama_backend_init": (None,),
    "llama_log_get": (None, c_void_p, c_void_p),
    "llama_log_set": (None, c_void_p, c_void_p),
    "llama_model_default_params": (ModelParams,),
    "llama_model_free": (None, c_void_p),
    "llama_model_get_vocab": (c_void_p, c_void_p),
    "llama_model_init_from_user": (c_void_p, c_void_p, c_void_p, c_void_p, ModelParams),
    "llama_supports_gpu_offload": (c_bool,),
    "llama_token_to_piece": (c_int32, c_void_p, c_int32, c_void_p, c_int32, c_int32, c_bool),
    "llama_tokenize": (c_int32, c_void_p, c_char_p, c_int32, c_void_p, c_int32, c_bool, c_bool),
    "llama_vocab_get_attr": (c_int32, c_void_p, c_int32),
    "llama_vocab_is_eog": (c_bool, c_void_p, c_int32),
    "llama_vocab_n_tokens": (c_int32, c_void_p),
    **{f"llama_vocab_{role}": (c_int32, c_void_p) for role in ("bos", "eos", "sep", "eot")},
    **{f"llama_vocab_get_add_{role}": (c_bool, c_void_p) for role in ("bos", "eos")},
}


def library_path() -> Path:
    """In `LLAMA_CPP_LIB_PATH`, in llama-cpp-python's own folder, or as conda has it, in the environment's."""
    package = find_spec("llama_cpp")
    if package is None or package.origin is None:
        raise ModelError("llama-cpp-python is not installed. Install tokenmill again, with its dependencies.")
    name = "libllama.dylib" if sys.platform == "darwin" else "libllama.so"
    if chosen := os.environ.get("LLAMA_CPP_LIB_PATH"):
        return Path(chosen, name)
    own, conda = Path(package.origin).parent / "lib" / name, Path(sys.prefix, "lib", name)
    return conda if conda.exists() and not own.exists() else own


@cache
def load_library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(library_path()))
    except OSError as error:
        raise ModelError(f"llama.cpp's library does not load: {error}. Install llama-cpp-python again.") from None
    for name, (result, *arguments) in _SIGNATURES.items():
        if (function := getattr(library, name, None)) is None:
            raise ModelError(
                f"{library_path()} has no {name}, so it is another release of llama.cpp than tokenmill needs. "
                "Install the llama-cpp-python that tokenmill pins, and unset LLAMA_CPP_LIB_PATH."
            )
        function.restype, function.argtypes = result, arguments
    return library
