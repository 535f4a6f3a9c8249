"""A shortcut from ids to the words and signs of the text that they spell, faster than decoding and splitting it.

Each token's piece is split once, into fragments. A document's ids are then replaced by their fragments, and those
that touch and belong to one word are joined:

    " Un"  "mill"  "ed"  "),"       un+  +mill+  +ed+  )  ,       unmilled  )  ,

That works because a word's hash is a polynomial of its bytes. It does not work for a token that holds part of a
character, or starts with an accent. A document with such a token is left for `words.py`, which defines the result.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill_worker import _core
from tokenmill_worker.arrays import Flags, Hashes, Indices, edges_of, keep_freed_memory, ranges
from tokenmill_worker.text.characters import FOLDINGS, ROLES, Folding, Role
from tokenmill_worker.text.utf8 import Utf8
from tokenmill_worker.text.words import (
    BYTE_BASE,
    MIXER,
    SPARE_BITS,
    WORD,
    Words,
    finish_hashes,
    is_not_space,
    locate_words,
    powers_of,
)

# A fragment is the polynomial of a unit's bytes, and in the spare bits below that: its size, three flags, and its kind.
_KIND_MASK = 3
_NO_UNIT = 3
_JOINS_BEFORE, _JOINS_AFTER, _IRREGULAR = 4, 8, 16
_SIZE_SHIFT = 5
_SUM_MASK = np.uint64(2**64 - 2**SPARE_BITS)
# Folding makes a piece 11 times as long at most, so the size of a fragment of this fits its bits.
_LONGEST_PIECE = 128


class PieceSplitter:
    def __init__(self, pieces: Iterable[bytes]) -> None:
        fragments, edges = _split_pieces(pieces)
        # A decoder joins any bytes that it is given for each id.
        self._decoder = _core.Decoder(fragments.tobytes(), (edges * fragments.itemsize).astype(np.uint32), False, [])

    def split(self, ids: NDArray[np.uint32], spans: NDArray[np.uint64]) -> tuple[Indices, Words]:
        """Of the documents that are these rows of (start, stop) in `ids`: those that it can split, and their units."""
        keep_freed_memory()
        data, byte_offsets = self._decoder.join_ranges(ids, spans)
        fragments, offsets = data.view(np.uint64), byte_offsets.view(np.int64) // 8
        flags = fragments.astype(np.uint8)
        continues = np.zeros(len(flags) + 1, np.bool_)
        continues[1:-1] = (flags[1:] & _JOINS_BEFORE != 0) & (flags[:-1] & _JOINS_AFTER != 0)
        continues[offsets] = False
        is_start = (flags & _KIND_MASK != _NO_UNIT) & ~continues[:-1]

        is_regular = np.ones(len(spans), np.bool_)
        is_regular[offsets.searchsorted(np.flatnonzero(flags & _IRREGULAR != 0), side="right") - 1] = False
        others = ranges(offsets[:-1][~is_regular], np.diff(offsets)[~is_regular])
        is_start[others] = False

        _join_words(fragments, continues)
        starts = np.flatnonzero(is_start)
        units = fragments.take(starts, mode="wrap")
        kinds = units.astype(np.uint8) & np.uint8(_KIND_MASK)
        rows = np.flatnonzero(is_regular)
        return rows, Words(finish_hashes(units), kinds, starts.searchsorted(np.append(offsets[rows], len(flags))))


def _join_words(fragments: Hashes, continues: Flags) -> None:
    """Add each fragment that continues a word to the word's first one, moved past the bytes that lie before it."""
    previous = np.flatnonzero(continues[1:])
    is_second = ~continues.take(previous)
    firsts = np.maximum.accumulate(previous * is_second)
    sizes = (fragments.take(previous) & ~_SUM_MASK).view(np.int64) >> _SIZE_SHIFT
    distances = sizes.cumsum()
    distances -= np.maximum.accumulate((distances - sizes) * is_second)
    terms = fragments[1:].take(previous) & _SUM_MASK
    terms *= powers_of(BYTE_BASE, int(distances.max(initial=0))).take(distances)
    np.add.at(fragments, firsts, terms)


def _split_pieces(pieces: Iterable[bytes]) -> tuple[Hashes, Indices]:
    """The fragments of all pieces, and where each piece's start. One without units has a fragment that says so."""
    texts = list(map(_text_of, pieces))
    first_codes = np.array([ord(text[:1] or " ") for text in texts], np.uint32)
    is_irregular = np.array([not text for text in texts]) | (FOLDINGS[first_codes] == Folding.JOINS)
    regular = pa.array(texts, pa.large_string(), mask=is_irregular)
    words, folded, starts = locate_words(Utf8.of(regular))

    sizes = np.diff(edges_of(is_not_space(folded.data))[np.append(starts, len(folded.data))])
    characters = folded.non_ascii()
    may_join = (words.kinds == WORD) & ~np.isin(starts, characters.starts[ROLES[characters.codes] == Role.WHOLE_WORD])
    owners = np.repeat(np.arange(len(words)), words.lengths)
    details = sizes << _SIZE_SHIFT | words.kinds
    details[may_join & (starts == folded.offsets[owners])] |= _JOINS_BEFORE
    details[may_join & (starts + sizes == folded.offsets[owners + 1])] |= _JOINS_AFTER

    empty = np.flatnonzero(words.lengths == 0)
    fillers = (_NO_UNIT | is_irregular[empty] * _IRREGULAR).astype(np.uint64)
    # This undoes `finish_hashes`.
    sums = words.hashes * np.uint64(pow(MIXER, -1, 2**64)) << np.uint64(SPARE_BITS)
    fragments = np.insert(sums | details.view(np.uint64), words.offsets[empty], fillers)
    return fragments, edges_of(np.maximum(words.lengths, 1))


def _text_of(piece: bytes) -> str:
    """Empty for a piece that cannot be split alone."""
    try:
        return piece.decode() if len(piece) <= _LONGEST_PIECE else ""
    except UnicodeDecodeError:
        return ""
