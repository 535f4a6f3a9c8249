"""Lets llama.cpp check a short document without loading a whole vocabulary, which takes as long as tokenizing 100 MB.

It is given only the tokens that the document spells, and their merges. Its answer can only confirm the core's:
any other is asked again of the whole vocabulary.
"""

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tokenmill.gguf.arrays import StoredArray
from tokenmill.lazy import lazy
from tokenmill_worker.llama import Llama, LoadError
from tokenmill_worker.tokenizer.keys import TokenizerKeys
from tokenmill_worker.tokenizer.spelled_tokens import SpelledTokens
from tokenmill_worker.tokenizer.vocabulary import SPECIAL, Vocabulary

KINDS = ("gpt2", "llama")
# So many trimmed vocabularies take about as long to load as the whole one.
MOST_TRIMMED = 32
# llama.cpp's defaults for BOS and the like are among the first ids, which therefore keep their numbers.
_FIRST_IDS = 16


class Outline(Struct, frozen=True):
    """Arrays of uint32: where each token and each merge lies in its array's bytes, and each merge's result."""

    token_edges: bytes
    merge_edges: bytes
    results: bytes


def outline_of(keys: TokenizerKeys) -> Outline:
    tokens, merges = keys.strings("tokens"), keys.strings("merges")
    ids = {text: token for token, text in enumerate(tokens)}
    # A merge whose result is no token counts as one of a token that always stays.
    results = [ids.get(merge[:1] + merge[1:].replace(b" ", b"", 1), 0) for merge in merges]
    edges = (np.cumsum([0, *(8 + len(text) for text in texts)], dtype=np.uint32) for texts in (tokens, merges))
    return Outline(*(array.tobytes() for array in (*edges, np.array(results, np.uint32))))


class TrimmedLlama(Llama):
    """It gives the ids of the whole vocabulary."""

    ids: NDArray[np.int32]

    def tokenize(self, text: bytes, *, add_special: bool = False, parse_special: bool = False) -> NDArray[np.int32]:
        found = super().tokenize(text, add_special=add_special, parse_special=parse_special)
        return np.where(found < 0, found, self.ids[found])


class Trimmer:
    def __init__(self, keys: TokenizerKeys, vocabulary: Vocabulary, outline: Outline) -> None:
        self._keys, self._vocabulary, self._outline = keys, vocabulary, outline
        self._left = MOST_TRIMMED

    def llama_for(self, text: bytes) -> Llama | None:
        self._left -= 1
        if self._left < 0:
            return None
        keys, outline = self._keys, self._outline
        # SentencePiece takes ▁ for a space, and puts one in front of the text and after each special token.
        text = text.replace("▁".encode(), b" ") if keys.kind == "llama" else text
        spaced = (b" " + part for special in self._specials_in(text) for part in text.split(special))
        kept = self._spelled.find(b" " + text, b"".join(spaced)) | self._always
        ids = np.flatnonzero(kept)
        merges = np.flatnonzero(kept[np.frombuffer(outline.results, np.uint32)])
        changes: dict[str, Any] = {name: int(ids.searchsorted(token)) for name, token in self._named.items()}
        changes["tokens"] = _take(keys.array("tokens"), outline.token_edges, ids)
        changes["merges"] = _take(keys.array("merges"), outline.merge_edges, merges)
        changes |= {name: keys.numbers(name, ids) for name in ("scores", "token_type") if keys.array(name)}
        try:
            llama = TrimmedLlama.from_header(keys.header(architecture="llama", changes=changes))
        except LoadError:
            return None
        llama.ids = ids.astype(np.int32)
        return llama

    def _specials_in(self, text: bytes) -> list[bytes]:
        return [each for each in self._vocabulary.specials if each in text] if self._vocabulary.adds_space else []

    @lazy
    def _spelled(self) -> SpelledTokens:
        return SpelledTokens(self._vocabulary)

    @lazy
    def _named(self) -> dict[str, int]:
        tokens = {name: token for name, token in self._keys.scalars.items() if name.endswith("_token_id")}
        return {
            name: token for name, token in tokens.items() if type(token) is int and 0 <= token < self._vocabulary.size
        }

    @lazy
    def _always(self) -> NDArray[np.bool_]:
        always: NDArray[np.bool_] = np.frombuffer(self._vocabulary.attribute_data, np.uint32) & SPECIAL > 0
        always[:_FIRST_IDS] = always[list(self._named.values())] = True
        return always


def _take(data: bytes, edges: bytes, chosen: NDArray[np.intp]) -> StoredArray:
    places = np.frombuffer(edges, np.uint32)
    parts = [data[start:stop] for start, stop in zip(places[chosen].tolist(), places[chosen + 1].tolist(), strict=True)]
    return StoredArray("string", len(parts), b"".join(parts), "little")
