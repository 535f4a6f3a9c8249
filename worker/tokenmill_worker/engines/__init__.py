"""Engines turn a `TextBatch` into a `TokenBatch`. llama.cpp defines the ids, and the native core is held to them."""

from tokenmill_worker.engines.audit import Audited, MismatchError
from tokenmill_worker.engines.base import Engine
from tokenmill_worker.engines.documents import pack

__all__ = ["Audited", "Engine", "MismatchError", "pack"]
