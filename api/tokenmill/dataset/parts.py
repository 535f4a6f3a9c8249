"""One part of a dataset, whose files are opened as they are needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from tokenmill import layout, storage
from tokenmill.errors import DatasetError, NotFoundError

if TYPE_CHECKING:
    import pyarrow

KEPT_ROWS = 4096


class Source(NamedTuple):
    """Where a document came from. In a format without lines, `line` counts records."""

    file: str
    line: int


class Part:
    """Consecutive documents: document `i` is `tokens[offsets[i]:offsets[i + 1]]`. Its arrays are read-only."""

    def __init__(
        self,
        folder: str,
        plan: layout.Plan,
        manifest: layout.Json,
        *,
        shard: int,
        number: int,
        documents: int,
        tokens: int,
        lines_before: int,
    ) -> None:
        self.name = layout.part_name(plan.id, shard, number)
        self.documents = documents
        self.token_count = tokens
        # Set it to have each file held to its checksum as it is opened.
        self.checked = False
        self._folder = folder
        self._plan = plan
        self._manifest = manifest
        self._shard = shard
        self._lines_before = lines_before
        self._dtype = np.dtype(manifest["dtype"]).newbyteorder("<")

    @cached_property
    def tokens(self) -> NDArray[Any]:
        return self._map(layout.TOKENS, self._dtype, self.token_count)

    @cached_property
    def offsets(self) -> NDArray[np.uint64]:
        return self._map(layout.OFFSETS, np.dtype("<u8"), self.documents + 1)

    @cached_property
    def mask(self) -> NDArray[np.uint8] | None:
        return self._map(layout.MASK, np.dtype("u1"), self.token_count) if self._manifest["mask"] else None

    @cached_property
    def kept(self) -> "pyarrow.Table | None":
        """The columns named by `--keep`, a row for each document."""
        if not self._manifest["kept"]:
            return None
        import pyarrow

        return pyarrow.Table.from_batches(self.kept_batches())

    def kept_batches(self, start: int = 0, stop: int | None = None) -> "Iterator[pyarrow.RecordBatch]":
        """The same rows from `start` to `stop`, a few at a time."""
        import pyarrow.parquet

        stop = self.documents if stop is None else stop
        data = self._read(layout.KEPT, 0)
        try:
            file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(pyarrow.py_buffer(data)))
            for batch in file.iter_batches(KEPT_ROWS, use_threads=False):
                if start < len(batch):
                    yield batch[max(start, 0) : stop]
                start, stop = start - len(batch), stop - len(batch)
                if stop <= 0:
                    return
        except (pyarrow.ArrowException, OSError):
            raise self._damaged(layout.KEPT, "is not a whole Parquet file") from None

    @cached_property
    def marker(self) -> layout.Marker:
        with self._opening(layout.MARKER):
            return layout.read_marker(self._folder, self.name)

    def document(self, index: int) -> NDArray[Any]:
        if storage.is_remote(self._folder):
            return self._fetch(layout.TOKENS, self._dtype, index)
        # A view would keep the file open for as long as the caller keeps the document.
        return self.tokens[self.offsets[index] : self.offsets[index + 1]].copy()

    def document_mask(self, index: int) -> NDArray[np.uint8] | None:
        if self._manifest["mask"] and storage.is_remote(self._folder):
            return self._fetch(layout.MASK, np.dtype("u1"), index)
        return None if self.mask is None else self.mask[self.offsets[index] : self.offsets[index + 1]].copy()

    def source(self, index: int) -> Source:
        row = int(np.searchsorted(self._jumps[:, 0], np.uint64(index), side="right"))
        document, slice_index, line = self._jumps[row - 1].tolist() if row else (0, *self.marker.first_source)
        before = self._lines_before if slice_index == 0 else 0
        return Source(self._files[slice_index], before + line + index - document)

    @cached_property
    def _jumps(self) -> NDArray[np.uint64]:
        """Rows of (document, slice, line), for each document that is not on the line after the one before it."""
        stored = self.marker.files.get(layout.SOURCES)
        if stored is None:
            return np.empty((0, 3), np.uint64)
        return self._map(layout.SOURCES, np.dtype("<u8"), (stored["size"] - layout.NPY_HEADER_SIZE) // 8).reshape(-1, 3)

    @cached_property
    def _files(self) -> list[str]:
        shard = next(layout.read_rows(self._folder, self._plan.shards, self._shard))
        return [each["location"] for each in shard["slices"]]

    def _map(self, suffix: str, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        data = self._read(suffix, layout.NPY_HEADER_SIZE)
        self._check_size(suffix, len(data), count * dtype.itemsize)
        return np.frombuffer(data, dtype, count, layout.NPY_HEADER_SIZE)

    def _read(self, suffix: str, header_size: int) -> Any:
        with self._opening(suffix) as location:
            data = storage.map_file(location)
        if self.checked and xxh3_64_hexdigest(memoryview(data)[header_size:]) != self.marker.files[suffix]["xxh3"]:
            raise self._damaged(suffix, "has a wrong checksum")
        return data

    def _fetch(self, suffix: str, dtype: np.dtype[Any], index: int) -> NDArray[Any]:
        """Read one document's range of a remote file, and spare the rest of it."""
        start, stop = (offset * dtype.itemsize for offset in self.offsets[index : index + 2].tolist())
        if start == stop:
            return np.empty(0, dtype)
        with self._opening(suffix) as location:
            entry = storage.stat(location)
            self._check_size(suffix, entry.size, self.token_count * dtype.itemsize)
            data = storage.read_range(entry, layout.NPY_HEADER_SIZE + start, stop - start)
        return np.frombuffer(data, dtype).copy()

    def _check_size(self, suffix: str, size: int, data_size: int) -> None:
        if size != layout.NPY_HEADER_SIZE + data_size:
            raise self._damaged(suffix, f"has {size:,} bytes, not {layout.NPY_HEADER_SIZE + data_size:,}")

    @contextmanager
    def _opening(self, suffix: str) -> Iterator[str]:
        try:
            yield layout.part_location(self._folder, self.name, suffix)
        except NotFoundError:
            raise self._damaged(suffix, "is missing") from None

    def _damaged(self, suffix: str, fault: str) -> DatasetError:
        location = storage.redact(layout.part_location(self._folder, self.name, suffix))
        return DatasetError(f"{location} {fault}. Run `tokenmill verify` on the dataset to find what to restore.")
