"""The step that removes each document which is like an earlier one that stays.

The documents of `--against` and then those of the input are numbered, and cut into blocks. The phases are:

    sign     give each document of a block its keys (`measures.py`), and deal those into buckets
    pair     in a bucket, find the documents that share a key, and tell their blocks (`candidates.py`)
    judge-N  compare a block's pairs, and decide its documents (`judging.py`), in rounds until all are decided
    write    carry each part over, less what is gone
"""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import count

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.dataset import Dataset
from tokenmill.dataset.joining import refusal
from tokenmill.jobs import DedupSpec
from tokenmill.layout import Json
from tokenmill_worker.arrays import Indices, batches, distinct, runs
from tokenmill_worker.steps import Counts, Phase
from tokenmill_worker.steps.corpus import Corpus
from tokenmill_worker.steps.dedup import candidates
from tokenmill_worker.steps.dedup.judging import GONE, STAYS, UNDECIDED, Judge, Pairs, Verdicts
from tokenmill_worker.steps.dedup.measures import ExactCopies, Measure, NearCopies
from tokenmill_worker.steps.derived import DerivedStep, Removal
from tokenmill_worker.store.buckets import Buckets

# A block has this many tokens, or more where that would make over `MANY_BLOCKS`.
BLOCK_TOKENS = 1 << 24
MANY_BLOCKS = 1024
BUCKET_KEYS = 1 << 22
# The tokens that are read at once to be signed, and to be compared.
SIGN_TOKENS = 1 << 19
FETCH_TOKENS = 1 << 22
# A chain of copies takes a round for each block that it crosses. The last round cuts those that are left.
MOST_ROUNDS = 16


