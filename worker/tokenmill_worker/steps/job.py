"""The course of every step that writes a folder in several phases."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import astuple, replace

from tokenmill.errors import DatasetError, StorageError
from tokenmill.layout import Json
from tokenmill_worker.steps import Context, Counts, Phase
from tokenmill_worker.store.folder import Folder, note_name


class FolderJob(ABC):
    """A step's module exports its subclass's `advance` and `run`. A phase's tasks are the method of the phase's name.

    One that is repeated has a name like "judge-2", and its method gets that number too.
    Every task makes the object anew, and works out the same from the spec and the folder.
    """

    folder: Folder
    # What a phase's tasks read in all, in bytes.
    size: int

    @abstractmethod
    def __init__(self, spec: Any, context: Context, plan: str | None) -> None:
        """Without the id of a `plan`, which the job had when it began, this claims the folder."""

    @abstractmethod
    def phases(self) -> Iterator[Phase]:
        """Each phase in turn, with what is done of it. The next is asked for only once that is all."""

    @abstractmethod
    def result(self) -> Json | None:
        """The job's result, if the folder is finished."""

    @abstractmethod
    def finish(self) -> None:
        """Write the record that says so."""

    @classmethod
    def advance(cls, spec: Any, finished: Phase | None, context: Context) -> Phase | Json:
        job = cls(spec, context, finished.key if finished else None)
        passed = [*finished.state["passed"], finished.name] if finished else []
        try:
            if not job.is_over():
                phase = next((phase for phase in job.phases() if len(phase.done) < phase.tasks), None)
                if phase and phase.name in passed:
                    raise job.folder.lacks("files that were written")
                if phase:
                    context.expect(phase.tasks - len(phase.done))
                    return replace(phase, state=phase.state | {"passed": passed})
                job.finish()
        except (StorageError, DatasetError):
            # Another run of this job may have finished meanwhile, and cleared the work folder.
            if job.folder.read_record() is None or job.result() is None:
                raise
        if (result := job.result()) is None:
            raise job.folder.lacks("files that were written")
        job.folder.clear_work()
        return result

    @classmethod
    def run(cls, spec: Any, phase: Phase, index: int, context: Context) -> Counts:
        job = cls(spec, context, phase.key)
        try:
            return job._run(phase, index)
        finally:
            # Its members refer to each other, so what they hold would otherwise wait for the garbage collector.
            vars(job).clear()

    def _run(self, phase: Phase, index: int) -> Counts:
        counts = Counts()
        try:
            if not self.is_over():
                name, *number = phase.name.split("-")
                counts = getattr(self, name)(index, *map(int, number))
        except (StorageError, DatasetError):
            if not self.is_over():
                raise
        if self.is_over():
            # This worker was late, and nobody else will clear what it wrote.
            self.folder.clear_work()
            self.folder.check_owner()
        return counts

    def is_over(self) -> bool:
        """Whether the folder is finished, or no longer this job's."""
        record = self.folder.read_record()
        return record is None or record["id"] != self.folder.plan or self.folder.is_finished(record)

    def phase(self, name: str, tasks: int, done: Iterable[int], totals: Counts | None = None) -> Phase:
        return Phase(
            name=name, key=self.folder.plan, tasks=tasks, size=self.size, done=list(done), totals=totals or Counts()
        )

    def noted(self, name: str, tasks: int, notes: Iterable[Json | None] | None = None) -> Phase:
        """A phase whose tasks each end with `write_note`."""
        notes = self.folder.read_notes(name, tasks) if notes is None else notes
        done = {index: Counts(*note["counts"]) for index, note in enumerate(notes) if note}
        return self.phase(name, tasks, done, sum(done.values(), Counts()))

    def write_note(self, phase: str, index: int, counts: Counts, note: Json | None = None) -> Counts:
        self.folder.write_note(note_name(phase, index), {**(note or {}), "counts": astuple(counts)})
        return counts

    def read_note(self, name: str, index: int | None = None) -> Json:
        """A note that an earlier phase has left: a task's, or one that sums up."""
        if (note := self.folder.read_note(name if index is None else note_name(name, index))) is None:
            raise self.folder.lacks("files that were written")
        return note
