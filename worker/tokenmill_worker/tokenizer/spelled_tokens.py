"""Finds the tokens that a text may spell. No other can take part in tokenizing it with BPE or SPM."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill_worker.tokenizer.vocabulary import Vocabulary

_HASH_BITS = 22
# Each keeps that many first bytes of a word.
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


class SpelledTokens:
    def __init__(self, vocabulary: Vocabulary) -> None:
        offsets = np.asarray(vocabulary.pieces.edges)
        self.is_byte: NDArray[np.bool_] = np.diff(offsets) == 1
        self._starts = _hashes(_words(vocabulary.pieces.data)[offsets[:-1]] & _MASKS[np.minimum(np.diff(offsets), 8)])

    def find(self, *texts: bytes) -> NDArray[np.bool_]:
        """For each id: whether it is one byte, or a text has the start of its piece. A few more are true by chance."""
        present = np.zeros(1 << _HASH_BITS, np.bool_)
        for text in texts:
            present[_hashes(_words(text)[:, None] & _MASKS)] = True
        found: NDArray[np.bool_] = present[self._starts] | self.is_byte
        return found


def _words(data: bytes) -> Any:
    """The eight bytes from each place on, the end included."""
    return np.ndarray(len(data) + 1, "<u8", data + bytes(8), strides=(1,))


def _hashes(words: Any) -> Any:
    return (words * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _HASH_BITS)).view(np.int64)
