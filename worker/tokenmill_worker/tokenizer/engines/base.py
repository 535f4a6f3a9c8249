"""What every engine offers."""

from collections.abc import Sequence
from typing import Protocol

from tokenmill_worker.documents import Documents, TextBatch


class Engine(Protocol):
    @property
    def name(self) -> str:
        """Either "native" or "llama.cpp"."""

    def encode(
        self,
        batch: TextBatch,
        *,
        add_special: bool,
        parse_special: bool,
        spans: bool = False,
        append: Sequence[int] = (),
    ) -> Documents:
        """`append` ends every document. One that cannot be tokenized gets no ids, and a reason in `refused`."""


class RefusedError(Exception):
    """One document cannot be tokenized. The message becomes its reason in `Documents.refused`."""
