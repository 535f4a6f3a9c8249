"""What all output folders share: a record that names the plan which owns the folder, and a place for unfinished work.

Other runs and late workers may be writing to a folder at any time, so its owner is checked around every write that
counts.
"""

import os
import tempfile
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import orjson
from xxhash import xxh3_64_hexdigest

from tokenmill import layout, storage
from tokenmill.errors import TO_RESUME, DatasetError, NotFoundError
from tokenmill.jobs import is_earlier
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.store.threads import map_in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Folder(ABC):
    """One plan's view of a folder."""

    RECORD: ClassVar[str]
    # What a message calls the folder's owner.
    OWNER: ClassVar[str]

    location: str
    plan: str
    # Called in every long loop.
    tick: Callable[[], None] = lambda: None

    @abstractmethod
    def read_record(self) -> Json | None:
        """It has the plan's `id`, and the `run` that last worked on it."""

    @abstractmethod
    def is_finished(self, record: Json) -> bool: ...

    @abstractmethod
    def remove_files(self, record: Json) -> None:
        """Remove the files that this record says we wrote, but not the record."""

    @abstractmethod
    def foreign_files(self, old: Json | None, new: Json) -> Iterable[str]:
        """Files that the new plan could replace, and that no record says we wrote."""

    def gives_way(self, record: Json) -> bool:
        """Whether another plan may take the folder without `overwrite`."""
        return False

    def claim(self, run: str, describe: Callable[[], Json], difference: Callable[[Json], str], overwrite: bool) -> Json:
        """Give the folder to this plan, or find that it has it. Returns the record, which `describe` makes anew."""
        old = self.read_record()
        shown = storage.redact(self.location)
        if old and old["id"] == self.plan and not (overwrite and is_earlier(old.get("run", ""), run)):
            if is_earlier(old.get("run", ""), run) and not self.is_finished(old):
                # The work is this run's from now on, so no retry of an earlier one may overwrite it.
                self.write_record(old := old | {"run": run})
            return old
        if old and not overwrite and not self.gives_way(old):
            raise self.refusal(difference(old))
        if old and is_earlier(run, old.get("run", "")):
            raise DatasetError(
                f"{shown} holds the work of a job that was submitted after this one. "
                f"To replace it, submit a new job with {option('overwrite', True)}."
            )
        new = describe()
        taken = min(self.foreign_files(old, new), default=None)
        if taken is None:
            if old:
                self.remove_files(old)
            if self.write_record(new, exclusive=old is None):
                return new
        if self.read_record() == old:
            raise layout.not_ours(taken or self.path(self.RECORD))
        # Another run got there first.
        return self.claim(run, describe, difference, overwrite)

    def refusal(self, difference: str) -> DatasetError:
        return DatasetError(
            f"{storage.redact(self.location)} holds another {self.OWNER}: {difference}. "
            f"Use another {option('out')}, or give {option('overwrite', True)} to start again."
        )

    def check_owner(self) -> Json:
        """The record. Raises DatasetError if the folder is no longer this plan's."""
        record = self.read_record()
        if record is None or record["id"] != self.plan:
            raise DatasetError(
                f"{storage.redact(self.location)} was overwritten or removed while this job ran. "
                f"Give each job its own {option('out')}."
            )
        return record

    def write_record(self, record: Json, *, exclusive: bool = False) -> bool:
        return storage.write(self.path(self.RECORD), layout.dump(record), exclusive=exclusive)

    def path(self, *names: str) -> str:
        return storage.join(self.location, *names)

    def work(self, *names: str) -> str:
        """A place for what phases hand to each other. It lasts until the job is finished."""
        return self.path(f".work-{self.plan}", *names)

    def write_note(self, name: str, note: Json) -> None:
        """A task's last act, which says that it is done and what it found."""
        storage.write(self.work(name), orjson.dumps(note))

    def read_note(self, name: str) -> Json | None:
        with suppress(NotFoundError):
            note: Json = orjson.loads(storage.read(self.work(name)))
            return note
        return None

    def read_notes(self, phase: str, tasks: int) -> Iterator[Json | None]:
        return self.map(self.read_note, (note_name(phase, index) for index in range(tasks)))

    def clear_work(self) -> None:
        self.remove_tree(self.work())

    def remove_tree(self, folder: str) -> None:
        entries = list(storage.walk(folder))
        self.remove(entry.location for entry in entries)
        for parent in {folder, *(entry.location.rpartition("/")[0] for entry in entries)}:
            storage.clear_temporary(parent)
        storage.remove_empty_folders(folder)

    def remove(self, locations: Iterable[str]) -> None:
        deque(self.map(storage.remove, locations), maxlen=0)

    def map(self, request: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return map_in_threads(request, items, self.location, self.tick)

    def lacks(self, what: str) -> DatasetError:
        self.check_owner()
        return DatasetError(f"{storage.redact(self.location)} lacks {what}. {TO_RESUME}")


def note_name(phase: str, index: int) -> str:
    return f"{phase}-{index:06}"


def scratch_location(out: str | None, run: str) -> str:
    """The folder of a job that only counts. On a fleet, every worker must be able to reach it."""
    roots = storage.current_roots()
    parent = out or (roots[0] if roots else tempfile.gettempdir())
    return storage.join(parent, f".tokenmill-count-{xxh3_64_hexdigest(os.fsencode(run))}")
