"""Splits texts into words and signs, and hashes each. Steps compare these, so that case and spacing do not matter.

A word is a run of letters, digits and marks in folded text (`characters.fold`). Each Chinese or Japanese character is a
word. Thai, Lao, Khmer and Burmese have no spaces either, so there each letter stands alone, and counts as a fraction of
a word. Any other character but white space is a sign. A "unit" is any of these:

    Don’t  STOP: 東京      don  "  t  stop  :  東  京

Nothing here loops over units. Comparisons on the bytes find where units start. Capitals are lowered and white space is
set to zero, so that a unit's bytes, up to the start of the next, can be read and mixed as 64-bit numbers.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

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
BATCH_BYTES = 1 << 19
# The hash of a sequence is `h[0] + h[1] * BASE + h[2] * BASE**2 ...`, modulo 2**64.
BASE = 0x9E3779B97F4A7C15
_MIXER = np.uint64(0xBF58476D1CE4E5B9)
_FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
# Units are read this many times, 8 bytes at a time, before all that is left of them is read at once.
_SINGLE_READS = 3


@dataclass(frozen=True, slots=True)
class Words:
    """The units of some texts, end to end: those of row `i` lie from `offsets[i]` to `offsets[i + 1]`."""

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
        terms, scales = self._terms(self.offsets[:-1])
        return np.asarray(row_sums(terms, self.offsets) * scales)

    def span_hashes(self, starts: Indices, stops: Indices) -> Hashes:
        """The hash of the units from each start to its stop, equal to that of a row with those units."""
        terms, scales = self._terms(starts)
        sums = np.zeros(len(terms) + 1, np.uint64)
        np.cumsum(terms, out=sums[1:])
        return (sums[stops] - sums[starts]) * scales

    def _terms(self, starts: Indices) -> tuple[Hashes, Hashes]:
        """Unit `i` times `BASE**i`, and for each start `BASE**-start`, which moves a sum of those to the front."""
        count = len(self.hashes)
        powers = _powers(max(count, BATCH_BYTES).bit_length())
        return self.hashes * powers[:count], powers[count - starts] * np.uint64(pow(BASE, -count, 2**64))


@lru_cache(maxsize=2)
def _powers(bits: int) -> Hashes:
    powers = np.full(1 << bits, BASE, np.uint64)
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
    """Bytes that are equal where the folded text is. They are 0 for white space alone, and 8 more such end them."""
    padded = np.empty(len(data) + 8, np.uint8)
    padded[-8:] = 0
    folded = np.bitwise_or(data, is_letter.view(np.uint8) * np.uint8(0x20), out=padded[:-8])
    folded -= (data == ord("'")).view(np.uint8) * np.uint8(ord("'") - ord('"'))
    folded += 1
    folded *= is_visible.view(np.uint8)
    return padded


def _hash_units(padded: Bytes, starts: Indices) -> Hashes:
    """The sum of a hash of each 8 bytes of a unit. The zeros that follow it add nothing."""
    size = len(padded) - 8
    # The 8 bytes from each place as one number. NumPy picks from an aligned copy several times as fast.
    numbers = np.ndarray(size, "<u8", padded, strides=(1,)).copy()
    sizes = np.empty_like(starts)
    np.subtract(starts[1:], starts[:-1], out=sizes[:-1])
    sizes[-1:] = size - starts[-1:]

    hashes = _mix(numbers.take(starts, mode="wrap"), sizes, 0)
    longer = np.flatnonzero(sizes > 8)
    for read in range(1, _SINGLE_READS):
        left = sizes.take(longer) - 8 * read
        np.add.at(hashes, longer, _mix(numbers.take(starts.take(longer) + 8 * read), left, read))
        longer = longer.compress(left > 8)
    if len(longer):
        counts = (sizes[longer] + 7) // 8 - _SINGLE_READS
        units, reads = np.repeat(longer, counts), ranges(np.full(len(longer), _SINGLE_READS), counts)
        np.add.at(hashes, units, _mix(numbers[starts[units] + 8 * reads], sizes[units] - 8 * reads, reads))
    return hashes


def _mix(numbers: Hashes, sizes: Indices, reads: Indices | int) -> Hashes:
    """Hash the first `sizes` bytes of each number in place, in another way for each read of a unit. 0 stays 0."""
    masks = _FIRST_BYTES.take(sizes, mode="clip")
    numbers &= masks
    numbers *= np.multiply(_MIXER, np.asarray(2 * reads + 1, np.uint64))
    numbers ^= np.right_shift(numbers, np.uint64(32), out=masks)
    return numbers
