"""The step that keeps the documents for which an SQL condition is true."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from tokenmill.errors import InputError
from tokenmill.jobs import FilterSpec
from tokenmill.layout import Json
from tokenmill_worker.steps import Counts, Phase
from tokenmill_worker.steps.derived import DerivedStep, Removal
from tokenmill_worker.table.condition import Condition
from tokenmill_worker.table.database import connect
from tokenmill_worker.table.documents import DocumentTable


class Filter(DerivedStep):
    spec: FilterSpec

    def options(self) -> Json:
        self._condition.check()
        return {"where": self.spec.where}

    def phases(self) -> Iterator[Phase]:
        yield self.writing("filter")

    def filter(self, index: int) -> Counts:
        part = self.dataset.parts[index]
        try:
            verdicts = pa.concat_arrays([self._condition.evaluate(rows) for rows in self._table.batches(part)])
        except InputError:
            self.folder.set_failed(True)
            raise
        is_null, passes = np.asarray(verdicts.is_null()), np.asarray(verdicts.fill_null(True))
        reasons = {"the condition is false": ~passes, "the condition is null": is_null}
        return self.carry(index, [Removal(reason, np.flatnonzero(went)) for reason, went in reasons.items()])

    @cached_property
    def _table(self) -> DocumentTable:
        return DocumentTable(self.dataset, self.context.tick)

    @cached_property
    def _condition(self) -> Condition:
        return Condition(connect(), self._table, self.spec.where)
