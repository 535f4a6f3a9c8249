"""Shards, the pieces of input that tasks read. Their cuts depend on the inputs and options alone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.storage import Entry
from tokenmill_worker.readers.compression import compression_of
from tokenmill_worker.readers.formats import format_of, is_text
from tokenmill_worker.readers.records import ReadOptions
from tokenmill_worker.readers.source import Slice, Source

# Keeps a shard's description small, and a shard of tiny files quick.
MAX_SLICES = 4096


@dataclass(frozen=True, slots=True)
class Shard:
    slices: tuple[Slice, ...]
    # False if it may hold far more text than the shard size: a compressed file, or a piece that cannot be cut.
    splittable: bool = True

    @property
    def size(self) -> int:
        return sum(piece.stop - piece.start for piece in self.slices)

    def to_json(self) -> dict[str, Any]:
        """The form for a plan, which holds no password or signature."""
        slices = [
            {
                "location": storage.redact(piece.location),
                "size": piece.size,
                "version": piece.version,
                "start": piece.start,
                "stop": piece.stop,
            }
            for piece in self.slices
        ]
        return {"slices": slices, "splittable": self.splittable}

    @classmethod
    def from_json(cls, data: dict[str, Any], *, inputs: Iterable[str] = ()) -> "Shard":
        """`inputs` are the locations as the job gave them, which have what `to_json` left out."""
        given = {storage.redact(location): location for location in inputs if storage.is_remote(location)}
        slices = (Slice(**piece) for piece in data["slices"])
        return cls(
            tuple(
                replace(piece, location=given[piece.location]) if piece.location in given else piece for piece in slices
            ),
            data["splittable"],
        )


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
