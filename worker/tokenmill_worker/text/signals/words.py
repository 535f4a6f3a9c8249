"""The signals that count words and signs."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill_worker.arrays import Hashes, Indices, edges_of, ranges, row_sums
from tokenmill_worker.text.characters import Table
from tokenmill_worker.text.signals.shares import share
from tokenmill_worker.text.signals.terms import Terms, Units
from tokenmill_worker.text.utf8 import Utf8
from tokenmill_worker.text.words import LETTER, LETTERS_PER_WORD, SIGN, WORD, split_words

NAMES = (
    "_words",
    "_word_length",
    "_letter_word_share",
    "_stop_words",
    "_hashes_per_term",
    "_ellipses_per_term",
    "_newlines_per_term",
)
STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")

_IS_ASCII_LETTER = np.array([code < 0x80 and chr(code).isalpha() for code in range(256)])
_IS_LETTER = Table(str.isalpha)


def measure(units: Units, terms: Terms) -> dict[str, NDArray[Any]]:
    kinds, offsets = units.words.kinds, units.words.offsets
    signs, letters = units.count(np.flatnonzero(kinds == SIGN)), units.count(np.flatnonzero(kinds == LETTER))
    words = units.words.lengths - signs - letters + -(-letters // LETTERS_PER_WORD)
    # A sign is one character.
    word_characters = np.diff(units.characters[offsets]) - signs
    has_stop_word = [units.count(np.flatnonzero(units.words.hashes == each)) > 0 for each in _stop_word_hashes()]
    term_counts = np.diff(terms.offsets)
    newlines = np.diff(np.flatnonzero(units.folded.data == ord("\n")).searchsorted(units.folded.offsets))
    return {
        "_words": words,
        "_word_length": share(word_characters, words),
        "_letter_word_share": share(words - units.count(_without_letters(units)), words),
        "_stop_words": np.sum(has_stop_word, axis=0),
        "_hashes_per_term": share(units.count(np.flatnonzero(units.first_bytes == ord("#"))), term_counts),
        "_ellipses_per_term": share(units.count(_ellipses(units)), term_counts),
        "_newlines_per_term": share(newlines, term_counts),
    }


@cache
def _stop_word_hashes() -> Hashes:
    return split_words(pa.array(STOP_WORDS)).hashes


def _without_letters(units: Units) -> Indices:
    """The places of words such as 2024."""
    data = units.folded.data
    # Most words start with an ASCII letter, and need no further look.
    doubtful = np.flatnonzero((units.words.kinds == WORD) & ~_IS_ASCII_LETTER.take(units.first_bytes))
    starts = units.starts.take(doubtful)
    sizes = np.append(units.starts, len(data)).take(doubtful + 1) - starts
    own = Utf8(data.take(ranges(starts, sizes)), edges_of(sizes))
    is_letter, others = _IS_ASCII_LETTER.take(own.data), own.non_ascii()
    is_letter[others.starts] = _IS_LETTER[others.codes]
    return doubtful.compress(row_sums(is_letter, own.offsets) == 0)


def _ellipses(units: Units) -> Indices:
    """The place of every third dot of a run. Folding has made three dots of each …."""
    dots = np.flatnonzero(units.first_bytes == ord("."))
    firsts = np.flatnonzero(~units.touches.take(dots) | (np.diff(dots, prepend=-2) != 1))
    within_run = ranges(np.zeros_like(firsts), np.diff(firsts, append=len(dots)))
    return dots.compress(within_run % 3 == 2)
