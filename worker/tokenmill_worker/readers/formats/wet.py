"""Common Crawl's WET files: WARC records that each hold a page's text, with its address in `url`.

A record is a version line, header lines, a blank line, `Content-Length` bytes, and two line ends. FastWARC reads that
too, but takes a file that is cut short for one whose last page is shorter or empty, without a word.
"""

import io
import re
from collections.abc import Iterator

from tokenmill.wording import option
from tokenmill_worker.readers.builder import Builder
from tokenmill_worker.readers.formats import Format
from tokenmill_worker.readers.input_file import InputFile
from tokenmill_worker.readers.lines import Gatherer
from tokenmill_worker.readers.records import BATCH_SIZE, Records

_MAX_HEADER_SIZE = 1 << 16
_HEADER = re.compile(rb"WARC/\d+\.\d+\r?\n(?:[^\r\n][^\n]*\n)*+\r?\n")
_FIELD = re.compile(rb"\n(WARC-Type|WARC-Target-URI|Content-Type|Content-Length):[ \t]*([^\r\n]*)", re.IGNORECASE)
# Records that tell of the crawl, and hold no page.
_DESCRIPTIONS = (b"warcinfo", b"metadata", b"request", b"revisit")
_NOT_WET = (
    "this WARC holds pages as they were fetched, not their text. Give Common Crawl's WET files (*.warc.wet.gz), "
    "or extract the text first, as with trafilatura or Resiliparse."
)


def read(source: InputFile) -> Iterator[Records]:
    if source.options.chat:
        raise source.error(f"a WET file holds pages, not chats. Leave out {option('chat', True)}.")
    source.keep_too(["url"])
    stream, batch, number = source.text, Builder(source), 0
    while fields := _read_header(source, stream, number + 1):
        kind, size = fields[b"warc-type"].lower(), int(fields[b"content-length"])
        is_page = kind not in _DESCRIPTIONS
        if is_page and (kind != b"conversion" or b"html" in fields.get(b"content-type", b"").lower()):
            raise source.error(_NOT_WET)
        text = _read_block(source, stream, size, number + 1)
        if not is_page:
            continue
        number += 1
        if text is None:
            batch.reject(number, source.options.too_large)
        else:
            # WARC 1.0's grammar has angle brackets around an address, which few programs write.
            url = fields.get(b"warc-target-uri", b"").decode(errors="replace").removeprefix("<").removesuffix(">")
            batch.add(number, {source.options.text_field: text, "url": url or None})
        if batch.is_full:
            yield batch.finish(number)
            batch = Builder(source)
    yield batch.finish(number)


def _read_header(source: InputFile, stream: io.BufferedReader, page: int) -> dict[bytes, bytes] | None:
    """The fields that matter, by their names in lower case. None at the file's end."""
    found = _HEADER.match(stream.peek())
    header = stream.read(found.end()) if found else _read_header_lines(stream)
    if not header:
        return None
    fields = {name.lower(): value.strip() for name, value in _FIELD.findall(header)}
    length = fields.get(b"content-length", b"")
    if not ((found or _HEADER.fullmatch(header)) and b"warc-type" in fields and length.isdigit() and len(length) < 20):
        raise source.error("it is cut short, damaged or not a WET file: no WARC header. Fetch it again.", line=page)
    return fields


def _read_header_lines(stream: io.BufferedReader) -> bytes:
    """For a header that comes after blank lines, or goes on past the stream's buffer."""
    header = b""
    while len(header) < _MAX_HEADER_SIZE and (line := stream.readline(_MAX_HEADER_SIZE)):
        if line.strip():
            header += line
        elif header:
            return header + line
    return header


def _read_block(source: InputFile, stream: io.BufferedReader, size: int, page: int) -> bytes | None:
    """None if it is too large."""
    block = Gatherer(source.options.max_record_size)
    while block.size < size and (chunk := stream.read(min(size - block.size, BATCH_SIZE))):
        block.add(chunk)
    text = block.take()
    # The last record's two line ends may be missing, but no text may stand in their place.
    if block.size < size or stream.readline(2).strip() or stream.readline(2).strip():
        raise source.error("it is cut short or changed: a record is not as long as it says. Fetch it again.", line=page)
    return text


FORMAT = Format(read)
