"""Files that are written as their data comes, with a running checksum."""

import fcntl
import mmap
import os
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from xxhash import xxh3_64

from tokenmill import layout, storage

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

BLOCK_SIZE = 4 << 20
# By size. Blocks are used again, since new pages cost more than the copy into them.
_idle_blocks: defaultdict[int, list[memoryview]] = defaultdict(list)


class Stream:
    """A file that appears when `stack` closes well, or the piece of one that starts `at` an offset.

    Data gathers in one block while a thread writes the other, so the disk works while we do. The first `reserved`
    bytes are left for a header.
    """

    # Arrow asks this of whatever it writes to.
    closed = False

    def __init__(
        self, stack: ExitStack, location: str, *, reserved: int = 0, at: int | None = None, durable: bool = True
    ) -> None:
        self._stack = stack
        file = storage.create(location, durable=durable) if at is None else storage.create_piece(location, at)
        self._file = stack.enter_context(file)
        self._direct = durable and not storage.is_remote(location)
        self._hash = xxh3_64()
        self._block, self._spare = _borrow_block(stack), _borrow_block(stack)
        # Blocks lie on whole pages, also where the file is a piece that starts elsewhere.
        self._origin = self._file.tell()
        self._skipped = self._origin % mmap.PAGESIZE
        self._written, self._filled = self._origin - self._skipped, self._skipped + reserved
        self._writing: Future[None] | None = None

    def write(self, data: Any) -> None:
        """Takes any contiguous buffer."""
        self._hash.update(data)
        rest = memoryview(data).cast("B") if len(data) else memoryview(b"")
        while rest:
            count = min(len(rest), BLOCK_SIZE - self._filled)
            self._block[self._filled : self._filled + count] = rest[:count]
            self._filled += count
            rest = rest[count:]
            if self._filled == BLOCK_SIZE:
                self._send_block()

    def finish(self) -> layout.Json:
        """Write the rest, and return the file's entry in a marker. The checksum leaves out the header."""
        return self._close(b"")

    def _close(self, header: bytes) -> layout.Json:
        self._await_thread()
        self._file.seek(self._written + self._skipped)
        self._file.write(self._block[self._skipped : self._filled])
        if header:
            self._file.seek(self._origin)
            self._file.write(header)
        return {"size": self._written + self._filled - self._origin, "xxh3": self._hash.hexdigest()}

    def _send_block(self) -> None:
        block, offset = self._block[self._skipped :], self._written + self._skipped
        if self._direct:
            self._await_thread()
            self._writing = self._thread.submit(_write_block, self._file.fileno(), block, offset)
            self._block, self._spare = self._spare, self._block
        else:
            self._file.write(block)
        self._written, self._skipped, self._filled = self._written + BLOCK_SIZE, 0, 0

    def _await_thread(self) -> None:
        if self._writing:
            self._writing.result()

    @cached_property
    def _thread(self) -> "ThreadPoolExecutor":
        from concurrent.futures import ThreadPoolExecutor

        return self._stack.enter_context(ThreadPoolExecutor(1))


def _borrow_block(stack: ExitStack) -> memoryview:
    idle = _idle_blocks[BLOCK_SIZE]
    block = idle.pop() if idle else _new_block()
    stack.callback(idle.append, block)
    return block


def _new_block() -> memoryview:
    """Aligned to a page, as a direct write needs. Such a write pins each page, so huge ones make it cheaper."""
    block = mmap.mmap(-1, BLOCK_SIZE, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):
        block.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(block)


def _write_block(descriptor: int, block: memoryview, offset: int) -> None:
    """Past the page cache where the system allows it: filling that cache costs more than the write."""
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    done = 0
    # Whatever went wrong, the ordinary write below either succeeds or reports it.
    with suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | getattr(os, "O_DIRECT", 0))
        done = os.pwrite(descriptor, block, offset)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
    while done < len(block):
        done += os.pwrite(descriptor, block[done:], offset + done)
    # So that the last sync, which we do wait for, has little left to do.
    os.fsync(descriptor)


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
        return self._close(layout.npy_header(self._descr, (self._rows, *self._row_shape)))
