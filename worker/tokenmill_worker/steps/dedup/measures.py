"""The two meanings of "a copy". Each gives documents the keys that choose candidates, and compares those."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tokenmill_worker.arrays import Hashes, Indices
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps.dedup import minhash, similarity
from tokenmill_worker.steps.dedup.shingles import mark_learnt
from tokenmill_worker.steps.word_reader import WordReader
from tokenmill_worker.text.words import Words

Batches = Iterable[tuple[WordReader, Documents]]
# It keeps the key of a whole document from being `NO_KEY`. Candidates are chosen without a key's low bits.
_LOW_BIT = np.uint64(1)


class Measure(Protocol):
    keys_each: int
    threshold: float

    def keys(self, reader: WordReader, documents: Documents) -> Hashes:
        """A row for each document. Equal documents have the same first key."""

    def compare(self, batches: Batches, ones: Indices, others: Indices) -> NDArray[np.float64]:
        """The similarity of each pair of places among the batches' documents. It may be 0 if under the threshold."""


class NearCopies:
    """Documents that share enough of their shingles."""

    keys_each = 1 + minhash.BANDS

    def __init__(self, threshold: float, chats: bool) -> None:
        self.threshold, self._chats = threshold, chats

    def keys(self, reader: WordReader, documents: Documents) -> Hashes:
        keys = np.empty((len(documents), self.keys_each), np.uint64)
        for places, words in self._words(reader, documents):
            keys[places, 0] = words.row_hashes() | _LOW_BIT
            keys[places, 1:] = minhash.band_keys(words, self.threshold, self._chats)
        return keys

    def compare(self, batches: Batches, ones: Indices, others: Indices) -> NDArray[np.float64]:
        order, parts, first = [], [], 0
        for reader, documents in batches:
            for places, words in self._words(reader, documents):
                order.append(places + first)
                parts.append(words)
            first += len(documents)
        rows = np.empty(first, np.int64)
        rows[np.concatenate(order)] = np.arange(first)
        return similarity.similarities(Words.concat(parts), rows[ones], rows[others], self.threshold, self._chats)

    def _words(self, reader: WordReader, documents: Documents) -> Iterator[tuple[Indices, Words]]:
        if self._chats:
            yield np.arange(len(documents)), mark_learnt(*reader.chat_words(documents))
        else:
            yield from reader.words(documents)


class ExactCopies:
    """Documents with the same text, and for chats the same mask."""

    keys_each = 1
    threshold = 1.0

    def keys(self, reader: WordReader, documents: Documents) -> Hashes:
        keys = [xxh3_64_intdigest(content) for content in _contents(reader, documents)]
        return np.array(keys, np.uint64).reshape(-1, 1) | _LOW_BIT

    def compare(self, batches: Batches, ones: Indices, others: Indices) -> NDArray[np.float64]:
        contents = [content for batch in batches for content in _contents(*batch)]
        pairs = zip(ones.tolist(), others.tolist(), strict=True)
        return np.array([contents[one] == contents[other] for one, other in pairs], np.float64)


def _contents(reader: WordReader, documents: Documents) -> list[bytes]:
    """Each document's text. For a chat, the size of each of its stretches follows, negative unless it is learnt."""
    texts: list[bytes] = reader.texts(documents).cast(pa.large_binary()).to_pylist()
    if not reader.has_chats:
        return texts
    stretches, edges, is_learnt = reader.stretches(documents)
    sizes = np.diff(stretches.offsets) * np.where(is_learnt, 1, -1)
    masks = (sizes[start:stop].tobytes() for start, stop in pairwise(edges.tolist()))
    # No text holds the byte 0xFF.
    return [text + b"\xff" + mask for text, mask in zip(texts, masks, strict=True)]
