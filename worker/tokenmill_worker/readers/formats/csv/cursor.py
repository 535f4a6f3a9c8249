"""A place in a CSV file, from which `csv.reader` takes lines and `regular.py` takes many rows at once."""

import csv
import re
from typing import Self

from tokenmill_worker.readers import lines
from tokenmill_worker.readers.input_file import InputFile, stream_of
from tokenmill_worker.readers.records import BATCH_SIZE, HELD_SIZE

# `csv` would end a row at any "\r", so one that is text goes through it as this, which no UTF-8 can spell.
_HIDDEN_CR = "\udc0d"
_FIRST_END_IS_CR = re.compile(rb"[^\r\n]*+\r++[^\n]")
_SWAP = bytes.maketrans(b"\r\n", b"\n\r")


class Cursor:
    def __init__(self, source: InputFile) -> None:
        self.number = self.record_size = self.bad_line = 0
        self.delimiter = ","
        # Excel for Mac ends lines with a lone "\r". In any other file that is a character of its cell.
        self.cr_ends = _FIRST_END_IS_CR.match(source.text.peek()) is not None
        self._line_end = re.compile(rb"\r\n?|\n" if self.cr_ends else rb"\n")
        self._source = source
        self._first = 1
        self._has_hidden = False
        stream = source.text
        if self.cr_ends:
            # Blocks end at "\n", so the two change places on the way through.
            stream = stream_of(chunk.translate(_SWAP) for chunk in iter(lambda: source.text.read(BATCH_SIZE), b""))
        self._blocks = lines.blocks(stream, max(source.options.max_record_size, HELD_SIZE))
        self._data, self._at = b"", 0
        self._is_blocked = False

    def peek(self, size: int) -> memoryview:
        """Whole lines from here on: at least `size` bytes of them, unless the file or a line past the limit comes."""
        for block in self._blocks if len(self._data) - self._at < size and not self._is_blocked else ():
            if block is None:
                self._is_blocked = True
                break
            more = memoryview(block.data)[: block.length]
            self._data = self._data[self._at :] + (bytes(more).translate(_SWAP) if self.cr_ends else more)
            self._at = 0
            if len(self._data) >= size:
                break
        return memoryview(self._data)[self._at :]

    @property
    def at_end(self) -> bool:
        return not self.peek(1) and not self._is_blocked

    def skip(self, size: int, line_count: int) -> None:
        self._at += size
        self.number += line_count

    def start_record(self) -> int:
        self.record_size = self.bad_line = 0
        self._has_hidden = False
        self._first = self.number + 1
        return self._first

    def restore(self, cells: list[str]) -> list[str]:
        """The cells that `csv` made of the record's lines, as they are in the file."""
        return [cell.replace(_HIDDEN_CR, "\r") for cell in cells] if self._has_hidden else cells

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        line = self._next_line() if self.record_size < HELD_SIZE else self._rest_of_record()
        try:
            text = line.decode()
        except UnicodeDecodeError:
            self.bad_line = self.bad_line or self.number
            text = line.decode(errors="replace")
        return self._hide(text)

    def _hide(self, text: str) -> str:
        if self.cr_ends or text.find("\r") in (-1, len(text) - 2 if text[-1:] == "\n" else -1):
            return text
        self._has_hidden = True
        body = text.rstrip("\r\n")
        return body.replace("\r", _HIDDEN_CR) + text[len(body) :]

    def _next_line(self) -> bytes:
        if self._at == len(self._data) and not self.peek(1):
            if not self._is_blocked:
                raise StopIteration
            # Nothing tells whether that line left a quote open, so no later row can be trusted.
            raise self._source.error(self._source.options.too_large, line=self._first)
        end = self._line_end.search(self._data, self._at)
        if self.cr_ends and end and end.end() == len(self._data):
            # A block may end between "\r" and "\n".
            self.peek(len(self._data) - self._at + 1)
            end = self._line_end.search(self._data, self._at)
        line = self._data[self._at : end.end() if end else None]
        self.skip(len(line), 1)
        self.record_size += len(line)
        return line

    def _rest_of_record(self) -> bytes:
        """From inside a quoted cell to the record's end; or, if that is past the limit, just a closing quote."""
        rest = lines.Gatherer(self._source.options.max_record_size - self.record_size)
        try:
            while True:
                rest.add(line := self._next_line())
                if b'"' in line:
                    probe = csv.reader(['"' + self._hide(line.decode(errors="replace")), ""], delimiter=self.delimiter)
                    if next(probe) and probe.line_num == 1:
                        return rest.take() or b'"'
        finally:
            rest.close()
