"""What `strip` keeps of each line between its two readings of a document."""

import unicodedata
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill_worker.arrays import Flags, Hashes, Indices
from tokenmill_worker.text.utf8 import Utf8
from tokenmill_worker.text.words import Words, split_words

# These may follow the mark that ends a sentence.
CLOSERS = "\"')]}»«”“’」』）"
SENTENCE_ENDS = ".!?…。！？｡؟۔।॥։።፧။។"
# A sentence cannot stop at one of these.
PAUSES = ",;:-–—([{、，；：،؛"


class Lines(NamedTuple):
    """The lines of some documents, less the blank ones. Document `i` has `counts[i]` of them."""

    # Of each line's words and signs.
    hashes: Hashes
    # Each line's place in its document, where blank lines count too. So a gap starts a paragraph.
    numbers: NDArray[np.uint32]
    # Whether it goes on with the sentence of the line before it.
    goes_on: Flags
    counts: Indices
    # Of each document's words and signs, so the same for its copies.
    document_hashes: Hashes

    @property
    def documents(self) -> Indices:
        """The document of each line."""
        return np.repeat(np.arange(len(self.counts)), self.counts)


NO_LINES = Lines(
    np.empty(0, np.uint64), np.empty(0, np.uint32), np.empty(0, np.bool_), np.empty(0, np.int64), np.empty(0, np.uint64)
)


class Ending(IntEnum):
    """The last character of a line, before any closing quotes or brackets."""

    OTHER = 0
    SENTENCE_END = 1
    PAUSE = 2
    # A letter that is no capital, as inside a sentence.
    LETTER = 3


def split_lines(texts: Utf8) -> tuple[Utf8, Indices]:
    """As `text.split("\\n")`, but each line keeps its break. Also where each text's lines start, and the last ends."""
    breaks = np.flatnonzero(texts.data == ord("\n")) + 1
    breaks_before = breaks.searchsorted(texts.offsets, side="right")
    edges = np.insert(breaks, breaks_before, texts.offsets)
    return Utf8(texts.data, edges), breaks_before + np.arange(len(texts.offsets))


def read_lines(texts: pa.Array) -> Lines:
    all_lines, firsts = split_lines(Utf8.of(texts))
    words = split_words(all_lines.to_arrow())
    filled = np.flatnonzero(words.lengths)
    counts = np.diff(filled.searchsorted(firsts))
    numbers = filled - np.repeat(firsts[:-1], counts)
    documents = np.repeat(np.arange(len(counts)), counts)
    return Lines(
        hashes=words.row_hashes()[filled],
        numbers=numbers.astype(np.uint32),
        goes_on=_goes_on(all_lines.to_arrow().take(filled), documents, numbers),
        counts=counts,
        document_hashes=Words(words.hashes, words.kinds, words.offsets[firsts]).row_hashes(),
    )


def _goes_on(lines: pa.Array, documents: Indices, numbers: Indices) -> Flags:
    """Most lines of a page are headings or links, and end no sentence. So the next must also show that it belongs."""
    goes_on = np.zeros(len(lines), np.bool_)
    has_next = documents[:-1] == documents[1:]
    if not has_next.any():
        return goes_on
    lines = pc.utf8_trim_whitespace(lines)
    starts_inside = _classify(pc.utf8_slice_codeunits(lines, 0, 1), _starts_inside_sentence).view(np.bool_)
    endings = _classify(pc.utf8_slice_codeunits(pc.utf8_rtrim(lines, CLOSERS), -1), _ending)

    touches_next = has_next & (numbers[1:] == numbers[:-1] + 1)
    is_prose = (endings == Ending.SENTENCE_END) | np.append(touches_next & starts_inside[1:], False)
    before = endings[:-1]
    # As in "He moved to the" and "United States."
    is_wrapped = touches_next & (before == Ending.LETTER) & is_prose[1:]
    belongs = starts_inside[1:] | (before == Ending.PAUSE) | is_wrapped
    goes_on[1:] = has_next & (before != Ending.SENTENCE_END) & belongs
    return goes_on


def _classify(characters: pa.Array, kind_of: Callable[[str], int]) -> NDArray[np.uint8]:
    """It asks `kind_of` once for each distinct character. An empty string is of kind 0."""
    encoded = characters.dictionary_encode()
    kinds = np.array([kind_of(each) if each else 0 for each in encoded.dictionary.to_pylist()], np.uint8)
    return kinds.take(np.asarray(encoded.indices))


@cache
def _starts_inside_sentence(character: str) -> bool:
    return character.islower() or character in ",;.、，。" or unicodedata.category(character) == "Pe"


@cache
def _ending(character: str) -> Ending:
    if character in SENTENCE_ENDS:
        return Ending.SENTENCE_END
    if character in PAUSES:
        return Ending.PAUSE
    return Ending.LETTER if unicodedata.category(character) in ("Ll", "Lo", "Lm", "Mn", "Mc") else Ending.OTHER
