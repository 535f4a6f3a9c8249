"""Cuts files into shards. The cuts depend on the inputs and options alone."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from tokenmill.errors import UsageError
from tokenmill.storage import Entry
from tokenmill_worker.readers.compression import compression_of
from tokenmill_worker.readers.formats import format_of, is_text
from tokenmill_worker.readers.records import ReadOptions
from tokenmill_worker.readers.shards import Shard, Slice
from tokenmill_worker.readers.source import Source

# Keeps a shard's description small, and a shard of tiny files quick.
MAX_SLICES = 4096


def cut_shards(entries: Iterable[Entry], options: ReadOptions, shard_size: int) -> Iterator[Shard]:
    """Cut large files where their format allows, and group the pieces and small files up to `shard_size`.

    Only the first slice of a shard can continue a file.
    """
    slices: list[Slice] = []
    size = 0
    compressed = has_text = False
    for entry in entries:
        has_text = has_text or is_text(entry.location)
        is_compressed = compression_of(entry.location) is not None
        cuts = () if is_compressed else _cuts(entry, options, shard_size)
        for start, stop in pairwise((0, *cuts, entry.size)):
            if slices and (start > 0 or size + stop - start > shard_size or len(slices) == MAX_SLICES):
                yield Shard(tuple(slices), splittable=size <= shard_size and not compressed)
                slices, size, compressed = [], 0, False
            slices.append(Slice(entry.location, entry.size, entry.version, start, stop))
            size += stop - start
            compressed |= is_compressed
    if slices and options.split_text and not has_text:
        raise UsageError("--split-text is for text files, and no input is one. A record is always one document.")
    if slices:
        yield Shard(tuple(slices), splittable=size <= shard_size and not compressed)


def _cuts(entry: Entry, options: ReadOptions, shard_size: int) -> Sequence[int]:
    if entry.size <= shard_size or not entry.ranges or (cuts := format_of(entry.location).cuts) is None:
        return ()
    with Source(Slice(entry.location, entry.size, entry.version, 0, entry.size), options) as source:
        return cuts(source, shard_size)
