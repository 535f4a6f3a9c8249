"""The flat buffers that carry documents into an engine, and ids out of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

Buffer = bytes | bytearray | memoryview | NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class TextBatch:
    """Documents in one buffer: document `i` is `data[offsets[i]:offsets[i + 1]]`.

    `offsets[0]` need not be 0, and `data` may go on past the last offset.
    """

    data: Buffer
    offsets: NDArray[np.uint64]
    # Sorted rows of (begin, end) in `data`. Control tokens that lie wholly inside one are recognised.
    trusted: NDArray[np.uint64] | None = None
    # Sorted rows of (document, position in `data`, id): ids that pass through.
    literals: NDArray[np.uint64] | None = None

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "TextBatch":
        ends = accumulate(map(len, texts), initial=0)
        return cls(b"".join(texts), np.fromiter(ends, np.uint64, len(texts) + 1))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def text(self, index: int) -> bytes:
        return bytes(self.data[int(self.offsets[index]) : int(self.offsets[index + 1])])


@dataclass(frozen=True, slots=True)
class TokenBatch:
    """Flat ids in the vocabulary's dtype: document `i` is `ids[offsets[i]:offsets[i + 1]]`."""

    ids: NDArray[Any]
    offsets: NDArray[np.uint64]
    # A row of (begin, end) for each token, in bytes from its document's start.
    spans: NDArray[np.uint32] | None = None
    mask: NDArray[np.uint8] | None = None
    # The reason for each document that could not be tokenized. Such a document has no ids.
    refused: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def document(self, index: int) -> NDArray[Any]:
        return self.ids[int(self.offsets[index]) : int(self.offsets[index + 1])]
