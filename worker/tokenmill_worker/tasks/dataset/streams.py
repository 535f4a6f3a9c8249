"""Files that are written as their data comes, with a running checksum."""

import os
from contextlib import ExitStack
from typing import Any

from numpy.typing import NDArray
from xxhash import xxh3_64

from tokenmill import layout, storage

WRITEBACK_SIZE = 4_000_000


class Stream:
    """A file that appears when `stack` closes well. The first `reserved` bytes are left for a header."""

    def __init__(self, stack: ExitStack, location: str, *, reserved: int = 0) -> None:
        self.size = reserved
        self._file = stack.enter_context(storage.create(location))
        self._file.seek(reserved)
        self._hash = xxh3_64()
        self._writes_back = hasattr(os, "posix_fadvise") and not storage.is_remote(location)
        self._written_back = 0

    def write(self, data: Any) -> None:
        """Takes any contiguous buffer, and does not copy it."""
        self._hash.update(data)
        self.size += self._file.write(data)
        if self._writes_back and self.size - self._written_back >= WRITEBACK_SIZE:
            # Linux starts writing and does not wait, so the disk works while we do and the last sync is short.
            os.posix_fadvise(self._file.fileno(), 0, self.size, os.POSIX_FADV_DONTNEED)
            self._written_back = self.size

    def write_header(self, header: bytes) -> None:
        self._file.seek(0)
        self._file.write(header)

    def finish(self) -> layout.Json:
        """The file's entry in a marker. The checksum leaves out the header."""
        return {"size": self.size, "xxh3": self._hash.hexdigest()}


class ArrayStream(Stream):
    """A `.npy` file that grows along its first axis."""

    def __init__(self, stack: ExitStack, location: str) -> None:
        super().__init__(stack, location, reserved=layout.NPY_HEADER_SIZE)
        self._rows = 0

    def write(self, data: NDArray[Any]) -> None:
        self._descr, self._row_shape = data.dtype.str, data.shape[1:]
        self._rows += len(data)
        super().write(data)

    def finish(self) -> layout.Json:
        self.write_header(layout.npy_header(self._descr, (self._rows, *self._row_shape)))
        return super().finish()
