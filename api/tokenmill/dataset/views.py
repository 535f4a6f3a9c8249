"""Sequences that a dataset reads as they are asked for: windows of tokens, and the documents that a step removed."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.dataset.parts import Parts, Source, Stored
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


class Removed(NamedTuple):
    """A document that a step left out."""

    source: Source
    reason: str
    # The document or test item that it went for.
    match: Source | None
    similarity: float | None
    tokens: int
    # The starts of both, for the first few documents of each part.
    text: str | None
    match_text: str | None


class Removals(Lazy[Removed]):
    NOUN = "removed document"

    def __init__(self, datasets: Sequence[Stored]) -> None:
        listed = [(stored, row) for stored in datasets for row in stored.removal_rows()]
        self._parts = [stored.part(shard=row["shard"], number=row["number"]) for stored, row in listed]
        self._ends = np.cumsum([row["removed"] for _, row in listed], dtype=np.int64)
        self._table = lru_cache(1)(self._read)

    def __len__(self) -> int:
        return int(self._ends[-1]) if len(self._ends) else 0

    def examples(self, count: int) -> list[Removed]:
        """At most this many that have their texts, from all over the dataset."""
        chosen = range(0, len(self._parts), -(-len(self._parts) // count) or 1)
        tables = [(table := self._table(part)).filter(table["text"].is_valid()).to_pylist() for part in chosen]
        rows = sorted((turn, part) for part, table in enumerate(tables) for turn in range(len(table)))[:count]
        return [_removed(tables[part][turn]) for turn, part in sorted(rows, key=lambda row: row[::-1])]

    def _item(self, index: int) -> Removed:
        part, row = locate(self._ends, index)
        return _removed(self._table(part).slice(row, 1).to_pylist()[0])

    def _read(self, part: int) -> "pyarrow.Table":
        return self._parts[part].read_removed()


def _removed(row: dict[str, Any]) -> Removed:
    match = None if row["match_file"] is None else Source(row["match_file"], row["match_line"])
    own = (row[name] for name in ("similarity", "tokens", "text", "match_text"))
    return Removed(Source(row["file"], row["line"]), row["reason"], match, *own)
