"""llama.cpp through its own Python package, with none of tokenmill's code between: the oracle for ids."""

import ctypes
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import llama_cpp

from tokenmill_worker.tokenizer import ModelTokenizer
from tools.llama_source import vocabulary

VOCABULARIES = (
    *("aquila", "baichuan", "bert-bge", "command-r", "deepseek-coder", "deepseek-llm", "falcon", "gemma-4", "gpt-2"),
    *("gpt-neox", "llama-bpe", "llama-spm", "mpt", "nomic-bert-moe", "phi-3", "qwen2", "qwen35", "refact", "starcoder"),
)

_silence = llama_cpp.llama_log_callback(lambda *_: None)


class Reference:
    def __init__(self, path: Path | str) -> None:
        params = llama_cpp.llama_model_default_params()
        params.vocab_only = True
        # The library has one log callback, and tokenmill's must be there again afterwards.
        callback, data = ctypes.c_void_p(), ctypes.c_void_p()
        library = ctypes.CDLL(llama_cpp.llama_cpp._lib._name)
        library.llama_log_get(ctypes.byref(callback), ctypes.byref(data))
        library.llama_log_set(_silence, None)
        self._model = llama_cpp.llama_model_load_from_file(os.fsencode(path), params)
        library.llama_log_set(callback, data)
        assert self._model, f"llama.cpp cannot load {path}"
        self.vocab = llama_cpp.llama_model_get_vocab(self._model)

    def __del__(self) -> None:
        llama_cpp.llama_model_free(self._model)

    def ids(self, text: str | bytes, *, add_special: bool = False, parse_special: bool = False) -> list[int]:
        return self.many([text], add_special=add_special, parse_special=parse_special)[0]

    def many(
        self, texts: Sequence[str | bytes], *, add_special: bool = False, parse_special: bool = False
    ) -> list[list[int]]:
        def tokenize(text: str | bytes) -> list[int]:
            data = text.encode() if isinstance(text, str) else text
            count = -len(data) - 8
            while count < 0:
                ids = (ctypes.c_int32 * -count)()
                count = llama_cpp.llama_tokenize(self.vocab, data, len(data), ids, len(ids), add_special, parse_special)
            return ids[:count]

        with ThreadPoolExecutor(1) as pool:
            usual_size = threading.stack_size(2**30)
            result = pool.submit(lambda: [tokenize(text) for text in texts])
            threading.stack_size(usual_size)
            return result.result()


@lru_cache(maxsize=2)
def reference(name: str) -> Reference:
    return Reference(vocabulary(name))


@lru_cache(maxsize=2)
def shipped_model(name: str) -> ModelTokenizer:
    return ModelTokenizer(str(vocabulary(name)))
