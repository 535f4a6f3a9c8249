"""What every engine offers."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tokenmill_worker.documents import Documents, TextBatch


class Engine(Protocol):
    @property
    def name(self) -> str:
        """As `--engine` spells it."""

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


def no_shortcut(text: object, add_special: bool, parse_special: bool, count: bool) -> Any:
    """Stands in for `encode_text`, which an engine may have too: one `str`'s ids or count, or None to decline."""
    return None


class Reference(Engine, Protocol):
    """The engine over a model's own library."""

    def load(self) -> object:
        """Do now what the first `encode` would be slow for."""

    def trimmed_for(self, document: TextBatch) -> Engine | None:
        """An engine that is ready sooner than this one, and is likely to agree with it on this one document."""

    def run(self, work: Callable[[], None]) -> None:
        """Run `work`, which calls `encode` many times, wherever those calls are cheapest."""


class RefusedError(Exception):
    """One document cannot be tokenized. The message becomes its reason in `Documents.refused`."""