class Dedup(DerivedStep):
    spec: DedupSpec

    def inputs(self) -> list[Dataset]:
        return [*self._older, self.dataset]

    def options(self) -> Json:
        for older in self._older:
            if older.manifest["mask"] != self.dataset.manifest["mask"]:
                raise refusal(self.dataset.name, older.name, "one holds chats and the other plain text")
        return {}

    def report(self) -> Json:
        return {"against": [{"folder": each.name, "plan": each.id} for each in self._older]}

    def phases(self) -> Iterator[Phase]:
        yield self.phase("sign", self._keys.files, self._keys.survey()[0])
        yield self.phase("pair", self._shared.files, self._shared.survey()[0])
        for number in count(1):
            with_pairs = set(self._pairs(number).survey()[0])
            with_verdicts, undecided = self._verdicts(number).survey()
            yield self.phase(f"judge-{number}", len(self._new_blocks), sorted(with_pairs.intersection(with_verdicts)))
            if not undecided.any():
                break
        if not self.folder.read_note("judged"):
            self.folder.write_note("judged", {"rounds": number})
        yield self.writing()

    def sign(self, index: int) -> Counts:
        block, is_new = self._corpus.block(index), index in self._new_blocks
        keys, signed, tokens = np.empty((len(block), self._measure.keys_each), np.uint64), 0, 0
        for reader, documents in self._corpus.read(block, SIGN_TOKENS):
            self.context.tick(self.counts(signed, tokens) if is_new else None)
            keys[signed : signed + len(documents)] = self._measure.keys(reader, documents)
            signed, tokens = signed + len(documents), tokens + len(documents.ids)
        self._keys.write(index, *candidates.deal_keys(keys, block.start, self._shared.files))
        return self.counts(signed, tokens) if is_new else Counts()

    def pair(self, index: int) -> Counts:
        table, documents = candidates.find_shared(self._keys.read(index), self._first_new)
        self._shared.write(index, table, self._new_block_of(documents))
        return Counts(self.size // self._shared.files)

    def judge(self, index: int, number: int) -> Counts:
        block = self._corpus.block(self._new_blocks[index])
        pairs = self._first_pairs(index) if number == 1 else self._read_pairs(number - 1, index)
        judge = Judge(block, pairs, partial(self._known_verdicts, number), self._compare, self._measure.threshold)
        del pairs
        verdicts, pairs = judge.decide(is_first_round=number == 1)
        self._pairs(number).write(index, pa.table(pairs._asdict()), np.zeros(len(pairs.places), np.int64))
        self._write_verdicts(number, index, verdicts)
        return Counts(self.size // len(self._new_blocks))

    def write(self, index: int) -> Counts:
        return self.carry(index, self._removals(index))

    def _first_pairs(self, index: int) -> Pairs:
        block = self._new_blocks[index]
        held_back = self._keys.stretch(self._shared.files, block)
        places, others = candidates.list_pairs(self._shared.read(index), held_back, self._corpus.block(block).start)
        return Pairs(places, others, np.full(len(places), np.nan))

    def _compare(self, ones: Indices, others: Indices) -> NDArray[np.float64]:
        """The similarity of each pair of documents, which are fetched a few at a time."""
        numbers = distinct(np.append(ones, others))
        lengths = self._corpus.lengths(numbers)
        sizes = lengths[numbers.searchsorted(ones)] + lengths[numbers.searchsorted(others)]
        similarities = np.empty(len(ones))
        for start, stop in batches(sizes, FETCH_TOKENS):
            numbers, places = np.unique([ones[start:stop], others[start:stop]], return_inverse=True)
            similarities[start:stop] = self._measure.compare(self._corpus.fetch(numbers), *places)
        return similarities

    def _removals(self, part: int) -> Iterator[Removal]:
        gone = self._matches_in(part)
        homes = self._corpus.home(gone.others)
        for home, name in enumerate([*(f"a document of {each.name}" for each in self._older), "an earlier document"]):
            for kind, is_kind in (("a copy", gone.similarities == 1), ("a near copy", gone.similarities < 1)):
                if (chosen := is_kind & (homes == home)).any():
                    yield self._corpus.removal(f"{kind} of {name}", *gone.take(chosen))

    def _matches_in(self, part: int) -> Pairs:
        """The last round's pairs, which are all matches, by places in this part."""
        parts, rounds = self.dataset.parts, self.read_note("judged")["rounds"]
        start, stop = self._first_new + parts.first_document(part), self._first_new + parts.document_ends[part]
        first, last = self._new_block_of(np.array([start, stop - 1])).tolist()
        found = []
        for index in range(first, last + 1):
            pairs = self._read_pairs(rounds, index)
            places = pairs.places + self._corpus.block(self._new_blocks[index]).start - start
            found.append(pairs._replace(places=places).take((places >= 0) & (places < stop - start)))
        return Pairs.concat(found)

    def _read_pairs(self, number: int, index: int) -> Pairs:
        if table := self._pairs(number).stretch(0, index):
            return Pairs(*(column.to_numpy() for column in table.columns))
        return Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))

    def _write_verdicts(self, number: int, index: int, verdicts: Verdicts) -> None:
        """One row with two bits for each document, since every later block may read it."""
        is_undecided = verdicts == UNDECIDED
        bits = {"stays": verdicts == STAYS, "undecided": is_undecided}
        row = pa.table({name: [np.packbits(flags).tobytes()] for name, flags in bits.items()})
        self._verdicts(number).write(index, row, np.zeros(1, np.int64), is_undecided.sum(keepdims=True))

    def _known_verdicts(self, number: int, documents: Indices) -> Verdicts:
        """What a round knows of these documents when it begins. They are sorted."""
        verdicts = np.where(documents < self._first_new, STAYS, UNDECIDED).astype(np.uint8)
        if number == 1:
            return verdicts
        indices = self._new_block_of(documents)
        groups = [slice(start, start + size) for start, size in zip(*runs(indices), strict=True) if indices[start] >= 0]
        rows = self.folder.map(partial(self._verdicts(number - 1).stretch, 0), (indices[each.start] for each in groups))
        # The last round waits for nobody.
        if_undecided = UNDECIDED if number < MOST_ROUNDS else GONE
        for group, row in zip(groups, rows, strict=True):
            assert row is not None
            places = documents[group] - self._corpus.block(self._new_blocks[indices[group.start]]).start
            stays, undecided = (np.unpackbits(np.frombuffer(bits[0].as_py(), np.uint8))[places] for bits in row.columns)
            verdicts[group] = np.select([stays == 1, undecided == 1], [STAYS, if_undecided], GONE)
        return verdicts

    def _new_block_of(self, documents: Indices) -> Indices:
        """The index of each one's block among the new blocks, which is negative for an older document."""
        return self._corpus.edges.searchsorted(documents, side="right") - 1 - self._new_blocks.start

    @cached_property
    def _measure(self) -> Measure:
        return ExactCopies() if self.spec.exact else NearCopies(self.spec.threshold, self.dataset.manifest["mask"])

    @cached_property
    def _older(self) -> list[Dataset]:
        return list(map(self.open_dataset, self.spec.against))

    @cached_property
    def _corpus(self) -> Corpus:
        tokens = max(BLOCK_TOKENS, sum(each.manifest["tokens"] for each in self.inputs()) // MANY_BLOCKS)
        return Corpus(self.inputs(), self.context.tick, tokens, border=len(self._older))

    @property
    def _first_new(self) -> int:
        """The number of the input's first document."""
        return int(self._corpus.firsts[-2])

    @cached_property
    def _new_blocks(self) -> range:
        edges = self._corpus.edges
        return range(int(edges.searchsorted(self._first_new)), len(edges) - 1)

    @cached_property
    def _keys(self) -> Buckets:
        """A file for each block."""
        return Buckets(self.folder, "keys", files=self._new_blocks.stop, buckets=self._shared.files + 1)

    @cached_property
    def _shared(self) -> Buckets:
        """A file for each bucket of keys, with its rows for each new block."""
        buckets = int(self._corpus.firsts[-1]) * self._measure.keys_each // BUCKET_KEYS + 1
        return Buckets(self.folder, "shared", files=buckets, buckets=len(self._new_blocks))

    def _pairs(self, number: int) -> Buckets:
        return Buckets(self.folder, f"pairs-{number}", files=len(self._new_blocks), buckets=1)

    def _verdicts(self, number: int) -> Buckets:
        """Each file sums its undecided documents."""
        return Buckets(self.folder, f"verdicts-{number}", files=len(self._new_blocks), buckets=1, sums=1)
