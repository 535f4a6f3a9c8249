"""Places Unigram's tokens on a text with a few array operations, where `spans.py` takes a step for each token.

T5 and XLM-R squeeze each run of white space into one space, and each run of unknown characters into one token. Most
other characters become one character. So with NUL for the unknown token:

    text      "a\\n\\n{}b"
    squeezed  " a \\0b"      from the characters 0, 0, 2, 3 to 4, and 5
    pieces    " a", " ", "\\0", "b"

If the pieces spell the squeezed text, their lengths place them. If not, the caller takes the long way.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.lazy import lazy
from tokenmill_worker.tokenizer.spans import Spans, may_join, piece_shapes
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

_UNKNOWN, _IRREGULAR, _NOT_ASKED = 0, 1, 2
_SPACE = ord(" ")
_CODE_POINTS = 0x110000


class SqueezedText:
    """`encode` gives a short text's ids, or None. With `drops_spaces`, a word's first token starts at the word."""

    def __init__(self, vocabulary: Vocabulary, encode: Callable[[str], list[int] | None], drops_spaces: bool) -> None:
        assert vocabulary.unknown is not None
        self._vocabulary = vocabulary
        self._unknown, self._unknown_piece = vocabulary.unknown, vocabulary.spell(vocabulary.unknown)
        self._controls = vocabulary.controls - {vocabulary.unknown}
        self._encode = encode
        self._drops_spaces = drops_spaces
        # What each character becomes, as the texts bring them up.
        self._normal = np.full(_CODE_POINTS, _NOT_ASKED, np.uint32)

    def place(self, text: str, ids: list[int]) -> Spans | None:
        normal = self._normalize(text)
        is_last = np.ones(len(normal), np.bool_)
        is_last[:-1] = (normal[1:] != normal[:-1]) | ((normal[1:] != _SPACE) & (normal[1:] != _UNKNOWN))
        lasts = is_last.nonzero()[0]
        letters, ends = normal[lasts], lasts + 1
        # A run of spaces stands at its last one, and an unknown token covers its whole run.
        starts = np.where(letters == _SPACE, lasts, np.concatenate(([0], ends[:-1])))
        squeezed = letters.tobytes().decode("utf-32-le")
        if not squeezed.startswith(" "):
            # The space that the model adds shares the first character.
            squeezed, starts, ends = f" {squeezed}", np.concatenate(([0], starts)), np.concatenate(([1], ends))
        if not ids or self._spell(ids) != (squeezed.rstrip(" ") if self._drops_spaces else squeezed):
            return None

        tokens = np.array(ids)
        sizes, has_space = (table[tokens] for table in self._shapes)
        stops = sizes.cumsum()
        first = starts[stops - sizes + (has_space & self._drops_spaces)]
        # A token that is only a space covers one character.
        last = np.where(has_space & (sizes == 1), first + 1, ends[stops - 1])
        return list(zip(first.tolist(), last.tolist(), strict=True))

    def _normalize(self, text: str) -> NDArray[np.uint32]:
        points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        if len(new := points[self._normal[points] == _NOT_ASKED]):
            for point in set(new.tolist()):
                self._normal[point] = self._ask(chr(point))
        return self._normal[points]

    def _ask(self, letter: str) -> int:
        """The one character that the model makes of this one, between two letters."""
        ids = self._encode(f"a{letter}a")
        made = self._spell(ids) if ids else ""
        # These may be normalized together with a neighbour.
        is_joined = letter == "\r" or (may_join(letter) and made != f" a{letter}a")
        return ord(made[2]) if len(made) == 4 and made[:2] + made[3] == " aa" and not is_joined else _IRREGULAR

    def _spell(self, ids: list[int]) -> str:
        """Nothing if there is a control token, around which the model treats spaces differently."""
        if not self._controls.isdisjoint(ids):
            return ""
        return f" {self._vocabulary.decoder.to_text(ids)}".replace(self._unknown_piece, chr(_UNKNOWN))

    @lazy
    def _shapes(self) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """For each token, how many characters of the squeezed text it has, and whether the first is a space."""
        sizes, first_bytes = piece_shapes(self._vocabulary)
        sizes[self._unknown] = 1
        return sizes, first_bytes == _SPACE
