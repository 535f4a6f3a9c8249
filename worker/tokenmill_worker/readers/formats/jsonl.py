"""One JSON object on each line."""

import codecs
import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from tokenmill_worker import _core
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.readers import lines
from tokenmill_worker.readers.builder import TOO_DEEP, Builder, quoted
from tokenmill_worker.readers.formats import Format
from tokenmill_worker.readers.input_file import NOT_UTF8, InputFile
from tokenmill_worker.readers.records import Records

# Takes NaN, lone surrogates and raw control characters in strings.
_LENIENT = json.JSONDecoder(strict=False)


def read(source: InputFile) -> Iterator[Records]:
    return read_blocks(source, lines.slice_blocks(source))


def read_blocks(source: InputFile, blocks: Iterable[lines.LineBlock | None]) -> Iterator[Records]:
    options = source.options
    for block in blocks:
        if block is None:
            batch = Builder(source)
            batch.reject(source.lines_read + 1, options.too_large)
            yield batch.finish(source.lines_read + 1)
        elif options.needs_rows:
            yield _read_rows(source, block)
        else:
            yield _read_texts(source, block)


@lru_cache(1)
def _parser(text_field: str) -> "_core.JsonLines":
    return _core.JsonLines(text_field.split("."))


def parse(source: InputFile, block: lines.LineBlock) -> Records | tuple[Any, ...]:
    """The block's texts if each line is strict JSON that has one, or else all that the core found."""
    found = data, offsets, numbers, doubtful, count = _parser(source.options.text_field).parse(block.data, block.length)
    if len(doubtful):
        return found
    numbers, last = numbers + np.uint64(source.lines_read + 1), source.lines_read + count
    return source.records(numbers, texts=TextBatch(data, offsets), lines_read=last, size=block.length)


def _read_texts(source: InputFile, block: lines.LineBlock) -> Records:
    if isinstance(found := parse(source, block), Records):
        return found
    data, offsets, numbers, doubtful, count = found
    texts = TextBatch(data, offsets)
    first, last = source.lines_read + 1, source.lines_read + count
    batch = Builder(source)
    sure = {number: index for index, number in enumerate(numbers.tolist())}
    spans = {number: (begin, end) for number, begin, end in doubtful.tolist()}
    for number in sorted(sure.keys() | spans.keys()):
        if number in sure:
            batch.add_text(first + number, texts.text(sure[number]))
        else:
            begin, end = spans[number]
            _add_leniently(batch, first + number, block.data[begin:end])
    return batch.finish(last, size=block.length)


def _read_rows(source: InputFile, block: lines.LineBlock) -> Records:
    batch = Builder(source)
    number = source.lines_read
    for number, line in enumerate(block.lines(), source.lines_read + 1):
        try:
            # Not orjson, which rounds an integer past 64 bits to a float.
            row = msgspec.json.decode(line)
        except (msgspec.DecodeError, ValueError, RecursionError):
            _add_leniently(batch, number, line)
        else:
            batch.add(number, row)
    return batch.finish(number, size=block.length)


def _add_leniently(batch: Builder, number: int, line: bytes | bytearray) -> None:
    try:
        # Files that were joined keep a byte-order mark at each one's start.
        text = line.removeprefix(codecs.BOM_UTF8).decode()
        if text.strip(" \t\r\n\f\v"):
            batch.add(number, _LENIENT.decode(text), surrogates=True)
    except UnicodeDecodeError:
        batch.reject(number, NOT_UTF8)
    except json.JSONDecodeError as error:
        batch.reject(number, _explain(error))
    except RecursionError:
        batch.reject(number, TOO_DEEP)
    except ValueError:
        batch.reject(number, "the record holds an integer of more than 4,300 digits. Put it in quotes.")


def _explain(error: json.JSONDecodeError) -> str:
    if error.doc.strip() in ("[", "{", "[{"):
        return "a record of JSONL must be on one line. If the file is a JSON array or is indented, name it .json."
    if error.msg == "Extra data" and error.doc[error.pos - 1] == "\r":
        return "its lines end in a bare carriage return, which JSON takes for a space. Save it with LF or CRLF."
    problem = error.msg.removesuffix(" at").removesuffix(" starting")
    near = quoted([error.doc[max(0, error.pos - 12) : error.pos + 12].strip()])
    return f"not valid JSON ({problem[0].lower()}{problem[1:]} at character {error.pos + 1}, near {near}). Mend it."


FORMAT = Format(read, lines.cuts)
