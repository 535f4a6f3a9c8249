"""Decode ids one at a time, so that the answers join to the text of all of them.

Decoding each id alone will not do. A character's bytes can lie in several tokens, and SentencePiece's space before a
word is taken off only at the start of a text.
"""

from codecs import utf_8_decode
from collections.abc import Callable

from tokenmill_worker.tokenizer.vocabulary import BYTE, Vocabulary


class PieceStream:
    """For a vocabulary whose text is its joined pieces.

    `whole` is shared by a tokenizer's streams, which fill it with the text of each ordinary token of whole characters.
    """

    _unfinished: bytes
    _drops_space: bool
    # The tokens that add just their own text from here.
    _known: dict[int, str]

    def __init__(self, vocabulary: Vocabulary, whole: dict[int, str], skipped: frozenset[int]) -> None:
        self._vocabulary = vocabulary
        self._whole = whole
        self._skipped = skipped
        self._start()

    def push(self, token: int) -> str:
        try:
            return self._known[token]
        except (KeyError, TypeError):
            pass
        vocabulary = self._vocabulary
        piece = vocabulary.decoder.piece(token) or vocabulary.piece(token)
        if token in self._skipped:
            return ""
        data = self._unfinished + (vocabulary.decode([token]) if self._drops_space else piece)
        text, used = utf_8_decode(data, "replace", False)
        self._unfinished, self._drops_space = data[used:], token in vocabulary.stretch_ends
        is_usual = not self._unfinished and not self._drops_space
        if is_usual and data == piece and token not in vocabulary.controls:
            self._whole[token] = text
        self._known = self._whole if is_usual else {}
        return text

    def end(self) -> str:
        rest = self._unfinished
        self._start()
        return rest.decode(errors="replace")

    def _start(self) -> None:
        self._unfinished = b""
        self._drops_space = self._vocabulary.adds_space
        self._known = {} if self._drops_space else self._whole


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
