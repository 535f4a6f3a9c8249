"""Turns test items into the hashes that are looked for.

Cleaning text by deleting its signs joins words: "it's 1,000" becomes "its 1000", which has none of the item's words. So
an item has up to three spellings: as it is, without signs but for underscores (as `\\w` leaves it), and without any.
Below this module each spelling is an item of its own.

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

# What each further spelling deletes from the one before it.
_DELETED = (r"[^\pL\pN\pM\pZ\s_]+", "_")
SPELLINGS = 1 + len(_DELETED)


class Wanted(NamedTuple):
    hashes: Hashes
    # For each hash, `SPELLINGS` times its item's number, plus the number of the spelling.
    spellings: NDArray[np.int32]
    # For each item that is looked for whole.
    anchors: Hashes
    lengths: Indices

    @staticmethod
    def concat(parts: "list[Wanted]") -> "Wanted":
        return Wanted(*map(np.concatenate, zip(*parts, strict=True)))


def hash_items(messages: pa.Array, owners: Indices, items: range, n: int) -> Wanted:
    """`owners` has each message's place among the `items`."""
    units, count = split_words(messages), len(items)
    words = units.without_signs()
    hashes, places = _item_ngrams(words, owners, count, n)
    found = [(hashes, places * SPELLINGS)]

    short = _without_ngrams(places, count)
    short_units = units.joined(owners, count).take(short)
    anchors, rows = _ngrams(short_units, n)
    rows, firsts = np.unique(rows, return_index=True)
    whole = short_units.take(rows)
    found.append((whole.row_hashes(), short[rows] * SPELLINGS))

    for spelling, pattern in enumerate(_DELETED, 1):
        messages, before = pc.replace_substring_regex(messages, pattern, ""), words
        words = split_words(messages).without_signs()
        is_new = words.joined(owners, count).lengths != before.joined(owners, count).lengths
        hashes, places = _item_ngrams(words, owners, count, n)
        found.append((hashes[is_new[places]], places[is_new[places]] * SPELLINGS + spelling))

    hashes, spellings = map(np.concatenate, zip(*found, strict=True))
    return Wanted(hashes, (spellings + items.start * SPELLINGS).astype(np.int32), anchors[firsts], whole.lengths)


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
