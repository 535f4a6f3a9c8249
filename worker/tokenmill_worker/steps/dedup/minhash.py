"""Gives each document keys, such that similar documents are likely to share one.

This is MinHash with one permutation. A shingle's hash picks one of a document's bins, and each bin keeps one winner.
Two documents have the same winner in a bin about as often as their Jaccard index says. A band is a few bins, and its
key is a hash of their winners. At a threshold of 0.8 there are 16 bands of 8 bins, so documents that are 0.9 alike
agree in one band with a chance of 0.9**8 = 0.43, and in some band all but once in 8,000.

A short document's empty bins stay empty. Its bands then agree wherever no differing shingle falls, which is likelier.
"""

import numpy as np

from tokenmill_worker.arrays import Hashes
from tokenmill_worker.steps.dedup.shingles import LEARNT, NO_SHINGLE, bins_of, shingles_of
from tokenmill_worker.text.words import Words

BANDS = 16
MOST_BAND_BINS = 16
# The least chance that two long documents at the very threshold share a key.
RECALL = 0.93
NO_KEY = np.uint64(0)
# A band with one winner is shared by all who use that phrase. So if bands have this many bins, and a document has this
# many bands with several winners, it goes without the others.
WIDE_BAND_BINS, ENOUGH_BANDS = 8, 4
_MIXER = np.uint64(0x94D049BB133111EB)


def band_bins_for(threshold: float) -> int:
    """The most bins in a band that still give the recall. With more bins, fewer unlike documents share a key."""
    enough = (bins for bins in range(1, MOST_BAND_BINS + 1) if (1 - threshold**bins) ** BANDS <= 1 - RECALL)
    return max(enough, default=1)


def band_keys(words: Words, band_bins: int, chats: bool) -> Hashes:
    """A row of `BANDS` keys for each document. A chat's are of what it teaches, so a system prompt crowds no key."""
    shingles = shingles_of(words, chats)
    if chats:
        shingles[shingles & LEARNT == 0] = NO_SHINGLE
    # The greatest hash wins, which serves as well as the least, and leaves an empty bin at 0.
    winners = np.zeros((BANDS, band_bins, len(words)), np.uint64)
    places = bins_of(shingles, BANDS * band_bins)
    places *= len(words)
    places += np.repeat(np.arange(len(words)), words.lengths)
    np.maximum.at(winners.reshape(-1), places, shingles)

    filled = (winners != 0).sum(axis=1, dtype=np.uint8)
    is_choosy = ((filled > 1).sum(axis=0, dtype=np.uint8) >= ENOUGH_BANDS) & (band_bins >= WIDE_BAND_BINS)
    # The high bits of a sum say little more than which band it is of.
    keys = winners.sum(axis=1) * _MIXER
    return np.where(filled > is_choosy, keys, NO_KEY).T
