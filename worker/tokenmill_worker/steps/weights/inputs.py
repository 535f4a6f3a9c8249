"""Documents as a model reads them, whichever vocabulary they are stored in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.documents import Documents, TextBatch, offsets_of
from tokenmill_worker.tokenizer import Tokenizer
from tokenmill_worker.tokenizer.vocabulary import SPECIAL

if TYPE_CHECKING:
    from tokenmill.dataset import Dataset

Ids = NDArray[Any]


def is_own(dataset: "Dataset", tokenizer: Tokenizer) -> bool:
    """Whether each id means to the model what it means in the dataset."""
    vocabulary = tokenizer.vocabulary
    return bool(dataset.vocabulary.stored == vocabulary.piece_offset_data + vocabulary.piece_data)


def each(documents: Documents, values: NDArray[Any] | None = None) -> list[Ids]:
    """Each document's ids, or its share of other `values` for each token."""
    edges = documents.offsets.tolist()
    flat = documents.ids if values is None else values
    return [flat[start:stop] for start, stop in pairwise(edges)]


def joined(rows: Sequence[Ids], before: Sequence[int] = (), after: Sequence[int] = ()) -> Documents:
    """One or more rows as a batch, with these ids around each."""
    ends = [np.array(ids, rows[0].dtype) for ids in (before, after)]
    lengths = np.array([len(row) for row in rows]) + len(before) + len(after)
    return Documents(np.concatenate([piece for row in rows for piece in (ends[0], row, ends[1])]), offsets_of(lengths))


@dataclass(frozen=True)
class Reading:
    """The vocabulary that documents come in, and the `tokenizer` of the model that is to read them."""

    tokenizer: Tokenizer
    engine: str
    piece: Callable[[int], bytes]
    # What was added before and after each document.
    before: list[int]
    after: list[int]
    # For another vocabulary than the model's: the text of each document.
    texts: Callable[[Documents], list[str]] | None = None

    @classmethod
    def own(cls, tokenizer: Tokenizer, engine: str) -> "Reading":
        vocabulary = tokenizer.vocabulary
        return cls(tokenizer, engine, vocabulary.piece, vocabulary.prefix, vocabulary.suffix)

    @classmethod
    def of(cls, dataset: "Dataset", tokenizer: Tokenizer, engine: str) -> "Reading":
        from tokenmill_worker.store.reading import TextReader

        reader = None if is_own(dataset, tokenizer) else TextReader(dataset)
        texts = None if reader is None else lambda documents: reader.texts(documents).to_pylist()
        before, after = dataset.manifest["prefix"], dataset.manifest["suffix"]
        return cls(tokenizer, engine, dataset.vocabulary.__getitem__, before, after, texts)

    def whole(self, documents: Documents) -> Documents:
        """As they are stored, or else as the model's tokenizer would have made them."""
        if self.texts is None or not len(documents):
            return documents
        return self._encode([text.encode() for text in self.texts(documents)], add_special=True)

    def body(self, ids: Ids) -> Ids:
        """A document without what was added around it."""
        if ids[: len(self.before)].tolist() == self.before:
            ids = ids[len(self.before) :]
        return ids[: -len(self.after)] if self.after and ids[-len(self.after) :].tolist() == self.after else ids

    def translate(self, bodies: Sequence[Ids], prefix: str) -> list[Ids]:
        """The model's ids for the prefix and each body together, as a word may be spelt otherwise after a prefix."""
        if not bodies or (self.texts is None and not prefix):
            return list(bodies)
        if self.texts:
            texts = self.texts(joined(bodies, self.before, self.after))
            return each(self._encode([(prefix + text).encode() for text in texts]))
        # A special token would not come back from its spelling, so only the text before the first one is encoded again.
        vocabulary = self.tokenizer.vocabulary
        cuts = [int(np.append(vocabulary.attributes[ids] & SPECIAL, 1).nonzero()[0][0]) for ids in bodies]
        pairs = list(zip(bodies, cuts, strict=True))
        heads = each(self._encode([prefix.encode() + vocabulary.decode(ids[:cut].tolist()) for ids, cut in pairs]))
        return [np.concatenate([head, ids[cut:]]) for head, (ids, cut) in zip(heads, pairs, strict=True)]

    def _encode(self, texts: list[bytes], *, add_special: bool = False) -> Documents:
        engine = self.tokenizer.engine(self.engine)
        return engine.encode(TextBatch.of(texts), add_special=add_special, parse_special=False)
