"""Sequences whose items are read as they are asked for."""

from abc import abstractmethod
from collections.abc import Sequence
from operator import index as as_index
from typing import TypeVar, overload

import numpy as np
from numpy.typing import NDArray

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
