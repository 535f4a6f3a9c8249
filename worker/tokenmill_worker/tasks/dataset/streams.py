"""Files that are written as their data comes, with a running checksum."""

import math
import os
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from xxhash import xxh3_64

from tokenmill import layout, storage

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

SYNC_SIZE = 4_000_000


class Stream:
    """A file that appears when `stack` closes well. The first `reserved` bytes are left for a header.

    A thread syncs it as it grows, so the disk works while we do, and the last sync has little left to wait for.
    """

    def __init__(self, stack: ExitStack, location: str, *, reserved: int = 0) -> None:
        self._stack = stack
        self._file = stack.enter_context(storage.create(location))
        self._size = self._file.seek(reserved)
        self._hash = xxh3_64()
        self._next_sync = math.inf if storage.is_remote(location) else SYNC_SIZE
        self._sync: Future[None] | None = None

    def write(self, data: Any) -> None:
        """Takes any contiguous buffer, and does not copy it."""
        self._hash.update(data)
        self._size += self._file.write(data)
        if self._size >= self._next_sync and (self._sync is None or self._sync.done()):
            self._await_sync()
            self._sync = self._thread.submit(os.fsync, self._file.fileno())
            self._next_sync = self._size + SYNC_SIZE

    def finish(self) -> layout.Json:
        """The file's entry in a marker. The checksum leaves out the header."""
        self._await_sync()
        return {"size": self._size, "xxh3": self._hash.hexdigest()}

    def _await_sync(self) -> None:
        # The system reports a lost write only once, so no sync's error may go unseen.
        if self._sync:
            self._sync.result()

    @cached_property
    def _thread(self) -> "ThreadPoolExecutor":
        from concurrent.futures import ThreadPoolExecutor

        return self._stack.enter_context(ThreadPoolExecutor(1))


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
        self._file.seek(0)
        self._file.write(layout.npy_header(self._descr, (self._rows, *self._row_shape)))
        return super().finish()
