"""Engines turn a `TextBatch` into a `Documents`. llama.cpp defines the ids, and the native core is held to them."""

from tokenmill_worker.tokenizer.engines.audit import Audited, MismatchError
from tokenmill_worker.tokenizer.engines.base import Engine
from tokenmill_worker.tokenizer.engines.documents import pack

__all__ = ["Audited", "Engine", "MismatchError", "pack"]
