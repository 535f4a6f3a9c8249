"""The step that takes repeated lines, such as menus and footers, off web pages.

hash     note a block's lines (`lines.py`), and deal its documents' hashes into buckets
copies   in a bucket, find the documents that an earlier block has too (`counting.py`)
count    count the documents of a block that hold each line, and deal those counts into buckets
total    in a bucket, add the counts up, and tell the blocks which of their lines are repeated
write    cut lines out of a part's documents (`cuts.py`), and tokenize those again (`encoding.py`)

A block is a part, or a stretch of a large one.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.dataset import Part
from tokenmill.errors import DatasetError, ModelError, NotFoundError
from tokenmill.jobs import StripSpec
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.arrays import Indices, batches, distinct, edges_of
from tokenmill_worker.documents import Documents
from tokenmill_worker.steps import Counts, Phase
from tokenmill_worker.steps.derived import DerivedStep, Removal
from tokenmill_worker.steps.strip import counting, summary
from tokenmill_worker.steps.strip.cuts import Cuts, apply_cuts, choose_lines, plan_cuts
from tokenmill_worker.steps.strip.encoding import Encoder
from tokenmill_worker.steps.strip.lines import NO_LINES, Lines, read_lines
from tokenmill_worker.steps.tokenize.shard import check_worker
from tokenmill_worker.store.buckets import Buckets
from tokenmill_worker.store.parts import PartWriter
from tokenmill_worker.store.reading import TextReader, read_part, with_split_keys
from tokenmill_worker.tokenizer import ModelTokenizer

# A task holds something for each line and document of a block, or for each row of a bucket. These bound its memory.
BLOCK_TOKENS = 1 << 24
BUCKET_ROWS = 1 << 21
# In a block's size, each document counts as this many more tokens.
DOCUMENT_TOKENS = 8
# The tokens whose text is worked on at once.
BATCH_TOKENS = 1 << 18
EMPTIED = "only repeated lines"


class Strip(DerivedStep):
    spec: StripSpec

    def options(self) -> Json:
        self._check_inputs()
        try:
            tokenizer = self._tokenizer
        except (ModelError, NotFoundError) as error:
            raise type(error)(
                f"{error.message} Name the model of {self.dataset.name} with {option('model')}."
            ) from None
        for stored in self.dataset.stored:
            if stored.manifest["fingerprint"] != tokenizer.fingerprint:
                raise ModelError(
                    f"{storage.redact(tokenizer.location)} gives other ids than {storage.redact(stored.folder)} has. "
                    f"Give the {option('model')} and the {option('overrides')} that it was made with, "
                    "or tokenize it again."
                )
        tokenizer.audited(self.spec.engine)
        return {}

    def _check_inputs(self) -> None:
        manifest, name = self.dataset.manifest, self.dataset.name
        if manifest["mask"]:
            raise DatasetError(f"{name} holds chats, whose lines cannot go without their turns. Strip plain text only.")
        if columns := list(manifest.get("columns", {})):
            raise DatasetError(
                f'{name} has the column "{columns[0]}" from a model\'s weights, which would be wrong for the changed '
                "text. Strip first, and score or embed the result."
            )
        if "chunk_start" in manifest["kept"]:
            raise DatasetError(
                f"{name} holds chunks, whose starts and ends are not those of a page. Strip the whole documents, and "
                f"then cut them with `tokenmill tokenize` and {option('overlong', 'split')}."
            )
        self.dataset.require_text()

    def phases(self) -> Iterator[Phase]:
        noted, totals = self._documents.survey()
        done = {*noted} & {*self._lines.survey()[0]} & {*self._hashes.survey()[0]}
        yield self.phase("hash", self._blocks, sorted(done))
        self.learnt["lines"] = int(totals.sum())
        yield self.phase("copies", self._copies.files, self._copies.survey()[0])
        yield self.phase("count", self._blocks, self._counts.survey()[0])
        yield self.phase("total", self._repeated.files, self._repeated.survey()[0])
        written = set(self.writing().done)
        notes = (note if index in written else None for index, note in enumerate(self._notes()))
        yield self.noted("write", self.shards(), notes, needs="vocabulary")

    def report(self) -> Json:
        return summary.add_up(filter(None, self._notes()), self.learnt["lines"], self.dataset.manifest["tokens"])

    def hash(self, block: int) -> Counts:
        part, start, stop = self._stretch(block)
        documents, found = read_part(part, start, stop), [NO_LINES]
        for first, last in batches(documents.lengths, BATCH_TOKENS):
            self.context.tick(self.counts(first, int(documents.offsets[first])))
            found.append(read_lines(self._reader.texts(documents.slice(first, last))))
        lines = Lines(*map(np.concatenate, zip(*found, strict=True)))
        del found
        self._write_lines(block, lines)
        self._hashes.write(block, *counting.deal(distinct(lines.document_hashes), block, self._hashes.buckets))
        return self.counts(len(documents), len(documents.ids))

    def copies(self, bucket: int) -> Counts:
        self._copies.write(bucket, *counting.find_copies(self._hashes.read(bucket)))
        return Counts(self.size // self._copies.files)

    def count(self, block: int) -> Counts:
        hashes, documents = counting.count_lines(self._read_lines(block), self._copies.read(block))
        self._counts.write(block, *counting.deal(hashes, block, self._counts.buckets, documents=documents))
        return Counts(self.size // self._blocks)

    def total(self, bucket: int) -> Counts:
        self._repeated.write(bucket, *counting.find_repeated(self._counts.read(bucket), self.spec.repeats))
        return Counts(self.size // self._repeated.files)

    def write(self, index: int) -> Counts:
        part = self.dataset.parts[index]
        cuts, gone = self._choose(index)
        written = self._write_changed(index, part, cuts) if len(cuts.documents) else self.carry(index)
        changed = len(distinct(cuts.documents[~cuts.leave_nothing()]))
        note = {"changed": changed, "tokens": written.tokens, **gone.to_json()}
        counts = Counts(self.counts(0, part.token_count).size, written.documents, written.tokens)
        return self.write_note("write", index, counts, note)

    def commit(self, writer: PartWriter) -> Counts:
        """In the name of this job's engine and not the input's, so that a failed audit voids what it wrote."""
        marker = writer.commit(engine=self._tokenizer.engine(self.spec.engine).name)
        return self.counts(marker.documents, marker.tokens)

    def _choose(self, index: int) -> tuple[Cuts, summary.GoneLines]:
        """What a part loses."""
        part, all_cuts = self.dataset.parts[index], []
        gone = summary.GoneLines(lambda at: self._reader.texts(read_part(part, at, at + 1))[0].as_py())
        for block in range(*self._first_blocks[index : index + 2]):
            self.context.tick()
            lines, (_, start, _) = self._read_lines(block), self._stretch(block)
            holders = counting.documents_holding(lines, self._repeated.read(block))
            goes = choose_lines(lines, holders > 0)
            cuts = plan_cuts(lines, goes)
            all_cuts.append(cuts._replace(documents=cuts.documents + start))
            gone.add(lines, goes, holders, start)
        return Cuts(*map(np.concatenate, zip(*all_cuts, strict=True))), gone

    def _write_changed(self, index: int, part: Part, cuts: Cuts) -> Counts:
        tokenizer = self._tokenizer
        check_worker(self.folder.read_plan(), tokenizer)
        encoder = Encoder(tokenizer, self.spec.engine, self.dataset.manifest, self.folder)
        documents = read_part(part, schema=self.schema, sources=True)
        with PartWriter(self.folder, index, 0) as writer:
            if len(emptied := cuts.documents[cuts.leave_nothing()]):
                writer.remove(self.describe_removed(part, [Removal(EMPTIED, emptied)]))
            for start, stop in batches(documents.lengths, BATCH_TOKENS):
                self.context.tick(self.counts(start, int(documents.offsets[start])))
                batch = with_split_keys(documents.slice(start, stop), self.dataset)
                writer.add(self._cut(batch, cuts.within(start, stop), encoder))
            return self.commit(writer)

    def _cut(self, documents: Documents, cuts: Cuts, encoder: Encoder) -> Documents:
        """The documents that stay, as they are after the cuts."""
        stays = np.delete(np.arange(len(documents)), cuts.documents[cuts.leave_nothing()])
        kept = documents if len(stays) == len(documents) else documents.take(stays)
        cuts = cuts.take(~cuts.leave_nothing())
        if not len(changed := distinct(cuts.documents)):
            return kept
        old = documents.take(changed)
        old_texts = self._reader.texts(old)
        new_texts = apply_cuts(old_texts, cuts._replace(documents=changed.searchsorted(cuts.documents))).to_arrow()
        new = encoder.encode(old, old_texts, new_texts)

        order = np.arange(len(documents))
        order[changed] = len(documents) + np.arange(len(changed))
        both = [Documents(each.ids, each.offsets, texts=each.texts) for each in (documents, new)]
        merged = Documents.concat(both).take(order[stays])
        return replace(kept, ids=merged.ids, offsets=merged.offsets, texts=merged.texts)

    def _write_lines(self, block: int, lines: Lines) -> None:
        table = pa.table({"hashes": lines.hashes, "numbers": lines.numbers, "goes_on": lines.goes_on})
        self._lines.write(block, table, np.zeros(len(table), np.int64))
        table = pa.table({"counts": lines.counts, "document_hashes": lines.document_hashes})
        self._documents.write(block, table, np.zeros(len(table), np.int64), lines.counts)

    def _read_lines(self, block: int) -> Lines:
        tables = filter(None, (self._lines.stretch(0, block), self._documents.stretch(0, block)))
        columns = {name: table[name].to_numpy() for table in tables for name in table.column_names}
        return NO_LINES._replace(**columns)

    def _notes(self) -> Iterator[Json | None]:
        return self.folder.read_notes("write", self.shards())

    def _stretch(self, block: int) -> tuple[Part, int, int]:
        """A block's part, and the start and stop of its documents there."""
        index = int(self._first_blocks.searchsorted(block, side="right")) - 1
        part, (first, following) = self.dataset.parts[index], self._first_blocks[index : index + 2]
        part.checked = True
        starts = part.offsets.view(np.int64) + DOCUMENT_TOKENS * np.arange(part.documents + 1)
        start, stop = starts.searchsorted(
            starts[-1] * np.array([block - first, block + 1 - first]) // (following - first)
        )
        return part, int(start), int(stop)

    @cached_property
    def _first_blocks(self) -> Indices:
        """The first block of each part, and the number of all."""
        parts = self.dataset.parts
        sizes = np.diff(parts.token_ends, prepend=0) + DOCUMENT_TOKENS * np.diff(parts.document_ends, prepend=0)
        return edges_of(sizes // BLOCK_TOKENS + 1)

    @property
    def _blocks(self) -> int:
        return int(self._first_blocks[-1])

    @cached_property
    def _reader(self) -> TextReader:
        return TextReader(self.dataset)

    @property
    def _tokenizer(self) -> ModelTokenizer:
        return self.context.tokenizer.overridden(self.spec.overrides)

    @property
    def _lines(self) -> Buckets:
        return Buckets(self.folder, "lines", files=self._blocks, buckets=1)

    @property
    def _documents(self) -> Buckets:
        """Its sums are the numbers of lines."""
        return Buckets(self.folder, "documents", files=self._blocks, buckets=1, sums=1)

    @property
    def _hashes(self) -> Buckets:
        return Buckets(self.folder, "hashes", files=self._blocks, buckets=len(self.dataset) // BUCKET_ROWS + 1)

    @property
    def _copies(self) -> Buckets:
        return Buckets(self.folder, "copies", files=self._hashes.buckets, buckets=self._blocks)

    @property
    def _counts(self) -> Buckets:
        return Buckets(self.folder, "counts", files=self._blocks, buckets=self.learnt["lines"] // BUCKET_ROWS + 1)

    @property
    def _repeated(self) -> Buckets:
        return Buckets(self.folder, "repeated", files=self._counts.buckets, buckets=self._blocks)
