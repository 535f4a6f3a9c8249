"""Put documents into a `TextBatch`, and take one out again."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tokenmill.documents import Trusted, mend
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer.vocabulary import Vocabulary


def pack(documents: Sequence[str | bytes | Sequence[str | bytes | int | Trusted]], vocabulary: Vocabulary) -> TextBatch:
    data, offsets = bytearray(), [0]
    trusted: list[tuple[int, ...]] = []
    literals: list[tuple[int, ...]] = []
    for index, document in enumerate(documents):
        for segment in [document] if isinstance(document, str | bytes) else document:
            begin = len(data)
            if isinstance(segment, int):
                literals.append((index, begin, vocabulary.check(segment, f"Document {index}: ")))
            elif not isinstance(segment, Trusted):
                data += _encode(segment)
            elif segment.text:
                data += _encode(segment.text)
                trusted.append((begin, len(data)))
        offsets.append(len(data))
    return TextBatch(bytes(data), np.array(offsets, np.uint64), _rows(trusted), _rows(literals))


def excerpt(batch: TextBatch, index: int, size: int | None = None) -> TextBatch:
    """One document as a batch of its own, or at most its first `size` bytes, in whole characters."""
    begin, end = batch.offsets[index : index + 2].tolist()
    if size is not None and end - begin > size:
        end = next(
            (cut for cut in range(begin + size, begin + size - 4, -1) if batch.data[cut] >> 6 != 2), begin + size
        )
    trusted: list[tuple[int, ...]] = []
    literals: list[tuple[int, ...]] = []
    if (rows := batch.trusted) is not None:
        inside = rows[bisect_left(rows[:, 1], begin + 1) : bisect_left(rows[:, 0], end)].tolist()
        trusted = [(max(first, begin) - begin, min(last, end) - begin) for first, last in inside]
    if (rows := batch.literals) is not None:
        inside = rows[bisect_left(rows[:, 0], index) : bisect_left(rows[:, 0], index + 1)].tolist()
        literals = [(0, position - begin, token) for _, position, token in inside if position <= end]
    data = bytes(batch.data[begin:end])
    return TextBatch(data, np.array([0, len(data)], np.uint64), _rows(trusted), _rows(literals))


def _encode(text: str | bytes) -> bytes:
    try:
        return text.encode() if isinstance(text, str) else text
    except UnicodeEncodeError:
        return str(mend(text)).encode()


def _rows(rows: list[tuple[int, ...]]) -> NDArray[np.uint64] | None:
    return np.array(rows, np.uint64) if rows else None
