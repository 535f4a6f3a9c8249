"""What single characters are to `words.py`, and how a short text is folded."""

import re
import unicodedata
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

# Unicode's Default_Ignorable_Code_Point: soft hyphens, joiners, variation selectors and the like.
_NO_WIDTH = re.compile(
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
# Unicode's Quotation_Mark, less the forms that NFKC replaces.
_QUOTES = re.compile("['\u00ab\u00bb\u2018-\u201f\u2039\u203a\u2e42\u300c-\u300f\u301d-\u301f]")
# Dashes that are not in the category Pd: the swung dash and the minus sign.
_OTHER_DASHES = "\u2053\u2212"
# Han, kana and Bopomofo.
_CHINESE_OR_JAPANESE = re.compile(
    "[\u3005-\u3007\u3021-\u3029\u3031-\u3035\u3038-\u303c\u3041-\u312f\u31a0-\u31bf\u31f0-\u31ff\u3400-\u4dbf"
    "\u4e00-\u9fff\uf900-\ufaff\U0001aff0-\U0001b16f\U00020000-\U0003ffff]"
)
# Thai, Lao, Burmese and Khmer.
_WITHOUT_SPACES = re.compile("[\u0e00-\u0eff\u1000-\u109f\ua9e0-\ua9ff\uaa60-\uaa7f\u1780-\u17ff]")
# Korean vowels and final consonants, which NFKC merges into syllables.
_LATER_JAMO = re.compile("[\u1161-\u11ff]")
_PAGE = 128


class Role(IntEnum):
    """The part that a character of folded text plays."""

    SIGN = 0
    # It is a word, whatever stands beside it.
    WHOLE_WORD = 1
    # It belongs to a script that has no spaces between words, and says too little to be a word.
    LETTER = 2
    # It makes a word together with its neighbours of this role.
    IN_WORD = 3


class Folding(IntEnum):
    """What folding does to a character."""

    STAYS = 0
    CHANGES = 1
    # It may merge or swap with the character before it, as an accent does.
    JOINS = 2


def fold(text: str) -> str:
    """Case folding and NFKC, with one quote, one dash and one space. It is slow: `folding.py` does this in bulk."""
    stretches = groupby(_NO_WIDTH.sub("", text), _is_raised_or_lowered)
    folded = "".join("".join(each) if spared else _normalize("".join(each)) for spared, each in stretches)
    return "".join(map(_plain_sign, folded))


def _is_raised_or_lowered(character: str) -> bool:
    """NFKC would turn 10² into 102."""
    return unicodedata.decomposition(character).startswith(("<super>", "<sub>"))


def _normalize(text: str) -> str:
    # Twice, as in Unicode's compatibility caseless match: NFKD can bring out new capitals.
    once = unicodedata.normalize("NFKD", unicodedata.normalize("NFD", text).casefold())
    return unicodedata.normalize("NFKC", once.casefold())


def _plain_sign(character: str) -> str:
    if _QUOTES.match(character):
        return '"'
    if unicodedata.category(character) == "Pd" or character in _OTHER_DASHES:
        return "-"
    return " " if character.isspace() and not character.isascii() else character


def _role(character: str) -> Role:
    if unicodedata.category(character)[0] not in "LNM":
        return Role.SIGN
    if _CHINESE_OR_JAPANESE.match(character):
        return Role.WHOLE_WORD
    return Role.LETTER if _WITHOUT_SPACES.match(character) else Role.IN_WORD


def _folding(character: str) -> Folding:
    first = unicodedata.normalize("NFKD", character)[0]
    # The neighbours of a character that is left out may merge.
    if _NO_WIDTH.match(character) or unicodedata.combining(first):
        return Folding.JOINS
    if _LATER_JAMO.match(first) or first in _later_parts(ord(first) // _PAGE):
        return Folding.JOINS
    return Folding.STAYS if fold(character) == character else Folding.CHANGES


@cache
def _later_parts(page: int) -> str:
    """What follows the first part in these characters' decompositions. A vowel sign lies near what it is a part of."""
    return "".join(unicodedata.normalize("NFD", chr(code))[1:] for code in range(page * _PAGE, (page + 1) * _PAGE))


class Table:
    """A function of a character, for arrays of code points. It is called only for characters that occur, once each."""

    _UNKNOWN = 255

    def __init__(self, function: Callable[[str], int]) -> None:
        self._function = function
        self._values = np.full(0x110000, self._UNKNOWN, np.uint8)

    def __getitem__(self, codes: NDArray[np.uint32]) -> NDArray[np.uint8]:
        values = self._values.take(codes)
        if values.max(initial=0) == self._UNKNOWN:
            for code in np.unique(codes[values == self._UNKNOWN]).tolist():
                self._values[code] = self._function(chr(code))
            values = self._values.take(codes)
        return values


ROLES = Table(_role)
FOLDINGS = Table(_folding)
