"""Tokenizes changed documents again, in the way that their dataset was tokenized."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from tokenmill.errors import AuditError, InputError
from tokenmill.layout import Json
from tokenmill_worker.arrays import Flags, Indices, edges_of, ranges
from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.store.dataset import AFTER_AUDIT, DatasetFolder
from tokenmill_worker.text.utf8 import Utf8
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.engines import MismatchError
from tokenmill_worker.tokenizer.unspelled import UnspelledTexts
from tokenmill_worker.tokenizer.vocabulary import CONTROL, UNKNOWN


class Encoder:
    """Make one for each part."""

    def __init__(self, tokenizer: ModelTokenizer, engine: str, manifest: Json, folder: DatasetFolder) -> None:
        vocabulary, prefix, suffix = tokenizer.vocabulary, manifest["prefix"], manifest["suffix"]
        self._engine = tokenizer.audited(engine)
        self._folder = folder
        self._add_special = prefix == vocabulary.prefix and suffix[: len(vocabulary.suffix)] == vocabulary.suffix
        self._appended = suffix[len(vocabulary.suffix) :] if self._add_special else suffix
        self._is_control = vocabulary.attributes & (CONTROL | UNKNOWN) != 0
        # The unknown token also comes out of plain text, and these never do.
        self._is_marker = self._is_control & (np.arange(vocabulary.size) != vocabulary.unknown)
        self._added_controls = np.count_nonzero(self._is_control[prefix + suffix])
        self._unspelled = cache(
            lambda parse: UnspelledTexts(tokenizer, engine, len(prefix), len(suffix), parse_special=parse)
        )

    def encode(self, old: Documents, old_texts: pa.Array, new_texts: pa.Array) -> Documents:
        """The ids of the new texts, and those of the texts that they do not spell."""
        parses = self._were_parsed(old, old_texts)
        groups, batches = [], []
        for parse in np.unique(parses).tolist():
            groups.append(chosen := np.flatnonzero(parses == parse))
            batch = _batch(new_texts.take(chosen))
            documents = self._encode(batch, old, chosen, parse_special=parse)
            batches.append(replace(documents, texts=self._unspelled(parse).find(batch, documents)))
        return batches[0] if len(batches) == 1 else Documents.concat(batches).take(np.concatenate(groups).argsort())

    def _were_parsed(self, old: Documents, texts: pa.Array) -> Flags:
        """Whether each text's spellings of control tokens became those tokens.

        Its ids tell, where its dataset cannot: that may mix some that had `parse_special` with some that had not.
        """
        parses = np.zeros(len(old), np.bool_)
        chosen = np.flatnonzero(_count(old, self._is_control) > self._added_controls)
        if not len(chosen):
            return parses
        stored, batch = old.take(chosen), _batch(texts.take(chosen))
        plain, parsed = (self._encode(batch, old, chosen, parse_special=parse) for parse in (False, True))
        # A truncated document's last ids may differ from both.
        parses[chosen] = is_parsed = _shared_start(stored, parsed) > _shared_start(stored, plain)
        expected = np.where(is_parsed, _count(parsed, self._is_marker), _count(plain, self._is_marker))
        for index in chosen[expected != _count(stored, self._is_marker)]:
            raise InputError(
                f"{_source(old, index)}: its ids have some control tokens as tokens and others as text, so it cannot "
                "be tokenized again. Leave it out with `tokenmill filter`."
            )
        return parses

    def _encode(self, batch: TextBatch, old: Documents, chosen: Indices, *, parse_special: bool) -> Documents:
        """The batch has the texts of the `chosen` ones of `old`."""
        try:
            documents = self._engine.encode(
                batch, add_special=self._add_special, parse_special=parse_special, append=self._appended
            )
        except MismatchError as error:
            failure = f"{_source(old, chosen[error.index])}: the audit failed: {error.difference}."
            self._folder.void(failure)
            raise AuditError(f"{failure} {AFTER_AUDIT}") from None
        for index, reason in documents.refused.items():
            raise InputError(f"{_source(old, chosen[index])}: {reason}. Leave it out with `tokenmill filter`.")
        return documents


def _count(documents: Documents, is_counted: Flags) -> Indices:
    """How many of each document's ids have the flag."""
    places = np.flatnonzero(is_counted.take(documents.ids))
    return np.diff(places.searchsorted(documents.offsets.view(np.int64)))


def _shared_start(ones: Documents, others: Documents) -> Indices:
    """For each pair of documents, how many of their first ids are equal."""
    lengths = np.minimum(ones.lengths, others.lengths)
    one, other = (each.ids[ranges(each.offsets[:-1].view(np.int64), lengths)] for each in (ones, others))
    edges = edges_of(lengths)
    differences = np.append(np.flatnonzero(one != other), edges[-1])
    return np.minimum(differences[differences.searchsorted(edges[:-1])] - edges[:-1], lengths)


def _batch(texts: pa.Array) -> TextBatch:
    data, offsets = Utf8.of(texts)
    return TextBatch(data, offsets.view(np.uint64))


def _source(documents: Documents, index: int) -> str:
    assert documents.sources is not None
    file, line = documents.sources[index].tolist()
    return f"{documents.files[file]}, line {line}"
