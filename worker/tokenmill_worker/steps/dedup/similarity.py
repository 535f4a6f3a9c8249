"""How alike two documents are, and keys that alike ones are likely to share. All take documents from `comparable`."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tokenmill_worker.documents import Documents
from tokenmill_worker.steps.ngrams import CACHED_TOKENS, Hashes, Indices, batches, cut_off, ngram_hashes

NGRAM = 5
BANDS = 16
# The least chance that two long documents at the very threshold share a key.
RECALL = 0.93
MOST_ROWS = 16
# For a threshold that has this many rows, a short document needs this many bands of several n-grams.
ENOUGH_ROWS, ENOUGH_BANDS = 8, 4
# A document of more tokens would fill most of its sketch.
SKETCH_BITS = 512
# No hash is greater, so it never wins a bin. It also stands for a key that a document lacks.
EMPTY = np.uint64(2**64 - 1)


def rows_for(threshold: float) -> int:
    """The bins in a band. With more, fewer unlike documents meet."""
    return max(rows for rows in range(1, MOST_ROWS + 1) if rows == 1 or (1 - threshold**rows) ** BANDS <= 1 - RECALL)


def comparable(documents: Documents) -> Documents:
    """With any mask as the ids' lowest bit, so that a token that is learnt differs from one that is not."""
    if documents.mask is None:
        return documents
    return Documents(documents.ids.astype(np.uint32) << np.uint32(1) | documents.mask, documents.offsets)


def exact_keys(documents: Documents) -> Hashes:
    data = documents.ids.data
    keys = [xxh3_64_intdigest(data[start:stop]) for start, stop in pairwise(documents.offsets.tolist())]
    return np.array(keys, np.uint64)


def band_keys(documents: Documents, rows: int, chats: bool) -> Hashes:
    """A row of keys for each document, by MinHash with one hash for each n-gram, which also picks its bin.

    A short document's empty bins stay empty: its bands then agree wherever no differing n-gram falls, which is
    likelier than for a long one. A chat is signed by what it teaches, so a shared system prompt fills no bucket.
    """
    bins = BANDS * rows
    firsts, spare = _first_bins(documents, bins)
    if chats:
        firsts[~_is_taught(documents)] = spare
    least = np.full(spare + bins, EMPTY)
    for start in range(0, len(firsts), CACHED_TOKENS):
        hashes = ngram_hashes(documents.ids[start : start + CACHED_TOKENS + NGRAM - 1], NGRAM)[:CACHED_TOKENS]
        places = _bins_of(hashes, bins)
        places += firsts[start : start + CACHED_TOKENS]
        np.minimum.at(least, places, hashes)
    # An empty bin adds 0.
    bands = np.invert(least, out=least)[:spare].reshape(-1, BANDS, rows)
    filled = np.einsum("ijk->ij", (bands != 0).view(np.uint8))
    # A band of one n-gram is shared by all who use that phrase, so a document with enough fuller ones does without.
    has_enough = (np.einsum("ij->i", (filled > 1).view(np.uint8)) >= ENOUGH_BANDS) & (rows >= ENOUGH_ROWS)
    # The high bits of a sum say little more than which band it is of.
    keys = np.einsum("ijk->ij", bands) * np.uint64(0x94D049BB133111EB)
    return np.where(filled > has_enough[:, None], keys, EMPTY)


def _first_bins(documents: Documents, bins: int) -> tuple[Indices, int]:
    """Where each n-gram's row of bins starts, with a row for each document, and a spare for those that do not count."""
    spare = len(documents) * bins
    firsts = np.repeat(np.arange(0, spare, bins), documents.lengths)
    firsts[cut_off(documents, NGRAM)] = spare
    return firsts, spare


def _bins_of(hashes: Hashes, bins: int) -> Indices:
    if bins.bit_count() == 1:
        return (hashes >> np.uint64(65 - bins.bit_length())).view(np.int64)
    places = (hashes >> np.uint64(32)).view(np.int64)
    places *= bins
    places >>= 32
    return places


