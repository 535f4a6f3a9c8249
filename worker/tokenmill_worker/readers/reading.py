"""Reads a shard, slice by slice."""

from collections.abc import Generator, Iterator
from dataclasses import replace

from tokenmill.wording import option
from tokenmill_worker.cpus import usable_cores
from tokenmill_worker.readers.builder import Builder, quoted
from tokenmill_worker.readers.compression import compression_of
from tokenmill_worker.readers.formats import format_of
from tokenmill_worker.readers.input_file import InputFile, Slice
from tokenmill_worker.readers.records import BATCH_SIZE, ReadOptions, Records, merge
from tokenmill_worker.readers.shards import Shard

_SMALL_BATCH = BATCH_SIZE // 4
_MAX_MERGED = 512


def read_shard(shard: Shard, options: ReadOptions) -> Generator[Records, None, None]:
    """At least one batch, and the same batches each time. Small ones are merged, so a batch may span slices."""
    batches, location = _merged(shard, options), shard.slices[0].location
    # Decompressing releases the GIL, so a spare core can do it. Rendering chats holds the GIL.
    overlaps = (compression_of(location) or format_of(location, options.input_format).compressed) and not options.chat
    if not overlaps or usable_cores() == 1:
        return batches
    from tokenmill_worker.readers.ahead import read_ahead

    return read_ahead(batches)


def _merged(shard: Shard, options: ReadOptions) -> Generator[Records, None, None]:
    waiting: list[Records] = []
    size = 0
    for batch in _batches(shard, options):
        is_large = batch.size >= _SMALL_BATCH
        if waiting and (is_large or size >= BATCH_SIZE or len(waiting) == _MAX_MERGED):
            yield merge(waiting)
            waiting, size = [], 0
        if is_large:
            yield batch
        else:
            waiting.append(batch)
            size += batch.size
    if waiting:
        yield merge(waiting)


def _batches(shard: Shard, options: ReadOptions) -> Iterator[Records]:
    before = 0
    for index, piece in enumerate(shard.slices):
        form = format_of(piece.location, options.input_format)
        with InputFile(piece, options, index=index, before=before, in_order=form.in_order) as source:
            yield from _with_kept_fields(source, form.read(source))
            before += piece.stop - piece.start
            if not source.batches or (index == len(shard.slices) - 1 and source.progress < before):
                yield Builder(source).finish(source.lines_read, size=0, position=piece.stop)


def _with_kept_fields(source: InputFile, batches: Iterator[Records]) -> Iterator[Records]:
    """Some writers leave out null fields, so only a name that a file's first records all lack is a mistake."""
    first: list[Records] = []
    # Reading may add more names, of fields that the file is known to have.
    asked = source.options.keep
    if asked and not source.slice.continues:
        for batch in batches:
            first.append(batch)
            if not any(map(source.lacking.get, asked)) or sum(each.size for each in first) >= BATCH_SIZE // 2:
                break
        if names := list(filter(source.lacking.get, asked)):
            raise source.error(f"no field {quoted(names)} to keep in its first records. Check {option('keep')}.")
    yield from first
    first.clear()
    yield from batches


def first_line(piece: Slice, options: ReadOptions) -> int:
    """The line of its file on which a slice starts. This reads all that comes before it."""
    if not piece.continues:
        return 1
    form = format_of(piece.location, options.input_format)
    with InputFile(replace(piece, start=0, stop=piece.start), options, in_order=form.in_order) as source:
        return 1 + form.count_lines(source)
