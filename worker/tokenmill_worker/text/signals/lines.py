"""The signals on lines and paragraphs.

White space at a line's end is left out, and so is a line that has nothing else. Such a blank line ends a paragraph.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill_worker.arrays import Flags, Indices, is_first, row_sums
from tokenmill_worker.text.signals.shares import Shares, share
from tokenmill_worker.text.utf8 import Utf8

NAMES = (
    "_lines",
    "_bullet_line_share",
    "_ellipsis_line_share",
    "_punctuated_line_share",
    "_short_line_share",
    "_repeated_line_share",
    "_repeated_line_characters",
    "_repeated_paragraph_share",
    "_repeated_paragraph_characters",
)
BULLETS = ("-", "•")
ELLIPSES = ("...", "…")
END_PUNCTUATION = (".", "!", "?", "。", "！", "？")
SHORT_LINE = 30


def measure(texts: pa.Array) -> dict[str, NDArray[Any]]:
    lines, owners, starts_paragraph = _split(Utf8.of(texts))
    text_characters, sizes = np.asarray(pc.utf8_length(texts)), np.asarray(pc.utf8_length(lines))
    counts = np.bincount(owners, minlength=len(texts))

    def share_of_lines(chosen: Flags) -> Shares:
        return share(np.bincount(owners, chosen, len(texts)), counts)

    found = {
        "_lines": counts,
        "_bullet_line_share": share_of_lines(_any(pc.starts_with, pc.utf8_ltrim_whitespace(lines), BULLETS)),
        "_ellipsis_line_share": share_of_lines(_any(pc.ends_with, lines, ELLIPSES)),
        "_punctuated_line_share": share_of_lines(_any(pc.ends_with, lines, END_PUNCTUATION)),
        "_short_line_share": share_of_lines(sizes <= SHORT_LINE),
    }

    # Equal lines have equal numbers, so a paragraph is told by the bytes of its lines' numbers.
    numbers = _numbered(lines)
    edges = np.append(np.flatnonzero(starts_paragraph), len(lines))
    buffers = [None, pa.py_buffer(edges * numbers.itemsize), pa.py_buffer(numbers)]
    paragraphs = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, buffers)
    # With the line breaks inside each.
    paragraph_sizes = row_sums(sizes + 1, edges) - 1
    found |= _repeats("line", numbers, owners, sizes, text_characters)
    found |= _repeats("paragraph", _numbered(paragraphs), owners[edges[:-1]], paragraph_sizes, text_characters)
    return found


def _split(texts: Utf8) -> tuple[pa.Array, Indices, Flags]:
    """The lines, the text of each, and whether each starts a paragraph."""
    edges = np.sort(np.concatenate([texts.offsets, np.flatnonzero(texts.data == ord("\n")) + 1]))
    lines = pc.utf8_rtrim_whitespace(Utf8(texts.data, edges).to_arrow())
    filled = np.flatnonzero(np.diff(Utf8.of(lines).offsets))
    owners = texts.offsets.searchsorted(edges[filled], side="right") - 1
    return lines.take(filled), owners, is_first(owners) | (np.diff(filled, prepend=0) > 1)


def _any(test: Any, lines: pa.Array, patterns: tuple[str, ...]) -> Flags:
    return np.asarray(np.any([np.asarray(test(lines, pattern)) for pattern in patterns], axis=0))


def _numbered(values: pa.Array) -> Indices:
    return np.asarray(values.dictionary_encode().indices, np.int64)


def _repeats(
    noun: str, numbers: Indices, owners: Indices, sizes: Indices, text_characters: Indices
) -> dict[str, Shares]:
    """The two signals on lines, or on paragraphs, whose number stood earlier in the same text."""
    order, texts = numbers.argsort(kind="stable"), len(text_characters)
    later = order[~(is_first(numbers[order]) | is_first(owners[order]))]
    count, total = np.bincount(owners[later], minlength=texts), np.bincount(owners, minlength=texts)
    characters = np.bincount(owners[later], sizes[later], texts)
    return {
        f"_repeated_{noun}_share": share(count, total),
        f"_repeated_{noun}_characters": share(characters, text_characters),
    }
