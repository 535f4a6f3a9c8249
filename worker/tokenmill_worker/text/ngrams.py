"""Hashes of n-grams: of each run of `n` words in a row.

A sign counts as a word, and a letter of a script without spaces as a fraction of one. So an n-gram starts at every
unit, and ends with the first unit that brings it to `n` words: a 2-gram is "the mill", or ten Thai letters.
"""

from typing import NamedTuple

import numpy as np

from tokenmill_worker.arrays import Flags, Hashes, Indices, edges_of, ranges
from tokenmill_worker.text.words import BASE, LETTER, LETTERS_PER_WORD, Words


class Ngrams(NamedTuple):
    """`hashes` has a place for each unit: the n-gram that starts there, as `Words.span_hashes` would hash it."""

    hashes: Hashes
    # The places at which none starts, since the row ends too soon. Their hashes mean nothing.
    cut_off: Indices
    # The units in each n-gram: one number, unless there are letters among them.
    sizes: Indices | int

    def is_whole(self) -> Flags:
        whole = np.ones(len(self.hashes), np.bool_)
        whole[self.cut_off] = False
        return whole


def hash_ngrams(words: Words, n: int) -> Ngrams:
    if words.kinds.max(initial=0) == LETTER:
        return _hash_uneven(words, n)
    counts = np.minimum(words.lengths, n - 1)
    return Ngrams(_hash_even(words.hashes, n), ranges(words.offsets[1:] - counts, counts), n)


def _hash_even(units: Hashes, n: int) -> Hashes:
    """Builds up to `n` by its binary digits: for 5, from runs of 1 to 2, 4 and 5."""
    hashes, width = units, 1
    for digit in f"{n:b}"[1:]:
        hashes, width = _join(hashes, width, hashes), 2 * width
        if digit == "1":
            hashes, width = _join(hashes, width, units), width + 1
    return hashes.copy() if n == 1 else hashes


def _join(heads: Hashes, width: int, tails: Hashes) -> Hashes:
    """The hash of each head, which has `width` units, with the tail that follows it."""
    joined = np.empty_like(heads)
    np.multiply(tails[width:], np.uint64(pow(BASE, width, 2**64)), out=joined[:-width])
    joined[-width:] = 0
    joined += heads
    return joined


def _hash_uneven(words: Words, n: int) -> Ngrams:
    worth = edges_of(np.where(words.kinds == LETTER, 1, LETTERS_PER_WORD))
    starts = np.arange(len(words.hashes))
    stops = worth.searchsorted(worth[:-1] + n * LETTERS_PER_WORD)
    row_ends = np.repeat(words.offsets[1:], words.lengths)
    cut_off = np.flatnonzero(stops > row_ends)
    stops[cut_off] = row_ends[cut_off]
    return Ngrams(words.span_hashes(starts, stops), cut_off, stops - starts)
