"""Shards, the pieces of input that tasks read. Their cuts depend on the inputs and options alone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import msgspec

from tokenmill.errors import UsageError
from tokenmill.storage import Entry
from tokenmill.wording import option
from tokenmill_worker.readers.compression import compression_of
from tokenmill_worker.readers.formats import format_of, is_text
from tokenmill_worker.readers.input_file import InputFile, Slice, shown
from tokenmill_worker.readers.records import ReadOptions

# Keeps a shard's description small, and a shard of tiny files quick.
MAX_SLICES = 4096
SHARD_SIZE = 64_000_000
# The default size grows in whole multiples, while each of 1,000 workers is left with several tasks.
_PLENTY = 8000
_MAX_MULTIPLE = 16


@dataclass(frozen=True, slots=True)
class Shard:
    slices: tuple[Slice, ...]
    # False if it may hold more text than one part should: it is compressed, cannot be cut, or has grown.
    splittable: bool = True
    # If its one slice is a dataset, the number of the part that it reads.
    part: int | None = None

    @property
    def size(self) -> int:
        return sum(piece.stop - piece.start for piece in self.slices)

    def to_json(self) -> dict[str, Any]:
        """The form for a plan, which holds no password or signature."""
        slices = [
            {
                "location": shown(piece.location),
                "size": piece.size,
                "version": piece.version,
                "start": piece.start,
                "stop": piece.stop,
            }
            for piece in self.slices
        ]
        return {"slices": slices, "splittable": self.splittable} | ({} if self.part is None else {"part": self.part})

    @classmethod
    def from_json(cls, data: dict[str, Any], *, inputs: Iterable[str] = ()) -> "Shard":
        """`inputs` are the locations as the job gave them, which have what `to_json` left out."""
        given = {shown(location): location for location in inputs}
        slices = (Slice(**piece) for piece in data["slices"])
        return cls(
            tuple(
                replace(piece, location=given[piece.location]) if piece.location in given else piece for piece in slices
            ),
            data["splittable"],
            data.get("part"),
        )


def cut_shards(entries: Iterable[Entry], options: ReadOptions, shard_size: int | None) -> Iterator[Shard]:
    """Cut large files where their format allows, and group the pieces and small files up to `shard_size`.

    Without one, the size follows from that of all the inputs. Only the first slice of a shard can continue a file.
    """
    if shard_size:
        yield from _cut(entries, options, shard_size, shard_size)
        return
    from tempfile import SpooledTemporaryFile

    # There may be millions of files, and listing them twice is slow.
    with SpooledTemporaryFile(1 << 20) as listed:
        total = 0
        for entry in entries:
            total += entry.size
            listed.write(msgspec.json.encode(entry) + b"\n")
        listed.seek(0)
        multiple = min(max(1, total // (_PLENTY * SHARD_SIZE)), _MAX_MULTIPLE)
        yield from _cut(map(msgspec.json.Decoder(Entry).decode, listed), options, multiple * SHARD_SIZE, SHARD_SIZE)


def _cut(entries: Iterable[Entry], options: ReadOptions, shard_size: int, part_size: int) -> Iterator[Shard]:
    slices: list[Slice] = []
    size = 0
    compressed = has_text = False
    for entry in entries:
        has_text = has_text or is_text(entry.location, options.input_format)
        is_compressed = compression_of(entry.location) is not None
        cuts = () if is_compressed else _cuts(entry, options, shard_size)
        for start, stop in pairwise((0, *cuts, entry.size)):
            if slices and (start > 0 or size + stop - start > shard_size or len(slices) == MAX_SLICES):
                yield Shard(tuple(slices), splittable=size <= part_size and not compressed)
                slices, size, compressed = [], 0, False
            slices.append(Slice(entry.location, entry.size, entry.version, start, stop))
            size += stop - start
            compressed |= is_compressed
    if slices and options.split_text and not has_text:
        raise UsageError(
            f"{option('split_text')} is for text files, and no input is one. A record is always one document."
        )
    if slices:
        yield Shard(tuple(slices), splittable=size <= part_size and not compressed)


def _cuts(entry: Entry, options: ReadOptions, shard_size: int) -> Sequence[int]:
    if entry.size <= shard_size or not entry.ranges:
        return ()
    if (cuts := format_of(entry.location, options.input_format).cuts) is None:
        return ()
    with InputFile(Slice(entry.location, entry.size, entry.version, 0, entry.size), options) as source:
        return cuts(source, shard_size)
