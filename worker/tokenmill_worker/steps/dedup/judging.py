"""Decides a block's documents: one goes if it is like an earlier one that stays, and otherwise stays."""

from collections.abc import Callable
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.steps.ngrams import Indices, distinct, is_first

GONE, OPEN, STAYS = range(3)
States = NDArray[np.uint8]


class Pairs(NamedTuple):
    """Sorted by document."""

    # In the block.
    places: Indices
    # The numbers of earlier documents.
    others: Indices
    # NaN until the two are compared.
    similarities: NDArray[np.float64]

    def take(self, chosen: NDArray[np.bool_] | Indices) -> "Pairs":
        return Pairs(self.places[chosen], self.others[chosen], self.similarities[chosen])


class Judge:
    """It starts from the pairs that the last round left, and asks `states_of` about documents of earlier blocks."""

    def __init__(
        self,
        block: range,
        pairs: Pairs,
        states_of: Callable[[Indices], States],
        compare: Callable[[Indices, Indices], NDArray[np.float64]],
        threshold: float,
    ) -> None:
        self._block, self._pairs, self._compare, self._threshold = block, pairs, compare, threshold
        is_outside = pairs.others < block.start
        outside = distinct(pairs.others[is_outside])
        self._states = np.concatenate([np.full(len(block), STAYS, np.uint8), states_of(outside)])
        self._states[pairs.places] = OPEN
        # Where `_states` has the other document of each pair.
        self._slots = (pairs.others - block.start).astype(np.int32)
        self._slots[is_outside] = len(block) + outside.searchsorted(pairs.others[is_outside])
        self._matches: list[Pairs] = []

    def decide(self, patient: bool) -> tuple[States, Pairs]:
        """The states, and pairs: a match for each document that is gone, and those that each open one waits for.

        Most copies need one comparison, with the first document that is known to stay. Pairs with open documents come
        last, and a `patient` judge leaves them for a round in which earlier blocks have spoken.
        """
        self._update()
        for only_first in (True, True, False):
            chosen = np.flatnonzero(self._states[self._slots] == STAYS)
            self._check(chosen[is_first(self._pairs.places[chosen])] if only_first else chosen)
        if not (patient and (self._states[len(self._block) :] == OPEN).any()):
            self._check(np.flatnonzero(np.isnan(self._pairs.similarities)))
            self._follow_chains()
        pairs = Pairs(*map(np.concatenate, zip(self._pairs, *self._matches, strict=True)))
        return self._states[: len(self._block)], pairs.take(pairs.places.argsort(kind="stable"))

    def _check(self, chosen: Indices) -> None:
        if len(chosen):
            places, others, similarities = self._pairs
            similarities[chosen] = self._compare(places[chosen] + self._block.start, others[chosen])
            self._update()

    def _update(self) -> None:
        states, (places, _, similarities) = self._states, self._pairs
        found = np.flatnonzero((states[self._slots] == STAYS) & (similarities >= self._threshold))
        self._matches.append(self._pairs.take(found[is_first(places[found])]))
        states[places] = STAYS
        states[places[found]] = GONE
        waits = (states[places] != GONE) & (states[self._slots] != GONE) & ~(similarities < self._threshold)
        self._pairs, self._slots = self._pairs.take(waits), self._slots[waits]
        states[self._pairs.places] = OPEN

    def _follow_chains(self) -> None:
        """Every pair that is left is alike, so one pass in order settles all that wait for no earlier block."""
        states = self._states.data
        for place, pairs in groupby(zip(self._pairs.places.data, self._slots.data, strict=True), itemgetter(0)):
            others = {states[slot] for _, slot in pairs}
            states[place] = GONE if STAYS in others else OPEN if OPEN in others else STAYS
        self._update()
