"""The base of every long job.

A dispatcher calls `advance`, runs the tasks of the phase that it returns, and calls `advance` again, until that returns
the job's result. Any of these calls may run again, or twice at once, and on any worker. So each makes the step anew,
and the truth about the job is in its output folder:

    first advance     claim()   then the first of phases() that has tasks left
    a task            open()    then the method that has the phase's name
    a later advance   open()    then the next of phases() that has tasks left, or else finish()

Only `claim`, and the tasks of a phase that says what it `needs`, have the job's model. What the other calls must know
of it, `claim` puts in `learnt`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import astuple, replace

from tokenmill.errors import DatasetError, NotFoundError, StorageError
from tokenmill.layout import Json
from tokenmill_worker.steps import Context, Counts, Needs, Phase
from tokenmill_worker.steps.opened import forget, open_once
from tokenmill_worker.store.folder import Folder, note_name

if TYPE_CHECKING:
    from tokenmill.dataset import Dataset


class Step(ABC):
    """A phase's tasks are the method of its name. A repeated phase has a name like "judge-2", and passes on the 2."""

    def __init__(
        self,
        spec: Any,
        context: Context,
        plan: str | None = None,
        learnt: Json | None = None,
        passed: Sequence[str] = (),
    ) -> None:
        """Without the id of the `plan` that the job began with, this begins the job."""
        self.spec, self.context = spec, context
        # Small JSON that `claim` leaves for every later call.
        self.learnt = learnt or {}
        # The names of the phases that this run has been through.
        self.passed = list(passed)
        if plan is None:
            self.plan = self.claim()
        else:
            self.plan = plan
            self.open()

    @abstractmethod
    def claim(self) -> str:
        """Refuse what cannot work, take the output, and return the id of the plan. It has the job's model."""

    @abstractmethod
    def open(self) -> None:
        """What every later call does in place of `claim`."""

    @abstractmethod
    def phases(self) -> Iterator[Phase]:
        """Each phase in turn, with what is done of it. The next is asked for only once that is all."""

    @abstractmethod
    def finish(self) -> Json:
        """Write the record which says that the job is finished, and return its result."""

    @property
    def size(self) -> int:
        """What a phase's tasks read in all, in bytes."""
        return 0

    @classmethod
    def advance(cls, spec: Any, finished: Phase | None, context: Context) -> Phase | Json:
        """The phase after `finished`, or the first one. After the last, the job's result."""
        if finished is None:
            step = cls(spec, context)
        else:
            passed = [*finished.state["passed"], finished.name]
            step = cls(spec, context.for_needs("nothing"), finished.key, finished.state["learnt"], passed)
        outcome = step.proceed()
        if not isinstance(outcome, Phase):
            return outcome
        context.expect(outcome.tasks - len(outcome.done))
        return replace(outcome, key=step.plan, state={"learnt": step.learnt, "passed": step.passed})

    @classmethod
    def run(cls, spec: Any, phase: Phase, index: int, context: Context) -> Counts:
        """Do one task of a phase."""
        step = cls(spec, context.for_needs(phase.needs), phase.key, phase.state["learnt"], phase.state["passed"])
        try:
            return step.run_task(phase.name, index)
        finally:
            # Its members refer to each other, so what they hold would otherwise wait for the garbage collector.
            vars(step).clear()

    def proceed(self) -> Phase | Json:
        """The next phase that has tasks left, or else the result."""
        last = None
        for last in self.phases():
            if len(last.done) < last.tasks:
                return last
        # A job's status takes its totals from a phase, so a run with nothing left to do still shows the last one.
        return last if last and not self.passed else self.finish()

    def run_task(self, phase: str, index: int) -> Counts:
        name, *number = phase.split("-")
        counts: Counts = getattr(self, name)(index, *map(int, number))
        return counts

    def phase(
        self, name: str, tasks: int, done: Iterable[int], totals: Counts | None = None, *, needs: Needs = "nothing"
    ) -> Phase:
        return Phase(
            name=name,
            key=self.plan,
            tasks=tasks,
            needs=needs,
            size=self.size,
            done=list(done),
            totals=totals or Counts(),
        )


