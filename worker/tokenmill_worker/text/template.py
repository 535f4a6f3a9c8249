"""Finds what a chat template wrote in rendered chats, by the lines that a dataset's manifest lists for it."""

import re
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tokenmill_worker.arrays import Indices, distinct
from tokenmill_worker.text.utf8 import Utf8


class Template:
    def __init__(self, lines: Iterable[str]) -> None:
        longest_first = sorted(set(lines), key=lambda line: (-len(line), line))
        self._pattern = re.compile("|".join(map(_pattern_of, longest_first)).encode() or b"(?!)")

    def leave_out(self, texts: Utf8, chats: Indices) -> tuple[pa.Array, Indices]:
        """The pieces of the texts that lie between the template's lines, and for each the text that it is from.

        Chat `i` is the texts from `chats[i]` to `chats[i + 1]`. A line may reach from one of those into the next.
        """
        data = texts.data.data
        spans = [
            (start + found.start(), start + found.end())
            for start, stop in pairwise(texts.offsets[chats].tolist())
            for found in self._pattern.finditer(data[start:stop])
        ]
        bounds = np.array(spans, np.int64).ravel()
        cuts = distinct(np.concatenate([texts.offsets, bounds]))
        # A piece that follows an even number of bounds is outside every span.
        own = np.flatnonzero(bounds.searchsorted(cuts[:-1], side="right") % 2 == 0)
        return Utf8(texts.data, cuts).to_arrow().take(own), texts.offsets.searchsorted(cuts[own], side="right") - 1


def _pattern_of(line: str) -> str:
    text = re.escape(line)
    if line.isalpha():
        # A bare name such as "user" is the template's only as a header: alone on its line, or after a marker.
        return rf"{text}(?:(?<![^\n>\]]{text})|(?<=[>\]] {text}))(?=\n|\Z)"
    # SentencePiece puts a space after a control token, and decoding may drop one.
    return re.sub(r"([>\]])(?=.)", r"\1 ?", text.replace(r"\ ", " ?"))