def may_reach(documents: Documents, ones: Indices, others: Indices, threshold: float) -> NDArray[np.bool_]:
    """False for most pairs of short documents that are less alike than this, and for no pair that is alike enough.

    Each n-gram sets a bit of its document's sketch. A bit that only one sketch has is an n-gram that only one holds.
    """
    lengths = documents.lengths
    short = np.flatnonzero(lengths <= SKETCH_BITS)
    sketches = np.zeros((len(documents), SKETCH_BITS // 64), np.uint64)
    for start, stop in batches(lengths[short], CACHED_TOKENS):
        some = documents.take(short[start:stop])
        places, spare = _first_bins(some, SKETCH_BITS)
        places += _bins_of(ngram_hashes(some.ids, NGRAM), SKETCH_BITS)
        bits = np.zeros(spare + SKETCH_BITS, np.bool_)
        bits[places] = True
        sketches[short[start:stop]] = np.packbits(bits[:spare]).view(np.uint64).reshape(len(some), -1)
    unshared = np.einsum("ij->i", np.bitwise_count(sketches[ones] ^ sketches[others]), dtype=np.int64)
    counts = np.maximum(lengths - (NGRAM - 1), 0)
    most = counts[ones] + counts[others]
    has_no_sketch = np.maximum(lengths[ones], lengths[others]) > SKETCH_BITS
    return np.asarray(has_no_sketch | ((most - unshared) / np.maximum(most + unshared, 1) >= threshold))


def are_equal(documents: Documents, ones: Indices, others: Indices) -> NDArray[np.bool_]:
    lengths = documents.lengths
    equal: NDArray[np.bool_] = lengths[ones] == lengths[others]
    filled = np.flatnonzero(equal & (lengths[ones] > 0))
    if len(filled):
        one, other = documents.take(ones[filled]), documents.take(others[filled])
        equal[filled] = np.logical_and.reduceat(one.ids == other.ids, one.offsets[:-1].view(np.int64))
    return equal


def jaccard(documents: Documents, ones: Indices, others: Indices, chats: bool) -> NDArray[np.float64]:
    """For each pair, the share of their distinct n-grams that both hold, or 0 if they have none.

    In chats, an n-gram that both hold counts only if it ends in a learnt token. So a long shared prompt makes no two
    alike, while each difference in their prompts counts.
    """
    similarities, lengths = np.empty(len(ones)), documents.lengths
    for start, stop in batches(lengths[ones] + lengths[others], CACHED_TOKENS):
        sides = documents.take(np.stack([ones[start:stop], others[start:stop]], axis=1).ravel())
        similarities[start:stop] = _jaccard(sides, chats)
    return similarities


def _jaccard(sides: Documents, chats: bool) -> NDArray[np.float64]:
    """Of documents 0 and 1, 2 and 3, and so on. Each n-gram is a word of pair, hash, "not taught" and side."""
    pairs = len(sides) // 2
    shift = np.uint64(64 - pairs.bit_length())
    numbers = np.arange(len(sides), dtype=np.uint64)
    words = ngram_hashes(sides.ids, NGRAM) >> np.uint64(66) - shift << np.uint64(2)
    words |= np.repeat(numbers >> np.uint64(1) << shift | numbers & np.uint64(1), sides.lengths)
    if chats:
        words[~_is_taught(sides)] |= np.uint64(2)
    words[cut_off(sides, NGRAM)] = EMPTY
    words.sort()
    edges = words.searchsorted(np.arange(pairs + 1, dtype=np.uint64) << shift)
    changes = words[1:] ^ words[:-1]

    def count(places: NDArray[np.bool_]) -> Indices:
        return np.diff(np.flatnonzero(places).searchsorted(edges))

    in_both = changes == 1
    union = np.diff(edges) - count(changes == 0) - (shared := count(in_both))
    if chats:
        prompts = count(in_both & (words[1:] & np.uint64(2) != 0))
        union, shared = union - prompts, shared - prompts
    return np.asarray(shared / np.maximum(union, 1))


def _is_taught(documents: Documents) -> NDArray[np.bool_]:
    """Whether the n-gram from each place ends in a learnt token."""
    return np.asarray(np.roll(documents.ids, 1 - NGRAM) & 1, np.bool_)
