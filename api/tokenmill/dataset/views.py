"""Sequences that a dataset reads as they are asked for: windows of tokens, and the documents that a step removed."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import index as as_index
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from tokenmill.dataset.parts import Part, Source, Stored

if TYPE_CHECKING:
    import pyarrow

Item = TypeVar("Item")


class Lazy(Sequence[Item]):
    """A sequence that needs only its length, and one item at a time."""

    NOUN: str

    @abstractmethod
    def _item(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        if isinstance(index, slice):
            return [self._item(each) for each in range(len(self))[index]]
        return self._item(self._position(index))

    def _position(self, index: int) -> int:
        index = as_index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"{self.NOUN} {index} is out of range: the dataset has {len(self):,}")
        return index % len(self)


def locate(ends: NDArray[np.int64], index: int) -> tuple[int, int]:
    """Among stretches with these ends, the one that holds an index, and the index within it."""
    stretch = int(ends.searchsorted(index, side="right"))
    return stretch, index - (int(ends[stretch - 1]) if stretch else 0)


class _PartList(Protocol):
    token_ends: NDArray[np.int64]


class _Dataset(Protocol):
    """What the views need of a dataset."""

    stored: Sequence[Stored]
    manifest: dict[str, Any]
    open_part: Callable[[int], Part]

    @property
    def parts(self) -> _PartList: ...


class Windows(Lazy[NDArray[np.int64]]):
    """Its arrays are `int64`, which is what PyTorch's embeddings and losses take."""

    NOUN = "window"

    def __init__(self, dataset: _Dataset, length: int) -> None:
        self._dataset, self._length = dataset, length

    def __len__(self) -> int:
        return int(self._dataset.manifest["tokens"]) // self._length

    def _item(self, index: int) -> NDArray[np.int64]:
        window, filled = np.empty(self._length, np.int64), 0
        while filled < self._length:
            number, start = locate(self._dataset.parts.token_ends, index * self._length + filled)
            part = self._dataset.open_part(number)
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

    def __init__(self, dataset: _Dataset) -> None:
        listed = [(stored, row) for stored in dataset.stored for row in stored.removal_rows()]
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
