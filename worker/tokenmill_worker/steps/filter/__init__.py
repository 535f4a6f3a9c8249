"""The step that keeps the documents for which an SQL condition is true."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from tokenmill import layout
from tokenmill.dataset import Part
from tokenmill.errors import InputError
from tokenmill.jobs import FilterSpec
from tokenmill.layout import Json
from tokenmill_worker.steps import Counts, Phase
from tokenmill_worker.steps.derived import BATCH_TOKENS, DerivedJob, Removal
from tokenmill_worker.steps.filter.condition import Condition
from tokenmill_worker.store.reading import TextReader, read_part


class Filter(DerivedJob):
    spec: FilterSpec

    def options(self) -> Json:
        self._condition.check()
        return {"where": self.spec.where}

    def phases(self) -> Iterator[Phase]:
        yield self.writing("filter")

    def filter(self, index: int) -> Counts:
        part = self.dataset.parts[index]
        part.checked = True
        try:
            verdicts = pa.chunked_array(map(self._condition.evaluate, self._rows(part)), pa.bool_())
        except InputError:
            self.folder.set_failed(True)
            raise
        is_null, passes = np.asarray(verdicts.is_null()), np.asarray(verdicts.fill_null(True))
        reasons = {"the condition is false": ~passes, "the condition is null": is_null}
        return self.carry(index, [Removal(reason, np.flatnonzero(went)) for reason, went in reasons.items()])

    def _rows(self, part: Part) -> Iterator[pa.Table]:
        """The columns that the condition names."""
        stored = {name: own for name, own in self._stored.items() if name in self._condition.columns}
        columns = {"length": part.lengths}
        if stored:
            read = part.read_columns(pa.schema(map(self.dataset.schema.field, stored.values())))
            columns |= dict(zip(stored, read.columns, strict=True))
        table = pa.table(columns)
        if "text" not in self._condition.columns:
            yield table
            return
        documents, reader = read_part(part), TextReader(self.dataset)
        edges = np.unique([*part.offsets.searchsorted(np.arange(0, part.token_count, BATCH_TOKENS)), 0, len(table)])
        for start, stop in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            self.context.tick()
            yield table[start:stop].append_column("text", reader.texts(documents.slice(start, stop)))

    @cached_property
    def _stored(self) -> dict[str, str]:
        return layout.column_names(self.dataset.manifest)

    @cached_property
    def _condition(self) -> Condition:
        types = {name: self.dataset.schema.field(own).type for name, own in self._stored.items()}
        return Condition(self.spec.where, pa.schema({"length": pa.int64(), "text": pa.large_string(), **types}))


advance, run = Filter.advance, Filter.run
