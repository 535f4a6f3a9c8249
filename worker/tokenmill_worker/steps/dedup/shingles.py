"""A document as `dedup` sees it: its words and signs, and their shingles, which are the runs of five."""

import numpy as np

from tokenmill_worker.arrays import Flags, Hashes, Indices
from tokenmill_worker.text.ngrams import hash_ngrams
from tokenmill_worker.text.words import Words

SHINGLE_WORDS = 5
# The hash at a place where no shingle starts.
NO_SHINGLE = np.uint64(0)
# In a chat, the lowest bit of a word's hash says that it is learnt, and that of a shingle's that its last word is.
LEARNT = np.uint64(1)


def mark_learnt(words: Words, is_learnt: Flags) -> Words:
    """So that a word which is learnt differs from the same word in a prompt."""
    hashes = np.where(is_learnt, ~words.hashes | LEARNT, words.hashes & ~LEARNT)
    return Words(hashes, words.kinds, words.offsets)


def shingles_of(words: Words, chats: bool) -> Hashes:
    """The hash of the shingle that starts at each word or sign."""
    hashes, cut_off, sizes = hash_ngrams(words, SHINGLE_WORDS)
    if chats:
        last_words = words.hashes.take(np.arange(len(hashes)) + sizes - 1, mode="clip")
        hashes = hashes & ~LEARNT | last_words & LEARNT
    hashes[cut_off] = NO_SHINGLE
    return hashes


def most_shingles(words: Words) -> Indices:
    """For each document, a bound on its distinct shingles."""
    return np.maximum(words.lengths - (SHINGLE_WORDS - 1), 0)


def bins_of(shingles: Hashes, bins: int) -> Indices:
    """Deal shingles evenly into this many bins, by their high bits."""
    if bins.bit_count() == 1:
        return (shingles >> np.uint64(65 - bins.bit_length())).view(np.int64)
    chosen = (shingles >> np.uint64(32)).view(np.int64)
    chosen *= bins
    chosen >>= 32
    return chosen
