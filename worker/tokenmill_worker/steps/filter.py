"""The step that keeps the documents that meet all of some conditions.

With `count` it is a dry run. Its tasks then write notes in place of parts, to a scratch folder that goes at the end.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tokenmill.errors import InputError
from tokenmill.jobs import FilterSpec
from tokenmill.layout import Json
from tokenmill_worker.steps import Context, Counts, Phase
from tokenmill_worker.steps.base import Step
from tokenmill_worker.steps.derived import DerivedStep, Removal
from tokenmill_worker.store.folder import scratch_location
from tokenmill_worker.table.documents import DocumentTable
from tokenmill_worker.table.judge import STAYS, Judge


class Filter(DerivedStep):
    spec: FilterSpec

    def __init__(self, spec: FilterSpec, context: Context, *later: Any) -> None:
        if spec.count:
            spec = replace(spec, out=scratch_location(spec.out, spec.run))
        super().__init__(spec, context, *later)

    def options(self) -> Json:
        self.spec.check()
        self._judge.check()
        return {}

    def phases(self) -> Iterator[Phase]:
        yield self.noted("count", len(self.dataset.parts)) if self.spec.count else self.writing("filter")

    def filter(self, index: int) -> Counts:
        verdicts = self._verdicts(index)
        reasons = enumerate(self._judge.reasons)
        return self.carry(index, [Removal(reason, np.flatnonzero(verdicts == number)) for number, reason in reasons])

    def count(self, index: int) -> Counts:
        verdicts, lengths = self._verdicts(index), self.dataset.parts[index].lengths
        removed = {}
        for number in np.unique(verdicts[verdicts != STAYS]).tolist():
            gone = lengths[verdicts == number]
            removed[self._judge.reasons[number]] = {"documents": len(gone), "tokens": int(gone.sum())}
        stays = lengths[verdicts == STAYS]
        counts = Counts(self.counts(0, int(lengths.sum())).size, len(stays), int(stays.sum()))
        return self.write_note("count", index, counts, {"removed": removed})

    def proceed(self) -> Phase | Json:
        # A count leaves no finished folder in which to look for its result.
        return Step.proceed(self) if self.spec.count else super().proceed()

    def finish(self) -> Json:
        return self._finish_count() if self.spec.count else super().finish()

    def _finish_count(self) -> Json:
        """The totals that the manifest would have, under the same keys."""
        removed: dict[str, Counter[str]] = {reason: Counter() for reason in self._judge.reasons}
        for index in range(len(self.dataset.parts)):
            self.context.tick()
            for reason, gone in self.read_note("count", index)["removed"].items():
                removed[reason].update(gone)
        self.folder.remove_tree(self.folder.location)
        gone = {name: sum(each[name] for each in removed.values()) for name in ("documents", "tokens")}
        stays = {name: self.dataset.manifest[name] - gone[name] for name in gone}
        reasons = {reason: dict(each) for reason, each in removed.items() if each}
        step = {"step": self.spec.kind, "options": self.spec.plan_options(), **stays, "removed": reasons}
        return {**stays, "removed": gone, "steps": [*self.dataset.steps, step]}

    def _verdicts(self, index: int) -> NDArray[np.int16]:
        try:
            return self._judge.verdicts(self.dataset.parts[index])
        except InputError:
            self.folder.set_failed(True)
            raise

    @cached_property
    def _judge(self) -> Judge:
        spec = self.spec
        return Judge(DocumentTable(self.dataset, self.context.tick), spec.where, spec.language, spec.rules)
