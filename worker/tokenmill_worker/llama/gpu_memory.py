"""How much of a card's memory, and of its host's, the contexts may take."""

from collections.abc import Iterable
from typing import NamedTuple

from tokenmill_worker.llama.weights_file import LOGITS_SIZE

# A full batch of logits for a vocabulary of up to 207,000 tokens.
_MOST_LOGITS_SIZE = 1_700_000_000


class Need(NamedTuple):
    """The bytes that one context takes."""

    working: int
    # One call's. They lie once where they are worked out, and once where they are read.
    logits: int


class GPUMemory(NamedTuple):
    """The bytes that were free once the weights were loaded. With none, every answer is that for a processor."""

    card: int = 0
    host: int = 0

    @property
    def logits_size(self) -> int:
        """The most bytes of logits that one call may give."""
        return max(min(self.card // 8, self.host // 8, _MOST_LOGITS_SIZE), LOGITS_SIZE)

    def has_room(self, contexts: Iterable[Need]) -> bool:
        """Whether they leave half free, for a small job that cuts in, and for what the estimates miss."""
        working, logits = map(sum, zip(*contexts, strict=True))
        return 2 * (working + logits) <= self.card and 2 * logits <= self.host
