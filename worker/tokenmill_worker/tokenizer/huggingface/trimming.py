"""Lets the library tokenize a few documents without loading a whole byte-level vocabulary, which takes half a second.

A token that a text does not spell can take no part in tokenizing it, so the library is given only the others.
"""

import json
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct

from tokenmill.lazy import lazy
from tokenmill_worker.tokenizer.huggingface.characters import disputed
from tokenmill_worker.tokenizer.huggingface.library import Library
from tokenmill_worker.tokenizer.huggingface.settings import Json
from tokenmill_worker.tokenizer.huggingface.vocabulary import STAND_INS, bytes_of, merges_of
from tokenmill_worker.tokenizer.spelled_tokens import SpelledTokens
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

_MAX_TEXT_SIZE = 1 << 18
# Choosing the tokens costs about as much as loading this share of them.
_CHOOSING = 1 / 100


class Outline(Struct, frozen=True):
    """A tokenizer.json, with its tokens and merges as ids."""

    # All the rest of the file, or nothing if it cannot be trimmed.
    rest: bytes
    # A bool for each id: whether the model has it, and its piece spells it.
    usable: bytes
    # Rows of uint32: left, right and result.
    merges: bytes


def outline_of(form: Json, vocabulary: Vocabulary) -> Outline:
    ids = form["model"]["vocab"]
    usable = np.zeros(vocabulary.size, np.bool_)
    usable[[token for text, token in ids.items() if _spelling(vocabulary.piece(token)) == text]] = True
    merges = [(ids[left], ids[right], ids[left + right]) for left, right in merges_of(form["model"])]
    # An added token's piece is its text as it stands, which is not how a merge would spell it.
    whole = all(bytes_of(text) == vocabulary.piece(token) or " " in text for text, token in ids.items())
    whole = whole and not form["model"].get("unk_token") and not form["model"].get("byte_fallback")
    rest = form | {"post_processor": None, "model": form["model"] | {"vocab": {}, "merges": []}}
    return Outline(json.dumps(rest).encode() if whole else b"", usable.tobytes(), np.array(merges, np.uint32).tobytes())


class Trimmer:
    def __init__(self, outline: Callable[[], Outline], vocabulary: Vocabulary, normal_form: Any) -> None:
        self._load_outline = outline
        self._vocabulary = vocabulary
        self._normal_form = normal_form
        # In tokens. When as many have been loaded as the vocabulary has, it is cheaper to load it whole.
        self._budget: float = vocabulary.size

    def library_for(self, text: str) -> tuple[Library, dict[int, int]] | None:
        """A library that is right for this text, and what its ids stand for. None if the whole one is needed."""
        if self._budget < 0 or len(text) > _MAX_TEXT_SIZE or not self._outline.rest:
            return None
        if (normal := self._normalized(text)) is None:
            return None
        vocabulary, kept = self._vocabulary, self._spelled_in(normal.encode())
        self._budget -= kept.sum() + _CHOOSING * vocabulary.size
        texts = {token: _spelling(vocabulary.piece(token)) for token in np.flatnonzero(kept).tolist()}
        merges = self._merges[np.flatnonzero(kept.take(self._results))]
        merges = merges[kept[merges].all(axis=1)]
        form = json.loads(self._outline.rest)
        form["model"]["vocab"] = {spelling: number for number, spelling in enumerate(texts.values())}
        form["model"]["merges"] = [(texts[left], texts[right]) for left, right, _ in merges.tolist()]
        library = Library(json.dumps(form).encode())
        added = {number: vocabulary.specials[text.encode()] for text, number in library.added_ids().items()}
        return library, dict(enumerate(texts)) | added

    def _normalized(self, text: str) -> str | None:
        """The text as the library's model will see it, or None if that is not certain."""
        form = self._normal_form
        if not form or text.isascii():
            return text
        if not set(text).isdisjoint(disputed(form)):
            return None
        normal = unicodedata.normalize(form, text)
        if normal == text:
            return text
        # The library normalizes only what lies between added tokens.
        added = "|".join(re.escape(spelling.decode()) for spelling in self._vocabulary.specials) or "(?!)"
        stretches = re.split(f"({added})", text)
        return normal if normal == "".join(unicodedata.normalize(form, each) for each in stretches) else None

    @lazy
    def _outline(self) -> Outline:
        return self._load_outline()

    @lazy
    def _merges(self) -> Any:
        return np.frombuffer(self._outline.merges, np.uint32).reshape(-1, 3)

    @lazy
    def _results(self) -> Any:
        """Side by side, and of the type that indexes, since each text looks them all up."""
        return self._merges[:, 2].astype(np.intp)

    def _spelled_in(self, text: bytes) -> Any:
        # The library drops a byte that has no token, and joins its neighbours.
        return self._spelled.find(*{text, text.translate(None, self._missing)}) & self._usable

    @lazy
    def _spelled(self) -> SpelledTokens:
        return SpelledTokens(self._vocabulary)

    @lazy
    def _usable(self) -> Any:
        return np.frombuffer(self._outline.usable, np.bool_)

    @lazy
    def _missing(self) -> bytes:
        singles = np.flatnonzero(self._spelled.is_byte & self._usable).tolist()
        return bytes(set(range(256)) - set(self._vocabulary.pieces.join(singles)))


def _spelling(piece: bytes) -> str:
    return piece.decode("latin-1").translate(STAND_INS)
