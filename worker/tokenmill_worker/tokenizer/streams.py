"""Decode ids one at a time, so that the answers join to the text of all of them.

Decoding each id alone will not do. A character's bytes can lie in several tokens, and SentencePiece's space before a
word is taken off only at the start of a text.
"""

from codecs import utf_8_decode
from collections.abc import Callable

from tokenmill_worker.tokenizer.vocabulary import BYTE, Vocabulary


class PieceStream:
    """For a vocabulary whose text is its joined pieces. `piece` refuses what is no id."""

    def __init__(self, vocabulary: Vocabulary, piece: Callable[[int], bytes], skipped: frozenset[int]) -> None:
        self._vocabulary = vocabulary
        self._stretch_ends = vocabulary.stretch_ends
        self._piece = piece
        self._skipped = skipped
        self._starts_stretch = True
        self._unfinished = b""

    def push(self, token: int) -> str:
        data = self._piece(token)
        if token in self._skipped:
            return ""
        if self._starts_stretch:
            data = self._vocabulary.decode([int(token)])
        self._starts_stretch = token in self._stretch_ends
        data = self._unfinished + data
        text, used = utf_8_decode(data, "replace", False)
        self._unfinished = data[used:]
        return text

    def end(self) -> str:
        rest, self._unfinished, self._starts_stretch = self._unfinished, b"", True
        return rest.decode(errors="replace")


class LibraryStream:
    """For a vocabulary that its library decodes. New text is what new ids add to the text of those just before."""

    def __init__(self, vocabulary: Vocabulary, decode: Callable[[list[int]], str], skipped: frozenset[int]) -> None:
        self._vocabulary = vocabulary
        self._decode = decode
        self._skipped = skipped
        self._given: list[int] = []
        self._held: list[int] = []

    def push(self, token: int) -> str:
        token = self._vocabulary.check(token)
        if token in self._skipped:
            return ""
        self._held.append(token)
        # The library judges a run of byte tokens as a whole, so a later one can spoil the characters before it.
        if self._vocabulary.attribute(token) & BYTE:
            return ""
        text = self._new_text()
        if not text or text.endswith("\ufffd"):
            return ""
        self._given, self._held = self._held, []
        return text

    def end(self) -> str:
        text = self._new_text()
        self._given, self._held = [], []
        return text

    def _new_text(self) -> str:
        return self._decode(self._given + self._held)[len(self._decode(self._given)) :]
