"""Finds a CSV file's header, and how the file separates and quotes its cells."""

import csv
import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from tokenmill.wording import option
from tokenmill_worker.readers.builder import CHAT_FIELDS, no_text, quoted
from tokenmill_worker.readers.formats import suffix_of
from tokenmill_worker.readers.formats.csv.cursor import Cursor
from tokenmill_worker.readers.input_file import NOT_UTF8, InputFile

TWO_READINGS = (
    "the quotes here may enclose a cell, or be part of the text. "
    f"Give {option('quoting', 'csv')} if they enclose cells, or {option('quoting', 'none')} if they are text."
)
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
# How much of a file shows how it quotes and separates its cells.
_SAMPLE_SIZE = 4 << 20


@dataclass(slots=True)
class Header:
    delimiter: str
    names: list[str]
    # The index of each column to read.
    columns: dict[str, int]
    is_quoted: bool
    # Whether a space after a delimiter is a part of the delimiter.
    is_spaced: bool
    # A TSV may quote nothing, and this one has not shown yet that it does quote.
    in_doubt: bool

    def is_no_record(self, cells: list[str]) -> bool:
        """An empty row, or the header again where files were joined. With one column, either could be a text."""
        names = self.names
        return len(names) > 1 and (
            not any(map(str.strip, cells)) or (cells[1:] == names[1:] and _fold(cells[0]) == _fold(names[0]))
        )


def read_header(source: InputFile, cursor: Cursor) -> Header | None:
    """Reads past the header. None for an empty file."""
    if not (found := _find_names(source, cursor)):
        return None
    delimiter, names = found
    cursor.delimiter = delimiter
    is_quoted, in_doubt = source.options.quoting != "none", False
    if delimiter == "\t" and source.options.quoting is None:
        is_quoted, in_doubt = _quoting(source, _sample(cursor), cursor.number + 1, len(names))
    is_spaced = all(name[:1] == " " for name in names[1:] or [""]) and _is_spaced(_sample(cursor), delimiter)
    return Header(delimiter, names, _find_columns(source, names), is_quoted, is_spaced, in_doubt)


def _find_names(source: InputFile, cursor: Cursor) -> tuple[str, list[str]] | None:
    """The header is the first row that names the text's column, or a chat's. Gives its delimiter and cells."""
    options = source.options
    field = options.messages_field or "messages" if options.chat else options.text_field
    shapes = CHAT_FIELDS if options.chat and not options.messages_field else [{_fold(field)}]
    is_tsv = suffix_of(source.name, options.input_format) == "tsv"
    delimiters = sorted(_DELIMITERS, key=lambda each: each != ("\t" if is_tsv else ","))
    above: list[str] = []
    doubt = ""
    for line in islice((line for line in cursor if line.strip()), _MAX_TITLE_LINES + 1):
        if cursor.bad_line:
            raise source.error(NOT_UTF8, line=cursor.bad_line)
        for delimiter in delimiters:
            cells = cursor.restore(split(line, delimiter))
            folded = list(map(_fold, cells))
            if shape := next((shape for shape in shapes if shape <= set(folded)), None):
                if not any(_is_row(split(each, delimiter), cells, folded.index(min(shape))) for each in above):
                    return delimiter, cells
                doubt = doubt or f" If line {cursor.number} is the header, remove the lines above it."
        cursor.start_record()
        above.append(line[:4096])
    if not above:
        return None
    rows = (split(line, each) for line in above[: 1 if doubt else 4] for each in delimiters)
    found = [name.strip() for name in max(rows, key=lambda row: sum(map(bool, row)))]
    raise source.error(no_text("column", field, found, found) + doubt)


def _is_row(cells: list[str], below: list[str], column: int) -> bool:
    """Whether a line is too like the one below to be a title. Then that one is data that spells the column's name."""
    is_filled = len(cells) == len(below) and bool(cells[column].strip() and cells[-1].strip())
    return is_filled and sum(map(bool, cells)) > 1


def split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.rstrip("\r\n")], delimiter=delimiter), [])


def _fold(name: str) -> str:
    return name.strip().strip('\ufeff"').casefold()


def _find_columns(source: InputFile, names: list[str]) -> dict[str, int]:
    if source.options.keep_all:
        # A column with no name is a spreadsheet's padding, or pandas' row numbers.
        own = _fold(source.options.text_field) if source.options.keeps_the_rest else ""
        source.keep_too(name.strip() for name in names if _fold(name) not in ("", own))
    options = source.options
    columns = {_fold(name): index for index, name in enumerate(names)} if options.chat else {}
    for wanted in filter(None, [options.messages_field if options.chat else options.text_field, *options.keep]):
        found = [index for index, name in enumerate(names) if name == wanted]
        found = found or [index for index, name in enumerate(names) if _fold(name) == _fold(wanted)]
        if len(found) > 1:
            raise source.error(f"{len(found)} columns are named {quoted([wanted])}. Rename all but one.")
        if not found:
            raise source.error(f"no column {quoted([wanted])} to keep (found {quoted(names)}). Check {option('keep')}.")
        columns[wanted] = found[0]
    return columns


def _sample(cursor: Cursor) -> str:
    """Some whole lines, each ended by "\\n"."""
    return str(cursor.peek(_SAMPLE_SIZE), errors="replace").replace("\r", "\n" if cursor.cr_ends else "")


def are_rows(lines: Iterable[str], width: int) -> bool:
    """Whether each line of a TSV would be a sound row if quotes were text."""
    return all(line.count("\t") == width - 1 for line in lines if line.strip())


def _quoting(source: InputFile, sample: str, first_line: int, width: int) -> tuple[bool, bool]:
    """Whether a TSV quotes its cells, and whether that is still in doubt. Many quote nothing."""
    if '"' not in sample:
        return True, True
    lines = sample.split("\n")
    try:
        deque(csv.reader(lines, delimiter="\t", strict=True), 0)
    except csv.Error as error:
        # A cell such as `"No," he said` breaks the rules of quoting.
        if "end of data" not in str(error):
            return len({line.count("\t") for line in lines if line.strip()}) > 1, False
    if not are_rows(lines, width):
        return True, False
    enclosed = list(re.finditer(r'(?<![^\t\n])"((?:[^"]++|"")*+)"?', sample))
    # A program that quotes cells would have quoted each one that holds a quote.
    if sample.count('"') > sum(each[0].count('"') for each in enclosed):
        if enclosed:
            raise source.error(TWO_READINGS, line=first_line + sample.count("\n", 0, enclosed[0].start()))
        return False, False
    return True, not any('""' in each[1] for each in enclosed)


def _is_spaced(sample: str, delimiter: str) -> bool:
    """Whether a space comes between every delimiter and an unquoted cell."""
    return not re.search(rf'{re.escape(delimiter)}[^ "\n]', re.sub('"[^"]*"?', '"', sample))
