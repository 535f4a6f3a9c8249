"""Lets an object learn that a copy of it is in use in a child process, as under a `DataLoader` with workers."""

import os
import select
import weakref
from multiprocessing.context import get_spawning_popen
from typing import Any


class Copies:
    """A forked child tells its parent through a pipe. For a spawned child, the parent pickles the copy itself."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._was_sent = False
        self._has_told = False
        self._reading, self._writing = os.pipe()
        for end in (self._reading, self._writing):
            weakref.finalize(self, os.close, end)

    def __reduce__(self) -> tuple[Any, ...]:
        self._was_sent |= get_spawning_popen() is not None
        return Copies, ()

    def note_use(self) -> None:
        if not self._has_told and os.getpid() != self._pid:
            os.write(self._writing, b"\0")
            self._has_told = True

    def are_used_elsewhere(self) -> bool:
        if os.getpid() != self._pid:
            return False
        waiting = select.poll()
        waiting.register(self._reading, select.POLLIN)
        return self._was_sent or bool(waiting.poll(0))
