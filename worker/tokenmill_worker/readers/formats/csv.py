"""CSV and TSV with a header. A cell is text, exactly as typed."""

import csv
import io
import re
import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import Self

from tokenmill_worker.readers import lines
from tokenmill_worker.readers.builder import Builder, no_text, quoted
from tokenmill_worker.readers.formats import Format, suffix_of
from tokenmill_worker.readers.records import HELD_SIZE, Records
from tokenmill_worker.readers.source import NOT_UTF8, Source

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
# How much of a file shows how it quotes and separates its cells.
_SAMPLE_SIZE = 4 << 20
_CHAT_COLUMNS = ("messages", "conversations")

# `_Lines` enforces our own limit.
csv.field_size_limit(sys.maxsize)


def read(source: Source) -> Iterator[Records]:
    text = _Lines(source)
    if not (header := _find_header(source, text)):
        return
    delimiter, names = header
    text.delimiter = delimiter
    columns = _find_columns(source, names)
    # Spreadsheets pad rows with empty cells.
    width = max(index for index, name in enumerate(names) if name.strip()) + 1
    rows = csv.reader(
        text,
        delimiter=delimiter,
        quotechar=None if delimiter == "\t" and _is_unquoted(text.peek()) else '"',
        skipinitialspace=all(name[:1] == " " for name in names[1:] or [""]) and _is_spaced(text.peek(), delimiter),
        strict=True,
    )
    batch = Builder(source)
    while True:
        line = text.start_record()
        try:
            cells = next(rows, None)
        except csv.Error as error:
            raise source.error(_explain(error), line=line) from None
        if cells is None:
            break
        batch.size += text.record_size
        if not cells or (len(names) > 1 and _holds_no_record(cells, names)):
            continue
        if text.record_size > source.options.max_record_size:
            batch.reject(line, source.options.too_large)
        elif text.bad_line:
            batch.reject(text.bad_line, NOT_UTF8)
        elif len(cells) < width or any(cells[len(names) :]):
            batch.reject(line, _misfit(len(cells), len(names), delimiter))
        else:
            batch.add(line, {name: cells[index] for name, index in columns.items() if index < len(cells)})
        if batch.is_full:
            yield batch.finish(text.number)
            batch = Builder(source)
    yield batch.finish(text.number)


def _holds_no_record(cells: list[str], names: list[str]) -> bool:
    """An empty row, or the header again where files were joined. With one column, either could be a text."""
    return not any(map(str.strip, cells)) or (cells[1:] == names[1:] and _fold(cells[0]) == _fold(names[0]))


def _misfit(cells: int, columns: int, delimiter: str) -> str:
    return (
        f"the row has {cells} cell{'s' * (cells != 1)}, and the header has {columns}. "
        f"Put a text that holds {quoted([delimiter])} or a line break in quotes."
    )


def _explain(error: csv.Error) -> str:
    if "end of data" in str(error):
        return "a quoted cell has no end: the file is cut short, or a quote is missing."
    return "text follows a cell's closing quote. Put the whole cell in quotes, and double the quotes inside it."


class _Lines:
    """The decoded lines of a file, with what is known about the record that they belong to."""

    def __init__(self, source: Source) -> None:
        self.number = self.record_size = self.bad_line = 0
        self.delimiter = ","
        self._source = source
        self._first = 1
        self._lines = self._read()

    def _read(self) -> Iterator[bytes | None]:
        # As in `csv`, a lone "\r" ends a line too: Excel for Mac writes them.
        for block in lines.blocks(self._source.text, max(self._source.options.max_record_size, HELD_SIZE)):
            yield from bytes(block.data[: block.length]).splitlines(keepends=True) if block else [None]

    def start_record(self) -> int:
        self.record_size = self.bad_line = 0
        self._first = self.number + 1
        return self._first

    def peek(self) -> list[str]:
        ahead, size = [], 0
        for line in self._lines:
            ahead.append(line)
            if line is None or (size := size + len(line)) >= _SAMPLE_SIZE:
                break
        self._lines = chain(ahead, self._lines)
        return [line.decode(errors="replace") for line in ahead if line is not None]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        line = self._next_line() if self.record_size < HELD_SIZE else self._rest_of_record()
        try:
            return line.decode()
        except UnicodeDecodeError:
            self.bad_line = self.bad_line or self.number
            return line.decode(errors="replace")

    def _next_line(self) -> bytes:
        if (line := next(self._lines)) is None:
            # Nothing tells whether that line left a quote open, so no later row can be trusted.
            raise self._source.error(self._source.options.too_large, line=self._first)
        self.number += 1
        self.record_size += len(line)
        return line

    def _rest_of_record(self) -> bytes:
        """From inside a quoted cell to the record's end; or, if that is past the limit, just a closing quote."""
        rest = lines.Gatherer(self._source.options.max_record_size - self.record_size)
        try:
            while True:
                rest.add(line := self._next_line())
                if b'"' in line:
                    probe = csv.reader(['"' + line.decode(errors="replace"), ""], delimiter=self.delimiter)
                    if next(probe) and probe.line_num == 1:
                        return rest.take() or b'"'
        finally:
            rest.close()


