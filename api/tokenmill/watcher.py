"""Lets any number of tasks wait for jobs with a handful of threads."""

import threading
from contextlib import suppress

import anyio
from anyio.lowlevel import RunVar, current_token

from tokenmill.dispatch.base import Dispatcher

ROUND_SECONDS = 0.1
MAX_ROUNDS = 8

_watchers = RunVar["dict[Dispatcher, Watcher]"]("tokenmill_watchers")


class Watcher:
    """A round is one thread's short wait for all the jobs that no other round covers.

    Each event loop has its own watcher, and only that loop's thread touches its state.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._token = current_token()
        self._waiters: dict[str, set[_Waiter]] = {}
        self._uncovered: set[str] = set()
        self._rounds = 0

    @classmethod
    def of(cls, dispatcher: Dispatcher) -> "Watcher":
        watchers = _watchers.get(None)
        if watchers is None:
            _watchers.set(watchers := {})
        if dispatcher not in watchers:
            watchers[dispatcher] = cls(dispatcher)
        return watchers[dispatcher]

    async def until_ended(self, job_id: str) -> None:
        waiter = _Waiter()
        waiters = self._waiters.setdefault(job_id, set())
        waiters.add(waiter)
        try:
            self._uncovered.add(job_id)
            self._start_round(MAX_ROUNDS)
            await waiter.woken.wait()
        finally:
            waiters.remove(waiter)
            if not waiters:
                del self._waiters[job_id]
            if not self._waiters:
                _watchers.get().pop(self._dispatcher, None)
        if waiter.error:
            raise waiter.error

    def _start_round(self, limit: int) -> None:
        if self._rounds < limit:
            job_ids, self._uncovered = self._uncovered & self._waiters.keys(), set()
            if job_ids:
                self._rounds += 1
                threading.Thread(target=self._run_round, args=(job_ids,), daemon=True).start()

    def _run_round(self, job_ids: set[str]) -> None:
        error = None
        try:
            ended = self._dispatcher.wait(job_ids, ROUND_SECONDS)
        except Exception as caught:
            ended, error = job_ids, caught
        # The loop may have ended meanwhile.
        with suppress(RuntimeError):
            anyio.from_thread.run_sync(self._end_round, job_ids - ended, ended, error, token=self._token)

    def _end_round(self, going: set[str], ended: set[str], error: Exception | None) -> None:
        for job_id in ended:
            for waiter in self._waiters.get(job_id, ()):
                waiter.error = error
                waiter.woken.set()
        self._rounds -= 1
        self._uncovered |= going
        # Slow jobs keep to half of the rounds, so that a new job seldom waits for one.
        self._start_round(MAX_ROUNDS // 2)


class _Waiter:
    def __init__(self) -> None:
        self.woken = anyio.Event()
        self.error: Exception | None = None
