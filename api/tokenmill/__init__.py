"""Token arrays and GGUF metadata, as jobs on a queue, with llama.cpp's ids."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokenmill.async_client import AsyncClient
    from tokenmill.client import Client
    from tokenmill.dataset import open_dataset
    from tokenmill.documents import Chat, Trusted
    from tokenmill.errors import TokenmillError
    from tokenmill.gguf import read_metadata
    from tokenmill.tokenizer import Tokenizer, accelerate

__version__ = "0.3.0"
__all__ = [
    "AsyncClient",
    "Chat",
    "Client",
    "Tokenizer",
    "TokenmillError",
    "Trusted",
    "accelerate",
    "open_dataset",
    "read_metadata",
]

# Imported on first use, so that `tokenmill --help` does not wait for NumPy or Redis.
_HOMES = {
    "AsyncClient": "async_client",
    "Chat": "documents",
    "Client": "client",
    "Tokenizer": "tokenizer",
    "TokenmillError": "errors",
    "Trusted": "documents",
    "accelerate": "tokenizer",
    "open_dataset": "dataset",
    "read_metadata": "gguf",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tokenmill' has no attribute {name!r}")
    return getattr(import_module(f"tokenmill.{_HOMES[name]}"), name)
