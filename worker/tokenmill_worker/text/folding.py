"""Folds the characters of many texts that are not ASCII, as `characters.fold` would.

Most characters stay as they are, in any script. So this finds the few stretches that may change, folds each distinct
one once in Python, and has Arrow splice the results in. In "Die Größe…" the stretches are "ß" and "…". An accent
that stands alone takes the character before it into its stretch. ASCII is left to `words.py`, which is faster at it.
"""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from tokenmill_worker.arrays import Indices, edges_of
from tokenmill_worker.text.characters import FOLDINGS, Folding, fold
from tokenmill_worker.text.utf8 import Utf8

# A longer stretch is a pile of accents, and is folded in pieces, since normalizing takes quadratic time.
LONGEST_STRETCH = 32


def fold_non_ascii(texts: Utf8) -> Utf8:
    starts, stops = _stretches(texts)
    if not len(starts):
        return texts
    # Even pieces stay, and odd ones are the stretches.
    cuts = np.concatenate([[0], np.stack([starts, stops], axis=1).ravel(), [len(texts.data)]])
    pieces = Utf8(texts.data, cuts).to_arrow()
    order = np.arange(len(pieces))
    stretches = pieces.take(np.arange(1, len(pieces), 2)).dictionary_encode()
    folded = pa.array(map(_fold_stretch, stretches.dictionary.to_pylist()), pa.large_string())
    order[1::2] = len(pieces) + stretches.indices.to_numpy()
    spliced = Utf8.of(pa.concat_arrays([pieces, folded]).take(order))

    growth = edges_of(np.diff(spliced.offsets)[1::2] - (stops - starts))
    return Utf8(spliced.data, texts.offsets + growth[stops.searchsorted(texts.offsets, side="right")])


def _stretches(texts: Utf8) -> tuple[Indices, Indices]:
    """The start and stop of each stretch that folding may change. None reaches from one text into the next."""
    characters = texts.non_ascii()
    foldings = FOLDINGS[characters.codes]
    chosen = np.flatnonzero(foldings != Folding.STAYS)
    starts, stops = characters.starts[chosen], characters.stops[chosen]

    joining = np.flatnonzero(foldings[chosen] == Folding.JOINS)
    if not len(joining):
        return starts, stops
    opens_text = texts.offsets[texts.offsets.searchsorted(starts[joining])] == starts[joining]
    joining = joining[~opens_text]
    before = chosen[joining] - 1
    follows_ascii = characters.stops[before] != starts[joining]
    starts[joining] = np.where(follows_ascii, starts[joining] - 1, characters.starts[before])

    overlaps_next = stops[:-1] > starts[1:]
    return starts[np.append(True, ~overlaps_next)], stops[np.append(~overlaps_next, True)]


def _fold_stretch(stretch: str) -> str:
    pieces = range(0, len(stretch), LONGEST_STRETCH)
    return "".join(_fold_cached(stretch[start : start + LONGEST_STRETCH]) for start in pieces)


_fold_cached = lru_cache(maxsize=1 << 16)(fold)
