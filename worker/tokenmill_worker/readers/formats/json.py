"""A `.json` file: an array of objects, indented objects one after another, or JSONL under another name."""

import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.readers import lines
from tokenmill_worker.readers.formats import Format, jsonl
from tokenmill_worker.readers.input_file import InputFile, stream_of
from tokenmill_worker.readers.records import BATCH_SIZE, Records
from tokenmill_worker.readers.scanning import Places, find

# Small enough that the arrays made from a chunk stay in the processor's cache.
_CHUNK_SIZE = 1 << 18
_SPANS_LINES = re.compile(rb"\s*(?:(?P<array>\[)|\{[ \t\r]*\n)")
_BETWEEN_RECORDS = re.compile(rb'\}\s{0,40},\s{0,40}\{\s{0,40}"')
_QUOTE, _BACKSLASH, _COMMA, _NEWLINE, _SPACE = b'"\\,\n '
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int32)


def read(source: InputFile) -> Iterator[Records]:
    if source.slice.continues or not (opening := _SPANS_LINES.match(source.text.peek())):
        yield from jsonl.read(source)
        return
    rest, line = b"", 0
    if opening["array"] and not source.options.needs_rows:
        rest, line = yield from _read_uniform(source)
    chunks = chain([rest], iter(lambda: source.text.read(_CHUNK_SIZE), b""))
    stream = stream_of(_record_per_line(source, chunks, line, is_array=bool(opening["array"])))
    for batch in jsonl.read_blocks(source, lines.blocks(stream, source.options.max_record_size)):
        rejects = [replace(each, reason=f"in record {each.line} of the file, {each.reason}") for each in batch.rejects]
        yield replace(batch, rejects=rejects) if rejects else batch


def _read_uniform(source: InputFile) -> Generator[Records, None, tuple[bytes, int]]:
    """Guess that an array's records end wherever the bytes between its first two come again.

    That was right if every piece is a sound object. At the first that is not, and at the end, this returns what it has
    left unread, as the start of an array, and how many lines came before that.
    """
    text, line = source.text.read(BATCH_SIZE), 0
    if not (between := _BETWEEN_RECORDS.search(text)):
        return text, 0
    # To JSON a "\r" is a space between values, and an error inside a string, as a "\n" is.
    separator, comma = between[0].replace(b"\n", b"\r"), between[0].index(b",")
    while len(text) <= source.options.max_record_size:
        block = bytearray(text.replace(b"\n", b"\r"))
        data = np.frombuffer(block, np.uint8)
        ends = find(data[: -len(separator)], b"}")
        for offset, byte in enumerate(separator):
            ends = ends.compress(data.take(ends + offset) == byte)
        if not len(ends):
            break
        data[text.index(b"[")], data[ends + comma] = _SPACE, _NEWLINE
        length = int(ends[-1]) + comma + 1
        if not isinstance(records := jsonl.parse(source, lines.LineBlock(block, length)), Records):
            break
        yield records
        line += int(np.count_nonzero(np.frombuffer(text, np.uint8, length) == _NEWLINE))
        text = b"[" + text[length:] + source.text.read(BATCH_SIZE)
    return text, line


def _record_per_line(source: InputFile, chunks: Iterator[bytes], line: int, *, is_array: bool) -> Iterator[bytes]:
    """Rewrite the file as JSONL by changing only bytes between records and line ends, without parsing a record."""
    depth = quotes = 0
    closed = False
    for chunk in filter(None, chunks):
        if _ends_in_escape(chunk):
            chunk += source.text.read(1)
        data = np.frombuffer(chunk, np.uint8).copy()
        at = find(data, b'"[]{},\n')
        marks = data.take(at)
        marks[_escaped_quotes(chunk, at, marks)] = _SPACE
        in_string = np.logical_xor.accumulate(marks == _QUOTE) ^ bool(quotes % 2)
        newlines = marks == _NEWLINE
        if len(broken := np.flatnonzero(newlines & in_string)):
            place = line + np.count_nonzero(newlines[: broken[0]]) + 1
            raise source.error("a string has no closing quote. Mend the file.", line=int(place))
        steps = _STEPS.take(marks) * ~in_string
        depths = depth + np.cumsum(steps, dtype=np.int32)
        data[at[newlines]] = _SPACE
        closings = at[(steps < 0) & (depths == 0)]
        if is_array:
            if closed or len(closings):
                if chunk[0 if closed else closings[0] + 1 :].strip():
                    raise source.error("more follows the JSON array's end. If each line is a record, name it .jsonl.")
                closed = True
            data[at.compress((marks == _COMMA) & ~in_string & (depths == 1))] = _NEWLINE
            data[at[(steps > 0) & (depths == 1)]] = data[closings] = _SPACE
            yield data.tobytes()
        else:
            yield np.insert(data, closings + 1, _NEWLINE).tobytes()
        depth += int(steps.sum())
        quotes += int(np.count_nonzero(marks == _QUOTE))
        line += int(np.count_nonzero(newlines))
    if depth or quotes % 2:
        raise source.error(
            "the JSON has no end: the file is cut short, or lacks a bracket. Fetch it again, or mend it."
        )


def _ends_in_escape(text: bytes) -> bool:
    return (len(text) - len(text.rstrip(b"\\"))) % 2 == 1


def _escaped_quotes(chunk: bytes, at: Places, marks: NDArray[np.uint8]) -> Places:
    """Which of the marks are quotes inside a string."""
    data = np.frombuffer(chunk, np.uint8)
    found = np.flatnonzero((marks == _QUOTE) & (data.take(at - 1, mode="clip") == _BACKSLASH))
    # That backslash may be escaped itself, which is rare.
    is_escaped = data.take(at[found] - 2, mode="clip") != _BACKSLASH
    for index in np.flatnonzero(~is_escaped).tolist():
        mark = found[index]
        is_escaped[index] = _ends_in_escape(chunk[at[mark - 1] if mark else 0 : at[mark]])
    return found.compress(is_escaped)


def cuts(source: InputFile, shard_size: int) -> Sequence[int]:
    return () if _SPANS_LINES.match(source.text.peek()) else lines.cuts(source, shard_size)


FORMAT = Format(read, cuts)
