"""Batches: texts on their way into an engine, and the tokenized documents that flow everywhere after it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from xxhash import xxh3_64_intdigest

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
    # A row of (file, line) for each document. A file is a place in `files`, or without those among its shard's slices.
    sources: NDArray[np.uint64] | None = None
    files: Sequence[str] = ()
    # A row for each document.
    columns: "pyarrow.Table | None" = None
    # As large_string: each document's text where its ids do not spell it, and else null. None if they spell all.
    texts: "pyarrow.Array | None" = None
    # For documents that were cut or changed, `record_keys` as they were before that.
    split_keys: NDArray[np.uint64] | None = None
    # The documents that the native core handed to the model's own library, which may normalize them.
    by_library: Sequence[int] = ()
    # Those that the core tokenized after they were put into the model's normal form.
    normalized: Sequence[int] = ()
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
            files=self.files,
            columns=None if self.columns is None else self.columns.slice(start, stop - start),
            texts=None if self.texts is None else self.texts[start:stop],
            split_keys=None if self.split_keys is None else self.split_keys[start:stop],
        )

    def take(self, indices: NDArray[np.integer]) -> "Documents":
        """A copy of these documents, in this order."""
        return Documents(
            _flat(self._rows(self.ids).take(indices), self.ids.dtype)[0],
            offsets_of(self.offsets[indices + 1] - self.offsets[indices]),
            mask=None if self.mask is None else _flat(self._rows(self.mask).take(indices), np.uint8)[0],
            sources=None if self.sources is None else self.sources[indices],
            files=self.files,
            columns=None if self.columns is None else self.columns.take(indices),
            texts=None if self.texts is None else self.texts.take(indices),
            split_keys=None if self.split_keys is None else self.split_keys[indices],
        )

    @staticmethod
    def concat(batches: "Sequence[Documents]") -> "Documents":
        """Batches that have the same members, as one. Only `texts` may be lacking in some."""
        if len(batches) == 1:
            return batches[0]

        def joined(name: str) -> Any:
            arrays = [getattr(batch, name) for batch in batches]
            return None if arrays[0] is None else np.concatenate(arrays)

        columns = None
        if batches[0].columns is not None:
            import pyarrow

            columns = pyarrow.concat_tables(batch.columns for batch in batches).combine_chunks()
        if (sources := joined("sources")) is not None:
            files_before = offsets_of(np.array([len(batch.files) for batch in batches]))[:-1]
            sources[:, 0] += np.repeat(files_before, list(map(len, batches)))
        files = [file for batch in batches for file in batch.files]
        texts = None
        if any(batch.texts is not None for batch in batches):
            import pyarrow

            texts = pyarrow.concat_arrays([batch._texts_or_nulls() for batch in batches])
        return Documents(
            joined("ids"),
            offsets_of(joined("lengths")),
            mask=joined("mask"),
            sources=sources,
            files=files,
            columns=columns,
            texts=texts,
            split_keys=joined("split_keys"),
        )

    def with_columns(self, added: "Mapping[str, pyarrow.Array] | None") -> "Documents":
        """These take the place of columns with their names."""
        if not added:
            return self
        import pyarrow

        old = {} if self.columns is None else {name: self.columns[name] for name in self.columns.column_names}
        return replace(self, columns=pyarrow.table({name: old[name] for name in old if name not in added} | {**added}))

    def to_arrow(self, **more: NDArray[Any]) -> "pyarrow.Table":
        """A row for each document, for a work file. `more` are further columns, which `from_arrow` leaves alone."""
        import pyarrow

        table = {"ids": self._rows(self.ids), **more}
        if self.mask is not None:
            table["mask"] = self._rows(self.mask)
        if self.columns is not None:
            table["columns"] = self.columns.to_struct_array()
        return pyarrow.table(table)

    @staticmethod
    def from_arrow(table: "pyarrow.Table", dtype: DTypeLike) -> "Documents":
        import pyarrow

        names = table.column_names
        return Documents(
            *_flat(table["ids"].combine_chunks(), dtype),
            mask=_flat(table["mask"].combine_chunks(), np.uint8)[0] if "mask" in names else None,
            columns=pyarrow.Table.from_struct_array(table["columns"].combine_chunks()) if "columns" in names else None,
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
            texts=None if self.texts is None else self.texts.filter(stays),
            split_keys=None if self.split_keys is None else self.split_keys[stays],
            by_library=(),
            normalized=(),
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

    def trimmed(self, before: int, after: int) -> "Documents":
        """The ids and masks alone, without this many tokens at each document's start and end."""
        if not before + after:
            return self
        # Every second row is what lies between two documents.
        edges = self.bodies(before, after).ravel()
        return Documents(self.ids, edges, mask=self.mask).take(np.arange(0, len(edges), 2))

    def bodies(self, before: int, after: int) -> NDArray[np.uint64]:
        """A row of (start, stop) in `ids` for each document, less this many tokens at its start and end."""
        return np.stack([self.offsets[:-1] + np.uint64(before), self.offsets[1:] - np.uint64(after)], axis=1)

    def _texts_or_nulls(self) -> "pyarrow.Array":
        import pyarrow

        return pyarrow.nulls(len(self), pyarrow.large_string()) if self.texts is None else self.texts

    def _rows(self, values: NDArray[Any]) -> "pyarrow.Array":
        """Each document's values as bytes, which Arrow moves with one copy, where it moves a list item by item."""
        import pyarrow

        buffers = [None, pyarrow.py_buffer(self.offsets * np.uint64(values.itemsize)), pyarrow.py_buffer(values)]
        return pyarrow.Array.from_buffers(pyarrow.large_binary(), len(self), buffers)

    def _with_tokens(self, stays: NDArray[np.bool_], lengths: NDArray[np.int64]) -> "Documents":
        mask = None if self.mask is None else self.mask[stays]
        return replace(self, ids=self.ids[stays], offsets=offsets_of(lengths), spans=None, mask=mask)


def record_keys(documents: Documents, before: int, after: int) -> NDArray[np.uint64]:
    """The hash that puts each document on a side of a split: that of its whole record's ids, less BOS and EOS."""
    if documents.split_keys is not None:
        return documents.split_keys
    data = documents.ids.astype("<u4", copy=False).data
    starts, stops = documents.bodies(before, after).T.tolist()
    hashes = (xxh3_64_intdigest(data[start:stop]) for start, stop in zip(starts, stops, strict=True))
    return np.fromiter(hashes, np.uint64, len(documents))


def offsets_of(lengths: NDArray[Any]) -> NDArray[np.uint64]:
    offsets = np.zeros(len(lengths) + 1, np.uint64)
    np.cumsum(lengths, dtype=np.uint64, out=offsets[1:])
    return offsets


def _flat(rows: "pyarrow.Array", dtype: DTypeLike) -> tuple[NDArray[Any], NDArray[np.uint64]]:
    _, edges, data = rows.buffers()
    offsets = np.frombuffer(edges, np.uint64, len(rows) + 1, 8 * rows.offset) // np.uint64(np.dtype(dtype).itemsize)
    return np.frombuffer(data, dtype, int(offsets[-1]))[int(offsets[0]) :], offsets - offsets[0]
