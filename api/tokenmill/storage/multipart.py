"""Cuts ranges of objects into the parts of an S3 multipart upload."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

# S3's limits. Only the last part may be smaller.
MIN_PART = 5 << 20
MAX_PART = 5 << 30
MAX_PARTS = 10_000


class Range(NamedTuple):
    location: str
    start: int
    stop: int


def cut(ranges: Iterable[Range], size: int) -> Iterator[list[Range]]:
    """Parts of less than `size + MIN_PART` bytes. One of several ranges holds no more than MIN_PART."""
    short: list[Range] = []
    missing = MIN_PART
    for location, start, stop in ranges:
        while start < stop:
            if not short and stop - start >= MIN_PART:
                end = stop if stop - start < size + MIN_PART else start + size
                yield [Range(location, start, end)]
            else:
                end = min(stop, start + missing)
                short.append(Range(location, start, end))
                if not (missing := missing - (end - start)):
                    yield short
                    short, missing = [], MIN_PART
            start = end
    if short:
        yield short
