"""Sequences that a dataset reads as they are asked for: windows of tokens, and the documents that a step removed."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.dataset.examples import EXAMPLES, Removed, choose_examples, step_examples, take_turns
from tokenmill.dataset.parts import Parts, Stored
from tokenmill.dataset.sequences import Lazy, locate

if TYPE_CHECKING:
    import pyarrow


class Windows(Lazy[NDArray[np.int64]]):
    """Its arrays are `int64`, which is what PyTorch's embeddings and losses take."""

    NOUN = "window"

    def __init__(self, parts: Parts, length: int) -> None:
        self._parts, self._length = parts, length
        self._open_part = parts.keeping_open()

    def __reduce__(self) -> tuple[Any, ...]:
        return Windows, (self._parts, self._length)

    def __len__(self) -> int:
        return self._parts.token_count // self._length

    def _item(self, index: int) -> NDArray[np.int64]:
        window, filled = np.empty(self._length, np.int64), 0
        while filled < self._length:
            number, start = locate(self._parts.token_ends, index * self._length + filled)
            part = self._open_part(number)
            ids = part.token_range(start, min(start + self._length - filled, part.token_count))
            window[filled : filled + len(ids)] = ids
            filled += len(ids)
        return window


class Removals(Lazy[Removed]):
    NOUN = "removed document"

    def __init__(self, datasets: Sequence[Stored]) -> None:
        listed = [(stored, row) for stored in datasets for row in stored.removal_rows()]
        self._removing = [stored for stored in datasets if stored.steps[-1].get("removed")]
        self._parts = [stored.part(shard=row["shard"], number=row["number"]) for stored, row in listed]
        self._ends = np.cumsum([row["removed"] for _, row in listed], dtype=np.int64)
        self._table = lru_cache(1)(self._read)

    def __len__(self) -> int:
        return int(self._ends[-1]) if len(self._ends) else 0

    def examples(self, count: int) -> list[Removed]:
        """At most this many that have their texts, from all over the dataset. The reasons take turns."""
        found = [step_examples(stored, stored.steps[-1]) for stored in self._removing]
        groups = [rows for by_reason in found for rows in (by_reason or {}).values()]
        if count > EXAMPLES * len(groups):
            reasons = (reason for stored in self._removing for reason in stored.steps[-1]["removed"])
            groups = list(choose_examples(dict.fromkeys(reasons, self._parts), count).values())
        return take_turns(groups, count)

    def _item(self, index: int) -> Removed:
        part, row = locate(self._ends, index)
        return Removed.of_row(self._table(part).slice(row, 1).to_pylist()[0])

    def _read(self, part: int) -> "pyarrow.Table":
        import pyarrow

        return pyarrow.Table.from_batches(self._parts[part].removed_batches())
