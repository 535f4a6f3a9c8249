"""The nursery's child processes."""

import os
import signal
from contextlib import suppress

POLL_SECONDS = 0.25
FROZEN_SECONDS = 10.0


class Brood:
    def __init__(self) -> None:
        self._alive: set[int] = set()
        self._exit_codes: dict[int, int] = {}
        # Counted in polls, and not by the clock, which also runs while Ctrl-Z holds the nursery with its workers.
        self._stopped_for: dict[int, float] = {}

    def add(self, pid: int) -> None:
        self._alive.add(pid)

    def reap(self, pid: int) -> int:
        """End a worker if it still runs. Return its exit code, or minus the signal that killed it."""
        if pid in self._alive:
            _kill(pid)
            self._note(*os.waitpid(pid, 0))
        return self._exit_codes.pop(pid)

    def kill_frozen(self) -> None:
        """Call once a poll."""
        while self._alive and (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
            self._note(*change)
        for pid in self._stopped_for:
            self._stopped_for[pid] += POLL_SECONDS
            if self._stopped_for[pid] >= FROZEN_SECONDS:
                _kill(pid)

    def kill_all(self) -> None:
        for pid in self._alive:
            _kill(pid)
        for pid in self._alive:
            os.waitpid(pid, 0)

    def _note(self, pid: int, status: int) -> None:
        self._stopped_for.pop(pid, None)
        if os.WIFSTOPPED(status):
            self._stopped_for[pid] = 0
        elif not os.WIFCONTINUED(status):
            self._alive.discard(pid)
            self._exit_codes[pid] = os.waitstatus_to_exitcode(status)


def _kill(pid: int) -> None:
    # macOS refuses a signal for a process that has ended.
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)
