"""Terms, which the rules on repetition count.

Their thresholds go with a tokenizer that leaves a URL, a number or a name from code whole. Counted in words and signs,
one address that a page gives twice would be a repeated 10-gram. So a term is what stands between white space, less the
punctuation at its ends. Each of those signs is a term of its own, and a run of dots is one:

    See (os.path.join), 3.11...      see  (  os.path.join  )  ,  3.11  ...

Scripts without spaces are cut all the same. A Chinese or Japanese character starts a term. So does about every fifth
letter of Thai and its like, chosen by a hash of the letter and the one before it, so that equal phrases are cut alike.
"""

import numpy as np

from tokenmill_worker.arrays import Flags, Hashes, Indices, edges_of
from tokenmill_worker.text.utf8 import Utf8
from tokenmill_worker.text.words import BASE, LETTER, LETTERS_PER_WORD, SIGN, is_not_space, locate_words

# These signs belong to a term even at its ends, as in --help and /usr/bin/.
_NOT_PUNCTUATION = np.isin(np.arange(256), list(b"-+~^|/\\@"))


class Units:
    """The words and signs of some texts, and how they lie in the folded text."""

    def __init__(self, texts: Utf8) -> None:
        self.words, self.folded, self.starts = locate_words(texts)
        data = self.folded.data
        self.first_bytes = data.take(self.starts)
        visible = is_not_space(data)
        # Whether each follows the one before it with no white space between. One more item stands for the end.
        self.touches: Flags = np.append(visible.take(self.starts - 1), False)
        self.touches[self.words.offsets] = False
        # The characters of all units before each, and then of all.
        starts_character = visible if self.folded.is_ascii() else visible & (data & 0xC0 != 0x80)
        self.characters: Indices = edges_of(starts_character).take(np.append(self.starts, len(data)))

    def count(self, places: Indices) -> Indices:
        """For each text, how many of these sorted places are its own."""
        return np.diff(places.searchsorted(self.words.offsets))


class Terms:
    """Those of text `i` lie from `offsets[i]` to `offsets[i + 1]`."""

    def __init__(self, units: Units) -> None:
        self._units = units
        # The first unit of each term, and then the number of units.
        self._edges = np.flatnonzero(~_continues_term(units))
        self.offsets = self._edges.searchsorted(units.words.offsets)

    def hashes(self) -> Hashes:
        return self._units.words.span_hashes(self._edges[:-1], self._edges[1:])

    def characters(self) -> Indices:
        """Those of all terms before each, and then of all."""
        return self._units.characters.take(self._edges)


def _continues_term(units: Units) -> Flags:
    """For each unit and for the end, whether it belongs to the term of the unit before it."""
    kinds, touches = units.words.kinds, units.touches
    is_sign = kinds == SIGN
    continues = touches.copy()
    # Two words touch only in a script without spaces.
    continues[1:-1] &= is_sign[1:] | is_sign[:-1]
    if len(letters := np.flatnonzero(kinds == LETTER)):
        pairs = (units.words.hashes[letters - 1] * np.uint64(BASE) + units.words.hashes[letters]) >> np.uint64(32)
        continues[letters] = touches[letters] & (pairs % LETTERS_PER_WORD != 0)

    signs = np.flatnonzero(is_sign)
    loose = _at_ends(signs[~_NOT_PUNCTUATION.take(units.first_bytes.take(signs))], touches)
    continues[loose] = continues[loose + 1] = False
    dots = loose[units.first_bytes.take(loose) == ord(".")]
    later_dots = dots[1:][np.diff(dots) == 1]
    continues[later_dots] = touches[later_dots]
    return continues


def _at_ends(punctuation: Indices, touches: Flags) -> Indices:
    """Those of these places whose run of punctuation has white space, or nothing, on either side."""
    starts_run = ~touches.take(punctuation)
    starts_run |= np.diff(punctuation, prepend=-2) != 1
    firsts = np.flatnonzero(starts_run)
    lengths = np.diff(firsts, append=len(punctuation))
    starts = punctuation.take(firsts)
    is_inside = touches.take(starts) & touches.take(starts + lengths)
    return punctuation[np.repeat(~is_inside, lengths)]
