"""Searches documents for the items of an index.

It finds which phrases each document holds, and how many of each one's n-grams. Those hits lead down the tree to a few
candidate items, and for each candidate it adds up exactly what the document holds.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.arrays import (
    Flags,
    Indices,
    batches,
    distinct,
    edges_of,
    is_first,
    look_up,
    pack,
    ranges,
    row_sums,
    runs,
    unpack,
)
from tokenmill_worker.steps.decontaminate.index import Index
from tokenmill_worker.steps.decontaminate.items import SPELLINGS
from tokenmill_worker.steps.decontaminate.tree import ROOT
from tokenmill_worker.text.ngrams import hash_ngrams
from tokenmill_worker.text.words import Words

# The most visits, candidates or phrases that are worked on at once.
BATCH = 1 << 19


class _Hits(NamedTuple):
    """Each phrase of which a document holds something, sorted by document and then by phrase."""

    # The two, packed.
    keys: Indices
    documents: Indices
    phrases: Indices
    # The phrase's n-grams that the document holds.
    held: Indices
    # How many more hits the document has after this one.
    later: Indices


class _Visits(NamedTuple):
    """Documents at nodes of the tree."""

    nodes: Indices
    # The hit for the last phrase of the node's path.
    hits: Indices
    # What the document holds of all the path's phrases.
    held: Indices

    def take(self, chosen: Indices | slice) -> "_Visits":
        return _Visits(*(column[chosen] for column in self))


class Search:
    def __init__(self, index: Index, n: int, documents: int, tick: Callable[[], None]) -> None:
        self._index, self._n, self._tick = index, n, tick
        # For each document, the test item of which it holds the largest share, and that share. It is 0 if too small.
        self.items = np.zeros(documents, np.int64)
        self.shares = np.zeros(documents)
        self._found = np.zeros(len(index.items.sizes), np.bool_)
        self._most_held = np.zeros(len(index.tree.branches) + 1, np.int64)

    def run(self, documents: Iterable[tuple[Indices, Words]]) -> None:
        """The documents come in batches of rows, with the number of each row's document."""
        waiting, count = [], 0
        for numbers, units in documents:
            found = [self._find_ngrams(units.without_signs()), *self._find_whole_items(units)]
            rows, ngrams = unpack(distinct(np.concatenate(found)))
            waiting.append(pack(numbers[rows], self._index.links.phrase_of_ngram[ngrams]))
            # Most batches hold so little that a walk for each would cost more than its work.
            if (count := count + len(rows)) > BATCH:
                self._judge(waiting)
                waiting, count = [], 0
        if count:
            self._judge(waiting)

    def found(self) -> Flags:
        """For each test item, whether some document holds enough of it."""
        nodes, items = unpack(self._index.tree.covered)
        self._found[items[self._most_held[nodes] >= self._index.items.needs[items]]] = True
        return np.asarray(self._found.reshape(-1, SPELLINGS).any(axis=1))

    def _judge(self, found: list[Indices]) -> None:
        """`found` has a packed pair of a document and a phrase for each n-gram of the phrase that it holds."""
        keys = np.sort(np.concatenate(found))
        starts, held = runs(keys)
        documents, phrases = unpack(keys[starts])
        later = documents.searchsorted(documents, side="right") - np.arange(len(documents)) - 1
        hits = _Hits(keys[starts], documents, phrases, held, later)
        chosen, branches = look_up(self._index.tree.branches, pack(np.full(len(phrases), ROOT), phrases))
        self._walk(hits, _Visits(branches + 1, chosen, held[chosen]))

    def _find_ngrams(self, words: Words) -> Indices:
        """Packed pairs of a row and an n-gram of the index that it holds."""
        ngrams = hash_ngrams(words, self._n)
        places, numbers = self._index.ngrams.find(ngrams.hashes)
        whole = ngrams.is_whole()[places]
        return pack(words.rows_of(places[whole]), numbers[whole])

    def _find_whole_items(self, units: Words) -> Iterator[Indices]:
        """The same for the hashes of items that are looked for whole."""
        links = self._index.links
        if not len(links.lengths):
            return
        places, anchors = self._index.anchors.find(hash_ngrams(units, self._n).hashes)
        counts = links.length_edges[anchors + 1] - links.length_edges[anchors]
        for start, stop in batches(counts, BATCH):
            self._tick()
            starts = np.repeat(places[start:stop], counts[start:stop])
            stops = starts + links.lengths[ranges(links.length_edges[anchors[start:stop]], counts[start:stop])]
            rows = units.rows_of(starts)
            fits = stops <= units.offsets[rows + 1]
            chosen, numbers = self._index.ngrams.find(units.span_hashes(starts[fits], stops[fits]))
            yield distinct(pack(rows[fits][chosen], numbers))

    def _walk(self, hits: _Hits, visits: _Visits) -> None:
        """Check the items that these nodes list, and go on below them."""
        tree, nodes = self._index.tree, visits.nodes
        np.maximum.at(self._most_held, nodes, visits.held)
        listed = tree.listed_edges[nodes + 1] - tree.listed_edges[nodes]
        branches = tree.branch_edges[nodes + 1] - tree.branch_edges[nodes]
        for start, stop in batches(listed + np.minimum(branches, hits.later[visits.hits]), BATCH):
            some = slice(start, stop)
            items = tree.listed[ranges(tree.listed_edges[nodes[some]], listed[some])]
            documents = np.repeat(hits.documents[visits.hits[some]], listed[some])
            self._check(hits, *unpack(distinct(pack(documents, items))))
            self._walk(hits, self._step_down(hits, visits.take(some), branches[some]))

    def _step_down(self, hits: _Hits, visits: _Visits, branch_counts: Indices) -> _Visits:
        """Take each branch whose phrase the document holds. Of the branches and the later hits, the fewer are tried."""
        tree, later = self._index.tree, hits.later[visits.hits]
        has_few_hits = later < branch_counts
        hit_tries, branch_tries = later * has_few_hits, branch_counts * ~has_few_hits
        phrases = np.concatenate(
            [
                hits.phrases[ranges(visits.hits + 1, hit_tries)],
                unpack(tree.branches[ranges(tree.branch_edges[visits.nodes], branch_tries)])[1],
            ]
        )
        numbers = np.arange(len(later))
        tries = visits.take(np.concatenate([np.repeat(numbers, hit_tries), np.repeat(numbers, branch_tries)]))

        chosen, branches = look_up(tree.branches, pack(tries.nodes, phrases))
        tries, phrases = tries.take(chosen), phrases[chosen]
        chosen, next_hits = look_up(hits.keys, pack(hits.documents[tries.hits], phrases))
        return _Visits(branches[chosen] + 1, next_hits, tries.held[chosen] + hits.held[next_hits])

    def _check(self, hits: _Hits, documents: Indices, candidates: Indices) -> None:
        """Count what each document holds of its candidate."""
        items = self._index.items
        counts = items.edges[candidates + 1] - items.edges[candidates]
        for start, stop in batches(counts, BATCH):
            self._tick()
            some = slice(start, stop)
            phrases = items.phrases[ranges(items.edges[candidates[some]], counts[some])]
            chosen, their_hits = look_up(hits.keys, pack(np.repeat(documents[some], counts[some]), phrases))
            of_phrases = np.zeros(len(phrases), np.int64)
            of_phrases[chosen] = hits.held[their_hits]
            held = row_sums(of_phrases, edges_of(counts[some]))
            enough = held >= items.needs[candidates[some]]
            matches = candidates[some][enough]
            self._found[matches] = True
            self._keep_best(documents[some][enough], matches // SPELLINGS, held[enough] / items.sizes[matches])

    def _keep_best(self, documents: Indices, items: Indices, shares: NDArray[np.float64]) -> None:
        """Of items with the same share, the first is kept."""
        items, shares = np.append(items, self.items[documents]), np.append(shares, self.shares[documents])
        documents = np.tile(documents, 2)
        order = np.lexsort((items, -shares, documents))
        best = order[is_first(documents[order])]
        self.items[documents[best]], self.shares[documents[best]] = items[best], shares[best]
