"""Gives each document keys, such that similar documents are likely to share one.

This is MinHash with one permutation. A shingle's hash picks one of a document's bins, and each bin keeps one winner.
Two documents have the same winner in a bin about as often as their Jaccard index says. A band is a few bins, and its
key is a hash of their winners. At a threshold of 0.8 there are 16 bands of 8 bins, so documents that are 0.9 alike
agree in one band with a chance of 0.9**8 = 0.43, and in some band all but once in 8,000.

A short document's empty bins stay empty, so its bands agree wherever no differing shingle falls. It needs few keys: if
it has 12 shingles, one that is 0.8 alike differs in at most 3, and so in at most 3 bands. Both rank their bands by how
full they are, and the fullest that they agree in is among the first 4 of each. That spares most bands with one winner,
whose keys are shared by all who use that phrase.
"""

from functools import cache

import numpy as np

from tokenmill_worker.arrays import Hashes, Indices
from tokenmill_worker.steps.dedup.shingles import LEARNT, NO_SHINGLE, bins_of, most_shingles, shingles_of
from tokenmill_worker.text.words import Words

BANDS = 16
MOST_BAND_BINS = 16
# The least chance that two long documents at the very threshold share a key.
RECALL = 0.93
# What an empty band comes to, and one that is not needed.
NO_KEY = np.uint64(0)
# Bands are ranked by one number, with their count of winners above these bits, and a hash in them.
_HASH_BITS = np.uint64(59)
_MIXER = np.uint64(0x94D049BB133111EB)


@cache
def _band_bins(threshold: float) -> int:
    """The most bins in a band that still give the recall. With more bins, fewer unlike documents share a key."""
    enough = (bins for bins in range(1, MOST_BAND_BINS + 1) if (1 - threshold**bins) ** BANDS <= 1 - RECALL)
    return max(enough, default=1)


def band_keys(words: Words, threshold: float, chats: bool) -> Hashes:
    """A row of `BANDS` keys for each document. A chat's are of what it teaches, so a system prompt crowds no key."""
    shingles = shingles_of(words, chats)
    if chats:
        shingles[shingles & LEARNT == 0] = NO_SHINGLE
    winners = _winners(shingles, words.lengths, _band_bins(threshold))
    filled = (winners != 0).sum(axis=1, dtype=np.uint8)
    hashes = winners.sum(axis=1) * _MIXER >> np.uint64(64) - _HASH_BITS
    bands = np.ascontiguousarray((filled.astype(np.uint64) << _HASH_BITS | hashes).T)
    bands.sort(axis=1)

    most_differing = (most_shingles(words) * (1 - threshold) / threshold + 1e-9).clip(max=BANDS).astype(np.int64)
    is_needed = np.arange(BANDS)[::-1] <= most_differing[:, None]
    bands *= is_needed
    return np.asarray(bands * _MIXER)


def _winners(shingles: Hashes, lengths: Indices, band_bins: int) -> Hashes:
    """By band, bin and document. The greatest hash wins, which serves as well as the least, and 0 is an empty bin."""
    winners = np.zeros((BANDS, band_bins, len(lengths)), np.uint64)
    places = bins_of(shingles, BANDS * band_bins)
    places *= len(lengths)
    places += np.repeat(np.arange(len(lengths)), lengths)
    np.maximum.at(winners.reshape(-1), places, shingles)
    return winners
