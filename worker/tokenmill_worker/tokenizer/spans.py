"""Lays tokens on the text that they came from, for the libraries that do not say: llama.cpp and tokenizers 1.

A model tokenizes a normalized text. So each character is normalized alone, which tells where every byte of that text
came from, and the tokens' pieces are then matched against it from left to right. With an uncased vocabulary:

    text        "É ﬁt"
    normalized  "e fit"     from the characters 0, 1, 2, 2, 3
    pieces      "e", "fit"  so the spans are (0, 1) and (2, 4)

If the pieces do not spell the normalized text, the document is refused, since a guess could spoil a mask.
"""

import string
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.tokenizer.engines.base import RefusedError
from tokenmill_worker.tokenizer.vocabulary import BYTE, LSTRIP, RSTRIP, SPACE_MARK, SPECIAL, WHITESPACE, Vocabulary

Spans = list[tuple[int, int]]

_LONGEST_CLUSTER = 32


class Rules(NamedTuple):
    """The ways in which a model's pieces do not simply spell its normalized text."""

    # It puts a space in front of each stretch between special tokens, whatever the text has there.
    prepends: bool = False
    # White space only separates words.
    drops_spaces: bool = False
    # A byte that has no token is left out.
    drops_bytes: bool = False
    # What one unknown token stands for: a character, a run of them, or a word, which punctuation ends too.
    unknown: Literal["character", "run", "word"] = "character"
    # A text that spells the unknown token gives that token, like any other special one.
    parses_unknown: bool = False


def lay_pieces(
    normal: bytes,
    ids: list[int],
    vocabulary: Vocabulary,
    rules: Rules,
    piece_of: Callable[[int], bytes],
    is_blank: Callable[[int], bool] = lambda at: False,
) -> Iterator[tuple[int, int]]:
    """Each token's bytes in the normalized text. `is_blank` says which of them a token that strips spaces takes."""
    pieces = {token: piece_of(token) for token in set(ids)}

    def find(piece: bytes, at: int) -> int | None:
        """Where the piece stands next, past any spaces and bytes that have no token."""
        while not normal.startswith(piece, at):
            byte = normal[at : at + 1]
            skips_space = byte.isspace() and piece[:1] != b" "
            if not byte or not (skips_space or (rules.drops_bytes and vocabulary.token_id(byte) is None)):
                return None
            at += 1
        return at

    at, starts_stretch = 0, True
    for index, token in enumerate(ids):
        piece, attributes = pieces[token], vocabulary.attribute(token)
        if rules.prepends and starts_stretch and not attributes & SPECIAL:
            piece = piece.removeprefix(b" ")
        while attributes & LSTRIP and at < len(normal) and is_blank(at) and not normal.startswith(piece, at):
            at += 1
        start = find(piece, at)
        is_run = rules.unknown == "run" and not rules.parses_unknown
        stands_in = token == vocabulary.unknown and (start is None or is_run)
        if stands_in:
            following = ids[index + 1] if index + 1 < len(ids) else token
            ends_word = following == token or (rules.drops_spaces and vocabulary.piece(following)[:1] == b" ")
            start, end = _unknown(normal, at, piece, b"" if ends_word else pieces[following], rules)
        elif start is not None:
            end = start + len(piece)
        elif (start := find(piece := piece.strip(b" "), at)) is not None:
            # The model added that space.
            end = start + len(piece)
        else:
            raise RefusedError("its pieces do not spell its text, so this engine cannot place a mask or offsets")
        if rules.drops_spaces and start == end:
            start = end = _skip_spaces(normal, start)
        yield start, end
        at, starts_stretch = end, bool(attributes & SPECIAL) and not stands_in
        while attributes & RSTRIP and at < len(normal) and is_blank(at):
            at += 1


