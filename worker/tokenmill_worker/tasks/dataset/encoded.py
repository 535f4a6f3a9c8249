"""A batch of tokenized documents on its way to a part, with where each came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.readers import Reject

if TYPE_CHECKING:
    import pyarrow


@dataclass(frozen=True, slots=True, kw_only=True)
class Encoded:
    ids: NDArray[Any]
    offsets: NDArray[np.uint64]
    mask: NDArray[np.uint8] | None = None
    slices: NDArray[Any]
    lines: NDArray[np.uint64]
    kept: "pyarrow.Table | None" = None
    rejects: Sequence[Reject] = ()
    text_bytes: int
    replaced: int = 0
    dropped: int = 0
    truncated: int = 0
    lost_reasoning: int = 0
    audited: int = 0
    audit_skipped: int = 0

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets).astype(np.int64)

    def counts(self) -> dict[str, int]:
        """What this batch adds to each of `layout.COUNTS`."""
        return {
            "documents": len(self),
            "tokens": len(self.ids),
            "learned": 0 if self.mask is None else int(np.count_nonzero(self.mask)),
            "text_bytes": self.text_bytes,
            "rejected": len(self.rejects),
            "replaced": self.replaced,
            "dropped": self.dropped,
            "truncated": self.truncated,
            "lost_reasoning": self.lost_reasoning,
            "audited": self.audited,
            "audit_skipped": self.audit_skipped,
        }

    def without(self, documents: Sequence[int]) -> "Encoded":
        if not documents:
            return self
        stays = np.ones(len(self), np.bool_)
        stays[documents] = False
        return replace(
            self._with_tokens(np.repeat(stays, self.lengths), self.lengths[stays]),
            slices=self.slices[stays],
            lines=self.lines[stays],
            kept=None if self.kept is None else self.kept.filter(stays),
        )

    def truncate(self, limit: int, ending: int) -> "Encoded":
        """Cut longer documents to `limit` tokens, but spare the last `ending` of each."""
        lengths = self.lengths
        overlong = lengths > limit
        if not overlong.any():
            return self
        stays = np.ones(len(self.ids), np.bool_)
        for start, stop in zip(self.offsets[:-1][overlong].tolist(), self.offsets[1:][overlong].tolist(), strict=True):
            stays[start + limit - ending : stop - ending] = False
        return replace(self._with_tokens(stays, np.minimum(lengths, limit)), truncated=int(overlong.sum()))

    def _with_tokens(self, stays: NDArray[np.bool_], lengths: NDArray[np.int64]) -> "Encoded":
        offsets = np.concatenate(([0], lengths.cumsum())).astype(np.uint64)
        return replace(self, ids=self.ids[stays], offsets=offsets, mask=None if self.mask is None else self.mask[stays])
