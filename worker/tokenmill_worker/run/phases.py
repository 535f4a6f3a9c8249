"""What a long job runs next. Both dispatchers ask here, and each keeps the answer in a ledger of its own.

A job's first task is its step's `advance`, which returns a phase. When that phase's tasks are done `advance` runs
again, and so on until it returns the job's result.
"""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol

import msgspec
from msgspec.structs import replace

from tokenmill import jobs
from tokenmill.errors import UsageError
from tokenmill_worker.steps import Context, Counts, Phase

if TYPE_CHECKING:
    from tokenmill_worker.steps.base import Step

# Stands for a call of `advance` where the number of a task would.
ADVANCE = -1

# What a task gives: its counts or, from `advance`, the next phase or the job's result as JSON.
Outcome = Counts | Phase | bytes


class Task(msgspec.Struct, frozen=True):
    payload: bytes
    # For `advance`, the phase that has ended, if any has.
    phase: Phase | None = None
    index: int = ADVANCE

    def __str__(self) -> str:
        if self.phase is None:
            return "the planning task"
        return (
            f'the task after "{self.phase.name}"'
            if self.index == ADVANCE
            else f'task {self.index} of "{self.phase.name}"'
        )

    @property
    def needs(self) -> str:
        """As `Phase.needs`. The planning task of a job in `jobs.WEIGHTS_KINDS` needs the weights too."""
        return "vocabulary" if self.phase is None else "nothing" if self.index == ADVANCE else self.phase.needs

    def run(self, context: Context) -> Outcome:
        spec = jobs.decode(self.payload)
        if spec.kind not in jobs.LONG_JOBS:
            raise UsageError(f"A {spec.kind} job has no phases. Use tokenmill's client to queue work.")
        step: type[Step] = resolve_name(jobs.LONG_JOBS[spec.kind].step)
        if self.phase and self.index != ADVANCE:
            return step.run(spec, self.phase, self.index, context)
        outcome = step.advance(spec, self.phase, context)
        return outcome if isinstance(outcome, Phase) else msgspec.json.encode(outcome)


class Ledger(Protocol):
    """Where a dispatcher keeps one long job."""

    def count(self, task: Task, counts: Counts) -> tuple[int, int]:
        """Mark a task done, once. Return how many of the phase's tasks are done, and the job's rejected records."""

    def replace_tasks(self, first: Task, indexes: Sequence[int], *, done: int | None = None) -> None:
        """Stop the job's tasks, and queue these, which differ from `first` only in their index.

        With `done` their phase is new, and the job's counts start again from its totals. Only `rejected` adds up.
        """

    def finish(self, result: bytes) -> None: ...


def record(ledger: Ledger, task: Task, outcome: Outcome) -> None:
    """Take a job on from what one of its tasks gave."""
    if isinstance(outcome, bytes):
        ledger.finish(outcome)
    elif isinstance(outcome, Phase):
        left = sorted(set(range(outcome.tasks)).difference(outcome.done))
        indexes = left if left and not _rejects_too_many(outcome, outcome.totals.rejected) else [ADVANCE]
        first = Task(task.payload, replace(outcome, done=[]), indexes[0])
        ledger.replace_tasks(first, indexes, done=outcome.tasks - len(left))
    else:
        assert task.phase
        done, rejected = ledger.count(task, outcome)
        if done == task.phase.tasks or _rejects_too_many(task.phase, rejected):
            end_phase(ledger, task)


def end_phase(ledger: Ledger, task: Task) -> None:
    ledger.replace_tasks(replace(task, index=ADVANCE), [ADVANCE])


def _rejects_too_many(phase: Phase, rejected: int) -> bool:
    return phase.max_rejects is not None and rejected > phase.max_rejects
