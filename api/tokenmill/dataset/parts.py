"""One dataset's folder, and its parts, whose files are opened as they are needed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from tokenmill import layout, storage
from tokenmill.dataset.sequences import Lazy, locate
from tokenmill.errors import DatasetError, NotFoundError
from tokenmill.lazy import lazy

if TYPE_CHECKING:
    import pyarrow

# Rows of columns that are decoded at once.
BATCH_ROWS = 4096
# Each mapped file holds a descriptor, and macOS allows a process 256 by default.
OPEN_PARTS = 32
# What tokenizing left out or cut. Later steps keep these with its entry in `steps`.
_READING_COUNTS = (
    *("rejected", "dropped", "thumbs_down", "cut_to_nothing"),
    *("truncated", "split", "replaced", "lost_reasoning"),
)
_COLUMNS = ("shard", "number", "documents", "tokens", "lines_before")


class Source(NamedTuple):
    """Where a document came from. In a format without lines, `line` counts records."""

    file: str
    line: int


@dataclass(frozen=True)
class Stored:
    """A finished dataset."""

    folder: str
    plan: layout.Plan
    manifest: layout.Json

    def part(self, **row: int) -> "Part":
        return Part(self, **row)

    def removal_rows(self) -> Iterator[layout.Json]:
        """The `shard` and `number` of each part that a step `removed` some documents from."""
        return layout.read_rows(self.folder, self.manifest.get("removed", {}).get("parts", []))

    @property
    def steps(self) -> list[layout.Json]:
        """A manifest without steps is that of a dataset which was only tokenized."""
        totals = {name: self.manifest[name] for name in ("plan", "documents", "tokens")}
        options = {"model": self.manifest["model"], **self.plan.options}
        options.pop("chat_template", None)
        steps = self.manifest.get("steps") or [{"step": "tokenize", "options": options, **totals}]
        counts = {name: self.manifest.get(name, 0) for name in _READING_COUNTS}
        counts["skipped"] = self.manifest["skipped"]["count"]
        return [step | {"counts": counts} if step["plan"] == self.tokenizing_plan else step for step in steps]

    @property
    def tokenizing_plan(self) -> str | None:
        """The plan of the step that the manifest's counts of rejected and dropped records are about, if any."""
        steps = self.manifest.get("steps")
        if not steps or steps[-1]["step"] == "tokenize":
            return self.plan.id
        # `score` and `embed` may have tokenized files themselves.
        return None if steps[-1]["inputs"] else str(steps[0]["plan"])

    @lazy
    def schema(self) -> "pyarrow.Schema":
        from tokenmill.dataset.columns import common_schema, read_schema

        if self.manifest.get("schema"):
            return read_schema(self.manifest["schema"])
        # Release 0.1.0 left the types to the parts.
        rows = layout.read_rows(self.folder, self.manifest["parts"]) if self.manifest["kept"] else ()
        parts = (self.part(shard=row["shard"], number=row["number"]) for row in rows)
        return common_schema((next(part.kept_batches(0, 1)).schema for part in parts), {})


