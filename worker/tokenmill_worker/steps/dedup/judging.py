"""Decides a block's documents: one goes if it is like an earlier one that stays, and otherwise it stays.

Say that B is like A, and C is like B but not like A. A stays, so B goes, and so C stays. A verdict can thus depend on
an earlier one, and all blocks are judged at once. A document whose match lies undecided in another block stays
undecided itself, and waits for the next round.
"""

from collections.abc import Callable
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.arrays import Flags, Indices, distinct, is_first

GONE, UNDECIDED, STAYS = range(3)
Verdicts = NDArray[np.uint8]


class Pairs(NamedTuple):
    """Documents of a block with earlier ones, sorted by the former."""

    # In the block.
    places: Indices
    # The numbers of the earlier documents.
    others: Indices
    # NaN until the two are compared.
    similarities: NDArray[np.float64]

    def take(self, chosen: Flags | Indices) -> "Pairs":
        return Pairs(self.places[chosen], self.others[chosen], self.similarities[chosen])

    @staticmethod
    def concat(parts: "list[Pairs]") -> "Pairs":
        return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


class Judge:
    """One round for one block. `verdicts_of` tells what the last round knew of documents in earlier blocks."""

    def __init__(
        self,
        block: range,
        pairs: Pairs,
        verdicts_of: Callable[[Indices], Verdicts],
        compare: Callable[[Indices, Indices], NDArray[np.float64]],
        threshold: float,
    ) -> None:
        self._block, self._compare, self._threshold = block, compare, threshold
        # The pairs that may still decide something, and those for which a document went.
        self._pairs = pairs
        self._matches: list[Pairs] = []
        # The verdicts on the block's documents, and then on those outside it that they are paired with.
        is_outside = pairs.others < block.start
        outside = distinct(pairs.others[is_outside])
        self._verdicts = np.concatenate([np.full(len(block), STAYS, np.uint8), verdicts_of(outside)])
        self._verdicts[pairs.places] = UNDECIDED
        # Where `_verdicts` has the earlier document of each pair.
        self._slots = (pairs.others - block.start).astype(np.int32)
        self._slots[is_outside] = len(block) + outside.searchsorted(pairs.others[is_outside])

    def decide(self, is_first_round: bool) -> tuple[Verdicts, Pairs]:
        """The verdicts, and pairs: the match of each document that is gone, and all that the undecided wait for."""
        self._apply_comparisons()
        # Most copies need one comparison, with the first document that is known to stay.
        known = self._with_staying_document()
        self._compare_pairs(known[is_first(self._pairs.places[known])])
        self._compare_pairs(self._with_staying_document())
        # The first round knows nothing of other blocks, whose verdicts will make most of the rest needless.
        waits_for_others = (self._verdicts[len(self._block) :] == UNDECIDED).any()
        if not (is_first_round and waits_for_others):
            self._compare_pairs(np.flatnonzero(np.isnan(self._pairs.similarities)))
            self._follow_chains()
        pairs = Pairs.concat([self._pairs, *self._matches])
        return self._verdicts[: len(self._block)], pairs.take(pairs.places.argsort(kind="stable"))

    def _with_staying_document(self) -> Indices:
        return np.flatnonzero(self._verdicts[self._slots] == STAYS)

    def _compare_pairs(self, chosen: Indices) -> None:
        if len(chosen):
            places, others, similarities = self._pairs
            similarities[chosen] = self._compare(places[chosen] + self._block.start, others[chosen])
            self._apply_comparisons()

    def _apply_comparisons(self) -> None:
        """Remove each document that is like one that stays, drop the pairs that no longer matter, and keep the rest."""
        verdicts, (places, _, similarities) = self._verdicts, self._pairs
        matches = np.flatnonzero((verdicts[self._slots] == STAYS) & (similarities >= self._threshold))
        self._matches.append(self._pairs.take(matches[is_first(places[matches])]))
        verdicts[places] = STAYS
        verdicts[places[matches]] = GONE
        is_unlike = similarities < self._threshold
        matters = (verdicts[places] != GONE) & (verdicts[self._slots] != GONE) & ~is_unlike
        self._pairs, self._slots = self._pairs.take(matters), self._slots[matters]
        verdicts[self._pairs.places] = UNDECIDED

    def _follow_chains(self) -> None:
        """Every pair that is left is alike, so one pass in order settles all that wait for no earlier block."""
        verdicts = self._verdicts.data
        for place, pairs in groupby(zip(self._pairs.places.data, self._slots.data, strict=True), itemgetter(0)):
            others = {verdicts[slot] for _, slot in pairs}
            if STAYS in others:
                verdicts[place] = GONE
            elif UNDECIDED not in others:
                verdicts[place] = STAYS
        self._apply_comparisons()
