"""Short ways for one small document, where setting up a batch would cost many times what tokenizing it does.

Each gives None for a document that it is not sure of, and the long way then takes that one.
"""

import re
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise
from typing import Any

from tokenmill.documents import Trusted
from tokenmill.errors import InputError
from tokenmill.lazy import lazy
from tokenmill_worker.tokenizer.engines.base import no_shortcut
from tokenmill_worker.tokenizer.model import Model
from tokenmill_worker.tokenizer.spans import Spans, piece_shapes
from tokenmill_worker.tokenizer.squeezed import SqueezedText

# In characters. Past this, NumPy places tokens faster than a loop does.
_SHORT_TEXT = 2048
_KEPT_TRUSTED = 256
_PUNCTUATION = re.compile(r"[^\w\s▁]")


class Shortcuts:
    """`encode_text` is the core's own short way, and `encode` takes any text."""

    def __init__(
        self, model: Model, encode_text: Callable[[object, bool, bool, bool], Any], encode: Callable[..., list[int]]
    ) -> None:
        self._model = model
        self._vocabulary = model.vocabulary
        self._encode_text = encode_text
        self._encode = encode
        starts = {start for text in self._guarded for start in (re.escape(text[:2]), re.escape(text[:1]) + r"\Z")}
        self._find_token_start = re.compile("|".join(sorted(starts)) or "(?!)").search
        # Trusted texts that do not end inside a token. A program has few, and uses them again and again.
        self._closed: set[str] = set()

    def encode_parts(self, parts: Iterable[Any], add_special: bool) -> list[int] | None:
        """If no special token can start in plain text or reach into it, the parts may as well all be trusted."""
        text = ""
        for part in parts:
            if type(part) is Trusted:
                part = part.text
                if part not in self._closed and not self._is_closed(part):
                    return None
            elif type(part) is not str or self._find_token_start(part):
                return None
            text += part
        ids: list[int] | None = self._encode_text(text, add_special, True, False)
        return ids

    def offsets(self, text: object, add_special: bool, parse_special: bool) -> Spans | None:
        if type(text) is not str or not text or not self._has_spaces:
            return None
        ids = self._encode_text(text, False, parse_special, False) if len(text) <= _SHORT_TEXT else None
        spans = None if ids is None else self._spelled_offsets(text, ids)
        if spans is None and self._squeezed:
            try:
                spans = self._squeezed.place(text, ids or self._encode(text, False, parse_special))
            except InputError:
                return None
        if spans is None or not add_special:
            return spans
        return [(0, 0)] * len(self._vocabulary.prefix) + spans + [(0, 0)] * len(self._vocabulary.suffix)

    def _spelled_offsets(self, text: str, ids: list[int]) -> Spans | None:
        """Where the pieces spell the text, their lengths place them."""
        vocabulary = self._vocabulary
        if vocabulary.decoder.to_bytes(ids) != text.encode():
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
        return spans

    @lazy
    def _squeezed(self) -> SqueezedText | None:
        model, vocabulary = self._model, self._vocabulary
        is_unigram = model.metadata.get("tokenizer.ggml.model") == "t5" and vocabulary.unknown is not None
        if not (is_unigram and vocabulary.adds_space) or self._encode_text is no_shortcut:
            return None
        return SqueezedText(vocabulary, lambda text: self._encode_text(text, False, False, False), model.drops_spaces)

    @lazy
    def _has_spaces(self) -> bool:
        """In WordPiece a space is no token, and one in a piece only marks the start of a word."""
        return self._vocabulary.token_id(" ") is not None

    @lazy
    def _shapes(self) -> tuple[list[int], list[int], list[int]]:
        """For each token, how many characters start in it, and how far its span's ends lie from theirs."""
        characters, first_bytes = piece_shapes(self._vocabulary)
        # A token with only some of a character's bytes covers it all. A space that is left out shares the next one.
        skips_space = (first_bytes == ord(" ")) & self._model.drops_spaces
        start_moves = skips_space.astype(int) - (first_bytes >> 6 == 2)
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
    def _unfinished(self) -> dict[int, set[str]]:
        """By length, the starts of guarded tokens."""
        longest = max(map(len, self._guarded), default=0)
        return {size: {text[:size] for text in self._guarded if len(text) > size} for size in range(1, longest)}

    def _is_closed(self, text: str) -> bool:
        if any(text[-size:] in starts for size, starts in self._unfinished.items()):
            return False
        if len(self._closed) >= _KEPT_TRUSTED:
            self._closed.clear()
        self._closed.add(text)
        return True
