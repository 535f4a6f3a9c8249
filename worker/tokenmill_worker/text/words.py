"""Splits texts into words and signs, and hashes each. Steps compare these, so that case and spacing do not matter.

A word is a run of letters, digits and marks in folded text (`characters.fold`). Each Chinese or Japanese character is a
word. Thai, Lao, Khmer and Burmese have no spaces either, so there each letter stands alone, and counts as a fraction of
a word. Any other character but white space is a sign. A "unit" is any of these:

    Don’t  STOP: 東京      don  "  t  stop  :  東  京

Nothing here loops over units. Comparisons on the bytes find where units start. Capitals are lowered and white space is
set to zero, so that a unit's hash is a polynomial of all bytes up to the start of the next. A running sum gives those.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill_worker.arrays import Flags, Hashes, Indices, batches, edges_of, keep_freed_memory, ranges, row_sums
from tokenmill_worker.text.characters import ROLES, Role
from tokenmill_worker.text.folding import fold_non_ascii
from tokenmill_worker.text.utf8 import Bytes, Utf8

# The kinds of unit.
SIGN, WORD, LETTER = Role.SIGN.value, Role.WHOLE_WORD.value, Role.LETTER.value
# So many letters of a script without spaces say about as much as an English word.
LETTERS_PER_WORD = 5
# As much text as leaves NumPy's temporary arrays in the processor's cache.
BATCH_BYTES = 1 << 18
# The hash of a sequence is `h[0] + h[1] * BASE + h[2] * BASE**2 ...`, modulo 2**64.
BASE = 0x9E3779B97F4A7C15
# That of a unit is the same of its bytes with this base, modulo 2**48, and times `MIXER`. While it is added up, it lies
# in the high bits of a number, where it wraps around by itself.
BYTE_BASE = 0xBF58476D1CE4E5B9
SPARE_BITS = 16
MIXER = 0x94D049BB133111EB
_USUAL_POWERS = 1 << 20


@dataclass(frozen=True, slots=True)
class Words:
    """The units of some texts, end to end: those of row `i` lie from `offsets[i]` to `offsets[i + 1]`."""

    # Their high bits are the best mixed.
    hashes: Hashes
    # SIGN, WORD or LETTER.
    kinds: NDArray[np.uint8]
    offsets: Indices

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Indices:
        return self.offsets[1:] - self.offsets[:-1]

    def rows_of(self, places: Indices) -> Indices:
        """The row of the unit at each place."""
        return self.offsets.searchsorted(places, side="right") - 1

    def without_signs(self) -> "Words":
        places = np.flatnonzero(self.kinds != SIGN)
        return Words(self.hashes.take(places), self.kinds.take(places), places.searchsorted(self.offsets))

    def slice(self, start: int, stop: int) -> "Words":
        """A view of some consecutive rows."""
        offsets = self.offsets[start : stop + 1]
        return Words(self.hashes[offsets[0] : offsets[-1]], self.kinds[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, rows: Indices) -> "Words":
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        places = ranges(self.offsets[rows], lengths)
        return Words(self.hashes.take(places), self.kinds.take(places), edges_of(lengths))

    def joined(self, owners: Indices, count: int) -> "Words":
        """As `count` rows, each made of the rows that have its number among the sorted `owners`."""
        return Words(self.hashes, self.kinds, self.offsets[owners.searchsorted(np.arange(count + 1))])

    @staticmethod
    def concat(parts: "list[Words]") -> "Words":
        if len(parts) == 1:
            return parts[0]
        return Words(
            np.concatenate([np.empty(0, np.uint64), *(part.hashes for part in parts)]),
            np.concatenate([np.empty(0, np.uint8), *(part.kinds for part in parts)]),
            edges_of(np.concatenate([np.empty(0, np.int64), *(part.lengths for part in parts)])),
        )

    def row_hashes(self) -> Hashes:
        """One hash for each row, the same for rows with the same units. It is 0 for a row without any."""
        terms, scales = _terms(self.hashes, BASE, self.offsets[:-1])
        return np.asarray(row_sums(terms[1:], self.offsets) * scales)

    def span_hashes(self, starts: Indices, stops: Indices) -> Hashes:
        """The hash of the units from each start to its stop, equal to that of a row with those units."""
        terms, scales = _terms(self.hashes, BASE, starts)
        sums = np.cumsum(terms, out=terms)
        return (sums[stops] - sums[starts]) * scales


def _terms(values: NDArray[Any], base: int, starts: Indices, factor: int = 1) -> tuple[Hashes, Hashes]:
    """0, and then value `i` times `base**i`. For each start `base**-start`, which moves a sum of those to the front."""
    count = len(values)
    powers, terms = powers_of(base, count), np.empty(count + 1, np.uint64)
    terms[0] = 0
    np.multiply(values, powers[:count], out=terms[1:])
    scales = powers.take(count - starts)
    scales *= np.uint64(factor * pow(base, -count, 2**64) % 2**64)
    return terms, scales


def powers_of(base: int, highest: int) -> Hashes:
    """The powers from 0 to at least this, modulo 2**64."""
    return _usual_powers(base) if highest < _USUAL_POWERS else _powers(base, highest + 1)


@cache
def _usual_powers(base: int) -> Hashes:
    return _powers(base, _USUAL_POWERS)


def _powers(base: int, count: int) -> Hashes:
    powers = np.full(count, base, np.uint64)
    powers[0] = 1
    return np.cumprod(powers, out=powers)


def split_words(texts: pa.Array) -> Words:
    """A row for each of an Arrow array's strings. The result takes 9 bytes for each unit."""
    return Words.concat([words for _, words in split_in_batches(texts)])


