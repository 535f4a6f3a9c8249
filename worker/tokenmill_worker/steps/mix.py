"""The step that joins datasets, or draws from each by its share of the tokens and interleaves them.

A source gives all its documents for each whole epoch, and for the rest those with the lowest random keys.

weigh  deal each document's key and length into buckets, to find the key at which its source has given enough
draw   count what each part gives, and record the documents that are never drawn
write  take the same fraction of each source, and interleave those by how far each document is through its source
"""

from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.dataset import Part
from tokenmill.dataset.views import locate
from tokenmill.errors import DatasetError, LimitError, UsageError
from tokenmill.jobs import MixSpec
from tokenmill.layout import Json
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps import Counts, Phase
from tokenmill_worker.steps.derived import DerivedStep, Removal
from tokenmill_worker.store.buckets import Buckets
from tokenmill_worker.store.order import Block, Order, random_keys
from tokenmill_worker.store.parts import PartWriter
from tokenmill_worker.store.reading import read_part

# A part gets about this many tokens, and its task passes over about this many times as many at most.
PART_TOKENS = 1 << 24
MOST_SKIPPED = 16
# A part of a mix holds about this many bytes of columns.
PART_COLUMNS = 1 << 26
BUCKET_DOCUMENTS = 1 << 22
MOST_REFUSED = 16
MAX_PARTS = 10_000_000


