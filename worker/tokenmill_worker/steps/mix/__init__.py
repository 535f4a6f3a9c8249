"""The step that joins datasets in order, or draws from each by its share of the tokens and interleaves them.

A join has one phase, which takes over each part as it is. In a drawn mix, each source has a quota of tokens (`quotas`).
It fills that with whole epochs and then a random sample (`sampling`), and `interleaving` puts all that in order.

    sample   for each part of the input, store its documents' keys; from those, each source's cutoff is found
    draw     for each part of the input, count what it gives, and record the documents that the mix leaves out
    write    for each part of the mix, read its stretch of each source
"""

from collections.abc import Iterator
from functools import cached_property, partial
from math import ceil

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.dataset import Part
from tokenmill.dataset.sequences import locate
from tokenmill.errors import LimitError, UsageError
from tokenmill.jobs import MixSpec
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps import Counts, Phase
from tokenmill_worker.steps.derived import DerivedStep, Removal
from tokenmill_worker.steps.mix.interleaving import Stream, slots
from tokenmill_worker.steps.mix.quotas import quotas
from tokenmill_worker.steps.mix.sampling import Keys, find_cutoff, is_in_sample, store_keys
from tokenmill_worker.store import PART_DOCUMENTS
from tokenmill_worker.store.buckets import Buckets
from tokenmill_worker.store.order import random_keys
from tokenmill_worker.store.parts import PartWriter
from tokenmill_worker.store.reading import read_part, read_unchecked, with_split_keys

# A part of a mix has about this many tokens, and at most about this many bytes of columns.
PART_TOKENS = 1 << 24
PART_COLUMN_BYTES = 1 << 26
# A small mix of large sources has smaller parts, so that a task passes over at most this many parts' worth of tokens.
MOST_PARTS_PASSED = 16
BUCKET_DOCUMENTS = 1 << 22
MAX_PARTS = 10_000_000
# What `draw` counts of each part.
_SIZES = ("whole_slots", "sample_slots", "sample_documents", "sample_tokens")


