"""Cuts documents into chunks that fit a model's context, and joins the chunks' embeddings again."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import UsageError
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps.weights.inputs import Ids, Reading

# How many tokens a cut moves back to fall between two words.
_WORD_REACH = 32


class Chunks(NamedTuple):
    # What the model reads for each, with its prefix, BOS and EOS.
    windows: list[Ids]
    # A row of (document, start, stop) for each. These count the stored tokens of the document's body.
    places: NDArray[np.int64]

    def means(self, rows: NDArray[np.float32], documents: int) -> NDArray[np.float32]:
        """From the chunks' embeddings, each document's: their mean, weighted by length."""
        from tokenmill_worker.llama.inference import normalised

        if len(rows) == documents:
            return rows
        owners, starts, stops = self.places.T
        shares = np.maximum(stops - starts, 1).astype(np.float32)[:, None]
        return normalised(np.add.reduceat(rows * shares, owners.searchsorted(np.arange(documents))))


class Chunker:
    def __init__(self, source: Reading, context: int, prefix: str) -> None:
        self._source, self._prefix, self._context = source, prefix, context
        vocabulary = source.tokenizer.vocabulary
        self._before, self._after = (np.array(ids, np.int32) for ids in (vocabulary.prefix, vocabulary.suffix))
        self._room = context - len(self._before) - len(self._after)
        self._text_room = self._room - len(source.translate([np.empty(0, vocabulary.dtype)], prefix)[0])
        if self._text_room <= 0:
            raise self._no_room()

    def estimate(self, documents: Documents) -> int:
        """About how many tokens the model will read, with what each chunk has around it."""
        chunks = len(documents) + int((documents.lengths // self._text_room).sum())
        return len(documents.ids) + chunks * (self._context - self._text_room)

    def cut(self, documents: Sequence[Ids]) -> Chunks:
        bodies = [self._source.body(ids) for ids in documents]
        windows, places = [], []
        for index, (body, whole) in enumerate(zip(bodies, self._source.translate(bodies, self._prefix), strict=True)):
            for start, stop, ids in (
                [(0, len(body), whole)] if len(whole) <= self._room else self._cut(body, len(whole))
            ):
                windows.append(np.concatenate([self._before, ids, self._after]))
                places.append((index, start, stop))
        return Chunks(windows, np.array(places, np.int64).reshape(-1, 3))

    def _cut(self, body: Ids, translated: int) -> Iterator[tuple[int, int, Ids]]:
        start = 0
        while start < len(body):
            length = max(self._room * len(body) // translated, 1)
            while True:
                stop = self._boundary(body, start, start + length)
                if len(ids := self._source.translate([body[start:stop]], self._prefix)[0]) <= self._room:
                    break
                if stop == start + 1:
                    raise self._no_room()
                length = max((stop - start) * self._room // len(ids), 1)
            yield start, stop, ids
            start = stop

    def _boundary(self, body: Ids, start: int, stop: int) -> int:
        """At `stop` or a little before it: between words, or failing that between characters."""
        if stop >= len(body):
            return len(body)
        near = range(stop, max(stop - _WORD_REACH, (start + stop) // 2), -1)
        firsts = {place: self._source.piece(int(body[place]))[:1] for place in near}
        words = (place for place, first in firsts.items() if first.isspace())
        characters = (place for place, first in firsts.items() if not b"\x80" <= first <= b"\xbf")
        return next(words, next(characters, stop))

    def _no_room(self) -> UsageError:
        return UsageError(
            f"A context of {self._context:,} tokens leaves no room for the text. Raise --context, or shorten --prefix."
        )