def _find_header(source: Source, text: _Lines) -> tuple[str, list[str]] | None:
    """Read past the header, which is the first row that names the text's column; give its delimiter and cells."""
    wanted = {_fold(name) for name in (_CHAT_COLUMNS if source.options.chat else [source.options.text_field])}
    delimiters = sorted(_DELIMITERS, key=lambda each: each != ("\t" if suffix_of(source.name) == "tsv" else ","))
    above: list[str] = []
    for line in islice((line for line in text if line.strip()), _MAX_TITLE_LINES + 1):
        if text.bad_line:
            raise source.error(NOT_UTF8, line=text.bad_line)
        text.start_record()
        for delimiter in delimiters:
            cells = _cells(line, delimiter)
            if wanted & set(map(_fold, cells)) and not any(_is_row(_cells(each, delimiter), cells) for each in above):
                return delimiter, cells
        above.append(line[:4096])
    if not above:
        return None
    found = max((_cells(line, each) for line in above[:4] for each in delimiters), key=lambda row: sum(map(bool, row)))
    found = [name.strip() for name in found]
    raise source.error(
        no_text("column", "messages" if source.options.chat else source.options.text_field, found, found)
    )


def _is_row(cells: list[str], below: list[str]) -> bool:
    """Whether a line is too like the one below to be a title. Then that one is data that spells the column's name."""
    return len(cells) == len(below) and bool(cells[-1].strip()) and sum(map(bool, cells)) > 1


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader(io.StringIO(line.rstrip("\r\n")), delimiter=delimiter), [])


def _fold(name: str) -> str:
    return name.strip().strip('\ufeff"').casefold()


def _find_columns(source: Source, names: list[str]) -> dict[str, int]:
    options = source.options
    columns = {_fold(name): index for index, name in enumerate(names)} if options.chat else {}
    for wanted in [*([] if options.chat else [options.text_field]), *options.keep]:
        found = [index for index, name in enumerate(names) if name == wanted]
        found = found or [index for index, name in enumerate(names) if _fold(name) == _fold(wanted)]
        if len(found) > 1:
            raise source.error(f"{len(found)} columns are named {quoted([wanted])}. Rename all but one.")
        if not found:
            raise source.error(f"no column {quoted([wanted])} to keep (found {quoted(names)}). Check --keep.")
        columns[wanted] = found[0]
    return columns


def _is_unquoted(sample: list[str]) -> bool:
    """Many TSV files quote nothing, which shows when a cell such as `"No," he said` breaks the rules of quoting."""
    try:
        for _ in csv.reader(sample, delimiter="\t", strict=True):
            pass
    except csv.Error as error:
        return "end of data" not in str(error) and len({line.count("\t") for line in sample if line.strip()}) == 1
    return False


def _is_spaced(sample: list[str], delimiter: str) -> bool:
    """Whether a space comes between every delimiter and an unquoted cell, and so is a part of it."""
    return not re.search(rf'{re.escape(delimiter)}[^ "\r\n]', re.sub('"[^"]*"?', '"', "".join(sample)))


FORMAT = Format(read)
