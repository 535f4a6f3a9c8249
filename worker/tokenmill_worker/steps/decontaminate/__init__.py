"""The step that removes each document which holds much of one test item.

The items of all test sets are numbered, and cut into blocks. The phases are:

    index  hash a block's items (`items.py`), and arrange them for searching (`phrases.py`, `tree.py`)
    scan   search a part for each block's items (`search.py`), and carry it over less the documents that hold one
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from tokenmill.dataset import Dataset
from tokenmill.errors import DatasetError, LimitError
from tokenmill.jobs import DecontaminateSpec
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.arrays import Indices, batches
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps import Counts, Phase
from tokenmill_worker.steps.corpus import Corpus
from tokenmill_worker.steps.decontaminate.index import Index
from tokenmill_worker.steps.decontaminate.items import Wanted, hash_items
from tokenmill_worker.steps.decontaminate.search import Search
from tokenmill_worker.steps.derived import DerivedStep
from tokenmill_worker.steps.word_reader import WordReader
from tokenmill_worker.store.buckets import Buckets
from tokenmill_worker.store.reading import read_part
from tokenmill_worker.text.words import Words

# A task holds the index of one block of items at a time.
BLOCK_TOKENS = 5_000_000
# The tokens of items or documents that are read at once.
BATCH_TOKENS = 1 << 19
MAX_NGRAM = 1000
# The manifest counts all of a test set's items that were found, and lists this many.
LISTED_ITEMS = 100_000


class Decontaminate(DerivedStep):
    spec: DecontaminateSpec

    def inputs(self) -> list[Dataset]:
        return [self.dataset, *self._sets]

    def options(self) -> Json:
        if self.spec.ngram > MAX_NGRAM:
            raise LimitError(f"{option('ngram', self.spec.ngram)} is over the limit of {MAX_NGRAM:,}.")
        for each in self._sets:
            if not len(each):
                raise DatasetError(f"The test set {each.name} has no documents.")
            if each.manifest["mask"] and "template_lines" not in each.manifest["vocabulary"]:
                raise DatasetError(
                    f"The test set {each.name} does not say which of its text is the chat template's, since an older "
                    f"release made it. Tokenize it again with {option('overwrite', True)}."
                )
        return {}

    def phases(self) -> Iterator[Phase]:
        written, short = self._indexes.survey()
        yield self.phase("index", self._indexes.files, written)
        if short.sum() == self._items.firsts[-1]:
            self.folder.set_failed(True)
            names = ", ".join(each.name for each in self._sets)
            raise DatasetError(f"Every item of {names} is too short for {option('ngram', self.spec.ngram)}. Lower it.")
        carried = self.writing("scan")
        done = sorted({*carried.done}.intersection(self._found.survey()[0]))
        yield self.phase("scan", carried.tasks, done, carried.totals)

    def index(self, number: int) -> Counts:
        block = self._items.block(number)
        index = Index.build(self._hash_items(block), len(block), self.spec.overlap)
        homes = self._items.home(np.flatnonzero(index.is_too_short()) + block.start)
        too_short = np.bincount(homes, minlength=len(self._sets))
        self._indexes.write(number, index.to_row(), np.zeros(1, np.int64), *too_short[:, None])
        return Counts(self.size // self._indexes.files)

    def scan(self, number: int) -> Counts:
        documents = read_part(self.dataset.parts[number])
        items, shares, found = np.zeros(len(documents), np.int64), np.zeros(len(documents)), []
        for block, first in enumerate(self._items.edges[:-1].tolist()):
            search = self._search(block, documents)
            better = search.shares > shares
            items[better], shares[better] = search.items[better] + first, search.shares[better]
            found.append(np.flatnonzero(search.found()) + first)
            del search
        del documents
        table = pa.table({"item": np.concatenate(found)})
        self._found.write(number, table, np.zeros(len(table), np.int64))
        homes = np.where(shares > 0, self._items.home(items), -1)
        removals = [
            self._items.removal(f"it holds an item of {each.name}", gone, items[gone], shares[gone])
            for home, each in enumerate(self._sets)
            if len(gone := np.flatnonzero(homes == home))
        ]
        return self.carry(number, removals)

    def report(self) -> Json:
        found = np.zeros(self._items.firsts[-1], np.bool_)
        for table in self._found.read(0):
            found[table["item"].to_numpy()] = True
        sets, short = [], self._indexes.survey()[1][0].tolist()
        for each, first, too_short in zip(self._sets, self._items.firsts, short, strict=False):
            items = np.flatnonzero(found[first : first + len(each)]) + first
            counts = {"items": len(each), "found": len(items), "too_short": too_short}
            sets.append({"folder": each.name, "plan": each.id, **counts, "found_lines": self._lines(items)})
        return {"against": sets}

    def _lines(self, items: Indices) -> dict[str, list[int]]:
        lines: dict[str, list[int]] = {}
        if len(items):
            files, numbers = self._items.sources(items[:LISTED_ITEMS])
            for file, line in zip(files.to_pylist(), numbers.tolist(), strict=True):
                lines.setdefault(file, []).append(line)
        return lines

    def _hash_items(self, block: range) -> Wanted:
        wanted, first = [], 0
        for reader, items in self._items.read(block, BATCH_TOKENS):
            self.context.tick()
            wanted.append(hash_items(*reader.messages(items), range(first, first + len(items)), self.spec.ngram))
            first += len(items)
        return Wanted.concat(wanted)

    def _search(self, block: int, documents: Documents) -> Search:
        row = self._indexes.stretch(0, block)
        assert row is not None
        search = Search(Index.from_row(row), self.spec.ngram, len(documents), self.context.tick)
        search.run(self._words(documents))
        return search

    def _words(self, documents: Documents) -> Iterator[tuple[Indices, Words]]:
        for start, stop in batches(documents.lengths, BATCH_TOKENS):
            self.context.tick()
            for places, words in self._reader.words(documents.slice(start, stop)):
                yield start + places, words

    @cached_property
    def _reader(self) -> WordReader:
        return WordReader(self.dataset)

    @cached_property
    def _sets(self) -> list[Dataset]:
        return list(map(self.open_dataset, self.spec.against))

    @cached_property
    def _items(self) -> Corpus:
        return Corpus(self._sets, self.context.tick, BLOCK_TOKENS)

    @cached_property
    def _indexes(self) -> Buckets:
        """A file has one row with an index's arrays, and sums each test set's items that are too short."""
        return Buckets(self.folder, "index", files=len(self._items.edges) - 1, buckets=1, sums=len(self._sets))

    @cached_property
    def _found(self) -> Buckets:
        return Buckets(self.folder, "found", files=len(self.dataset.parts), buckets=1)
