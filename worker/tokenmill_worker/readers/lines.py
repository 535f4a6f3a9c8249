"""Reads whole lines a block at a time, in bounded memory. Only `\\n` ends a line."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tokenmill.errors import StorageError
from tokenmill_worker.readers.input_file import InputFile
from tokenmill_worker.readers.records import BATCH_SIZE, HELD_SIZE

# The JSON parser may read this far past the data.
_PADDING = bytes(128)


@dataclass(frozen=True, slots=True)
class LineBlock:
    """Whole lines in `data[:length]`, which the next block overwrites. The file's last line may lack its end."""

    data: bytes | bytearray
    length: int

    def lines(self) -> list[bytes]:
        return bytes(memoryview(self.data)[: self.length - (self.data[self.length - 1] == 10)]).split(b"\n")


def cuts(source: InputFile, shard_size: int) -> Sequence[int]:
    """A file of plain lines can be cut at any byte, since a line belongs to the slice in which it begins."""
    step = source.even_size(shard_size)
    return range(step, source.slice.size, step) if source.is_plain else ()


def count_lines(source: InputFile) -> int:
    """How many lines begin in a slice at the start of a plain file."""
    last = source.slice.stop - 1
    return 1 + sum(source.file.read(min(BATCH_SIZE, last - at)).count(b"\n") for at in range(0, last, BATCH_SIZE))


def slice_blocks(source: InputFile) -> Iterator[LineBlock | None]:
    """The lines that begin in the slice. None stands for one line that is larger than the limit."""
    piece, limit = source.slice, source.options.max_record_size
    if not source.is_plain:
        return blocks(source.text, limit)
    stream = source.file if piece.continues else source.text
    if piece.continues:
        stream.seek(piece.start - 1)
        for _ in _rest_of_line(stream):
            if stream.tell() >= piece.stop:
                break
    # A byte-order mark belongs to the first line, wherever the first slice ends.
    return blocks(stream, limit, length=max(piece.stop - stream.tell(), 0 if piece.continues else 1))


def blocks(stream: io.BufferedReader, limit: int, *, length: int = 1 << 62) -> Iterator[LineBlock | None]:
    """The lines that begin in the stream's next `length` bytes."""
    # No line that fits in a buffer of this size, with its end, is past the limit.
    size = min(BATCH_SIZE, limit + 1, length)
    buffer = bytearray(size + len(_PADDING))
    view = memoryview(buffer)
    filled = 0
    while True:
        count = stream.readinto(view[filled : min(size, filled + length)])
        filled += count
        length -= count
        if end := buffer.rfind(b"\n", 0, filled) + 1:
            yield LineBlock(buffer, end)
            filled -= end
            view[:filled] = view[end : end + filled]
        elif filled:
            line, taken = _long_line(bytes(view[:filled]), stream, limit)
            yield line
            length = max(0, length - taken)
            filled = 0
        else:
            return


def _rest_of_line(stream: io.BufferedReader) -> Iterator[bytes]:
    while chunk := stream.readline(BATCH_SIZE):
        yield chunk
        if chunk.endswith(b"\n"):
            return


def _long_line(opening: bytes, stream: io.BufferedReader, limit: int) -> tuple[LineBlock | None, int]:
    """The line that starts with `opening`, and how many more bytes it took from the stream."""
    record = Gatherer(limit)
    record.add(opening)
    taken, chunk = 0, b""
    for chunk in _rest_of_line(stream):
        record.add(chunk.removesuffix(b"\n"))
        taken += len(chunk)
    data = record.take(b"\n" * chunk.endswith(b"\n") + _PADDING)
    return None if data is None else LineBlock(data, len(data) - len(_PADDING)), taken


class Gatherer:
    """Gathers one record from its chunks, without ever holding one that is past the limit."""

    def __init__(self, limit: int) -> None:
        self.size = 0
        self._limit = limit
        self._chunks: list[bytes] = []
        self._spool: io.BufferedRandom | None = None

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self.size <= self._limit:
            self._chunks.append(chunk)
            if self.size > HELD_SIZE:
                self._spill(self._chunks)
                self._chunks.clear()

    def overflow(self) -> None:
        """Note that the record is too large, without reading it."""
        self.size = self._limit + 1

    def take(self, padding: bytes = b"") -> bytes | None:
        """The record and then `padding`, or None if it is too large."""
        if self._spool is None:
            return b"".join((*self._chunks, padding)) if self.size <= self._limit else None
        with self._spool:
            self._spill([padding])
            self._spool.seek(0)
            return self._spool.read(self.size + len(padding)) if self.size <= self._limit else None

    def close(self) -> None:
        if self._spool:
            self._spool.close()

    def _spill(self, chunks: Iterable[bytes]) -> None:
        import tempfile

        try:
            self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115 (`take` closes it)
            self._spool.writelines(chunks)
        except OSError as error:
            raise StorageError(
                f"Cannot put a long record in the temporary folder: {error.strerror}. Set TMPDIR to one with room."
            ) from error