class Aligner:
    """Finds the characters that each token came from, as `tokenizers` 0.23 reports them.

    `normalize` is the model's normalizer, if it has one. With `squeezes`, that may shorten a run of characters.
    """

    def __init__(
        self, vocabulary: Vocabulary, rules: Rules, normalize: Callable[[str], str] | None, *, squeezes: bool = False
    ) -> None:
        self._vocabulary = vocabulary
        self._rules = rules
        self._normalizer = normalize
        self._squeezes = squeezes
        self._normal = lru_cache(1 << 16)(self._normalize)

    def align(self, text: str, ids: list[int], *, parse_special: bool = False) -> Spans:
        vocabulary = self._vocabulary
        parses_unknown = parse_special and vocabulary.unknown in vocabulary.specials.values()
        rules = self._rules._replace(parses_unknown=parses_unknown)
        normal, origins = self._lay_out(text)

        def is_blank(at: int) -> bool:
            return text[origins[at]] in WHITESPACE

        spans: Spans = []
        placed = lay_pieces(normal, ids, vocabulary, rules, self._piece, is_blank)
        for token, (start, end) in zip(ids, placed, strict=True):
            # A token that is only an added space shares the next character.
            first, last = origins[start], min(origins[max(start, end - 1)] + 1, len(text))
            attributes = vocabulary.attribute(token)
            while attributes & LSTRIP and first > (spans[-1][1] if spans else 0) and text[first - 1] in WHITESPACE:
                first -= 1
            while attributes & RSTRIP and last < len(text) and text[last] in WHITESPACE:
                last += 1
            spans.append((first, last))
        return spans

    def _piece(self, token: int) -> bytes:
        piece, attributes = self._vocabulary.piece(token), self._vocabulary.attribute(token)
        if attributes & SPECIAL:
            piece = self._lay_out(piece.decode(errors="replace"))[0]
        return piece.strip(b" ") if self._rules.drops_spaces and not attributes & BYTE else piece

    def _lay_out(self, text: str) -> tuple[bytes, list[int]]:
        """The normalized text, and for each byte and the end, the character that it came from."""
        parts = list(map(self._normal, text))
        if self._normalizer and (not text.isascii() or "\r" in text):
            self._join_clusters(text, parts)
        normal, origins = b"".join(parts), [at for at, part in enumerate(parts) for _ in part]
        if self._squeezes and (kept := _kept_bytes(normal, whole := self._normalize(text))) is not None:
            normal, origins = whole, [origins[at] for at in kept]
        return normal, [*origins, max(0, len(text) - 1)]

    def _join_clusters(self, text: str, parts: list[bytes]) -> None:
        """Mend the parts of each letter whose marks are normalized together with it."""
        base = 0
        for at, letter in enumerate(text):
            # Nothing joins a space or a control character.
            joins = (may_join(letter) and text[at - 1] > " ") or text[at - 1 : at + 1] == "\r\n"
            if not joins or at - base >= _LONGEST_CLUSTER:
                base = at
                continue
            joined, apart = self._normal(text[base : at + 1]), parts[base : at + 1]
            if joined != b"".join(apart):
                parts[base : at + 1] = _share(joined, len(apart))

    def _normalize(self, text: str) -> bytes:
        if self._normalizer:
            text = self._normalizer(text)
        if self._rules.drops_spaces and not text.strip(WHITESPACE):
            text = " " * len(text)
        if self._rules.unknown == "word":
            return "".join(f" {letter} " if _is_punctuation(letter) else letter for letter in text).encode()
        # Only a byte-level model tells SentencePiece's mark from a space.
        return (text if self._rules.drops_bytes else text.replace(SPACE_MARK, " ")).encode()


def piece_shapes(vocabulary: Vocabulary) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """For each token, how many characters start in its piece, and the piece's first byte."""
    edges, data = np.asarray(vocabulary.pieces.edges), np.frombuffer(vocabulary.pieces.data + b"\0", np.uint8)
    return np.diff(np.append(0, np.cumsum(data >> 6 != 2))[edges]), data[edges[:-1]]


def may_join(letter: str) -> bool:
    """Marks, the joiners, Hangul's vowels and finals, and the half-width voicing signs."""
    return unicodedata.category(letter)[0] == "M" or "\u1160" <= letter <= "\u11ff" or letter in "\u200c\u200dﾞﾟ"


def _unknown(normal: bytes, at: int, spelled: bytes, following: bytes, rules: Rules) -> tuple[int, int]:
    """The bytes of an unknown token. A run ends at the `following` piece."""
    is_run = rules.unknown == "run"
    start = end = _skip_spaces(normal, at) if rules.drops_spaces else at
    while end < len(normal):
        is_spelled = is_run and spelled and normal.startswith(spelled, end)
        if is_spelled and rules.parses_unknown:
            break
        end += len(spelled) if is_spelled else 1
        if normal[end : end + 1] == b" " and rules.drops_spaces:
            break
        may_end = rules.unknown != "word" and end < len(normal) and normal[end] >> 6 != 2
        if may_end and (not is_run or (following and normal.startswith(following, end))):
            break
    return start, end


def _share(joined: bytes, count: int) -> list[bytes]:
    """The first character gets what was composed, and each of the last keeps one character of the rest."""
    letters = [letter.encode() for letter in joined.decode()]
    kept = min(max(0, len(letters) - 1), count - 1)
    cut = len(letters) - kept
    return [b"".join(letters[:cut]), *[b""] * (count - 1 - kept), *letters[cut:]]


def _kept_bytes(apart: bytes, whole: bytes) -> list[int] | None:
    """Which bytes of `apart` make `whole`, if any do. Of a run that was squeezed, the library keeps the last."""
    kept, at = [], len(apart)
    for byte in reversed(whole):
        if (at := apart.rfind(byte, 0, at)) < 0:
            return None
        kept.append(at)
    return kept[::-1]


def _skip_spaces(normal: bytes, at: int) -> int:
    while normal[at : at + 1] == b" ":
        at += 1
    return at


def _is_punctuation(letter: str) -> bool:
    return letter in string.punctuation or unicodedata.category(letter)[0] == "P"
