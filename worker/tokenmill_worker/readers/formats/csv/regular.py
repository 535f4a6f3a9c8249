"""Reads many rows at once with NumPy, where all are regular. `csv.reader` takes the rest, and tests compare the two.

Not with `pyarrow.csv`, which tells no row's line, accepts text after a closing quote, and is no faster.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker import _core
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.readers.formats.csv.cursor import Cursor
from tokenmill_worker.readers.formats.csv.header import Header, split
from tokenmill_worker.readers.input_file import InputFile
from tokenmill_worker.readers.records import BATCH_SIZE, Records
from tokenmill_worker.readers.scanning import Places, find, gather

_QUOTE, _CR, _LF = b'"\r\n'
# The first bytes of the characters that `str.strip` removes.
_MAY_BE_SPACE = np.array([byte <= 0x20 or byte in b"\xc2\xe1\xe2\xe3" for byte in range(256)])


def read_regular(source: InputFile, cursor: Cursor, header: Header) -> Records | None:
    """The next rows, or None if any needs a closer look."""
    view = cursor.peek(BATCH_SIZE // 2)[: min(2 * BATCH_SIZE, source.options.max_record_size)]
    data, delimiter, width = np.frombuffer(view, np.uint8), ord(header.delimiter), len(header.names)
    at = find(data, bytes([delimiter, _LF, _QUOTE] if header.is_quoted else [delimiter, _LF]))
    marks = data.take(at)
    is_quote, is_newline = marks == _QUOTE, marks == _LF
    is_border = ~(np.logical_xor.accumulate(is_quote) | is_quote)
    # For each row, the number of its last line. Cells then form a table of `starts` and `stops`.
    lines = np.flatnonzero(is_border.compress(is_newline)) + 1
    if not len(lines) or (header.in_doubt and lines[-1] != len(lines)):
        return None
    stops = at.compress(is_border)[: len(lines) * width]
    if len(stops) < len(lines) * width or (data[stops[width - 1 :: width]] != _LF).any():
        return None
    size = int(stops[-1]) + 1
    starts = np.concatenate([[0], stops[:-1] + 1]).reshape(-1, width)
    stops = stops.reshape(-1, width)
    stops[:, -1] -= data[stops[:, -1] - 1] == _CR
    quotes = at.compress(is_quote)
    doubled = _doubled(data, quotes[: quotes.searchsorted(size)], delimiter)
    # A blank line, or one that ends in "\r\r\n".
    is_odd = (data[stops[:, -1] - 1] == _CR) | (stops[:, -1] <= starts[:, 0])
    if doubled is None or is_odd.any() or not _core.is_utf8(view[:size]):
        return None
    row_starts, row_stops = starts[:, 0].copy(), stops[:, -1].copy()
    if header.is_quoted:
        is_enclosed = data[starts] == _QUOTE
        starts, stops = starts + is_enclosed, stops - is_enclosed
    for row in _suspects(data, starts, stops, header):
        line = str(view[row_starts[row] : row_stops[row]], "utf-8")
        if "\r" in line or header.is_no_record(split(line, header.delimiter)):
            return None
    cells = {name: gather(data, starts[:, index], stops[:, index], doubled) for name, index in header.columns.items()}
    numbers = (np.concatenate([[0], lines[:-1]]) + cursor.number + 1).astype(np.uint64)
    cursor.skip(size, int(lines[-1]))
    kept = {name: _as_arrow(cells[name]) for name in source.options.keep}
    return source.records(
        numbers, texts=cells[source.options.text_field], kept=kept, lines_read=cursor.number, size=size
    )


def _doubled(data: NDArray[np.uint8], quotes: Places, delimiter: int) -> Places | None:
    """The first of each two quotes that stand for one. None unless every other quote is at a cell's start or end."""
    opening, closing = quotes[0::2], quotes[1::2]
    before, after = data[opening - 1], data[closing + 1]
    opens = (before == delimiter) | (before == _LF) | (before == _QUOTE) | (opening == 0)
    closes = (after == delimiter) | (after == _LF) | (after == _QUOTE)
    closes |= (after == _CR) & (data.take(closing + 2, mode="clip") == _LF)
    return closing[after == _QUOTE] if opens.all() and closes.all() else None


def _suspects(data: NDArray[np.uint8], starts: Places, stops: Places, header: Header) -> list[int]:
    """The rows that may be blank, or the header again."""
    if len(header.names) == 1:
        return []
    firsts, sizes, last = data[starts], stops - starts, header.names[-1].replace('"', '""').encode()
    is_header = (sizes[:, -1] == len(last)) & (firsts[:, -1] == last[0] if last else True)
    rows: list[int] = np.flatnonzero((_MAY_BE_SPACE[firsts] | (sizes == 0)).all(axis=1) | is_header).tolist()
    return rows


def _as_arrow(texts: TextBatch) -> Any:
    import pyarrow as pa

    return pa.StringArray.from_buffers(len(texts), *map(pa.py_buffer, (texts.offsets.astype(np.int32), texts.data)))