class Part:
    """Consecutive documents: document `i` is `tokens[offsets[i]:offsets[i + 1]]`. Its arrays are read-only."""

    def __init__(
        self, stored: Stored, *, shard: int, number: int, documents: int = 0, tokens: int = 0, lines_before: int = 0
    ) -> None:
        self.name = layout.part_name(stored.plan.id, shard, number)
        self.documents = documents
        self.token_count = tokens
        # Set it to have each file held to its checksum as it is opened.
        self.checked = False
        self.stored = stored
        self._shard = shard
        self._lines_before = lines_before
        self._dtype = np.dtype(stored.manifest["dtype"]).newbyteorder("<")

    @lazy
    def tokens(self) -> NDArray[Any]:
        return self._map(layout.TOKENS, self._dtype, self.token_count)

    @lazy
    def offsets(self) -> NDArray[np.uint64]:
        return self._map(layout.OFFSETS, np.dtype("<u8"), self.documents + 1)

    @property
    def lengths(self) -> NDArray[np.int64]:
        return (self.offsets[1:] - self.offsets[:-1]).view(np.int64)

    @lazy
    def mask(self) -> NDArray[np.uint8] | None:
        return self._map(layout.MASK, np.dtype("u1"), self.token_count) if self.stored.manifest["mask"] else None

    @lazy
    def kept(self) -> "pyarrow.Table | None":
        """The columns named by `--keep`, and those that steps added: a row for each document."""
        if not self.stored.manifest["kept"]:
            return None
        import pyarrow

        from tokenmill.dataset.columns import conform, shown_schema

        table = pyarrow.Table.from_batches(self.kept_batches())
        return conform(table, shown_schema(table.schema))

    @lazy
    def marker(self) -> layout.Marker:
        with self._opening(layout.MARKER):
            return layout.read_marker(self.stored.folder, self.name)

    @lazy
    def files(self) -> list[str]:
        """The input files that `sources` numbers."""
        if layout.FILES in self.marker.files:
            return msgspec.json.decode(self._read(layout.FILES), type=list[str])
        shard = next(layout.read_rows(self.stored.folder, self.stored.plan.shards, self._shard))
        return [each["location"] for each in shard["slices"]]

    def location(self, suffix: str) -> str:
        return layout.part_location(self.stored.folder, self.name, suffix)

    def document(self, index: int) -> NDArray[Any]:
        return self.token_range(*self.offsets[index : index + 2].tolist())

    def token_range(self, start: int, stop: int) -> NDArray[Any]:
        if storage.is_remote(self.stored.folder):
            return self.read_items(layout.TOKENS, start, stop)
        # A view would keep the file open for as long as the caller keeps the document.
        return self.tokens[start:stop].copy()

    def read_items(self, suffix: str, start: int, stop: int) -> NDArray[Any]:
        """A range of the ids, offsets, mask or texts. It takes one request, and keeps no file open."""
        dtype = {layout.TOKENS: self._dtype, layout.OFFSETS: np.dtype("<u8")}.get(suffix, np.dtype("u1"))
        items = np.empty(stop - start, dtype)
        self.read_into(suffix, start, items)
        return items

    def read_whole(self, suffix: str) -> NDArray[np.uint8]:
        """The bytes of one of the arrays."""
        return self._map(suffix, np.dtype("u1"), self.marker.files[suffix]["size"] - layout.NPY_HEADER_SIZE)

    def map_tokens(self, start: int, stop: int) -> NDArray[Any]:
        """A range of a local part's ids, loaded but not copied."""
        width = self._dtype.itemsize
        with self._opening(layout.TOKENS) as location:
            data = storage.map_stretch(location, layout.NPY_HEADER_SIZE + start * width, (stop - start) * width)
        if len(data) < (stop - start) * width:
            raise self.damaged(layout.TOKENS, "is cut short")
        return np.frombuffer(data, self._dtype)

    def read_into(self, suffix: str, start: int, items: NDArray[Any]) -> None:
        if not len(items):
            return
        with self._opening(suffix) as location:
            size = storage.read_stretch(location, layout.NPY_HEADER_SIZE + start * items.itemsize, items.data.cast("B"))
        if size < items.nbytes:
            raise self.damaged(suffix, "is cut short")

    def document_mask(self, index: int) -> NDArray[np.uint8] | None:
        return self.mask_range(*self.offsets[index : index + 2].tolist())

    def mask_range(self, start: int, stop: int) -> NDArray[np.uint8] | None:
        if self.stored.manifest["mask"] and storage.is_remote(self.stored.folder):
            return self.read_items(layout.MASK, start, stop)
        return None if self.mask is None else self.mask[start:stop].copy()

    def stored_text(self, index: int) -> str | None:
        """A document's text if the part stores it, which it does where the ids do not spell it."""
        if layout.TEXTS not in self.marker.files:
            return None
        (place,), (is_stored,) = self._text_places(np.array([index]))
        if not is_stored:
            return None
        _, ends = self._text_ends
        start, stop = int(ends[place - 1]) if place else 0, int(ends[place])
        if storage.is_remote(self.stored.folder):
            return self.read_items(layout.TEXTS, start, stop).tobytes().decode()
        return self._texts[start:stop].tobytes().decode()

    def stored_texts(self, indices: NDArray[np.integer]) -> "pyarrow.Array | None":
        """`stored_text` for each of these documents, with nulls. None if the part stores no text at all."""
        if layout.TEXTS not in self.marker.files:
            return None
        import pyarrow as pa

        documents, ends = self._text_ends
        edges = np.concatenate([np.zeros(1, np.uint64), ends])
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(self._texts)]
        texts = pa.Array.from_buffers(pa.large_string(), len(documents), buffers)
        if len(indices) == len(documents) and np.array_equal(indices, documents):
            return texts
        places, is_stored = self._text_places(indices)
        return texts.take(pa.array(places, mask=~is_stored))

    @lazy
    def split_keys(self) -> NDArray[np.uint64] | None:
        """For documents that were cut or changed, the hash that puts each one's record on a side of a split."""
        has_keys = layout.SPLIT_KEYS in self.marker.files
        return self._map(layout.SPLIT_KEYS, np.dtype("<u8"), self.documents) if has_keys else None

    def source(self, index: int) -> Source:
        file, line = self.sources(np.array([index]))[0].tolist()
        return Source(self.files[file], line)

    def sources(self, indices: NDArray[np.integer]) -> NDArray[np.uint64]:
        """A row of (place in `files`, line) for each of these documents."""
        wanted = indices.astype(np.uint64)
        document, file, line = self._jumps[self._jumps[:, 0].searchsorted(wanted, side="right") - 1].T
        return np.stack([file, line + wanted - document + (file == 0) * np.uint64(self._lines_before)], axis=1)

    def read_columns(self, schema: "pyarrow.Schema", start: int = 0, stop: int | None = None) -> "pyarrow.Table":
        """The schema's columns in its types, for the documents from `start` to `stop`. One that is lacking is null."""
        import pyarrow

        from tokenmill.dataset.columns import conform

        if names := [name for name in schema.names if name in self.stored.manifest["kept"]]:
            return conform(pyarrow.Table.from_batches(self.kept_batches(start, stop, names)), schema)
        count = (self.documents if stop is None else stop) - start
        return pyarrow.table([pyarrow.nulls(count, column.type) for column in schema], schema=schema)

    def kept_batches(
        self, start: int = 0, stop: int | None = None, names: list[str] | None = None
    ) -> "Iterator[pyarrow.RecordBatch]":
        """The rows of `kept` from `start` to `stop`, a few at a time."""
        stop = self.documents if stop is None else stop
        if not self.stored.manifest["kept"]:
            return
        if layout.KEPT not in self.marker.files:
            # Its records had no field but their text, and those of other parts had.
            import pyarrow

            yield pyarrow.record_batch({"": pyarrow.nulls(stop - start)}).select([])
            return
        for batch in self._batches(layout.KEPT, names):
            if start < len(batch):
                yield batch[max(start, 0) : stop]
            start, stop = start - len(batch), stop - len(batch)
            if stop <= 0:
                return

    def removed_batches(self) -> "Iterator[pyarrow.RecordBatch]":
        """The rows of the documents that a step left out of this part, a few at a time."""
        return self._batches(layout.REMOVED)

    def _batches(self, suffix: str, names: list[str] | None = None) -> "Iterator[pyarrow.RecordBatch]":
        import pyarrow.parquet

        data = self._read(suffix)
        try:
            file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(pyarrow.py_buffer(data)))
            yield from file.iter_batches(BATCH_ROWS, columns=names, use_threads=False)
        except (pyarrow.ArrowException, OSError):
            raise self.damaged(suffix, "is not a whole Parquet file") from None

    @lazy
    def _jumps(self) -> NDArray[np.uint64]:
        """Rows of (document, file, line), for each document that is not on the line after the one before it."""
        first = np.array([[0, *self.marker.first_source]], np.uint64)
        if layout.SOURCES not in self.marker.files:
            return first
        rows = self.read_whole(layout.SOURCES).view("<u8")
        return np.asfortranarray(np.concatenate([first, rows.reshape(-1, 3)]))

    @lazy
    def _text_ends(self) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        """The documents whose texts are stored, and where each text ends."""
        documents, ends = self.read_whole(layout.TEXT_ENDS).view("<u8").reshape(-1, 2).T
        return documents.astype(np.int64), ends.copy()

    @lazy
    def _texts(self) -> NDArray[np.uint8]:
        return self._map(layout.TEXTS, np.dtype("u1"), int(self._text_ends[1][-1]))

    def _text_places(self, indices: NDArray[np.integer]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """Each document's place among the stored texts, and whether it is there at all."""
        documents, _ = self._text_ends
        places = np.minimum(documents.searchsorted(indices), len(documents) - 1)
        return places, documents[places] == indices

    def _map(self, suffix: str, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        data = self._read(suffix, layout.NPY_HEADER_SIZE)
        self._check_size(suffix, len(data), count * dtype.itemsize)
        return np.frombuffer(data, dtype, count, layout.NPY_HEADER_SIZE)

    def _read(self, suffix: str, header_size: int = 0) -> Any:
        with self._opening(suffix) as location:
            data = storage.map_file(location)
        if self.checked and xxh3_64_hexdigest(memoryview(data)[header_size:]) != self.marker.files[suffix]["xxh3"]:
            raise self.damaged(suffix, "has a wrong checksum")
        return data

    def _check_size(self, suffix: str, size: int, data_size: int) -> None:
        if size != layout.NPY_HEADER_SIZE + data_size:
            raise self.damaged(suffix, f"has {size:,} bytes, not {layout.NPY_HEADER_SIZE + data_size:,}")

    @contextmanager
    def _opening(self, suffix: str) -> Iterator[str]:
        try:
            yield self.location(suffix)
        except NotFoundError:
            raise self.damaged(suffix, "is missing") from None

    def damaged(self, suffix: str, fault: str) -> DatasetError:
        location = storage.redact(self.location(suffix))
        return DatasetError(f"{location} {fault}. Run `tokenmill verify` on the dataset to find what to restore.")


class Parts(Lazy[Part]):
    """The parts that hold documents, in order. Each access makes a new `Part`, whose files close when it is dropped."""

    NOUN = "part"

    def __init__(self, stored: Sequence[Stored]) -> None:
        self._stored = stored
        rows = (row for each in stored for row in layout.read_rows(each.folder, each.manifest["parts"]))
        # For each dataset, the number of parts up to its end.
        self.dataset_ends = np.cumsum([layout.count_rows(each.manifest["parts"]) for each in stored])
        kind = np.dtype((np.int64, len(_COLUMNS)))
        self._rows = np.fromiter(map(itemgetter(*_COLUMNS), rows), kind, self.dataset_ends[-1])
        self.shards = self._rows[:, _COLUMNS.index("shard")]
        self.document_ends = self._rows[:, _COLUMNS.index("documents")].cumsum()
        self.token_ends = self._rows[:, _COLUMNS.index("tokens")].cumsum()
        self.token_count = int(self.token_ends[-1]) if len(self._rows) else 0

    def __len__(self) -> int:
        return len(self._rows)

    def _item(self, index: int) -> Part:
        stored = self._stored[locate(self.dataset_ends, index)[0]]
        return stored.part(**dict(zip(_COLUMNS, self._rows[index].tolist(), strict=True)))

    def keeping_open(self) -> Callable[[int], Part]:
        """A way to get parts by number, which keeps the latest ones open."""
        return lru_cache(OPEN_PARTS)(self._item)

    def first_document(self, part: int) -> int:
        return int(self.document_ends[part - 1]) if part else 0
