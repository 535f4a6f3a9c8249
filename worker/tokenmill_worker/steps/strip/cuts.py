"""Chooses which repeated lines go, and cuts them out of their texts.

A repeated line in the midst of a page's own text is likely a part of it, such as a heading or a line of code. So such
lines go only from a document's start, from its end, or as a whole paragraph, and never out of a sentence that stays.
Here those with a * are repeated:

    * Home                  goes: the run reaches the start
      The mill of Ely
    * History               stays: its paragraph has other lines
      It was built in 1820.

    * Advertisement         goes: it fills a paragraph

      Its owner moved to the
    * United States.        stays: it goes on with the sentence before
    * Privacy policy        goes: the run reaches the end
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill_worker.arrays import Flags, Indices, is_first
from tokenmill_worker.steps.strip.lines import Lines, split_lines
from tokenmill_worker.text.utf8 import Utf8

TO_THE_END = -1


class Cuts(NamedTuple):
    """Cut `i` takes the lines from `starts[i]` up to `stops[i]` out of `documents[i]`. They are in order."""

    documents: Indices
    starts: Indices
    stops: Indices

    def take(self, chosen: Indices | Flags | slice) -> "Cuts":
        return Cuts(*(values[chosen] for values in self))

    def within(self, start: int, stop: int) -> "Cuts":
        """The cuts of these documents, which are then counted from `start`."""
        cuts = self.take(slice(*self.documents.searchsorted([start, stop])))
        return cuts._replace(documents=cuts.documents - start)

    def leave_nothing(self) -> Flags:
        return np.asarray((self.starts == 0) & (self.stops == TO_THE_END))


def choose_lines(lines: Lines, is_repeated: Flags) -> Flags:
    """Whether each line goes."""
    opens_document = is_first(lines.documents)
    opens_paragraph = opens_document | (np.diff(lines.numbers, prepend=np.uint32(0)) > 1)

    reaches_start = _all_so_far(is_repeated, opens_document)
    reaches_end = _all_from_here(is_repeated, opens_document)
    # The run at the end is spared for as long as each of its lines goes on with the one before.
    is_spared = _all_so_far(lines.goes_on | ~reaches_end, opens_document)

    fills_paragraph = _all_so_far(is_repeated, opens_paragraph) & _all_from_here(is_repeated, opens_paragraph)
    # A paragraph that goes on with the one before it goes only if that one does.
    goes_as_paragraph = _all_so_far(fills_paragraph, opens_paragraph & ~lines.goes_on)
    return reaches_start | (reaches_end & ~is_spared) | goes_as_paragraph


def _all_so_far(flags: Flags, opens_group: Flags) -> Flags:
    """Whether every flag is true, from the start of each one's group up to itself."""
    places = np.arange(1, len(flags) + 1, dtype=np.int32)
    last_false = np.maximum.accumulate(places * ~flags)
    group_start = np.maximum.accumulate(places * opens_group)
    return np.asarray(last_false < group_start)


def _all_from_here(flags: Flags, opens_group: Flags) -> Flags:
    """The same from each flag to the end of its group."""
    closes_group = np.roll(opens_group, -1)
    return _all_so_far(flags[::-1], closes_group[::-1])[::-1]


def plan_cuts(lines: Lines, goes: Flags) -> Cuts:
    """A cut for each run of lines that go. It takes the blank lines after it, and at a document's end those before."""
    documents, numbers = lines.documents, lines.numbers.astype(np.int64)
    opens_document = is_first(documents)
    closes_document = np.roll(opens_document, -1)
    firsts = np.flatnonzero(goes & (opens_document | ~np.roll(goes, 1)))
    lasts = np.flatnonzero(goes & (closes_document | ~np.roll(goes, -1)))

    at_start, at_end = opens_document[firsts], closes_document[lasts]
    starts = np.select([at_start, at_end], [0, numbers[firsts - 1] + 1], numbers[firsts])
    stops = np.where(at_end, TO_THE_END, numbers.take(lasts + 1, mode="clip"))
    return Cuts(documents[firsts], starts, stops)


def apply_cuts(texts: pa.Array, cuts: Cuts) -> Utf8:
    """What is left of the texts. No cut may take a whole one."""
    whole = Utf8.of(texts)
    lines, firsts = split_lines(whole)
    at_end = cuts.stops == TO_THE_END
    starts = lines.offsets[firsts[cuts.documents] + cuts.starts]
    stops = np.where(at_end, whole.offsets[cuts.documents + 1], lines.offsets[firsts[cuts.documents] + cuts.stops])
    # The line that is now the last loses its break.
    starts -= at_end
    starts -= at_end & (whole.data[starts - 1] == ord("\r"))

    # Even pieces stay, and odd ones are the cuts.
    edges = np.concatenate([[0], np.stack([starts, stops], axis=1).ravel(), [len(whole.data)]])
    pieces = Utf8(whole.data, edges).to_arrow()
    left = Utf8.of(pieces.take(np.arange(0, len(pieces), 2)))
    cut_before = np.append(0, np.cumsum(stops - starts))[cuts.documents.searchsorted(np.arange(len(whole.offsets)))]
    return Utf8(left.data, whole.offsets - cut_before)
