"""A block of test items, arranged for counting how many of each one's n-grams a document holds.

An n-gram that few items have lists them. Items that have the same common n-grams, such as those of a shared
instruction, are a family, and a common n-gram lists families. So a document with that instruction costs a count for
each family, not for each item.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.documents import Documents
from tokenmill_worker.steps.decontaminate.items import LATER, RESPELT, STORED, Ngrams
from tokenmill_worker.steps.ngrams import (
    CACHED_TOKENS,
    Hashes,
    Indices,
    batches,
    distinct,
    is_first,
    ngram_hashes,
    ranges,
    runs,
)

# An n-gram of more items than this is common.
FEW = 64
# The tokens whose n-grams are looked up at once, and the pairs of document and holder that are counted at once.
SEARCH_TOKENS = 1 << 20
COUNTED = 1 << 21
_REHASH = np.uint64(0x94D049BB133111EB)
_LOW = (1 << 32) - 1


class Matches(NamedTuple):
    """For each document, the item of which it holds most, if that is enough. For each item, whether it was found."""

    items: Indices
    # 0 without a match.
    shares: NDArray[np.float64]
    found: NDArray[np.bool_]


class Index(NamedTuple):
    """A holder is an item, or a family, whose numbers follow the items'."""

    plain: NDArray[np.uint32]
    # Two Bloom filters of the n-grams. The first is small enough to stay in the processor's cache.
    coarse: NDArray[np.uint32]
    fine: NDArray[np.uint32]
    # Sorted. N-gram `i` is held by `holders[edges[i]:edges[i + 1]]`, none of which needs under `least[i]`.
    hashes: Hashes
    edges: NDArray[np.int32]
    holders: NDArray[np.int32]
    least: NDArray[np.uint8]
    # For each item, its n-grams, how many of them a document needs to go, and its family.
    sizes: Indices
    needs: Indices
    families: Indices
    # For each holder, the item that it stands for: a family's is its shortest.
    shortest: Indices

    @classmethod
    def build(cls, ngrams: Ngrams, count: int, plain: NDArray[np.uint32], overlap: float) -> tuple["Index", Indices]:
        """Also returns the items that are too short to be found in both spellings."""
        order = ngrams.hashes.argsort()
        hashes = ngrams.hashes[order]
        owners, first = ngrams.owners[order], is_first(hashes)
        del ngrams
        # Each n-gram's number and owner. Fresh memory is slow, so `order` is used again.
        words, hashes = np.cumsum(first, out=order), hashes[first]
        words -= 1
        words <<= 32
        words |= owners
        del order
        words.sort()
        words = words[is_first(words >> 2)]
        numbers, owners = (words >> 32).astype(np.int32), words.astype(np.int32)
        del words
        kinds = np.bincount(owners, minlength=4 * count).reshape(count, 4)
        stored, respelt = kinds[:, LATER] + kinds[:, STORED], kinds[:, LATER] + kinds[:, RESPELT]
        sizes = np.where(respelt > 0, np.minimum(stored, respelt), stored)
        # The product may fall just short of a whole number.
        needs = (sizes * overlap + 1e-9).astype(np.int64) + 1

        holders = owners >> 2
        common = np.flatnonzero((np.bincount(numbers) > FEW)[numbers])
        traits = np.zeros(count, np.uint64)
        np.add.at(traits, holders[common], hashes[numbers[common]])
        by_size = sizes.argsort(kind="stable")
        _, eldest, kin = np.unique(traits[by_size], return_index=True, return_inverse=True)
        families, shortest = np.empty(count, np.int64), np.append(np.arange(count), by_size[eldest])
        families[by_size] = kin + count
        if len(common):
            stays = np.ones(len(holders), np.bool_)
            stays[common] = shortest[families[holders[common]]] == holders[common]
            holders[common] = families[holders[common]]
            numbers, holders = numbers[stays], holders[stays]
        edges = np.append(np.flatnonzero(is_first(numbers)), len(numbers)).astype(np.int32)
        least = np.full(len(hashes), 255, np.uint8)
        np.minimum.at(least, numbers, needs[shortest].clip(max=255).astype(np.uint8)[holders])
        index = cls(
            plain,
            _filter(hashes, 6),
            _filter(hashes * _REHASH, 3),
            hashes,
            edges,
            holders,
            least,
            sizes,
            needs,
            families,
            shortest,
        )
        return index, np.flatnonzero(np.minimum(stored, respelt) == 0)

    def search(self, documents: Documents, n: int, tick: Callable[[], None]) -> Matches:
        matches = Matches(
            np.zeros(len(documents), np.int64), np.zeros(len(documents)), np.zeros(len(self.sizes), np.bool_)
        )
        most = np.zeros(len(self.shortest), np.int64)
        for start, stop in batches(documents.lengths, SEARCH_TOKENS) if len(self.hashes) else ():
            tick()
            places, ngrams = self._hits(documents.slice(start, stop), n)
            starts, counts = runs(places)
            # A document that holds a mere phrase has too few n-grams for any item that has those.
            hopeful = np.repeat(counts >= np.minimum.reduceat(self.least[ngrams], starts), counts)
            places, ngrams = places[hopeful] + start, ngrams[hopeful]
            starts, sizes = runs(places)[0], (self.edges[ngrams + 1] - self.edges[ngrams]).astype(np.int64)
            for first, last in batches(np.add.reduceat(sizes, starts), COUNTED):
                tick()
                hits = slice(starts[first], starts[last] if last < len(starts) else None)
                holders = self.holders[ranges(self.edges[ngrams[hits]].astype(np.int64), sizes[hits])]
                self._count(np.repeat(places[hits] << 32, sizes[hits]) | holders, matches, most)
        matches.found[most[self.families] >= self.needs] = True
        return matches

    def _hits(self, documents: Documents, n: int) -> tuple[Indices, Indices]:
        """Each pair of a document and an n-gram of ours that it holds, once and in order."""
        passed = [(np.empty(0, np.int64), np.empty(0, np.uint64))]
        for start in range(0, len(documents.ids), CACHED_TOKENS):
            hashes = ngram_hashes(self.plain.take(documents.ids[start : start + CACHED_TOKENS + n - 1], mode="wrap"), n)
            places = _passing(self.coarse, hashes[:CACHED_TOKENS])
            passed.append((places + start, hashes[places]))
        places, hashes = map(np.concatenate, zip(*passed, strict=True))
        order = _passing(self.fine, hashes * _REHASH)
        # Sorted keys are found several times faster.
        order = order[hashes[order].argsort()]
        places, hashes = places[order], hashes[order]
        ngrams = self.hashes.searchsorted(hashes)
        ours = self.hashes.take(ngrams, mode="clip") == hashes
        places, ngrams, offsets = places[ours], ngrams[ours], documents.offsets.view(np.int64)
        after = offsets.searchsorted(places, side="right")
        hits = distinct((after - 1 << 32 | ngrams)[places + n <= offsets[after]])
        return hits >> 32, hits & _LOW

    def _count(self, pairs: Indices, matches: Matches, most: Indices) -> None:
        """`pairs` has a document and a holder for each n-gram that they share. `most` is each holder's top count."""
        pairs.sort()
        starts, counts = runs(pairs)
        pairs = pairs[starts]
        places, holders = pairs >> 32, pairs & _LOW
        np.maximum.at(most, holders, counts)
        items = self.shortest[holders]
        with_family = places << 32 | self.families[items]
        at = pairs.searchsorted(with_family)
        counts += np.where(
            (pairs.take(at, mode="clip") == with_family) & (items == holders), counts.take(at, mode="clip"), 0
        )
        enough = counts >= self.needs[items]
        places, items = places[enough], items[enough]
        shares = np.minimum(counts[enough] / self.sizes[items], 1)
        matches.found[items] = True
        order = np.lexsort((items, -shares, places))
        best = order[is_first(places[order])]
        matches.items[places[best]], matches.shares[places[best]] = items[best], shares[best]


def _filter(hashes: Hashes, most_per_word: int) -> NDArray[np.uint32]:
    words = np.zeros(1 << max((len(hashes) // most_per_word).bit_length(), 16), np.uint32)
    for start in range(0, len(hashes), CACHED_TOKENS):
        np.bitwise_or.at(words, *_filter_bits(hashes[start : start + CACHED_TOKENS], len(words)))
    return words


def _passing(words: NDArray[np.uint32], hashes: Hashes) -> Indices:
    places, bits = _filter_bits(hashes, len(words))
    return np.flatnonzero(words.take(places, mode="wrap") & bits == bits)


def _filter_bits(hashes: Hashes, words: int) -> tuple[Indices, NDArray[np.uint32]]:
    """A hash's high bits choose its word, and some in its middle choose two bits of that."""
    middle, one = hashes.astype(np.uint32), np.uint32(1)
    bits = one << (middle >> np.uint32(27)) | one << (middle >> np.uint32(22) & np.uint32(31))
    return (hashes >> np.uint64(65 - words.bit_length())).view(np.int64), bits
