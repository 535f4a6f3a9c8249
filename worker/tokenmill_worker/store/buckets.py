"""Sorts rows of any number into buckets, in two passes that both run in parallel.

Each task of the first pass writes one file, with its rows in the order of their buckets. A task of the second reads its
bucket's stretch of every file. The files are scratch, and are not synced: a checksum stands guard instead.
A task may run twice, so a file may be replaced between any two reads.
"""

import struct
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64, xxh3_64_intdigest

from tokenmill import storage
from tokenmill.errors import TO_RESUME, DatasetError, NotFoundError
from tokenmill_worker.store.folder import Folder, note_name

# A larger stretch is mapped, which spares a copy and holds its file open.
MAPPED_BYTES = 1 << 24


class Buckets:
    """A file starts with a checksum, and a row for each bucket: start, stop, checksum, and then `sums` totals."""

    def __init__(self, folder: Folder, name: str, *, files: int, buckets: int, sums: int = 0) -> None:
        self._folder, self._name = folder, name
        self.files, self.buckets = files, buckets
        self._width = 3 + sums

    def write(self, file: int, table: pa.Table, buckets: NDArray[np.int64], *addends: NDArray[np.int64]) -> None:
        """`buckets` has each row's bucket, and each of `addends` a number for each row, to be summed by bucket."""
        header = np.zeros((self.buckets, self._width), "<u8")
        order = buckets.argsort(kind="stable")
        edges = buckets[order].searchsorted(np.arange(self.buckets + 1))
        for column, values in enumerate(addends, 3):
            header[:, column] = np.diff(np.append(0, values[order].cumsum())[edges])
        table = table.combine_chunks()
        with storage.create(self._location(file), durable=False) as out:
            out.seek(8 + header.nbytes)
            for bucket, (start, stop) in enumerate(pairwise(edges.tolist())):
                if start < stop:
                    self._folder.tick()
                    rows = order[start:stop]
                    is_run = rows[-1] - rows[0] < len(rows)
                    place, sink = out.tell(), _Summing(out)
                    with pa.ipc.new_stream(sink, table.schema) as stream:
                        stream.write_table(table.slice(rows[0], len(rows)) if is_run else table.take(rows))
                    header[bucket, :3] = place, out.tell(), sink.checksum.intdigest()
            out.seek(0)
            out.write(xxh3_64_intdigest(header.data).to_bytes(8, "little") + header.tobytes())

    def survey(self) -> tuple[list[int], NDArray[np.int64]]:
        """The files that are written, and for each bucket the totals of those."""
        done, sums = [], np.zeros((self.buckets, self._width - 3), np.int64)
        for file, header in enumerate(self._folder.map(self._header, range(self.files))):
            if header is not None:
                done.append(file)
                sums += header[:, 3:].astype(np.int64)
        return done, sums

    def read(self, bucket: int) -> Iterable[pa.Table]:
        """A bucket's rows from each file that has some, in the order in which they were given."""
        tables = self._folder.map(partial(self.stretch, bucket), range(self.files))
        return (table for table in tables if table is not None)

    def _header(self, file: int) -> NDArray[np.uint64] | None:
        try:
            data = storage.read_range(self._location(file), 0, 8 + 8 * self.buckets * self._width)
        except NotFoundError:
            return None
        if xxh3_64_intdigest(data[8:]).to_bytes(8, "little") != data[:8]:
            return None
        return np.frombuffer(data, "<u8", offset=8).reshape(self.buckets, self._width)

    def stretch(self, bucket: int, file: int) -> pa.Table | None:
        """A bucket's rows from one file, whose header `survey` has checked."""
        location = self._location(file)
        tried = None
        # If the checksum fails and the bucket's row has changed, the file was only replaced.
        while (row := storage.read_range(location, 8 + 8 * bucket * self._width, 24)) != tried:
            start, stop, checksum = struct.unpack("<3Q", row)
            if start == stop:
                return None
            if stop - start > MAPPED_BYTES and not storage.is_remote(location):
                data = pa.py_buffer(storage.map_file(location))[start:stop]
            else:
                data = pa.py_buffer(storage.read_range(location, start, stop - start))
            if xxh3_64_intdigest(data) == checksum:
                return pa.ipc.open_stream(data).read_all()
            tried = row
        storage.remove(location)
        raise DatasetError(f"{storage.redact(location)} was damaged. {TO_RESUME}")

    def _location(self, file: int) -> str:
        return self._folder.work(note_name(self._name, file))


class _Summing:
    """A file for Arrow to write through."""

    closed = False

    def __init__(self, out: BinaryIO) -> None:
        self._out, self.checksum = out, xxh3_64()

    def write(self, data: bytes) -> None:
        self.checksum.update(data)
        self._out.write(data)
