"""Reads what `dedup` and `decontaminate` compare of a document: its words, without those of any chat template."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa

from tokenmill.dataset import Dataset
from tokenmill.pieces import Pieces
from tokenmill_worker.arrays import Flags, Indices, batches, distinct, is_first
from tokenmill_worker.documents import Documents
from tokenmill_worker.store.reading import TextReader
from tokenmill_worker.text.pieces import PieceSplitter
from tokenmill_worker.text.template import Template
from tokenmill_worker.text.utf8 import Utf8
from tokenmill_worker.text.words import Words, split_in_batches, split_words

# As many tokens as leave NumPy's temporary arrays in the processor's cache.
BATCH_TOKENS = 1 << 17


class WordReader:
    def __init__(self, dataset: Dataset) -> None:
        self._reader = TextReader(dataset, words_only=True)
        self._added = len(dataset.manifest["prefix"]), len(dataset.manifest["suffix"])
        self._pieces = dataset.vocabulary.data, dataset.vocabulary.offsets
        self.has_chats = bool(dataset.manifest["mask"])
        self._template = Template(dataset.manifest["vocabulary"].get("template_lines", ()))

    def texts(self, documents: Documents) -> pa.Array:
        return self._reader.texts(documents)

    def words(self, documents: Documents) -> Iterator[tuple[Indices, Words]]:
        """A row for each document, in batches, each with the sorted places of its documents."""
        if self.has_chats:
            messages, owners = self.messages(documents)
            yield np.arange(len(documents)), split_words(messages).joined(owners, len(documents))
            return
        is_left = np.ones(len(documents), np.bool_)
        for start, stop in batches(documents.lengths, BATCH_TOKENS):
            places, words = self._split_ids(documents.slice(start, stop))
            if len(places):
                is_left[places + start] = False
                yield places + start, words
        if len(left := np.flatnonzero(is_left)):
            for first, words in split_in_batches(self.texts(documents.take(left))):
                yield left[first : first + len(words)], words

    def _split_ids(self, documents: Documents) -> tuple[Indices, Words]:
        """The documents that need not be decoded, and their words."""
        spelled = np.arange(len(documents))
        if documents.texts is not None:
            spelled = spelled[documents.texts.is_null().to_numpy(zero_copy_only=False)]
        spans = documents.bodies(*self._added)[spelled]
        rows, words = _splitter(*self._pieces).split(documents.ids.astype(np.uint32, copy=False), spans)
        return spelled[rows], words

    def messages(self, documents: Documents) -> tuple[pa.Array, Indices]:
        """The texts of the documents' own, and the document of each. A plain document is one such text."""
        texts = self.texts(documents)
        if not self.has_chats:
            return texts, np.arange(len(documents))
        return self._template.leave_out(Utf8.of(texts), np.arange(len(documents) + 1))

    def chat_words(self, chats: Documents) -> tuple[Words, Flags]:
        """A row for each chat, and for each word or sign whether it is learnt."""
        stretches, edges, is_learnt = self.stretches(chats)
        pieces, origins = self._template.leave_out(stretches, edges)
        words = split_words(pieces)
        owners = edges.searchsorted(origins, side="right") - 1
        return words.joined(owners, len(chats)), np.repeat(is_learnt[origins], words.lengths)

    def stretches(self, chats: Documents) -> tuple[Utf8, Indices, Flags]:
        """The chats, cut wherever the mask changes: the texts, each chat's first, and whether each is learnt.

        A mask belongs to the ids, so these are decoded from the ids.
        """
        chats = chats.trimmed(*self._added)
        assert chats.mask is not None
        offsets = chats.offsets.view(np.int64)
        cuts = distinct(np.concatenate([offsets, np.flatnonzero(is_first(chats.mask))]))
        texts = self._reader.spell(chats.ids, np.stack([cuts[:-1], cuts[1:]], axis=1).view(np.uint64))
        return Utf8.of(texts), cuts.searchsorted(offsets), chats.mask[cuts[:-1]] != 0


@lru_cache(maxsize=4)
def _splitter(data: bytes, offsets: bytes) -> PieceSplitter:
    """It is kept from task to task, since it takes a while to make."""
    return PieceSplitter(Pieces(data, offsets))
