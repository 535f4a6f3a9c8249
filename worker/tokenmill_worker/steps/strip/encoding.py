"""Tokenizes changed documents again, in the way that their dataset was tokenized."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from tokenmill.errors import AuditError, InputError
from tokenmill.layout import Json
from tokenmill_worker.arrays import Flags, Indices
from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.store.dataset import AFTER_AUDIT, DatasetFolder
from tokenmill_worker.text.utf8 import Utf8
from tokenmill_worker.tokenizer import Tokenizer
from tokenmill_worker.tokenizer.engines import MismatchError
from tokenmill_worker.tokenizer.unspelled import UnspelledTexts
from tokenmill_worker.tokenizer.vocabulary import CONTROL, UNKNOWN


class Encoder:
    """Make one for each part."""

    def __init__(self, tokenizer: Tokenizer, engine: str, manifest: Json, folder: DatasetFolder) -> None:
        vocabulary, prefix, suffix = tokenizer.vocabulary, manifest["prefix"], manifest["suffix"]
        self._engine = tokenizer.audited(engine)
        self._folder = folder
        self._add_special = prefix == vocabulary.prefix and suffix[: len(vocabulary.suffix)] == vocabulary.suffix
        self._appended = suffix[len(vocabulary.suffix) :] if self._add_special else suffix
        self._is_control = vocabulary.attributes & (CONTROL | UNKNOWN) != 0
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
        controls = self._count_controls(old)
        chosen = np.flatnonzero(controls > self._added_controls)
        parses = np.zeros(len(old), np.bool_)
        if len(chosen):
            # The unknown token also comes out of plain text.
            batch = _batch(texts.take(chosen))
            fewest, most = (
                self._count_controls(self._encode(batch, old, chosen, parse_special=parse)) for parse in (False, True)
            )
            parses[chosen] = controls[chosen] > fewest
            if (is_mixed := parses[chosen] & (controls[chosen] < most)).any():
                raise InputError(
                    f"{_source(old, chosen[is_mixed][0])}: its ids have some control tokens as tokens and others as "
                    "text, so it cannot be tokenized again. Leave it out with `tokenmill filter`."
                )
        return parses

    def _count_controls(self, documents: Documents) -> Indices:
        places = np.flatnonzero(self._is_control.take(documents.ids))
        return np.diff(places.searchsorted(documents.offsets.view(np.int64)))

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


def _batch(texts: pa.Array) -> TextBatch:
    data, offsets = Utf8.of(texts)
    return TextBatch(data, offsets.view(np.uint64))


def _source(documents: Documents, index: int) -> str:
    assert documents.sources is not None
    file, line = documents.sources[index].tolist()
    return f"{documents.files[file]}, line {line}"
