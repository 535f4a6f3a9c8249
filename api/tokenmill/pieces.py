"""The bytes of every token of a vocabulary, as models, results and datasets all hold them."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Self

from msgspec import Struct

from tokenmill.lazy import lazy


class Pieces(Struct, frozen=True, array_like=True, dict=True):
    """The pieces end to end, and the little-endian uint32 at which each starts, with the last one's end."""

    data: bytes
    offsets: bytes

    @classmethod
    def of(cls, pieces: Sequence[bytes]) -> Self:
        return cls(b"".join(pieces), array("I", accumulate(map(len, pieces), initial=0)).tobytes())

    @classmethod
    def from_stored(cls, stored: bytes, count: int) -> Self:
        return cls(stored[4 * (count + 1) :], stored[: 4 * (count + 1)])

    @property
    def stored(self) -> bytes:
        """As a dataset's file has them."""
        return self.offsets + self.data

    @lazy
    def edges(self) -> memoryview:
        return memoryview(self.offsets).cast("I")

    def __repr__(self) -> str:
        return f"<Pieces of {len(self):,} tokens>"

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __iter__(self) -> Iterator[bytes]:
        return (self.data[start:stop] for start, stop in pairwise(self.edges))

    def __getitem__(self, token: int) -> bytes:
        return self.data[self.edges[token] : self.edges[token + 1]]

    def take(self, ids: Iterable[int]) -> list[bytes]:
        """The piece of each id. For many, this is quicker than asking for each."""
        data, edges = self.data, self.edges
        return [data[edges[token] : edges[token + 1]] for token in ids]

    def join(self, ids: list[int]) -> bytes:
        """The pieces of these tokens, end to end."""
        return b"".join(self.take(ids))

    def find(self, piece: bytes) -> int | None:
        """The last token with these bytes: byte tokens come early in a vocabulary, and added ones late."""
        return max((token for token, each in enumerate(self) if piece and each == piece), default=None)
