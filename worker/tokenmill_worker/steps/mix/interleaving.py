"""Interleaves what the sources give, so that any long stretch of the mix has their shares.

What one source gives is its stream: all its documents for each whole epoch, and then its sample. A document's progress
is how far through the stream its middle lies, from 0 to 1, and the mix has the documents in that order:

    a source gives 4 documents of one length    a1 0.125   a2 0.375   a3 0.625   a4 0.875
    another gives 2                             b1 0.25    b2 0.75
    the mix                                     a1 b1 a2 a3 b2 a4

Part `i` of a mix of `n` parts takes the documents that start in the `i`th `n`th of each stream, so it can be written
alone. Places in a stream are counted in slots. A document has one for each token, and an empty one has one too.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.dataset import Part


class Run(NamedTuple):
    """Some documents of one part of a source, which follow each other in its stream."""

    part: Part
    # Their places in the part, in order.
    places: NDArray[np.intp]
    progress: NDArray[np.float64]


def slots(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.maximum(lengths, 1)


class Stream:
    """It is made of passes, each over one part: all of the part during the whole epochs, and then its sample.

    `whole_slots` and `sample_slots` have a number for each part. `open_part` gives a part by its number in the source,
    with the places of its sample.
    """

    def __init__(
        self,
        epochs: int,
        whole_slots: NDArray[np.int64],
        sample_slots: NDArray[np.int64],
        open_part: Callable[[int], tuple[Part, NDArray[np.intp]]],
    ) -> None:
        self._parts, self._open_part = len(whole_slots), open_part
        self._whole_passes = epochs * self._parts
        # Where each pass starts, and where the last one ends.
        self._edges = np.concatenate([[0], np.tile(whole_slots, epochs), sample_slots]).cumsum()

    def stretch(self, index: int, stretches: int) -> Iterator[Run]:
        """The documents that start in one of this many equal stretches."""
        total = int(self._edges[-1])
        start, stop = total * index // stretches, total * (index + 1) // stretches
        first_pass = int(self._edges.searchsorted(start, side="right")) - 1
        end_pass = int(self._edges.searchsorted(stop))
        for number in range(first_pass, end_pass):
            if self._edges[number] == self._edges[number + 1]:
                continue
            part, sample = self._open_part(number % self._parts)
            places = np.arange(part.documents) if number < self._whole_passes else sample
            sizes = slots(part.lengths[places])
            starts = self._edges[number] + sizes.cumsum() - sizes
            inside = slice(*starts.searchsorted([start, stop]))
            if inside.start < inside.stop:
                yield Run(part, places[inside], (starts[inside] + sizes[inside] / 2) / total)