class Mix(DerivedStep):
    spec: MixSpec

    def options(self) -> Json:
        spec = self.spec
        if self._is_join and (spec.max_epochs != 1 or spec.seed):
            raise UsageError(
                f"{option('max_epochs')} and {option('seed')} need {option('weights')} or {option('tokens')}. "
                "Without those, datasets are joined."
            )
        if self.shards() > MAX_PARTS:
            raise LimitError(
                f"The mix would have over {MAX_PARTS:,} parts. Lower {option('tokens')} or {option('max_epochs')}."
            )
        return {}

    def shards(self) -> int:
        """A drawn mix has its own parts, and then one for each part of the input, with the record of what it left."""
        return len(self.dataset.parts) + (0 if self._is_join else self._count_outputs())

    def phases(self) -> Iterator[Phase]:
        if self._is_join:
            yield self.writing("join")
            return
        parts, outputs = len(self.dataset.parts), self._count_outputs()
        if not self.folder.read_note("choice"):
            yield from self._choose(outputs)

        # A task of `draw` is done once it has written both its record and its note.
        recorded = set(self.writing("draw", range(outputs, outputs + parts)).done)
        notes = enumerate(self.folder.read_notes("draw", parts))
        yield self.noted("draw", parts, (note if index in recorded else None for index, note in notes))
        if not self.folder.read_note("sizes"):
            drawn = list(self.folder.map(partial(self.read_note, "draw"), range(parts)))
            self.folder.write_note("sizes", {name: [note[name] for note in drawn] for name in _SIZES})

        yield self.writing("write", range(outputs))

    def join(self, index: int) -> Counts:
        return self.carry(index)

    def sample(self, index: int) -> Counts:
        part = self.dataset.parts[index]
        part.checked = True
        source, within = locate(self.dataset.parts.dataset_ends, index)
        store_keys(self._buckets(source), within, self._keys(index, part), part.lengths)
        return self.counts(part.documents, part.token_count)

    def draw(self, index: int) -> Counts:
        source, _ = locate(self.dataset.parts.dataset_ends, index)
        part, sample = self._open_part(index)
        part.checked = True
        has_epochs = self._choice["epochs"][source] > 0
        if has_epochs or len(sample):
            # Many tasks of `write` may each read a little of this part, so its checksums are checked once, here.
            read_part(part, 0, 1, self.schema, sources=True)
        with PartWriter(self.folder, self._choice["outputs"] + index, 0) as writer:
            if not has_epochs and len(sample) < part.documents:
                left = np.delete(np.arange(part.documents), sample)
                writer.remove(self.describe_removed(part, [Removal("not drawn", left)]))
            self.commit(writer)
        lengths = part.lengths
        note = {
            "whole_slots": int(slots(lengths).sum()),
            "sample_slots": int(slots(lengths[sample]).sum()),
            "sample_documents": len(sample),
            "sample_tokens": int(lengths[sample].sum()),
        }
        return self.write_note("draw", index, self.counts(part.documents, part.token_count), note)

    def write(self, index: int) -> Counts:
        batches, progress = [], []
        for source in self._sources:
            for run in self._stream(source).stretch(index, self._choice["outputs"]):
                batches.append(read_unchecked(run.part, run.places, self.schema))
                progress.append(run.progress)
        if any(batch.split_keys is not None for batch in batches):
            batches = [with_split_keys(batch, self.dataset) for batch in batches]
        with PartWriter(self.folder, index, 0) as writer:
            if batches:
                documents = Documents.concat(batches)
                batches.clear()
                self.write_documents(writer, documents, np.concatenate(progress).argsort(kind="stable"))
            return self.commit(writer)

    def report(self) -> Json:
        given = [self._given(source) for source in self._sources]
        total = sum(tokens for _, tokens in given)
        sources = [
            {
                "folder": storage.redact(stored.folder),
                "documents": documents,
                "tokens": tokens,
                "share": tokens / (total or 1),
                "epochs": tokens / (stored.manifest["tokens"] or 1),
            }
            for stored, (documents, tokens) in zip(self.dataset.stored, given, strict=True)
        ]
        return {"sources": sources}

    @property
    def _is_join(self) -> bool:
        return self.spec.weights is None and self.spec.tokens is None

    @property
    def _sources(self) -> range:
        return range(len(self.dataset.stored))

    @cached_property
    def _quotas(self) -> list[int]:
        return quotas(self.spec, self.dataset.stored)

    def _count_outputs(self) -> int:
        """The parts that hold a drawn mix's documents."""

        def drawn(total: str) -> int:
            """About how much the mix gets of something that manifests count."""
            sources = zip((stored.manifest for stored in self.dataset.stored), self._quotas, strict=True)
            return sum(manifest.get(total, 0) * quota // (manifest["tokens"] or 1) for manifest, quota in sources)

        tokens = max(sum(self._quotas), self.dataset.manifest["tokens"] // MOST_PARTS_PASSED)
        needs = tokens / PART_TOKENS, drawn("column_bytes") / PART_COLUMN_BYTES, drawn("documents") / PART_DOCUMENTS
        return ceil(max(*needs, 1))

    def _choose(self, outputs: int) -> Iterator[Phase]:
        """Run `sample`, and note each source's whole epochs and cutoff, so that no task has to work them out."""
        buckets = [self._buckets(source) for source in self._sources]
        surveys = [each.survey() for each in buckets]
        done = [self._parts_of(source)[file] for source, (files, _) in enumerate(surveys) for file in files]
        yield self.phase("sample", len(self.dataset.parts), done)

        epochs, cutoffs = [], []
        for source, (_, sums) in enumerate(surveys):
            whole, room = divmod(self._quotas[source], self.dataset.stored[source].manifest["tokens"] or 1)
            epochs.append(whole)
            cutoffs.append(find_cutoff(buckets[source], sums[:, 0], room))
        self.folder.write_note("choice", {"outputs": outputs, "epochs": epochs, "cutoffs": cutoffs})

    @cached_property
    def _choice(self) -> Json:
        return self.read_note("choice")

    @cached_property
    def _sizes(self) -> dict[str, NDArray[np.int64]]:
        """Each of `_SIZES`, for each part of the input."""
        return {name: np.array(sizes, np.int64) for name, sizes in self.read_note("sizes").items()}

    def _parts_of(self, source: int) -> range:
        ends = self.dataset.parts.dataset_ends
        return range(ends[source - 1] if source else 0, ends[source])

    def _buckets(self, source: int) -> Buckets:
        count = self.dataset.stored[source].manifest["documents"] // BUCKET_DOCUMENTS + 1
        return Buckets(self.folder, f"keys-{source}", files=len(self._parts_of(source)), buckets=count, sums=1)

    def _keys(self, index: int, part: Part) -> Keys:
        return random_keys(self.dataset.parts.first_document(index) + np.arange(part.documents), self.spec.seed)

    def _open_part(self, index: int) -> tuple[Part, NDArray[np.intp]]:
        """A part of the input, and the places of the documents that its source's sample has of it."""
        self.context.tick()
        part = self.dataset.parts[index]
        source, _ = locate(self.dataset.parts.dataset_ends, index)
        return part, np.flatnonzero(is_in_sample(self._keys(index, part), self._choice["cutoffs"][source]))

    def _stream(self, source: int) -> Stream:
        parts = self._parts_of(source)
        whole_slots, sample_slots = self._sizes["whole_slots"][parts], self._sizes["sample_slots"][parts]
        return Stream(self._choice["epochs"][source], whole_slots, sample_slots, lambda at: self._open_part(parts[at]))

    def _given(self, source: int) -> tuple[int, int]:
        """The documents and tokens that a source gave."""
        manifest = self.dataset.stored[source].manifest
        if self._is_join:
            return manifest["documents"], manifest["tokens"]
        epochs, parts = self._choice["epochs"][source], self._parts_of(source)
        documents = epochs * manifest["documents"] + int(self._sizes["sample_documents"][parts].sum())
        tokens = epochs * manifest["tokens"] + int(self._sizes["sample_tokens"][parts].sum())
        return documents, tokens
