"""A `.json` file: an array of objects, indented objects one after another, or JSONL under another name."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.readers import lines
from tokenmill_worker.readers.formats import Format, jsonl
from tokenmill_worker.readers.records import Records
from tokenmill_worker.readers.source import Source, stream_of

# Small enough that the arrays made from a chunk stay in the processor's cache.
_CHUNK_SIZE = 1 << 18
_SPANS_LINES = re.compile(rb"\s*(?:(?P<array>\[)|\{[ \t\r]*\n)")
_QUOTE, _BACKSLASH, _COMMA, _NEWLINE, _SPACE, _OPEN, _CLOSE = b'"\\,\n {}'
# Setting this bit makes a brace of a square bracket, and of nothing else.
_CURLY = 0x20
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int32)


def read(source: Source) -> Iterator[Records]:
    if source.slice.continues or not (opening := _SPANS_LINES.match(source.text.peek())):
        yield from jsonl.read(source)
        return
    stream = stream_of(_record_per_line(source, is_array=bool(opening["array"])))
    for batch in jsonl.read_blocks(source, lines.blocks(stream, source.options.max_record_size)):
        rejects = [replace(each, reason=f"in record {each.line} of the file, {each.reason}") for each in batch.rejects]
        yield replace(batch, rejects=rejects) if rejects else batch


def _record_per_line(source: Source, *, is_array: bool) -> Iterator[bytes]:
    """Rewrite the file as JSONL by changing only bytes between records and line ends, without parsing a record."""
    depth = quotes = line = 0
    escaped = closed = False
    while chunk := source.text.read(_CHUNK_SIZE):
        data = np.frombuffer(chunk, np.uint8).copy()
        is_quote, escaped = _find_quotes(data, escaped)
        curly = data | _CURLY
        at = np.flatnonzero(is_quote | (curly == _OPEN) | (curly == _CLOSE) | (data == _COMMA) | (data == _NEWLINE))
        marks = data[at]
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
            data[at[(marks == _COMMA) & ~in_string & (depths == 1)]] = _NEWLINE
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


def _find_quotes(data: NDArray[np.uint8], first_escaped: bool) -> tuple[NDArray[np.bool_], bool]:
    """Which bytes open or close a string, and whether the byte after the last is escaped."""
    # Whether each byte follows a backslash, and then whether that backslash escapes it.
    escaped = np.concatenate([[first_escaped], data == _BACKSLASH])
    doubles = np.flatnonzero(escaped[:-1] & escaped[1:])
    run_starts = np.maximum.accumulate(np.where(np.diff(doubles, prepend=-2) > 1, doubles, 0))
    escaped[doubles[(doubles - run_starts) % 2 == 0] + 1] = False
    return (data == _QUOTE) & ~escaped[:-1], bool(escaped[-1])


def cuts(source: Source, shard_size: int) -> Sequence[int]:
    return () if _SPANS_LINES.match(source.text.peek()) else lines.cuts(source, shard_size)


FORMAT = Format(read, cuts)
