"""Plain text: a document for each file, line or paragraph."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tokenmill.jobs import STDIN
from tokenmill.wording import option
from tokenmill_worker import _core
from tokenmill_worker.readers import lines
from tokenmill_worker.readers.builder import Builder
from tokenmill_worker.readers.formats import Format
from tokenmill_worker.readers.input_file import NOT_UTF8, InputFile, stream_of
from tokenmill_worker.readers.records import BATCH_SIZE, Records
from tokenmill_worker.readers.scanning import find, gather

_LF, _CR, _SPACE = b"\n\r "
# An object that fills the first line, and then another or nothing; or one that goes on past what is looked at.
_JSON_LINES = re.compile(rb'\s*\{ ?"[^"\n]+" ?:[^\n]*(?:\}[ \t\r]*(?:\n\s*(?:\{|\Z)|\Z)|(?<=[^\n]{4096})\Z)')
_WARC = re.compile(rb"WARC/\d+\.\d+\r?\nWARC-")


def read(source: InputFile) -> Iterator[Records]:
    options = source.options
    if options.chat or options.keep:
        flag = option("chat", True) if options.chat else option("keep")
        raise source.error(f"a text file has no fields, which {flag} needs. Leave it out, or give it its real suffix.")
    is_chosen = options.input_format or source.name == STDIN
    if not is_chosen and not source.slice.continues and _JSON_LINES.match(source.text.peek()):
        raise source.error(
            f"this looks like JSONL. Name it .jsonl or give {option('input_format', 'jsonl')} to read its records, "
            f"or give {option('input_format', 'text')} to read it as it is."
        )
    if not is_chosen and not source.slice.continues and _WARC.match(source.text.peek()):
        raise source.error(
            f"this looks like a WARC. Name it .wet or give {option('input_format', 'wet')} to read its pages, "
            f"or give {option('input_format', 'text')} to read it as it is."
        )
    return {None: _whole, "line": _lines, "paragraph": _paragraphs}[options.split_text](source)


def _add(source: InputFile, batch: Builder, line: int, text: bytes | None) -> None:
    """`text` is None if it was too large."""
    if text is None:
        return batch.reject(line, source.options.too_large)
    try:
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError as error:
        return batch.reject(line + text.count(b"\n", 0, error.start), NOT_UTF8)
    return batch.add_text(line, text)


def _whole(source: InputFile) -> Iterator[Records]:
    limit = source.options.max_record_size
    record = lines.Gatherer(limit)
    if source.is_plain and source.slice.size - source.text.tell() > limit:
        record.overflow()
    while record.size <= limit and (chunk := source.text.read1(min(BATCH_SIZE, source.slice.size + 4096))):
        record.add(chunk)
    batch = Builder(source)
    if (text := record.take()) is None:
        advice = f"Use {option('split_text')}, or raise {option('max_record_size')}."
        batch.reject(1, f"the file is larger than {limit:,} bytes. {advice}")
    else:
        _add(source, batch, 1, text)
    yield batch.finish(1)


def _lines(source: InputFile) -> Iterator[Records]:
    for block in _blocks(source):
        if block and _core.is_utf8(memoryview(block.data)[: block.length]):
            yield _sound_lines(source, block)
            continue
        batch = Builder(source)
        texts = _texts(block)
        for number, text in enumerate(texts, source.lines_read + 1):
            if text is None or text.strip():
                _add(source, batch, number, text)
        yield batch.finish(source.lines_read + len(texts), size=block.length if block else 0)


def _sound_lines(source: InputFile, block: lines.LineBlock) -> Records:
    data = np.frombuffer(block.data, np.uint8, block.length)
    ends = np.append(find(data[:-1], b"\n"), len(data) - (data[-1] == _LF))
    starts = np.append(0, ends[:-1] + 1)
    stops = ends - ((data[ends - 1] == _CR) & (ends > starts))
    is_text = stops > starts
    for index in np.flatnonzero(is_text & (data[starts] <= _SPACE) & (data[stops - 1] <= _SPACE)).tolist():
        is_text[index] = bool(block.data[starts[index] : stops[index]].strip())
    numbers = (np.flatnonzero(is_text) + source.lines_read + 1).astype(np.uint64)
    texts = gather(data, starts[is_text], stops[is_text])
    return source.records(numbers, texts=texts, lines_read=source.lines_read + len(ends), size=block.length)


def _paragraphs(source: InputFile) -> Iterator[Records]:
    """Blank lines part the paragraphs, and `\\n` joins the lines of each."""
    limit = source.options.max_record_size
    paragraph = None
    first = number = 0
    for block in _blocks(source):
        batch = Builder(source)
        for text in _texts(block):
            number += 1
            if text is not None and not text.strip():
                if paragraph:
                    _add(source, batch, first, paragraph.take())
                paragraph = None
                continue
            if paragraph:
                paragraph.add(b"\n")
            else:
                paragraph, first = lines.Gatherer(limit), number
            if text is None:
                paragraph.overflow()
            else:
                paragraph.add(text)
        yield batch.finish(number, size=block.length if block else 0)
    if paragraph:
        batch = Builder(source)
        _add(source, batch, first, paragraph.take())
        yield batch.finish(number)


def _has_cr_ends(source: InputFile) -> bool:
    """Whether most lines end in a lone "\\r", as on old Macs. In any other file that is a character of its line."""
    opening = source.text.peek()
    return opening.count(b"\r") - opening.count(b"\r\n") - opening.count(b"\r\r\n") > opening.count(b"\n")


def _blocks(source: InputFile) -> Iterator[lines.LineBlock | None]:
    if source.slice.continues or not _has_cr_ends(source):
        return lines.slice_blocks(source)
    # No chunk ends between "\r" and "\n".
    chunks = iter(lambda: source.text.read(BATCH_SIZE) + source.text.read(source.text.peek()[:1] == b"\n"), b"")
    stream = stream_of(chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") for chunk in chunks)
    return lines.blocks(stream, source.options.max_record_size)


def _texts(block: lines.LineBlock | None) -> Sequence[bytes | None]:
    return [line.removesuffix(b"\r") for line in block.lines()] if block else [None]


def cuts(source: InputFile, shard_size: int) -> Sequence[int]:
    return lines.cuts(source, shard_size) if source.options.split_text == "line" and not _has_cr_ends(source) else ()


FORMAT = Format(read, cuts)
