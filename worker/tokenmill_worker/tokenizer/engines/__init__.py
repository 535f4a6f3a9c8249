"""Engines turn a `TextBatch` into `Documents`. The model's library defines the ids, and the core is held to them."""

from tokenmill_worker.tokenizer.engines.audit import Audited, MismatchError
from tokenmill_worker.tokenizer.engines.base import Engine
from tokenmill_worker.tokenizer.engines.segments import pack

__all__ = ["Audited", "Engine", "MismatchError", "pack"]
