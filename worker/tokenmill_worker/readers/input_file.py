"""A slice of a file, and that slice open: its stored bytes, its bytes as UTF-8, and its place in the shard."""

import codecs
import io
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.errors import InputError
from tokenmill.jobs import STDIN
from tokenmill.wording import option
from tokenmill_worker.readers.compression import compression_of, decompress
from tokenmill_worker.readers.records import BATCH_SIZE, ReadOptions, Records

NOT_UTF8 = f"the text is not UTF-8. Name the file's encoding, such as {option('encoding', 'cp1252')}."
_GIT_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# Openings that would otherwise be tokenized as if they were text, or get a message that misleads.
_NOT_TEXT = {
    rb"\xff\xfe\0\0|\0\0\xfe\xff": f"the text is not UTF-8. Use {option('encoding', 'utf-32')}.",
    rb"\xff\xfe|\xfe\xff": f"the text is not UTF-8. Use {option('encoding', 'utf-16')}.",
    rb"(?:[^\0]\0){4}": f"the text is not UTF-8. Use {option('encoding', 'utf-16-le')}.",
    rb"(?:\0[^\0]){4}": f"the text is not UTF-8. Use {option('encoding', 'utf-16-be')}.",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|BZh\d1AY&SY|\xfd7zXZ": "this is compressed. Unpack it, or add .gz, .zst, .bz2 or .xz.",
    rb"PK\x03\x04|.{257}ustar *\0": "this is an archive or an office document. Unpack it, or save it as CSV or text.",
}
_NOT_TEXT_OPENING = re.compile(b"|".join(b"(%s)" % pattern for pattern in _NOT_TEXT), re.DOTALL)


def shown(location: str) -> str:
    """An input's name in plans and messages."""
    return STDIN if location.endswith((f"/{STDIN}.jsonl", f"/{STDIN}.txt")) else storage.redact(location)


@dataclass(frozen=True, slots=True)
class Slice:
    """The lines or row groups that begin in bytes `start` to `stop` of one version of a file."""

    location: str
    size: int
    version: str
    start: int
    stop: int

    @property
    def entry(self) -> storage.Entry:
        return storage.Entry(self.location, self.size, self.version)

    @property
    def continues(self) -> bool:
        """Whether its lines count on from the slice before it."""
        return self.start > 0


class InputFile:
    def __init__(
        self, piece: Slice, options: ReadOptions, *, index: int = 0, before: int = 0, in_order: bool = False
    ) -> None:
        """`index` is the slice's place in its shard, and `before` the size of the slices ahead of it."""
        self.slice = piece
        self.options = options
        self.index = index
        self.name = shown(piece.location)
        self.compression = compression_of(piece.location)
        self.file = storage.open_read(piece.entry, until=piece.stop if in_order else 0)
        self.batches = 0
        self.lines_read = 0
        # For each kept field, whether every record so far has lacked it.
        self.lacking: dict[str, bool] = {}
        # Whether to keep whatever fields each record has, as in a format that does not name them up front.
        self.finds_fields = options.keep_all
        self.fields_found: set[str] = set()
        self.progress = self._before = before
        if piece.size < 1024 and self.file.peek().startswith(_GIT_LFS_POINTER):
            self.file.close()
            raise self.error("this is a Git LFS pointer, not the data. Run `git lfs pull`.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.file.close()

    @property
    def is_plain(self) -> bool:
        """Whether the stored bytes are the UTF-8 text itself."""
        return self.compression is None and self.options.is_utf8

    @cached_property
    def text(self) -> io.BufferedReader:
        """The file from its start, decompressed, as UTF-8 without a byte-order mark. It may still be invalid."""
        stream = self.file
        if self.compression:
            stream = stream_of(decompress(stream, self.compression, self.name))
        if not self.options.is_utf8:
            stream = stream_of(self._transcode(stream))
        opening = stream.peek()
        if found := _NOT_TEXT_OPENING.match(opening):
            raise self.error(next(compress(_NOT_TEXT.values(), found.groups())), line=1)
        if opening.startswith(codecs.BOM_UTF8):
            stream.read(len(codecs.BOM_UTF8))
        return stream

    def _transcode(self, stream: io.BufferedReader) -> Iterator[bytes]:
        encoding = self.options.encoding
        decoder = codecs.getincrementaldecoder(encoding)()
        line = 1
        while True:
            data = stream.read(BATCH_SIZE)
            state = decoder.getstate()
            try:
                chunk = decoder.decode(data, final=not data).encode()
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    decoder.setstate((b"", state[1]))
                    decoder.errors = "replace"
                    line += decoder.decode((state[0] + data)[: error.start]).count("\n")
                raise self.error(
                    f"the text is not {encoding}. Name its encoding with {option('encoding')}.", line=line
                ) from None
            line += chunk.count(b"\n")
            yield chunk
            if not data:
                return

    def keep_too(self, names: Iterable[str]) -> None:
        """For a format that names its fields: keep these as if they had been asked for, and look for no others."""
        self.options = replace(self.options, keep=tuple(dict.fromkeys([*self.options.keep, *names])))
        self.finds_fields = False

    def even_size(self, shard_size: int) -> int:
        """The size that cuts the file into as few pieces as `shard_size` does, but equal, so workers end together."""
        return math.ceil(self.slice.size / math.ceil(self.slice.size / shard_size))

    def error(self, reason: str, *, line: int | None = None) -> InputError:
        return InputError(f"{self.name}, line {line}: {reason}" if line else f"{self.name}: {reason}")

    def records(
        self,
        lines: NDArray[np.uint64],
        *,
        lines_read: int,
        size: int,
        position: int | None = None,
        kept: dict[str, Any] | None = None,
        **fields: Any,
    ) -> Records:
        """A batch from this slice. `position` is how far the file has been read, if the file cannot tell."""
        if kept:
            from tokenmill_worker.readers.kept import table_of

            table, sizes = table_of({name: kept[name] for name in [*self.options.keep, *kept]})
            fields |= {"kept": table, "kept_sizes": sizes}
            # A column that is stored as a dictionary is far larger than its bytes in the file.
            size = max(size, int(sizes.sum()))
        position = min(self.file.tell() if position is None else position, self.slice.stop)
        self.progress = max(self.progress, self._before + position - self.slice.start)
        self.lines_read = lines_read
        self.batches += 1
        slices = np.full(len(lines), self.index, np.uint32)
        return Records(
            slices=slices, lines=lines, size=size, lines_read={self.index: lines_read}, progress=self.progress, **fields
        )


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # Filled to the brim, so that `peek` sees a file's whole opening however small its members are.
        filled = 0
        while filled < len(buffer) and (rest := self._rest or memoryview(next(self._chunks, b""))):
            count = min(len(buffer) - filled, len(rest))
            buffer[filled : filled + count] = rest[:count]
            self._rest = rest[count:]
            filled += count
        return filled


def stream_of(chunks: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Chunks(chunks))
