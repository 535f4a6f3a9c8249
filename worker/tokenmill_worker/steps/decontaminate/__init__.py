"""The step that removes each document which holds much of one test item.

index  arrange a block of items by their n-grams
scan   look for each block's items in a part, note those that are found, and carry the part over less their documents
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from tokenmill.dataset import Dataset
from tokenmill.errors import DatasetError, LimitError
from tokenmill.jobs import DecontaminateSpec
from tokenmill.layout import Json
from tokenmill_worker.steps import Counts, Phase
from tokenmill_worker.steps.corpus import Corpus
from tokenmill_worker.steps.decontaminate.index import Index
from tokenmill_worker.steps.decontaminate.items import ItemReader
from tokenmill_worker.steps.derived import DerivedStep
from tokenmill_worker.steps.ngrams import Indices
from tokenmill_worker.store.buckets import Buckets
from tokenmill_worker.store.reading import read_part

# A task holds the index of one block of items at a time.
BLOCK_TOKENS = 5_000_000
# The tokens of items that are turned into n-grams at once.
ITEM_TOKENS = 1 << 19
MAX_NGRAM = 1000
# The manifest counts all of a test set's items that were found, and lists this many.
LISTED_ITEMS = 100_000


class Decontaminate(DerivedStep):
    spec: DecontaminateSpec

    def inputs(self) -> list[Dataset]:
        return [self.dataset, *self._sets]

    def options(self) -> Json:
        if self.spec.ngram > MAX_NGRAM:
            raise LimitError(f"--ngram {self.spec.ngram:,} is over the limit of {MAX_NGRAM:,}.")
        for each in self._sets:
            if not len(each):
                raise DatasetError(f"The test set {each.name} has no documents.")
            if each.manifest["mask"] and "template_lines" not in each.manifest["vocabulary"]:
                raise DatasetError(
                    f"The test set {each.name} does not say which of its text is the chat template's, since an older "
                    "release made it. Tokenize it again with --overwrite."
                )
        return {"ngram": self.spec.ngram, "overlap": self.spec.overlap}

    def phases(self) -> Iterator[Phase]:
        written, short = self._indexes.survey()
        yield self.phase("index", self._indexes.files, written)
        if short.sum() == self._items.firsts[-1]:
            self.folder.set_failed(True)
            names = ", ".join(each.name for each in self._sets)
            raise DatasetError(f"Every item of {names} is too short for --ngram {self.spec.ngram}. Lower it.")
        carried = self.writing("scan")
        done = sorted({*carried.done}.intersection(self._found.survey()[0]))
        yield self.phase("scan", carried.tasks, done, carried.totals)

    def index(self, number: int) -> Counts:
        block, reader = self._items.block(number), ItemReader(self.dataset.vocabulary, self.spec.ngram)
        items = self._items.read(block, ITEM_TOKENS)
        index, short = Index.build(reader.read(items), len(block), reader.plain, self.spec.overlap)
        row = {name: pa.ListArray.from_arrays([0, len(array)], array) for name, array in index._asdict().items()}
        short = np.bincount(self._items.home(short + block.start), minlength=len(self._sets))
        self._indexes.write(number, pa.table(row), np.zeros(1, np.int64), *short[:, None])
        return Counts(self.size // self._indexes.files)

    def scan(self, number: int) -> Counts:
        documents = read_part(self.dataset.parts[number])
        items, shares, found = np.zeros(len(documents), np.int64), np.zeros(len(documents)), []
        for block, first in enumerate(self._items.edges[:-1].tolist()):
            matches = self._read_index(block).search(documents, self.spec.ngram, self.context.tick)
            better = matches.shares > shares
            items[better], shares[better] = matches.items[better] + first, matches.shares[better]
            found.append(np.flatnonzero(matches.found) + first)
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

    def _read_index(self, block: int) -> Index:
        table = self._indexes.stretch(0, block)
        assert table is not None
        return Index(*(column.chunk(0).values.to_numpy() for column in table.columns))

    @cached_property
    def _sets(self) -> list[Dataset]:
        return self.open_beside(self.spec.against)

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