class FolderStep(Step):
    """A step whose phases hand files to each other in the work folder, which is cleared when the job is finished.

    So a task that comes late may find its input gone. This class tells that apart from a fault.
    """

    folder: Folder

    @abstractmethod
    def result(self) -> Json | None:
        """The job's result, if the folder is finished. It has the totals of `documents` and `tokens`."""

    @classmethod
    def advance(cls, spec: Any, finished: Phase | None, context: Context) -> Phase | Json:
        if finished:
            forget(spec.run, finished.key)
        return super().advance(spec, finished, context)

    @classmethod
    def run(cls, spec: Any, phase: Phase, index: int, context: Context) -> Counts:
        try:
            return super().run(spec, phase, index, context)
        except (NotFoundError, DatasetError):
            # An input may have been replaced since this worker opened it. If so, opening it anew raises that error.
            forget(spec.run, phase.key)
            cls(spec, context.for_needs(phase.needs), phase.key, phase.state["learnt"], phase.state["passed"])
            raise

    def proceed(self) -> Phase | Json:
        try:
            outcome = None if self.is_over() else super().proceed()
            if isinstance(outcome, Phase):
                if outcome.name in self.passed:
                    raise self.folder.lacks("files that were written")
                return outcome
        except (StorageError, DatasetError):
            # Another run of this job may have finished meanwhile, and cleared the work folder.
            if self.folder.read_record() is None or self.result() is None:
                raise
        if (result := self.result()) is None:
            raise self.folder.lacks("files that were written")
        self.folder.clear_work()
        if self.passed:
            return result
        totals = Counts(self.size, result["documents"], result["tokens"], result.get("rejected", 0))
        return self.phase("finished", 0, [], totals)

    def run_task(self, phase: str, index: int) -> Counts:
        counts = Counts()
        try:
            if not self.is_over():
                counts = super().run_task(phase, index)
        except (StorageError, DatasetError):
            if not self.is_over():
                raise
        if self.is_over():
            # This worker was late, and nobody else will clear what it wrote.
            self.folder.clear_work()
            self.folder.check_owner()
        return counts

    def open_dataset(self, folders: str | Sequence[str]) -> "Dataset":
        """The one way in which a step opens the datasets that it reads."""
        from tokenmill.dataset import open_dataset

        folders = (folders,) if isinstance(folders, str) else tuple(folders)
        is_claimed = hasattr(self, "plan")
        return open_once(self.spec.run, self.plan, folders) if is_claimed else open_dataset(folders)

    def is_over(self) -> bool:
        """Whether the folder is finished, or no longer this job's."""
        record = self.folder.read_record()
        return record is None or record["id"] != self.plan or self.folder.is_finished(record)

    def noted(
        self, name: str, tasks: int, notes: Iterable[Json | None] | None = None, *, needs: Needs = "nothing"
    ) -> Phase:
        """A phase whose tasks each end with `write_note`."""
        notes = self.folder.read_notes(name, tasks) if notes is None else notes
        done = {index: Counts(*note["counts"]) for index, note in enumerate(notes) if note}
        return self.phase(name, tasks, done, sum(done.values(), Counts()), needs=needs)

    def write_note(self, phase: str, index: int, counts: Counts, note: Json | None = None) -> Counts:
        self.folder.write_note(note_name(phase, index), {**(note or {}), "counts": astuple(counts)})
        return counts

    def read_note(self, name: str, index: int | None = None) -> Json:
        """A note that an earlier phase has left: a task's, or one that sums up."""
        if (note := self.folder.read_note(name if index is None else note_name(name, index))) is None:
            raise self.folder.lacks("files that were written")
        return note
