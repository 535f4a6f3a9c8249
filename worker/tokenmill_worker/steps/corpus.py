"""Datasets as one numbered sequence, to be compared: cut into blocks. Each may have its own vocabulary."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.dataset import Dataset, Part
from tokenmill.dataset.sequences import locate
from tokenmill_worker.arrays import Indices, batches, distinct, runs
from tokenmill_worker.documents import Documents, offsets_of
from tokenmill_worker.steps.derived import Removal
from tokenmill_worker.steps.word_reader import WordReader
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
        self._reader = cache(lambda dataset: WordReader(datasets[dataset]))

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

    def read(self, block: range, tokens: int) -> Iterator[tuple[WordReader, Documents]]:
        """A block in batches of about this many tokens, each with its dataset's reader. Checksums are checked."""
        for dataset, part, within in self._by_part(np.arange(block.start, block.stop)):
            documents = read_part(part, int(within[0]), int(within[-1]) + 1)
            for start, stop in batches(documents.lengths, tokens):
                yield self._reader(dataset), documents.slice(start, stop)

    def lengths(self, numbers: Indices) -> Indices:
        """The tokens of these documents. The numbers must be sorted, here and below."""
        found = [part.offsets[within + 1] - part.offsets[within] for _, part, within in self._by_part(numbers)]
        return np.concatenate(found).view(np.int64)

    def fetch(self, numbers: Indices) -> Iterator[tuple[WordReader, Documents]]:
        """These documents, as one batch for each dataset that has some."""
        for dataset, parts in groupby(self._by_part(numbers), itemgetter(0)):
            found = [replace(self._take(part, within), texts=part.stored_texts(within)) for _, part, within in parts]
            yield self._reader(dataset), Documents.concat(found)

    def removal(self, reason: str, indices: Indices, matches: Indices, similarities: NDArray[np.float64]) -> Removal:
        """For documents that go because of these of ours, which need not be sorted."""

        def match_text(at: int) -> str:
            dataset, within = locate(self.firsts[1:], matches[at])
            return self._datasets[dataset].readable_text(within)

        numbers = distinct(matches)
        (files, lines), places = self.sources(numbers), numbers.searchsorted(matches)
        return Removal(reason, indices, similarities, files.take(places), lines[places], match_text)

    def sources(self, numbers: Indices) -> tuple[pa.Array, Indices]:
        """Files and lines."""
        files: list[str] = []
        rows = []
        for _, part, within in self._by_part(numbers):
            rows.append(part.sources(within).view(np.int64) + np.array([len(files), 0]))
            files += part.files
        places, lines = np.concatenate(rows).T
        return pa.DictionaryArray.from_arrays(places, files), lines

    def _by_part(self, numbers: Indices) -> Iterator[tuple[int, Part, Indices]]:
        """For each part that has some of these: its dataset's number, the part, and their places in it."""
        parts = self._starts.searchsorted(numbers, side="right") - 1
        for start, count in zip(*runs(parts), strict=True):
            self._tick()
            dataset, part = locate(self._part_ends, parts[start])
            within = numbers[start : start + count] - self._starts[parts[start]]
            yield dataset, self._datasets[dataset].parts[part], within

    def _take(self, part: Part, within: Indices) -> Documents:
        """The ids and masks. Of a large remote part, only these are downloaded."""
        folder = part.stored.folder
        if not storage.is_remote(folder) or len(within) * REQUEST_TOKENS >= part.token_count:
            return Documents(part.tokens, part.offsets, mask=part.mask).take(within)
        ids = list(map_in_threads(part.document, within.tolist(), folder, self._tick))
        masks = map_in_threads(part.document_mask, within.tolist(), folder, self._tick)
        mask = np.concatenate(list(masks)) if part.stored.manifest["mask"] else None
        return Documents(np.concatenate(ids), offsets_of(np.array(list(map(len, ids)))), mask=mask)
