"""Short ways for one small document, where setting up a batch would cost many times what tokenizing it does.

Each gives None for a document that it is not sure of, and the long way then takes that one.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tokenmill.documents import Trusted
from tokenmill.lazy import lazy
from tokenmill_worker.tokenizer.model import Model

# In characters. Past this, NumPy places tokens faster than a loop does.
_SHORT_TEXT = 2048
_PUNCTUATION = re.compile(r"[^\w\s▁]")


class Shortcuts:
    def __init__(self, model: Model, encode_text: Callable[[object, bool, bool, bool], Any]) -> None:
        self._model = model
        self._vocabulary = model.vocabulary
        self._encode_text = encode_text
        self._ends_inside_token = lru_cache(256)(self._has_open_end)

    def encode_parts(self, parts: Iterable[object], add_special: bool) -> list[int] | None:
        """If no special token can start in plain text or reach into it, the parts may as well all be trusted."""
        text = ""
        for part in parts:
            if type(part) is Trusted and not self._ends_inside_token(part.text):
                text += part.text
            elif type(part) is str and not self._find_token_start(part):
                text += part
            else:
                return None
        ids: list[int] | None = self._encode_text(text, add_special, True, False)
        return ids

    def offsets(self, text: object, add_special: bool, parse_special: bool) -> list[tuple[int, int]] | None:
        """Where the pieces spell the text, their lengths place them."""
        vocabulary = self._vocabulary
        if type(text) is not str or not 0 < len(text) <= _SHORT_TEXT or not self._has_spaces:
            return None
        ids = self._encode_text(text, False, parse_special, False)
        if ids is None or vocabulary.decoder.to_bytes(ids) != text.encode():
            return None
        characters, start_moves, end_moves = self._shapes
        # A space that the model added lies before the text.
        spans = list(pairwise(accumulate(map(characters.__getitem__, ids), initial=-vocabulary.adds_space)))
        if spans[-1][1] != len(text) or (vocabulary.adds_space and not vocabulary.controls.isdisjoint(ids)):
            return None
        if self._model.drops_spaces or not text.isascii():
            placed = zip(spans, ids, strict=True)
            spans = [(start + start_moves[token], end + end_moves[token]) for (start, end), token in placed]
        spans[0] = (0, max(spans[0][1], 1))
        if add_special:
            return [(0, 0)] * len(vocabulary.prefix) + spans + [(0, 0)] * len(vocabulary.suffix)
        return spans

    @lazy
    def _has_spaces(self) -> bool:
        """In WordPiece a space is no token, and one in a piece only marks the start of a word."""
        return self._vocabulary.token_id(" ") is not None

    @lazy
    def _shapes(self) -> tuple[list[int], list[int], list[int]]:
        """For each token, how many characters start in it, and how far its span's ends lie from theirs."""
        pieces = self._vocabulary.pieces
        edges, data = np.asarray(pieces.edges), np.frombuffer(pieces.data + b"\0", np.uint8)
        is_inside = data >> 6 == 2
        characters = np.diff(np.append(0, np.cumsum(~is_inside))[edges])
        # A token with only some of a character's bytes covers it all. A space that is left out shares the next one.
        skips_space = (data[edges[:-1]] == ord(" ")) & self._model.drops_spaces
        start_moves = skips_space.astype(int) - is_inside[edges[:-1]]
        return characters.tolist(), start_moves.tolist(), (skips_space & (characters == 1)).astype(int).tolist()

    @lazy
    def _guarded(self) -> list[str]:
        """The tokens that plain text must not make: control tokens, and others that could be turn markers."""
        vocabulary = self._vocabulary
        spelled = ((text.decode(errors="replace"), token) for text, token in vocabulary.specials.items())
        # A spelling that is not UTF-8 could be anywhere, and so could the empty text.
        return [
            text.partition("\ufffd")[0]
            for text, token in spelled
            if token in vocabulary.controls or _PUNCTUATION.search(text)
        ]

    @lazy
    def _find_token_start(self) -> Callable[[str], object]:
        starts = {re.escape(text[:2]) for text in self._guarded} | {
            re.escape(text[:1]) + r"\Z" for text in self._guarded
        }
        return re.compile("|".join(sorted(starts)) or "(?!)").search

    @lazy
    def _unfinished(self) -> dict[int, set[str]]:
        """By length, the starts of guarded tokens."""
        longest = max(map(len, self._guarded), default=0)
        return {size: {text[:size] for text in self._guarded if len(text) > size} for size in range(1, longest)}

    def _has_open_end(self, text: str) -> bool:
        return any(text[-size:] in starts for size, starts in self._unfinished.items())
