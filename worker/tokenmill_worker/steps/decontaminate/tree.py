"""A tree that leads from the phrases in a document to the few items of which it may hold enough.

Listing every item under each of its phrases takes quadratic time when many items share sentences. Say that an item is
the phrases A B C D E, rarest first and of one size, and that a document needs three of them. The rarest one that it
holds is then A, B or C, so the item is listed only under those. (This is prefix filtering.) If the list under B is
crowded, it is split by the next phrase that the document holds: the item moves to B-C and B-D, but not to B-E, which
leaves too little. And so on, while lists are crowded. A document visits the paths whose phrases it has.

A path such as B-C-D is enough by itself. If it is crowded, as an instruction that a thousand items share is, those
items are "covered" there. A document that holds no more of them holds the largest share of the shortest, so only that
one is listed. Which of the others were found follows at the end, from the most that any document held of the path.
"""

from typing import NamedTuple

import numpy as np

from tokenmill_worker.arrays import Indices, edges_of, is_first, pack, ranges, unpack
from tokenmill_worker.steps.decontaminate.phrases import Items

# A list of more items is crowded.
FEW = 4
# Paths multiply, so an item moves no further once it would have more than this many, or than its share of the total.
MOST_PATHS = 256
MOST_PATHS_IN_ALL = 1 << 22
ROOT = 0


class Tree(NamedTuple):
    # Sorted pairs of a node and a phrase. Branch `i` leads to node `i + 1`.
    branches: Indices
    # Node `i` has the branches from `branch_edges[i]`, and lists the items from `listed_edges[i]`, up to the next's.
    branch_edges: Indices
    listed: Indices
    listed_edges: Indices
    # Pairs of a node and an item that is covered there.
    covered: Indices


class _Paths(NamedTuple):
    """Items on their way down the tree."""

    items: Indices
    nodes: Indices
    # The place in `Items.phrases` after the path's last phrase.
    places: Indices
    # The n-grams of the path's phrases.
    sizes: Indices

    def take(self, chosen: Indices) -> "_Paths":
        return _Paths(*(column[chosen] for column in self))


def build_tree(items: Items) -> Tree:
    filled = np.flatnonzero(items.sizes)
    paths = _Paths(filled, np.full(len(filled), ROOT), items.edges[filled], np.zeros(len(filled), np.int64))
    sizes_before = edges_of(items.phrase_sizes[items.phrases])
    paths_left = np.full(len(items.sizes), min(MOST_PATHS, MOST_PATHS_IN_ALL // max(len(filled), 1)))
    branches, listed, covered = ([np.empty(0, np.int64)] for _ in range(3))
    nodes = 1
    while len(paths.items):
        choices = _count_choices(paths, items, sizes_before)
        moves = np.ones(len(choices), np.bool_)
        if nodes > 1:
            moves = np.bincount(paths.nodes)[paths.nodes] > FEW
            np.subtract.at(paths_left, paths.items[moves], choices[moves])
            moves &= paths_left[paths.items] >= 0
        listed.append(pack(paths.nodes[~moves], paths.items[~moves]))

        enough = paths.take(np.flatnonzero(moves & (paths.sizes >= items.needs[paths.items])))
        covered.append(pack(enough.nodes, enough.items))
        order = np.lexsort((enough.items, items.sizes[enough.items], enough.nodes))
        listed.append(covered[-1][order[is_first(enough.nodes[order])]])

        choices[~moves] = 0
        places = ranges(paths.places, choices)
        paths, phrases = paths.take(np.repeat(np.arange(len(choices)), choices)), items.phrases[places]
        new_branches, taken = np.unique(pack(paths.nodes, phrases), return_inverse=True)
        paths = _Paths(paths.items, nodes + taken, places + 1, paths.sizes + items.phrase_sizes[phrases])
        branches.append(new_branches)
        nodes += len(new_branches)

    all_branches = np.concatenate(branches)
    listing_nodes, listed_items = unpack(np.sort(np.concatenate(listed)))
    branch_edges = edges_of(np.bincount(unpack(all_branches)[0], minlength=nodes))
    listed_edges = edges_of(np.bincount(listing_nodes, minlength=nodes))
    return Tree(all_branches, branch_edges, listed_items, listed_edges, np.concatenate(covered))


def _count_choices(paths: _Paths, items: Items, sizes_before: Indices) -> Indices:
    """How many of its item's later phrases each path can take next, so that the rest could still make it enough."""
    ends = items.edges[paths.items + 1]
    lacking = items.needs[paths.items] - paths.sizes
    stops = sizes_before.searchsorted(sizes_before[ends] - lacking, side="right")
    return np.asarray(np.minimum(stops, ends) - paths.places)
