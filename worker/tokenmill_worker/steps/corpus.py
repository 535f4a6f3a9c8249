"""Datasets as one numbered sequence, to be compared: cut into blocks, and without their added BOS and EOS."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.dataset import Dataset, Part
from tokenmill.dataset.views import locate
from tokenmill.layout import Json
from tokenmill_worker.documents import Documents, offsets_of
from tokenmill_worker.steps.derived import Removal
from tokenmill_worker.steps.ngrams import Indices, batches, distinct, ranges, runs
from tokenmill_worker.store.reading import read_part
from tokenmill_worker.store.threads import map_in_threads

# A task holds something for each document of a block, so this bounds its memory.
BLOCK_BITS = 18
# One request to remote storage takes about as long as the transfer of this many tokens.
REQUEST_TOKENS = 1 << 15


class Corpus:
    """A block has about `block_tokens` tokens at most, and none reaches across the start of dataset `border`."""

    def __init__(
        self, datasets: Sequence[Dataset], tick: Callable[[], None], block_tokens: int, border: int = 0
    ) -> None:
        self._datasets, self._tick, self._block_tokens, self._border = datasets, tick, block_tokens, border
        # The number of each dataset's first document, and of each part's. Both end with the total.
        self.firsts = np.cumsum([0, *map(len, datasets)])
        ends = (each.parts.document_ends + first for each, first in zip(datasets, self.firsts, strict=False))
        self._starts = np.concatenate([[0], *ends])
        self._part_ends = np.cumsum([len(each.parts) for each in datasets])

    @cached_property
    def edges(self) -> Indices:
        """The first document of each block, and the total. Small parts are joined, and large ones cut evenly."""
        sizes = np.concatenate([np.diff(each.parts.token_ends, prepend=0) for each in self._datasets]).tolist()
        limit, most, border = self._block_tokens, 1 << BLOCK_BITS, self.firsts[self._border]
        edges, held = [0], 0
        for (start, stop), tokens in zip(pairwise(self._starts.tolist()), sizes, strict=True):
            if start > edges[-1] and (start == border or held + tokens > limit or stop - edges[-1] > most):
                edges.append(start)
                held = 0
            pieces = max(-(-(stop - start) // most), tokens // limit, 1)
            edges += range(start, stop, -(-(stop - start) // pieces))[1:]
            held += tokens
        return np.array([*edges, self.firsts[-1]])

    def home(self, numbers: Indices) -> Indices:
        """The dataset of each."""
        return self.firsts.searchsorted(numbers, side="right") - 1

    def block(self, number: int) -> range:
        return range(*self.edges[number : number + 2].tolist())

    def read(self, block: range, tokens: int) -> Iterator[tuple[Json, Documents]]:
        """A block in batches of about this many tokens, each with its dataset's manifest. Checksums are checked."""
        for part, within in self._by_part(np.arange(block.start, block.stop)):
            documents, manifest = read_part(part, int(within[0]), int(within[-1]) + 1), part.stored.manifest
            for start, stop in batches(documents.lengths, tokens):
                yield manifest, _without_added(documents.slice(start, stop), manifest)

    def lengths(self, numbers: Indices) -> Indices:
        """The numbers must be sorted, here and below."""
        found = [part.offsets[within + 1] - part.offsets[within] for part, within in self._by_part(numbers)]
        return np.concatenate(found).view(np.int64)

    def fetch(self, numbers: Indices) -> Documents:
        return Documents.concat([self._take(part, within) for part, within in self._by_part(numbers)])

    def removal(self, reason: str, indices: Indices, matches: Indices, similarities: NDArray[np.float64]) -> Removal:
        """For documents that go because of these of ours, which need not be sorted."""

        def match_ids(at: int) -> Indices:
            dataset, within = locate(self.firsts[1:], matches[at])
            return self._datasets[dataset][within]

        numbers = distinct(matches)
        (files, lines), places = self.sources(numbers), numbers.searchsorted(matches)
        return Removal(reason, indices, similarities, files.take(places), lines[places], match_ids)

    def sources(self, numbers: Indices) -> tuple[pa.Array, Indices]:
        """Files and lines."""
        files: list[str] = []
        rows = []
        for part, within in self._by_part(numbers):
            rows.append(part.sources(within).view(np.int64) + np.array([len(files), 0]))
            files += part.files
        places, lines = np.concatenate(rows).T
        return pa.DictionaryArray.from_arrays(places, files), lines

    def _by_part(self, numbers: Indices) -> Iterator[tuple[Part, Indices]]:
        parts = self._starts.searchsorted(numbers, side="right") - 1
        for start, count in zip(*runs(parts), strict=True):
            self._tick()
            dataset, part = locate(self._part_ends, parts[start])
            yield self._datasets[dataset].parts[part], numbers[start : start + count] - self._starts[parts[start]]

    def _take(self, part: Part, within: Indices) -> Documents:
        starts = part.offsets[within].view(np.int64)
        lengths = part.offsets[within + 1].view(np.int64) - starts
        folder = part.stored.folder
        if storage.is_remote(folder) and len(within) * REQUEST_TOKENS < part.token_count:
            ids = np.concatenate(list(map_in_threads(part.document, within.tolist(), folder, self._tick)))
            masks = map_in_threads(part.document_mask, within.tolist(), folder, self._tick)
            mask = np.concatenate(list(masks)) if part.stored.manifest["mask"] else None
        else:
            places = ranges(starts, lengths)
            ids, mask = part.tokens.take(places), None if part.mask is None else part.mask.take(places)
        return _without_added(Documents(ids, offsets_of(lengths), mask=mask), part.stored.manifest)


def _without_added(documents: Documents, manifest: Json) -> Documents:
    return documents.trimmed(len(manifest["prefix"]), len(manifest["suffix"]))
