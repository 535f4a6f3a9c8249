"""Documents in the model's ids, whichever vocabulary they are stored in."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import InputError
from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.tokenizer import ModelTokenizer

if TYPE_CHECKING:
    from tokenmill.dataset import Dataset

Ids = NDArray[Any]


class Passage(NamedTuple):
    """A document's ids for the model, without BOS and EOS."""

    ids: Ids
    # Only if the model's tokenizer makes these very ids of it. Such a text may be cut, or joined with a prefix, and
    # tokenized again. Other ids must stay as they are: a chat's, or those that a Hugging Face tokenizer made otherwise.
    text: str | None


def each_document(documents: Documents, values: NDArray[Any] | None = None) -> list[Ids]:
    """Each document's ids, or its share of other `values` for each token."""
    flat = documents.ids if values is None else values
    return [flat[start:stop] for start, stop in pairwise(documents.offsets.tolist())]


class TextEncoder:
    """The model's tokenizer, for plain text."""

    def __init__(self, tokenizer: ModelTokenizer, engine: str) -> None:
        self.vocabulary = tokenizer.vocabulary
        self._engine = tokenizer.engine(engine)

    def encode(self, texts: Sequence[str], *, add_special: bool = False) -> list[Ids]:
        batch = TextBatch.of([text.encode() for text in texts])
        documents = self._engine.encode(batch, add_special=add_special, parse_special=False)
        for index, reason in documents.refused.items():
            raise InputError(f"The model cannot tokenize the text that starts {texts[index][:40]!r}: {reason}.")
        return each_document(documents)

    def count(self, text: str) -> int:
        return len(self.encode([text])[0])

    def passages(self, bodies: Sequence[Ids], texts: Sequence[str]) -> list[Passage]:
        """For documents that are in the model's ids already."""
        triples = zip(bodies, texts, self.encode(texts), strict=True)
        return [Passage(ids, text if np.array_equal(ids, again) else None) for ids, text, again in triples]


class DatasetReader:
    """A dataset in the model's vocabulary gives its ids. Any other gives its text, which is tokenized for the model."""

    def __init__(self, dataset: "Dataset", encoder: TextEncoder) -> None:
        self.dataset, self.encoder = dataset, encoder
        # Whether each id means to the model what it means in the dataset.
        self.is_own = dataset.vocabulary.stored == encoder.vocabulary.pieces.stored

    def whole(self, documents: Documents) -> list[Ids]:
        """With BOS and EOS: as they are stored, or else as the model adds them."""
        if self.is_own:
            return each_document(documents)
        return self.encoder.encode(self.texts(documents), add_special=True)

    def passages(self, documents: Documents) -> list[Passage]:
        texts = self.texts(documents)
        if self.is_own:
            return self.encoder.passages(self.bodies(documents), texts)
        return list(map(Passage, self.encoder.encode(texts), texts))

    def bodies(self, documents: Documents) -> list[Ids]:
        """The stored ids, without BOS and EOS."""
        manifest = self.dataset.manifest
        ranges = documents.bodies(len(manifest["prefix"]), len(manifest["suffix"]))
        return [documents.ids[start:stop] for start, stop in ranges.tolist()]

    def texts(self, documents: Documents) -> list[str]:
        texts: list[str] = self._text_reader.texts(documents).to_pylist()
        return texts

    @cached_property
    def _text_reader(self) -> Any:
        # Small jobs import this module too, and should not wait for the store.
        from tokenmill_worker.store.reading import TextReader

        # With the model's own ids at hand, `passages` uses a text only if it gives them. So an inexact one will do.
        return TextReader(self.dataset, words_only=self.is_own)
