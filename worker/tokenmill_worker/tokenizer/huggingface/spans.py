"""Finds the characters that each token came from, as `tokenizers` 0.23 reports them. Version 1 does not."""

import json
import string
import unicodedata
from functools import lru_cache

from tokenmill_worker.tokenizer.engines.base import RefusedError
from tokenmill_worker.tokenizer.huggingface.library import Library
from tokenmill_worker.tokenizer.huggingface.settings import Json
from tokenmill_worker.tokenizer.huggingface.vocabulary import (
    SPACE_MARK,
    STAND_INS,
    WHITESPACE,
    is_byte_level,
    model_kind,
    steps,
)
from tokenmill_worker.tokenizer.vocabulary import BYTE, LSTRIP, RSTRIP, SPECIAL, Vocabulary

# These add or remove spaces at the ends of a text, which laying the pieces on it allows for.
_AT_THE_ENDS = ("Prepend", "Strip", "ByteLevel")
_DROP_SPACES = ("WhitespaceSplit", "Whitespace", "BertPreTokenizer")
_LONGEST_CLUSTER = 32


class Aligner:
    """Lets the library normalize the text character by character, and lays the pieces on the result."""

    def __init__(self, form: Json, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._is_wordpiece = model_kind(form["model"]) == "WordPiece"
        self._fuses_unknown = model_kind(form["model"]) == "Unigram" or bool(form["model"].get("fuse_unk"))
        self._is_byte_level = is_byte_level(form)
        self._drops_spaces = any(step["type"] in _DROP_SPACES for step in steps(form.get("pre_tokenizer")))
        self._prepends = any(step["type"] == "Prepend" for step in steps(form.get("normalizer")))
        kept = [step for step in steps(form.get("normalizer")) if step["type"] not in _AT_THE_ENDS]
        self._normalizer = _as_bytes({"type": "Sequence", "normalizers": kept}) if kept else None
        self._squeezes = any(step["type"] == "Replace" and "Regex" in step["pattern"] for step in kept)
        self._normal = lru_cache(1 << 16)(self._normalize)

    def align(self, text: str, ids: list[int]) -> list[tuple[int, int]]:
        vocabulary = self._vocabulary
        normal, origins = self._lay_out(text)
        pieces = {token: self._piece(token) for token in set(ids)}
        spans: list[tuple[int, int]] = []
        at = 0
        for index, token in enumerate(ids):
            piece, attributes = pieces[token], vocabulary.attribute(token)
            if self._prepends and not attributes & SPECIAL and (not index or self._ends_stretch(ids[index - 1])):
                piece = piece.removeprefix(b" ")
            start = self._find(piece, normal, at)
            if token == vocabulary.unknown and (start is None or self._fuses_unknown):
                following = ids[index + 1] if index + 1 < len(ids) else token
                ends_word = following == token or (self._drops_spaces and vocabulary.piece(following)[:1] == b" ")
                start, end = self._unknown(normal, at, piece, b"" if ends_word else pieces[following])
            elif start is not None:
                end = start + len(piece)
            elif (start := self._find(piece := piece.strip(b" "), normal, at)) is not None:
                # The pipeline added a space. If that is all, the token shares the next character.
                end = start + len(piece)
            else:
                raise RefusedError("its pieces do not spell its text, so they cannot be placed without tokenizers 0.23")
            if self._drops_spaces and start == end:
                start = end = _skip_spaces(normal, start)
            first, last = origins[start], origins[max(start, end - 1)] + 1
            while attributes & LSTRIP and first > (spans[-1][1] if spans else 0) and text[first - 1] in WHITESPACE:
                first -= 1
            while attributes & RSTRIP and last < len(text) and text[last] in WHITESPACE:
                last += 1
            while attributes & RSTRIP and origins[end] < last and end < len(normal):
                end += 1
            spans.append((first, min(last, len(text))))
            at = end
        return spans

    def _ends_stretch(self, token: int) -> bool:
        return bool(self._vocabulary.attribute(token) & SPECIAL)

    def _piece(self, token: int) -> bytes:
        piece, attributes = self._vocabulary.piece(token), self._vocabulary.attribute(token)
        if attributes & SPECIAL:
            piece = self._lay_out(piece.decode())[0]
        return piece.strip(b" ") if self._drops_spaces and not attributes & BYTE else piece

    def _find(self, piece: bytes, normal: bytes, at: int) -> int | None:
        """Where the piece stands next, past any spaces and bytes that have no token."""
        while not normal.startswith(piece, at):
            byte = normal[at : at + 1]
            skips_space = byte.isspace() and piece[:1] != b" "
            if not byte or not (skips_space or self._is_dropped(byte)):
                return None
            at += 1
        return at

    def _is_dropped(self, byte: bytes) -> bool:
        return self._is_byte_level and self._vocabulary.token_id(byte) is None

    def _unknown(self, normal: bytes, at: int, spelled: bytes, following: bytes) -> tuple[int, int]:
        """It stands for a word, for a run of characters up to the next piece, or for one character."""
        start = end = _skip_spaces(normal, at) if self._drops_spaces else at
        while end < len(normal):
            end += len(spelled) if self._fuses_unknown and normal.startswith(spelled, end) else 1
            if normal[end : end + 1] == b" " and self._drops_spaces:
                break
            may_end = not self._is_wordpiece and end < len(normal) and normal[end] >> 6 != 2
            if may_end and (not self._fuses_unknown or (following and normal.startswith(following, end))):
                break
        return start, end

    def _lay_out(self, text: str) -> tuple[bytes, list[int]]:
        """The normalized text, and for each byte and the end, the character that it came from."""
        parts = list(map(self._normal, text))
        if self._normalizer and (not text.isascii() or "\r" in text):
            base = 0
            for at, letter in enumerate(text):
                if not (_may_join(letter) or text[at - 1 : at + 1] == "\r\n") or at - base >= _LONGEST_CLUSTER:
                    base = at
                    continue
                joined, apart = self._normal(text[base : at + 1]), parts[base : at + 1]
                if joined != b"".join(apart):
                    parts[base : at + 1] = _share(joined, len(apart))
        origins = [at for at, part in enumerate(parts) for _ in part]
        normal = b"".join(parts)
        if self._squeezes and (kept := _kept_bytes(normal, whole := self._normalize(text))) is not None:
            normal, origins = whole, [origins[at] for at in kept]
        return normal, [*origins, max(0, len(text) - 1)]

    def _normalize(self, text: str) -> bytes:
        if self._normalizer:
            text = bytes(self._normalizer.encode(text).ids).decode()
        if self._drops_spaces and not text.strip(WHITESPACE):
            text = " " * len(text)
        if self._is_wordpiece:
            text = "".join(f" {letter} " if _is_punctuation(letter) else letter for letter in text)
        return (text if self._is_byte_level or self._is_wordpiece else text.replace(SPACE_MARK, " ")).encode()


def _as_bytes(normalizer: Json) -> Library:
    """A tokenizer whose ids are the bytes of the normalized text. Version 1 has no call that only normalizes."""
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    model = {"type": "BPE", "vocab": {letter: byte for byte, letter in STAND_INS.items()}, "merges": []}
    form = {"version": "1.0", "added_tokens": [], "normalizer": normalizer, "pre_tokenizer": byte_level, "model": model}
    return Library(json.dumps(form | {"decoder": byte_level, "post_processor": None}).encode())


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


def _may_join(letter: str) -> bool:
    """Marks, the joiners, Hangul's vowels and finals, and the half-width voicing signs."""
    return unicodedata.category(letter)[0] == "M" or "\u1160" <= letter <= "\u11ff" or letter in "\u200c\u200dﾞﾟ"


def _is_punctuation(letter: str) -> bool:
    return letter in string.punctuation or unicodedata.category(letter)[0] == "P"
