"""The core for a model whose library is not llama.cpp. What the core's screen refuses is normalized, or left to it."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.lazy import lazy
from tokenmill_worker import _core
from tokenmill_worker.documents import Documents, TextBatch, offsets_of
from tokenmill_worker.tokenizer.engines.base import Engine
from tokenmill_worker.tokenizer.engines.native import NativeEngine, Screen
from tokenmill_worker.tokenizer.engines.segments import excerpt
from tokenmill_worker.tokenizer.keys import TokenizerKeys
from tokenmill_worker.tokenizer.vocabulary import Vocabulary


class ScreenedEngine:
    name = "native"

    def __init__(self, keys: TokenizerKeys, vocabulary: Vocabulary, screen: Screen, reference: Engine) -> None:
        self._core = NativeEngine(keys, vocabulary, screen)
        self._reference = reference
        self._screen = screen
        self._vocabulary = vocabulary
        self.encode_text = self._core.encode_text
        self.to_lists = self._core.to_lists

    def encode(
        self,
        batch: TextBatch,
        *,
        add_special: bool,
        parse_special: bool,
        spans: bool = False,
        append: Sequence[int] = (),
    ) -> Documents:
        options: Any = {"add_special": add_special, "parse_special": parse_special, "spans": spans, "append": append}
        return self._completed(self._by_core(batch, options), lambda index: excerpt(batch, index), options)

    def encode_texts(self, texts: list[Any], add_special: bool, parse_special: bool) -> Documents | None:
        documents = self._core.encode_texts(texts, add_special, parse_special)
        if documents is None or not documents.refused:
            return documents
        options = {"add_special": add_special, "parse_special": parse_special, "spans": False}
        return self._completed(documents, lambda index: TextBatch.of([texts[index].encode()]), options)

    def _by_core(self, batch: TextBatch, options: dict[str, Any], *, is_normal: bool = False) -> Documents:
        documents = self._core.encode(batch, is_normal=is_normal, **options)
        if documents.spans is not None and self._vocabulary.adds_space:
            self._widen_spaces(documents.spans, documents.ids)
        return documents

    def _widen_spaces(self, spans: NDArray[np.uint32], ids: NDArray[Any]) -> None:
        """The library gives a space that it added the next character."""
        spans[:, 1] += (ids == self._vocabulary.token_id(" ")) & (spans[:, 0] == spans[:, 1])

    def _completed(
        self, documents: Documents, source: Callable[[int], TextBatch], options: dict[str, Any]
    ) -> Documents:
        if not documents.refused:
            return documents
        others, by_library, normalized = {}, [], []
        for index, reason in sorted(documents.refused.items()):
            document = source(index)
            normal = self._normal(document, options["spans"]) if reason == _core.NOT_NORMAL else None
            tokens = None if normal is None else self._by_core(normal, options, is_normal=True)
            if tokens is None or tokens.refused:
                tokens = self._reference.encode(document, **options)
                by_library.append(index)
            elif normal is not document:
                normalized.append(index)
            others[index] = tokens
        return replace(_splice(documents, others), by_library=by_library, normalized=normalized)

    def _normal(self, document: TextBatch, spans: bool) -> TextBatch | None:
        """The document in normal form, or None if only the library can tell what becomes of it."""
        form: Any = self._screen.normal_form
        data = document.text(0)
        normal = unicodedata.normalize(form, data.decode()).encode()
        if normal == data:
            return document
        has_places = spans or document.trusted is not None or document.literals is not None
        if has_places or not self._screen.only_normalizes:
            return None
        # The library cuts these out first, and normalizing could make or break one.
        return None if self._raw_tokens.search(data) or self._raw_tokens.search(normal) else TextBatch.of([normal])

    @lazy
    def _raw_tokens(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join(re.escape(text.encode()) for text in self._screen.raw_tokens) or b"(?!)")


def _splice(documents: Documents, others: dict[int, Documents]) -> Documents:
    spans: list[Any] = []
    ids, lengths, begin = [], documents.lengths.copy(), 0
    for index, other in [*others.items(), (len(documents), None)]:
        kept = slice(begin, documents.offsets[index])
        ids.append(documents.ids[kept])
        spans.append(None if documents.spans is None else documents.spans[kept])
        if other is not None:
            ids.append(other.ids)
            spans.append(other.spans)
            lengths[index], begin = len(other.ids), documents.offsets[index + 1]
    return Documents(
        np.concatenate(ids),
        offsets_of(lengths),
        spans=None if documents.spans is None else np.concatenate(spans),
        refused={index: other.refused[0] for index, other in others.items() if other.refused},
    )
