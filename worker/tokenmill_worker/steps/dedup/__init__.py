"""The step that removes each document which is like an earlier one that stays.

sign     give each document of a block its keys, and deal those into buckets
pair     in a bucket, find the documents that share a key, and tell their blocks
judge-N  compare a block's pairs, and decide its documents. One whose match is still open waits for the next round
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
from tokenmill_worker.steps import Counts, Phase
from tokenmill_worker.steps.corpus import Corpus
from tokenmill_worker.steps.dedup import pairing, similarity
from tokenmill_worker.steps.dedup.judging import GONE, OPEN, STAYS, Judge, Pairs, States
from tokenmill_worker.steps.derived import DerivedStep, Removal
from tokenmill_worker.steps.ngrams import Indices, batches, distinct, runs
from tokenmill_worker.store.buckets import Buckets

# A block has this many tokens, or more where that would make over `MANY_BLOCKS`.
BLOCK_TOKENS = 1 << 24
MANY_BLOCKS = 1024
BUCKET_KEYS = 1 << 22
# The tokens that are read at once to be signed, and to be compared.
SIGN_TOKENS = 1 << 18
FETCH_TOKENS = 1 << 22
# A chain of copies takes a round for each block that it crosses. The last round cuts those that are left.
MOST_ROUNDS = 16


class Dedup(DerivedStep):
    spec: DedupSpec

    def inputs(self) -> list[Dataset]:
        return [*self._older, self.dataset]

    def options(self) -> Json:
        for older in self._older:
            if older.manifest["mask"] != self._chats:
                raise refusal(self.dataset.name, older.name, "one holds chats and the other plain text")
        return {"exact": True} if self.spec.exact else {"threshold": self.spec.threshold}

    def report(self) -> Json:
        return {"against": [{"folder": each.name, "plan": each.id} for each in self._older]}

    def phases(self) -> Iterator[Phase]:
        yield self.phase("sign", self._keys.files, self._keys.survey()[0])
        yield self.phase("pair", self._met.files, self._met.survey()[0])
        for number in count(1):
            done = {*self._pairs(number).survey()[0]}
            written, waiting = self._states(number).survey()
            yield self.phase(f"judge-{number}", len(self._new_blocks), sorted(done.intersection(written)))
            if not waiting.any():
                break
        if not self.folder.read_note("judged"):
            self.folder.write_note("judged", {"rounds": number})
        yield self.writing()

    def sign(self, index: int) -> Counts:
        block, rows = self._corpus.block(index), similarity.rows_for(self.spec.threshold)
        keys, filled, tokens = np.empty((len(block), self._keys_each), np.uint64), 0, 0
        for _, documents in self._corpus.read(block, SIGN_TOKENS):
            self.context.tick(self.counts(filled, tokens) if index in self._new_blocks else None)
            batch, own = similarity.comparable(documents), keys[filled : filled + len(documents)]
            own[:, 0] = similarity.exact_keys(batch)
            if not self.spec.exact:
                own[:, 1:] = similarity.band_keys(batch, rows, self._chats)
            filled, tokens = filled + len(batch), tokens + len(batch.ids)
        self._keys.write(index, *pairing.deal(keys, block.start, self._met.files))
        return self.counts(filled, tokens) if index in self._new_blocks else Counts()

    def pair(self, index: int) -> Counts:
        table, numbers = pairing.meet(self._keys.read(index), self._first_new)
        self._met.write(index, table, self._new_block_of(numbers))
        return Counts(self.size // self._met.files)

    def judge(self, index: int, number: int) -> Counts:
        block = self._corpus.block(self._new_blocks[index])
        if number == 1:
            held_back = self._keys.stretch(self._met.files, self._new_blocks[index])
            places, others = pairing.pair_up(self._met.read(index), held_back, block.start)
            pairs = Pairs(places, others, np.full(len(places), np.nan))
        else:
            pairs = self._read_pairs(number - 1, index)
        threshold = 1 if self.spec.exact else self.spec.threshold
        judge = Judge(block, pairs, partial(self._states_of, number), self._compare, threshold)
        del pairs
        states, pairs = judge.decide(patient=number == 1)
        self._pairs(number).write(index, pa.table(pairs._asdict()), np.zeros(len(pairs.places), np.int64))
        bits = np.packbits([states == STAYS, states == OPEN], axis=1)
        waiting = np.array([np.count_nonzero(states == OPEN), 0])
        self._states(number).write(index, pa.table({"bits": list(map(bytes, bits))}), np.zeros(2, np.int64), waiting)
        return Counts(self.size // len(self._new_blocks))

    def write(self, index: int) -> Counts:
        return self.carry(index, self._removals(index))

    def _removals(self, index: int) -> Iterator[Removal]:
        corpus, parts, rounds = self._corpus, self.dataset.parts, self.read_note("judged")["rounds"]
        start, stop = self._first_new + parts.first_document(index), self._first_new + parts.document_ends[index]
        first, last = self._new_block_of(np.array([start, stop - 1])).tolist()

        def within(block: int) -> Pairs:
            pairs = self._read_pairs(rounds, block)
            pairs = pairs._replace(places=pairs.places + corpus.edges[self._new_blocks[block]] - start)
            return pairs.take((pairs.places >= 0) & (pairs.places < stop - start))

        gone = Pairs(*map(np.concatenate, zip(*map(within, range(first, last + 1)), strict=True)))
        homes = corpus.home(gone.others)
        for home, name in enumerate([*(f"a document of {each.name}" for each in self._older), "an earlier document"]):
            for kind, is_kind in (("a copy", gone.similarities == 1), ("a near copy", gone.similarities < 1)):
                if (chosen := is_kind & (homes == home)).any():
                    yield corpus.removal(f"{kind} of {name}", *gone.take(chosen))

    def _compare(self, ones: Indices, others: Indices) -> NDArray[np.float64]:
        """Each pair's similarity, or 0 where that is sure to be under the threshold."""
        numbers = distinct(np.append(ones, others))
        lengths = self._corpus.lengths(numbers)
        sizes = lengths[numbers.searchsorted(ones)] + lengths[numbers.searchsorted(others)]
        similarities = np.empty(len(ones))
        for start, stop in batches(sizes, FETCH_TOKENS):
            numbers, places = np.unique([ones[start:stop], others[start:stop]], return_inverse=True)
            documents = similarity.comparable(self._corpus.fetch(numbers))
            (one, other), found = places, similarities[start:stop]
            found[:] = equal = similarity.are_equal(documents, one, other)
            if not self.spec.exact:
                near = ~equal & similarity.may_reach(documents, one, other, self.spec.threshold)
                found[near] = similarity.jaccard(documents, one[near], other[near], self._chats)
        return similarities

    def _states_of(self, number: int, documents: Indices) -> States:
        """What a round may know of these documents, which are sorted."""
        states = np.where(documents < self._first_new, STAYS, OPEN).astype(np.uint8)
        blocks = self._new_block_of(documents)
        asked = [(start, size) for start, size in zip(*runs(blocks), strict=True) if blocks[start] >= 0 and number > 1]
        tables = self.folder.map(partial(self._states(number - 1).stretch, 0), (blocks[start] for start, _ in asked))
        for (start, size), table in zip(asked, tables, strict=True):
            assert table is not None
            places = documents[start : start + size] - self._corpus.edges[self._new_blocks[blocks[start]]]
            stays, waits = (np.unpackbits(np.frombuffer(bits, np.uint8))[places] for bits in table["bits"].to_pylist())
            states[start : start + size] = np.select(
                [stays > 0, waits & (number < MOST_ROUNDS) > 0], [STAYS, OPEN], GONE
            )
        return states

    def _read_pairs(self, number: int, block: int) -> Pairs:
        if table := self._pairs(number).stretch(0, block):
            return Pairs(*(column.to_numpy() for column in table.columns))
        return Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))

    def _new_block_of(self, documents: Indices) -> Indices:
        return self._corpus.edges.searchsorted(documents, side="right") - 1 - self._new_blocks.start

    @property
    def _chats(self) -> bool:
        return bool(self.dataset.manifest["mask"])

    @property
    def _keys_each(self) -> int:
        return 1 if self.spec.exact else 1 + similarity.BANDS

    @cached_property
    def _older(self) -> list[Dataset]:
        return self.open_beside(self.spec.against)

    @cached_property
    def _corpus(self) -> Corpus:
        """The older datasets' documents come first."""
        tokens = max(BLOCK_TOKENS, sum(each.manifest["tokens"] for each in self.inputs()) // MANY_BLOCKS)
        return Corpus(self.inputs(), self.context.tick, tokens, border=len(self._older))

    @property
    def _first_new(self) -> int:
        return int(self._corpus.firsts[-2])

    @cached_property
    def _new_blocks(self) -> range:
        edges = self._corpus.edges
        return range(int(edges.searchsorted(self._first_new)), len(edges) - 1)

    @cached_property
    def _keys(self) -> Buckets:
        return Buckets(self.folder, "keys", files=self._new_blocks.stop, buckets=self._met.files + 1)

    @cached_property
    def _met(self) -> Buckets:
        buckets = int(self._corpus.firsts[-1]) * self._keys_each // BUCKET_KEYS + 1
        return Buckets(self.folder, "met", files=buckets, buckets=len(self._new_blocks))

    def _pairs(self, number: int) -> Buckets:
        return Buckets(self.folder, f"pairs-{number}", files=len(self._new_blocks), buckets=1)

    def _states(self, number: int) -> Buckets:
        """Apart from the pairs, and a bit each, since every later block may read them."""
        return Buckets(self.folder, f"states-{number}", files=len(self._new_blocks), buckets=1, sums=1)
