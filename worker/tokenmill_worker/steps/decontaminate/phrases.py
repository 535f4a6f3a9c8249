"""Groups the items' n-grams into phrases: a phrase is all the n-grams that the very same items hold.

An item that shares nothing is one phrase. If two items start with one instruction, there are three: the instruction,
and the rest of each. So an item is a short list of phrases, and what a document holds of it is a short sum.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.arrays import Hashes, Indices, distinct, edges_of, is_first, pack, ranges, row_sums, unpack


class Items(NamedTuple):
    """Item `i` is `phrases[edges[i]:edges[i + 1]]`. Phrases are numbered, and so listed, from the rarest on."""

    phrases: Indices
    edges: Indices
    # The distinct n-grams of each phrase, and of each item.
    phrase_sizes: Indices
    sizes: Indices
    # How many of an item's n-grams a document must hold to go.
    needs: Indices


def group_into_phrases(
    hashes: Hashes, holders: NDArray[np.int32], count: int, overlap: float
) -> tuple[Hashes, NDArray[np.int32], Items]:
    """From n-grams and which of `count` items holds each: the distinct n-grams, the phrase of each, and the items."""
    ngrams, holders, edges = _holders_by_ngram(hashes, holders)
    # With a random number for each item, only the same holders have the same sum.
    tags = np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64)
    sums = row_sums(tags[holders], edges)
    order = sums.argsort()
    starts = np.flatnonzero(is_first(sums[order]))
    examples, phrase_sizes = order[starts], np.diff(starts, append=len(order))

    holder_counts = edges[examples + 1] - edges[examples]
    by_rarity = holder_counts.argsort(kind="stable")
    numbers = np.empty(len(examples), np.int32)
    numbers[by_rarity] = np.arange(len(examples))
    phrase_of = np.empty(len(ngrams), np.int32)
    phrase_of[order] = np.repeat(numbers, phrase_sizes)

    held = pack(holders[ranges(edges[examples], holder_counts)], np.repeat(numbers, holder_counts))
    items, phrases = unpack(np.sort(held))
    item_edges = edges_of(np.bincount(items, minlength=count))
    phrase_sizes = phrase_sizes[by_rarity]
    sizes = row_sums(phrase_sizes[phrases], item_edges)
    # The product may fall just short of a whole number.
    needs = np.minimum((sizes * overlap + 1e-9).astype(np.int64) + 1, sizes)
    return ngrams, phrase_of, Items(phrases, item_edges, phrase_sizes, sizes, needs)


def _holders_by_ngram(hashes: Hashes, holders: NDArray[np.int32]) -> tuple[Hashes, NDArray[np.int32], Indices]:
    """The distinct n-grams in order. N-gram `i` is held by `holders[edges[i]:edges[i + 1]]`, each listed once."""
    order = hashes.argsort()
    hashes, holders = hashes[order], holders[order]
    del order
    is_new = is_first(hashes)
    pairs = distinct(pack(is_new.cumsum(dtype=np.int32), holders))
    edges = np.append(np.flatnonzero(is_first(pairs >> 32)), len(pairs))
    # The cast keeps the low half.
    return hashes[is_new], pairs.astype(np.int32), edges
