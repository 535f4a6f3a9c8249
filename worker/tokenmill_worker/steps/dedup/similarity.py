"""Works out how alike pairs of documents are: the share of their distinct shingles that both hold (the Jaccard index).

With shingles of two words, "a b c d" has ab, bc and cd, and "a b c e" has ab, bc and ce: they share 2 of 4.

In chats, a shingle that both hold counts only if it ends in a learnt word. So a long shared prompt makes no two chats
alike, while each difference in their prompts counts against them.

A pair is given as two rows of `words`: `ones[i]` and `others[i]`.
"""

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.arrays import Flags, Indices, batches, row_sums
from tokenmill_worker.steps.dedup.shingles import LEARNT, NO_SHINGLE, bins_of, most_shingles, shingles_of
from tokenmill_worker.text.words import Words

# A document of more words would fill most of its sketch.
SKETCH_BITS = 512
# As many words as leave NumPy's temporary arrays in the processor's cache.
BATCH_WORDS = 1 << 16


def similarities(words: Words, ones: Indices, others: Indices, threshold: float, chats: bool) -> NDArray[np.float64]:
    """Each pair's similarity, or 0 where that is sure to be under the threshold. Equal documents always have 1."""
    found = np.zeros(len(ones))
    hopeful = np.flatnonzero(may_reach(words, ones, others, threshold))
    lengths = words.lengths
    for start, stop in batches(lengths[ones[hopeful]] + lengths[others[hopeful]], BATCH_WORDS):
        pairs = hopeful[start:stop]
        equal = are_equal(words, ones[pairs], others[pairs])
        found[pairs[equal]] = 1
        if len(pairs := pairs[~equal]):
            found[pairs] = jaccard(words, ones[pairs], others[pairs], chats)
    return found


def may_reach(words: Words, ones: Indices, others: Indices, threshold: float) -> Flags:
    """A quick test that most unlike pairs of short documents fail, and that every pair which is alike enough passes.

    Each shingle sets one bit of its document's sketch. A bit that only one of two sketches has proves a shingle that
    only one document holds. With `u` such shingles among at most `m`, the similarity is at most (m - u) / (m + u).
    """
    lengths = words.lengths
    is_short = lengths <= SKETCH_BITS
    sketches = np.zeros((len(words), SKETCH_BITS // 64), np.uint64)
    for start, stop in batches(lengths, BATCH_WORDS):
        if is_short[start:stop].any():
            sketches[start:stop] = _sketches(words.slice(start, stop))
    differing = np.bitwise_count(sketches.take(ones, axis=0) ^ sketches.take(others, axis=0))
    unshared = np.einsum("ij->i", differing, dtype=np.int64)
    shingles = most_shingles(words)
    most = shingles[ones] + shingles[others]
    has_no_sketch = ~(is_short[ones] & is_short[others])
    return np.asarray(
        has_no_sketch | (unshared == 0) | ((most - unshared) / np.maximum(most + unshared, 1) >= threshold)
    )


def _sketches(words: Words) -> NDArray[np.uint64]:
    bits = np.zeros((len(words), SKETCH_BITS), np.bool_)
    places = bins_of(shingles_of(words, chats=False), SKETCH_BITS)
    places += np.repeat(np.arange(0, bits.size, SKETCH_BITS), words.lengths)
    bits.reshape(-1)[places] = True
    # Places without a shingle fall into the first bit.
    bits[:, 0] = False
    return np.packbits(bits).view(np.uint64).reshape(len(words), -1)


def are_equal(words: Words, ones: Indices, others: Indices) -> Flags:
    lengths = words.offsets[ones + 1] - words.offsets[ones]
    equal: Flags = lengths == words.offsets[others + 1] - words.offsets[others]
    one, other = words.take(ones[equal]), words.take(others[equal])
    equal[equal.copy()] = row_sums(one.hashes != other.hashes, one.offsets) == 0
    return equal


def jaccard(words: Words, ones: Indices, others: Indices, chats: bool) -> NDArray[np.float64]:
    """0 for a pair without shingles.

    All pairs are done in one sort, of a 64-bit number for each shingle. From the highest bit down, that has:

        the pair's number | most of the shingle's hash | whether it is learnt | which of the two documents holds it

    So equal neighbours are repeats within a document, and neighbours that differ in the last bit alone are shared.
    """
    sides = words.take(np.stack([ones, others], axis=1).ravel())
    shingles = shingles_of(sides, chats)
    pair_bits = np.uint64(len(ones).bit_length())
    pair_starts = np.arange(len(ones) + 1, dtype=np.uint64) << np.uint64(64) - pair_bits
    labels = np.repeat(pair_starts[:-1], 2)
    labels[1::2] |= np.uint64(1)

    numbers = shingles >> pair_bits + np.uint64(2) << np.uint64(2)
    numbers |= np.repeat(labels, sides.lengths)
    numbers |= (shingles & LEARNT) << np.uint64(1)
    numbers = numbers[shingles != NO_SHINGLE]
    numbers.sort()
    edges = numbers.searchsorted(pair_starts)
    changes = numbers[1:] ^ numbers[:-1]

    def count(chosen: Flags) -> Indices:
        return np.asarray(np.diff(np.flatnonzero(chosen).searchsorted(edges)))

    is_shared = changes == 1
    shared = count(is_shared)
    either = np.diff(edges) - count(changes == 0) - shared
    if chats:
        shared_prompts = count(is_shared & (numbers[1:] >> np.uint64(1) & LEARNT == 0))
        either, shared = either - shared_prompts, shared - shared_prompts
    return np.asarray(shared / np.maximum(either, 1))
