"""Turns test items into the hashes that are looked for.

Each item has two spellings: as it is, and with its signs deleted. Cleaning text that way joins words, so that "it's
1,000" has the words "its" and "1000", and none of the item's own. Below this module a spelling is an item of its own.

An item gives the first of these that it has. If it has none, it is too short.

1. The n-grams of words within each of its messages. A plain text is one message.
2. The n-grams of words across its messages.
3. One hash of all its words and signs, if they are n or more. Its first n-gram of those is its anchor, which tells the
   search where to try a hash of that length.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill_worker.arrays import Hashes, Indices
from tokenmill_worker.text.ngrams import hash_ngrams
from tokenmill_worker.text.words import Words, split_words

SPELLINGS = 2
_SIGNS = r"[^\pL\pN\pM\pZ\s]+"


class Wanted(NamedTuple):
    hashes: Hashes
    # For each hash, `SPELLINGS` times its item's number, plus 1 for the spelling without signs.
    spellings: NDArray[np.int32]
    # For each item that is looked for whole.
    anchors: Hashes
    lengths: Indices

    @staticmethod
    def concat(parts: "list[Wanted]") -> "Wanted":
        return Wanted(*map(np.concatenate, zip(*parts, strict=True)))


def hash_items(messages: pa.Array, owners: Indices, items: range, n: int) -> Wanted:
    """`owners` has each message's place among the `items`."""
    units = split_words(messages)
    as_it_is = units.without_signs()
    without_signs = split_words(pc.replace_substring_regex(messages, _SIGNS, "")).without_signs()
    hashes, places = _item_ngrams(as_it_is, owners, len(items), n)
    other_hashes, other_places = _item_ngrams(without_signs, owners, len(items), n)
    differs = as_it_is.joined(owners, len(items)).lengths != without_signs.joined(owners, len(items)).lengths
    other_hashes, other_places = other_hashes[differs[other_places]], other_places[differs[other_places]]

    short = _without_ngrams(places, len(items))
    short_units = units.joined(owners, len(items)).take(short)
    anchors, rows = _ngrams(short_units, n)
    rows, firsts = np.unique(rows, return_index=True)
    whole = short_units.take(rows)

    spellings = np.concatenate([places * SPELLINGS, short[rows] * SPELLINGS, other_places * SPELLINGS + 1])
    return Wanted(
        np.concatenate([hashes, whole.row_hashes(), other_hashes]),
        (spellings + items.start * SPELLINGS).astype(np.int32),
        anchors[firsts],
        whole.lengths,
    )


def _item_ngrams(messages: Words, owners: Indices, count: int, n: int) -> tuple[Hashes, Indices]:
    """The n-grams within each message, or else across an item's messages. Also the item of each."""
    within, rows = _ngrams(messages, n)
    short = _without_ngrams(owners[rows], count)
    across, short_rows = _ngrams(messages.joined(owners, count).take(short), n)
    return np.concatenate([within, across]), np.concatenate([owners[rows], short[short_rows]])


def _ngrams(words: Words, n: int) -> tuple[Hashes, Indices]:
    """The n-grams, and the row of each."""
    ngrams = hash_ngrams(words, n)
    whole = ngrams.is_whole()
    return ngrams.hashes[whole], np.repeat(np.arange(len(words)), words.lengths)[whole]


def _without_ngrams(places: Indices, count: int) -> Indices:
    return np.flatnonzero(np.bincount(places, minlength=count) == 0)
