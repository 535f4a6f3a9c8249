"""Reads consecutive rows, each with where its documents start. Text is cut anywhere, and chats are packed whole."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, repeat
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tokenmill import layout, storage
from tokenmill.dataset.packing import best_fit
from tokenmill.dataset.parts import Part, Parts
from tokenmill.dataset.sequences import locate

Indices = NDArray[np.int64]

# The offsets that are read besides those that a stretch is expected to need, so that one request usually finds them.
_SPARE_OFFSETS = 8192
# Chats are packed in groups of about this many rows. More would waste less room, and read more that is not needed.
_GROUP_ROWS = 32


# Its ids; the lengths of its documents and of any padding, as int64, of which the last is not 0; whether its first
# document began in the row before; and for chats the mask as packed bits. Bytes are quicker to cut and join than
# arrays. It is a plain tuple, since the garbage collector would walk over every named one.
Row = tuple[NDArray[Any], bytes, bool, NDArray[np.uint8] | None]


class _Chat(NamedTuple):
    ids: NDArray[Any]
    mask: NDArray[np.uint8]


class Rows(Protocol):
    def __len__(self) -> int: ...

    def read(self, rows: range, ids: NDArray[Any]) -> list[Row]:
        """The matrix `ids` is room for the rows' ids."""


class TextRows:
    """The rows of `Dataset.windows`. Without `with_lengths`, no offsets are read."""

    def __init__(self, parts: Parts, length: int, *, with_lengths: bool) -> None:
        self._parts, self._length, self._with_lengths = parts, length, with_lengths

    def __len__(self) -> int:
        return self._parts.token_count // self._length

    def read(self, rows: range, ids: NDArray[Any]) -> list[Row]:
        starts, filled = [], 0
        for part, start, stop in self._stretches(rows.start * self._length, rows.stop * self._length):
            if stop - start == ids.size and not storage.is_remote(part.stored.folder):
                # A copy would take as long as all the rest.
                ids = part.map_tokens(start, stop).reshape(ids.shape)
            else:
                part.read_into(layout.TOKENS, start, ids.ravel()[filled : filled + stop - start])
            if self._with_lengths:
                starts.append(_document_starts(part, start, stop) + (filled - start))
            filled += stop - start
        if not self._with_lengths:
            return list(zip(ids, repeat(b""), repeat(False), repeat(None)))
        lengths, continues = _cut_at_rows(np.concatenate(starts), len(rows), self._length)
        return list(zip(ids, lengths, continues, repeat(None)))

    def _stretches(self, start: int, stop: int) -> Iterator[tuple[Part, int, int]]:
        """The parts that hold these tokens of the dataset, each with the range that it has of them."""
        while start < stop:
            number, within = locate(self._parts.token_ends, start)
            part = self._parts[number]
            count = min(stop - start, part.token_count - within)
            yield part, within, within + count
            start += count


def _document_starts(part: Part, start: int, stop: int) -> Indices:
    """The offsets from token `start` up to `stop`. A part's may be megabytes, so this guesses where these lie."""
    # Offsets that are known to lie on either side, each as (index, value).
    low, high = (0, 0), (part.documents, part.token_count)
    spare = _SPARE_OFFSETS // 2
    while True:
        density = (high[0] - low[0]) / (high[1] - low[1])
        margin = spare + int((stop - start) * density) // 4
        first = max(low[0] + int((start - low[1]) * density) - margin, low[0])
        last = min(low[0] + int((stop - low[1]) * density) + margin, high[0])
        offsets = part.read_items(layout.OFFSETS, first, last + 1).view(np.int64)
        if offsets[0] <= start and offsets[-1] >= stop:
            return offsets[offsets.searchsorted(start) : offsets.searchsorted(stop)]
        if before := int(offsets.searchsorted(start, side="right")):
            low = first + before - 1, int(offsets[before - 1])
        if (after := int(offsets.searchsorted(stop))) < len(offsets):
            high = first + after, int(offsets[after])
        spare *= 2


def _cut_at_rows(starts: Indices, rows: int, length: int) -> tuple[list[bytes], list[bool]]:
    """From where documents start among some rows' tokens: each row's `lengths`, and whether it `continues`."""
    row_starts = np.arange(rows + 1) * length
    places = starts.searchsorted(row_starts)
    continues = np.append(starts, -1)[places] != row_starts
    cuts = np.insert(starts, places[continues], row_starts[continues])
    lengths, edges = np.diff(cuts).tobytes(), (cuts.searchsorted(row_starts) * cuts.itemsize).tolist()
    return [lengths[first:stop] for first, stop in pairwise(edges)], continues[:-1].tolist()


class ChatRows:
    """Neighbouring chats form a group, which is packed by itself. Only the groups are listed, and not the rows."""

    def __init__(self, parts: Parts, length: int, padding: int) -> None:
        self._parts, self._length, self._padding = parts, length, padding
        groups = [group for number, part in enumerate(parts) for group in self._groups_of(number, part)]
        # A row of (part, first document, end of its documents, rows) for each group.
        self._groups = np.array(groups, np.int64).reshape(-1, 4)
        self._row_ends = self._groups[:, 3].cumsum()

    def __len__(self) -> int:
        return int(self._row_ends[-1]) if len(self._row_ends) else 0

    def read(self, rows: range, ids: NDArray[Any]) -> list[Row]:
        (first, skipped), (last, _) = locate(self._row_ends, rows[0]), locate(self._row_ends, rows[-1])
        packed: list[list[_Chat]] = []
        for number, groups in groupby(self._groups[first : last + 1].tolist(), key=lambda group: group[0]):
            packed += self._pack(self._parts[number], [(start, stop) for _, start, stop, _ in groups])
        return list(map(self._row, packed[skipped:], ids))

    def _groups_of(self, number: int, part: Part) -> Iterator[tuple[int, int, int, int]]:
        offsets = part.offsets.view(np.int64)
        starts = offsets[:-1].searchsorted(np.arange(0, part.token_count, _GROUP_ROWS * self._length))
        for start, stop in pairwise(sorted({*starts.tolist(), part.documents})):
            rows = best_fit(np.diff(offsets[start : stop + 1]), self._length)
            yield number, start, stop, len(set(rows.tolist()))

    def _pack(self, part: Part, groups: Sequence[tuple[int, int]]) -> Iterator[list[_Chat]]:
        """The chats of each row, for consecutive groups of one part."""
        first = groups[0][0]
        offsets = part.read_items(layout.OFFSETS, first, groups[-1][1] + 1).view(np.int64)
        ids, mask = (part.read_items(name, int(offsets[0]), int(offsets[-1])) for name in (layout.TOKENS, layout.MASK))
        for start, stop in groups:
            edges = offsets[start - first : stop - first + 1] - offsets[0]
            places = best_fit(np.diff(edges), self._length).tolist()
            rows: dict[int, list[_Chat]] = {}
            for (begin, end), row in zip(pairwise(edges.tolist()), places, strict=True):
                rows.setdefault(row, []).append(_Chat(ids[begin:end], mask[begin:end]))
            yield from rows.values()

    def _row(self, chats: list[_Chat], ids: NDArray[Any]) -> Row:
        room = self._length - sum(len(chat.ids) for chat in chats)
        padded = [*chats, _Chat(np.full(room, self._padding, ids.dtype), np.zeros(room, np.uint8))]
        np.concatenate([chat.ids for chat in padded], out=ids)
        mask = np.packbits(np.concatenate([chat.mask for chat in padded]))
        lengths = np.array([len(chat.ids) for chat in padded if len(chat.ids)], np.int64)
        return ids, lengths.tobytes(), False, mask
