"""One shard: read, tokenize and write, a batch at a time."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing

from tokenmill import layout, storage
from tokenmill.errors import AuditError, IncompatibleWorkerError, InputError, ModelError
from tokenmill.jobs import DatasetSpec
from tokenmill.layout import Marker
from tokenmill_worker import readers
from tokenmill_worker.documents import Documents
from tokenmill_worker.readers import Records, Reject, Shard
from tokenmill_worker.steps import Context, Counts
from tokenmill_worker.steps.tokenize import datasets, inputs
from tokenmill_worker.steps.tokenize.cutting import cut_parts
from tokenmill_worker.steps.tokenize.encoding import Encoder
from tokenmill_worker.store import OUTPUT_VERSION
from tokenmill_worker.store.dataset import AFTER_AUDIT, DatasetFolder
from tokenmill_worker.store.parts import PartWriter
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.engines import MismatchError

_MANY = 10
# What may differ between the reasons of records that fail alike.
_PARTICULARS = re.compile(r"\d+|\(.*\)")


def run_shard(
    spec: DatasetSpec, folder: DatasetFolder, date: str, index: int, context: Context, *, schema: str | None = None
) -> Counts:
    """`schema` is that of the columns, if the inputs are datasets."""
    plan = folder.read_plan()
    tokenizer = context.tokenizer.overridden(spec.overrides)
    check_worker(plan, tokenizer)
    shard = inputs.load_shard(spec, next(layout.read_rows(folder.location, plan.shards, index)))
    parts = folder.done_parts(index)
    if not (parts and parts[-1].last):
        encoder = Encoder(spec, tokenizer, plan.date or date)
        folder.check_engine(encoder.engine.name)
        try:
            if shard.part is None:
                read = readers.read_shard(shard, inputs.read_options(spec))
            else:
                read = datasets.read_records(shard, schema)
            with closing(read):
                _ShardRun(spec, folder, shard, index, encoder, context).write(read, parts)
        except (InputError, ModelError):
            folder.set_failed(True)
            raise
    return count_parts(parts, shard.size)


def check_worker(plan: layout.Plan, tokenizer: ModelTokenizer) -> None:
    """Hand the task back if this worker would give other ids than the plan's."""
    if plan.output_version != OUTPUT_VERSION:
        raise IncompatibleWorkerError(
            f"the plan has output version {plan.output_version}, and this worker's release writes {OUTPUT_VERSION}"
        )
    if plan.fingerprint != tokenizer.fingerprint:
        raise IncompatibleWorkerError(
            f"the plan's model has fingerprint {plan.fingerprint}, "
            f"and this worker's {storage.redact(tokenizer.location)} has {tokenizer.fingerprint}"
        )


def count_parts(parts: Iterable[Marker], size: int = 0) -> Counts:
    return sum((Counts(0, part.documents, part.tokens, part.rejected) for part in parts), Counts(size))


class _ShardRun:
    def __init__(
        self, spec: DatasetSpec, folder: DatasetFolder, shard: Shard, index: int, encoder: Encoder, context: Context
    ) -> None:
        self._spec, self._folder, self._shard, self._index = spec, folder, shard, index
        self._encoder, self._context = encoder, context
        self._lines = 0
        # The slice that the last document came from.
        self._usable = -1

    def write(self, read: Iterator[Records], parts: list[Marker]) -> None:
        """Write the parts that come after `parts`, and add them to it."""
        counts = count_parts(parts)
        batches = self._batches(read)
        following = next(batches, None)
        while following and following[0] < len(parts):
            self._context.tick(counts + Counts(following[1].progress))
            following = next(batches, None)
        while following:
            with PartWriter(self._folder, self._index, len(parts), arrays=not self._spec.count) as writer:
                while following and following[0] == len(parts):
                    records = following[1]
                    documents, rejects = self._encode(records, counts.rejected)
                    writer.add(documents, rejects)
                    counts += Counts(0, len(documents), len(documents.ids), len(rejects))
                    self._context.tick(counts + Counts(records.progress))
                    following = next(batches, None)
                marker = writer.commit(
                    engine=self._encoder.engine.name,
                    fallback_reason=self._encoder.fallback_reason,
                    last=following is None,
                    lines=0 if following else self._lines,
                )
            parts.append(marker)

    def _batches(self, read: Iterator[Records]) -> Iterator[tuple[int, Records]]:
        batches = map(self._count_lines, read)
        limit = self._spec.shard_size or readers.SHARD_SIZE
        if self._spec.keep or self._spec.overlong == "split":
            # A part's kept columns are held until it ends, and a file's size does not bound them.
            return cut_parts(batches, min(limit, readers.SHARD_SIZE))
        return cut_parts(batches, None if self._shard.splittable else limit)

    def _count_lines(self, records: Records) -> Records:
        self._lines = records.lines_read.get(len(self._shard.slices) - 1, self._lines)
        return records

    def _encode(self, records: Records, rejected: int) -> tuple[Documents, list[Reject]]:
        records, counts = self._encoder.split(records)
        try:
            documents, rejects = self._encoder.encode(records)
        except MismatchError as error:
            source = int(records.slices[error.index]), int(records.lines[error.index])
            failure = f"{inputs.place(self._spec, self._shard, *source)}: the audit failed: {error.difference}."
            self._folder.void(failure)
            raise AuditError(f"{failure} {AFTER_AUDIT}") from None
        allowed = max(0, self._spec.max_rejects - rejected)
        if len(rejects) > allowed:
            alike = self._shard.part is None and self._starts_badly(rejects[allowed].slice, documents, rejects)
            raise inputs.too_many_rejects(self._spec, self._shard, rejects[allowed], alike=alike)
        if len(documents) and documents.sources is not None:
            self._usable = int(documents.sources[-1, 0])
        return documents.counted(**counts), rejects

    def _starts_badly(self, file: int, documents: Documents, rejects: list[Reject]) -> bool:
        """Whether the file has given no document, or none before many records that fail for one reason."""
        assert documents.sources is not None
        lines = documents.sources[documents.sources[:, 0] == file, 1]
        if file == self._usable or not len(lines):
            return file != self._usable
        reasons = [each.reason for each in rejects if each.slice == file and each.line < lines[0]]
        return len(reasons) >= _MANY and len({_PARTICULARS.sub("", reason) for reason in reasons}) == 1
