"""Batches: texts on their way into an engine, and the tokenized documents that flow everywhere after it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow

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
class Documents:
    """Flat ids in the vocabulary's dtype: document `i` is `ids[offsets[i]:offsets[i + 1]]`, and `offsets[0]` is 0."""

    ids: NDArray[Any]
    offsets: NDArray[np.uint64]
    # A row of (begin, end) for each token, in bytes from its document's start.
    spans: NDArray[np.uint32] | None = None
    mask: NDArray[np.uint8] | None = None
    # The reason for each document that could not be tokenized. Such a document has no ids.
    refused: dict[int, str] = field(default_factory=dict)
    # A row of (file, line) for each document. Its shard or part says which file a number means.
    sources: NDArray[np.uint64] | None = None
    # A row for each document.
    columns: "pyarrow.Table | None" = None
    # What happened on the way here, under the names in `layout.COUNTS`, such as how many were dropped.
    counts: Mapping[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> NDArray[np.int64]:
        return (self.offsets[1:] - self.offsets[:-1]).view(np.int64)

    def document(self, index: int) -> NDArray[Any]:
        return self.ids[int(self.offsets[index]) : int(self.offsets[index + 1])]

    def counted(self, **counts: int) -> "Documents":
        more = {name: self.counts.get(name, 0) + count for name, count in counts.items()}
        return replace(self, counts={**self.counts, **more})

    def slice(self, start: int, stop: int) -> "Documents":
        """A view of some consecutive documents."""
        offsets = self.offsets[start : stop + 1]
        tokens = slice(offsets[0], offsets[-1])
        return Documents(
            self.ids[tokens],
            offsets - offsets[0],
            mask=None if self.mask is None else self.mask[tokens],
            refused={index - start: reason for index, reason in self.refused.items() if start <= index < stop},
            sources=None if self.sources is None else self.sources[start:stop],
            columns=None if self.columns is None else self.columns.slice(start, stop - start),
        )

    def without(self, documents: Sequence[int]) -> "Documents":
        if not documents:
            return self
        stays = np.ones(len(self), np.bool_)
        stays[documents] = False
        return replace(
            self._with_tokens(np.repeat(stays, self.lengths), self.lengths[stays]),
            refused={},
            sources=None if self.sources is None else self.sources[stays],
            columns=None if self.columns is None else self.columns.filter(stays),
        )

    def truncate(self, limit: int, ending: int) -> "Documents":
        """Cut longer documents to `limit` tokens, but spare the last `ending` of each."""
        lengths = self.lengths
        overlong = lengths > limit
        if not overlong.any():
            return self
        stays = np.ones(len(self.ids), np.bool_)
        for start, stop in zip(self.offsets[:-1][overlong].tolist(), self.offsets[1:][overlong].tolist(), strict=True):
            stays[start + limit - ending : stop - ending] = False
        return self._with_tokens(stays, np.minimum(lengths, limit)).counted(truncated=int(overlong.sum()))

    def _with_tokens(self, stays: NDArray[np.bool_], lengths: NDArray[np.int64]) -> "Documents":
        mask = None if self.mask is None else self.mask[stays]
        return replace(self, ids=self.ids[stays], offsets=offsets_of(lengths), spans=None, mask=mask)


def offsets_of(lengths: NDArray[Any]) -> NDArray[np.uint64]:
    offsets = np.zeros(len(lengths) + 1, np.uint64)
    np.cumsum(lengths, dtype=np.uint64, out=offsets[1:])
    return offsets