class Mix(DerivedStep):
    spec: MixSpec

    def options(self) -> Json:
        spec = self.spec
        if self._in_order and (spec.max_epochs != 1 or spec.seed):
            raise UsageError("--max-epochs and --seed need --weights or --tokens. Without those, datasets are joined.")
        if self.shards() > MAX_PARTS:
            raise LimitError(f"The mix would have over {MAX_PARTS:,} parts. Lower --tokens or --max-epochs.")
        return {name: getattr(spec, name) for name in ("weights", "tokens", "max_epochs", "seed")}

    def shards(self) -> int:
        """A drawn mix has its own parts, and then one for each part of the input, with what was not drawn of it."""
        return len(self.dataset.parts) + (0 if self._in_order else self._outputs)

    def phases(self) -> Iterator[Phase]:
        if self._in_order:
            yield self.writing("join")
            return
        parts = len(self.dataset.parts)
        if not self.folder.read_note("cutoffs"):
            done, sums = self._buckets.survey()
            yield self.phase("weigh", parts, done)
            self.folder.write_note("cutoffs", {"keys": list(map(partial(self._cutoff, sums[:, 0]), self._sources))})
        recorded = set(self.writing("draw", range(self._outputs, self.shards())).done)
        drawn = enumerate(self.folder.read_notes("draw", parts))
        yield self.noted("draw", parts, (note if index in recorded else None for index, note in drawn))
        if not self.folder.read_note("drawn"):
            notes = self.folder.map(partial(self.read_note, "draw"), range(parts))
            self.folder.write_note("drawn", {"sizes": [note["sizes"] for note in notes]})
        yield self.writing("write", range(self._outputs))

    def join(self, index: int) -> Counts:
        return self.carry(index)

    def weigh(self, index: int) -> Counts:
        import pyarrow

        source, part, keys = self._keyed(index)
        lengths = part.lengths
        first, stop = self._bucket_edges[source : source + 2].tolist()
        buckets = first + ((keys >> 32).astype(np.int64) * (stop - first) >> 32)
        self._buckets.write(index, pyarrow.table({"key": keys, "length": lengths}), buckets, lengths)
        return self.counts(part.documents, part.token_count)

    def draw(self, index: int) -> Counts:
        source, part, keys = self._keyed(index)
        drawn, lengths = self._is_drawn(source, keys), part.lengths
        with PartWriter(self.folder, self._outputs + index, 0) as writer:
            if not self._epochs(source) and not drawn.all():
                writer.remove(self.describe_removed(part, [Removal("not drawn", np.flatnonzero(~drawn))]))
            self.commit(writer)
        sizes = [[len(each), int(each.sum()), int(_weights(each).sum())] for each in (lengths, lengths[drawn])]
        return self.write_note("draw", index, self.counts(part.documents, part.token_count), {"sizes": sizes})

    def write(self, index: int) -> Counts:
        batches, places = [], []
        for source in self._sources:
            order = self._order(source)
            start, stop = (order.total.weight * each // self._outputs for each in (index, index + 1))
            if start < stop and (documents := order.read(start, stop)):
                weights = _weights(documents.lengths)
                places.append((order.mark(start).weight + weights.cumsum() - weights / 2) / order.total.weight)
                batches.append(documents)
        with PartWriter(self.folder, index, 0) as writer:
            if batches:
                documents = Documents.concat(batches)
                batches.clear()
                self.write_documents(writer, documents, np.concatenate(places).argsort(kind="stable"))
            return self.commit(writer)

    def report(self) -> Json:
        stored = self.dataset.stored
        if self._in_order:
            given = [(each.manifest["documents"], each.manifest["tokens"]) for each in stored]
        else:
            given = [self._order(source).total[:2] for source in self._sources]
        total = sum(tokens for _, tokens in given) or 1
        sources = [
            {
                "folder": storage.redact(each.folder),
                "documents": documents,
                "tokens": tokens,
                "share": tokens / total,
                "epochs": tokens / (each.manifest["tokens"] or 1),
            }
            for each, (documents, tokens) in zip(stored, given, strict=True)
        ]
        return {"sources": sources}

    @property
    def _in_order(self) -> bool:
        return self.spec.weights is None and self.spec.tokens is None

    @property
    def _sources(self) -> range:
        return range(len(self.dataset.stored))

    @cached_property
    def _wanted(self) -> list[int]:
        """The tokens that each source is to give."""
        spec, stored = self.spec, self.dataset.stored
        sizes = [each.manifest["tokens"] for each in stored]
        # From their decimal spelling, so that 0.1 of 1,000 tokens is 100.
        weights = [Fraction(str(weight)) for weight in spec.weights or sizes]
        if len(weights) != len(stored) or not any(weights):
            raise UsageError(f"--weights needs one number for each of the {len(stored)} datasets, and one above 0.")
        shares = [weight / sum(weights) for weight in weights]
        allowed = [size * Fraction(str(spec.max_epochs)) for size in sizes]
        largest = min(most / share for most, share in zip(allowed, shares, strict=True) if share)
        wanted = [int(share * (spec.tokens or largest)) for share in shares]
        short = [
            f"{storage.redact(each.folder)} is short by {need - int(most):,} tokens: it has {size:,}, and its share "
            f"is {need:,} ({need / (size or 1):.3g} epochs)"
            for each, size, most, need in zip(stored, sizes, allowed, wanted, strict=True)
            if need > most
        ]
        if short or not largest:
            problem = "; ".join(short) or f"{storage.redact(stored[sizes.index(0)].folder)} has no tokens"
            raise DatasetError(f"{problem}. Raise --max-epochs, change --weights, or give --tokens {int(largest)}.")
        return wanted

    def _epochs(self, source: int) -> int:
        return int(self._wanted[source] // (self.dataset.stored[source].manifest["tokens"] or 1))

    @cached_property
    def _outputs(self) -> int:
        columns = sum(
            each.manifest.get("column_bytes", 0) * wanted // (each.manifest["tokens"] or 1)
            for each, wanted in zip(self.dataset.stored, self._wanted, strict=True)
        )
        tokens = max(sum(self._wanted), self.dataset.manifest["tokens"] // MOST_SKIPPED)
        return int(max(-(-tokens // PART_TOKENS), -(-columns // PART_COLUMNS), 1))

    @cached_property
    def _bucket_edges(self) -> NDArray[np.int64]:
        """Each source has buckets of its own, which are ranges of keys."""
        return np.cumsum([0, *(each.manifest["documents"] // BUCKET_DOCUMENTS + 1 for each in self.dataset.stored)])

    @cached_property
    def _buckets(self) -> Buckets:
        return Buckets(self.folder, "weigh", files=len(self.dataset.parts), buckets=self._bucket_edges[-1], sums=1)

    def _cutoff(self, tokens: NDArray[np.int64], source: int) -> list[int]:
        """Keys that are not drawn, nor is any above the last of them. `tokens` has those of each bucket."""
        import pyarrow

        rest = self._wanted[source] - self._epochs(source) * self.dataset.stored[source].manifest["tokens"]
        if not rest:
            return [0]
        first, stop = self._bucket_edges[source : source + 2].tolist()
        bucket, rest = locate(tokens[first:stop].cumsum(), rest)
        rows = pyarrow.concat_tables(self._buckets.read(first + bucket)).sort_by("key")
        keys, lengths = rows["key"].to_numpy(), rows["length"].to_numpy()
        refused: list[int] = []
        # Shorter documents take the place of one that is too long for what is left.
        while len(refused) < MOST_REFUSED and lengths.sum() > rest:
            at, rest = locate(lengths.cumsum(), rest)
            refused.append(int(keys[at]))
            keys, lengths = keys[at + 1 :], lengths[at + 1 :]
        if len(keys) and lengths.sum() <= rest:
            refused.append(int(keys[-1]) + 1)
        return refused

    def _is_drawn(self, source: int, keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
        refused = np.array(self._cutoffs[source], np.uint64)
        return np.asarray((keys < refused[-1]) & ~np.isin(keys, refused))

    @cached_property
    def _cutoffs(self) -> list[list[int]]:
        return list(self.read_note("cutoffs")["keys"])

    def _keyed(self, index: int) -> tuple[int, Part, NDArray[np.uint64]]:
        """A part's source, the part, and its documents' keys."""
        parts = self.dataset.parts
        part = parts[index]
        part.checked = True
        keys = random_keys(np.arange(part.documents) + parts.first_document(index), self.spec.seed)
        return locate(parts.dataset_ends, index)[0], part, keys

    @cached_property
    def _sizes(self) -> NDArray[np.int64]:
        """For each part, the documents, tokens and weight of all of it, and of what is drawn."""
        return np.array(self.read_note("drawn")["sizes"], np.int64)

    def _order(self, source: int) -> Order:
        """Its blocks are the source's parts for each whole epoch, and then what is drawn of each."""
        first, stop = np.append(0, self.dataset.parts.dataset_ends)[source : source + 2].tolist()
        whole = np.tile(self._sizes[first:stop, 0], (self._epochs(source), 1))

        def load(block: int) -> Block:
            self.context.tick()
            _, part, keys = self._keyed(first + block % (stop - first))
            documents = read_part(part, schema=self.schema, sources=True)
            chosen = None if block < len(whole) else np.flatnonzero(self._is_drawn(source, keys))
            return Block(documents, _weights(documents.lengths), chosen)

        return Order(np.concatenate([whole, self._sizes[first:stop, 1]]), load)


def _weights(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """An empty document needs a place too."""
    return np.maximum(lengths, 1)
