"""CSV and TSV with a header. A cell is text, exactly as typed."""

import csv
import re
import sys
from collections.abc import Iterator

from tokenmill.wording import option
from tokenmill_worker.readers.builder import Builder, quoted
from tokenmill_worker.readers.formats import Format
from tokenmill_worker.readers.formats.csv.cursor import Cursor
from tokenmill_worker.readers.formats.csv.header import TWO_READINGS, Header, are_rows, read_header
from tokenmill_worker.readers.formats.csv.regular import read_regular
from tokenmill_worker.readers.input_file import NOT_UTF8, InputFile
from tokenmill_worker.readers.records import Records

# `Cursor` enforces our own limit.
csv.field_size_limit(sys.maxsize)


def read(source: InputFile) -> Iterator[Records]:
    cursor = Cursor(source)
    if not (header := read_header(source, cursor)):
        return
    may_be_regular = not (source.options.chat or header.is_spaced or cursor.cr_ends)
    while not cursor.at_end:
        records = read_regular(source, cursor, header) if may_be_regular else None
        yield _read_rows(source, cursor, header) if records is None else records


def _read_rows(source: InputFile, cursor: Cursor, header: Header) -> Records:
    names, builder = header.names, Builder(source)
    # Spreadsheets pad rows with empty cells.
    width = max(index for index, name in enumerate(names) if name.strip()) + 1
    quote = '"' if header.is_quoted else None
    rows = csv.reader(
        cursor, delimiter=header.delimiter, quotechar=quote, skipinitialspace=header.is_spaced, strict=True
    )
    while not builder.is_full:
        line = cursor.start_record()
        try:
            cells = cursor.restore(next(rows))
        except StopIteration:
            break
        except csv.Error as error:
            raise source.error(_explain(error), line=line) from None
        builder.size += cursor.record_size
        if header.in_doubt and cursor.number > line:
            if '"' not in (row := "\t".join(cells)) and are_rows(
                re.split("\r\n?|\n" if cursor.cr_ends else "\n", row), len(names)
            ):
                raise source.error(TWO_READINGS, line=line)
            header.in_doubt = False
        if not cells or header.is_no_record(cells):
            continue
        if cursor.record_size > source.options.max_record_size:
            builder.reject(line, source.options.too_large)
        elif cursor.bad_line:
            builder.reject(cursor.bad_line, NOT_UTF8)
        elif len(cells) < width or any(cells[len(names) :]):
            builder.reject(line, _misfit(len(cells), len(names), header.delimiter))
        else:
            builder.add(line, {name: cells[index] for name, index in header.columns.items() if index < len(cells)})
    return builder.finish(cursor.number)


def _misfit(cells: int, columns: int, delimiter: str) -> str:
    return (
        f"the row has {cells} cell{'s' * (cells != 1)}, and the header has {columns}. "
        f"Put a text that holds {quoted([delimiter])} or a line break in quotes."
    )


def _explain(error: csv.Error) -> str:
    if "end of data" in str(error):
        reason = "a quoted cell has no end: the file is cut short, or a quote is missing."
    else:
        reason = "text follows a cell's closing quote. Put the whole cell in quotes, and double the quotes inside it."
    return f"{reason} If the file quotes no cell, give {option('quoting', 'none')}."


FORMAT = Format(read)