def split_in_batches(texts: pa.Array) -> Iterator[tuple[int, Words]]:
    """The same a few rows at a time, each batch with the number of its first row. Further work on those is faster."""
    data, offsets = Utf8.of(texts)
    for start, stop in batches(np.diff(offsets), BATCH_BYTES):
        edges = offsets[start : stop + 1]
        yield start, locate_words(Utf8(data[edges[0] : edges[-1]], edges - edges[0]))[0]


def locate_words(texts: Utf8) -> tuple[Words, Utf8, Indices]:
    """The units of one batch, its text with all but ASCII folded, and the byte of that at which each unit starts."""
    keep_freed_memory()
    is_ascii = texts.is_ascii()
    if not is_ascii:
        texts = fold_non_ascii(texts)
    data = texts.data
    is_letter = _is_between(data | np.uint8(0x20), "a", "z")
    in_word = is_letter | _is_between(data, "0", "9")
    is_visible = is_not_space(data)
    if not is_ascii:
        in_word |= data >= 0x80

    is_start = np.empty(len(data), np.bool_)
    # Visible, and not the rest of a word. The first byte is among the breaks below.
    np.greater(is_visible[1:], in_word[1:] & in_word[:-1], out=is_start[1:])
    kinds, breaks = in_word.view(np.uint8), texts.offsets
    if not is_ascii:
        characters = texts.non_ascii()
        roles = ROLES[characters.codes]
        alone = np.flatnonzero(roles != Role.IN_WORD)
        kinds[characters.starts[alone]] = roles[alone]
        breaks = np.concatenate([breaks, characters.starts[alone], characters.stops[alone]])
    # No word goes on across the start of a text, or across either end of a character that stands alone.
    breaks = breaks[breaks < len(data)]
    is_start[breaks] = is_visible[breaks]

    starts = np.flatnonzero(is_start)
    hashes = _hash_units(_fold_ascii(data, is_letter, is_visible), starts)
    return Words(hashes, kinds.take(starts, mode="wrap"), starts.searchsorted(texts.offsets)), texts, starts


def is_not_space(data: Bytes) -> Flags:
    """In folded text, all white space is ASCII."""
    return np.asarray((data != ord(" ")) & ~_is_between(data, "\t", "\r"))


def _is_between(data: Bytes, low: str, high: str) -> Flags:
    # A byte below `low` wraps around to a high one.
    return data - np.uint8(ord(low)) <= ord(high) - ord(low)


def _fold_ascii(data: Bytes, is_letter: Flags, is_visible: Flags) -> Bytes:
    """Bytes that are equal where the folded text is, and 0 for white space alone."""
    folded: Bytes = data | is_letter.view(np.uint8) * np.uint8(0x20)
    folded -= (data == ord("'")).view(np.uint8) * np.uint8(ord("'") - ord('"'))
    folded += 1
    folded *= is_visible.view(np.uint8)
    return folded


def _hash_units(folded: Bytes, starts: Indices) -> Hashes:
    if len(folded) >= _USUAL_POWERS and len(starts) > 1:
        # The sums take 8 bytes for each byte, so a long text is done in halves.
        half = len(starts) // 2
        cut = starts[half]
        return np.append(_hash_units(folded[:cut], starts[:half]), _hash_units(folded[cut:], starts[half:] - cut))
    terms, scales = _terms(folded, BYTE_BASE, starts, factor=1 << SPARE_BITS)
    sums = np.cumsum(terms, out=terms)
    scales *= np.diff(sums.take(starts), append=sums[-1:])
    return finish_hashes(scales)


def finish_hashes(sums: Hashes) -> Hashes:
    """Turn units' polynomials into their hashes, in place. What the spare bits hold is dropped."""
    sums >>= np.uint64(SPARE_BITS)
    sums *= np.uint64(MIXER)
    return sums
