"""The only door to llama.cpp. Nothing here is guarded: `tokenizer.keys` and `tokenizer.gguf.hazards` do that."""

from tokenmill_worker.llama.calls import can_offload, on_large_stack
from tokenmill_worker.llama.library import library_path
from tokenmill_worker.llama.vocabulary import Llama, LoadError

__all__ = ["Llama", "LoadError", "can_offload", "library_path", "on_large_stack"]
