"""What every worker process does, whichever dispatcher feeds it.

The main thread runs long jobs' tasks and another thread runs small jobs. They take turns: a task makes way at its
next `tick`, so a small job waits for one batch and not for a whole shard. Small jobs that run the weights can take
minutes too, so they pause between two calls of llama.cpp, for quicker jobs and to learn whether they were cancelled.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tokenmill import jobs, storage
from tokenmill.errors import JobCancelledError, TokenmillError, UsageError
from tokenmill_worker.run.channel import BEAT, Channel, Heartbeat
from tokenmill_worker.run.phases import ADVANCE, Outcome, Task
from tokenmill_worker.steps import Context, Counts, as_job_error

if TYPE_CHECKING:
    from tokenmill_worker.llama.weights import Weights
    from tokenmill_worker.tokenizer import ModelTokenizer

# Small jobs run the weights for at least this many seconds between two pauses.
PAUSE_INTERVAL = 0.25


class _Stopped(BaseException):
    """Raised through a task's `tick`. Not an `Exception`, so that no step mistakes it for a fault of its own."""


class Worker:
    """Holds one model, or none."""

    def __init__(
        self, model_location: str | None, *, overrides: dict[str, Any] | None = None, gpu_layers: int = 0
    ) -> None:
        self.counts = Counts()
        # Once they are mapped.
        self.weights: Weights | None = None
        self.threads = 1
        self.tokens_run = 0
        # Called with their identity before each use of the weights, which it may refuse.
        self.admit: Callable[[str], None] = lambda identity: None
        self._location = model_location
        self._overrides = overrides
        self._gpu_layers = gpu_layers
        self._lock = threading.Lock()
        self._turn = threading.Condition(self._lock)
        self._small_jobs_wait = False
        self._stalled = 0.0
        self._channel: Channel | None = None

    @cached_property
    def tokenizer(self) -> "ModelTokenizer | None":
        if self._location is None:
            return None
        from tokenmill_worker.tokenizer import ModelTokenizer
        from tokenmill_worker.tokenizer.opening import open_model

        # Not loaded yet, since a job's own overrides may mend a vocabulary that llama.cpp refuses.
        return ModelTokenizer(open_model(self._location, overrides=self._overrides))

    def load_weights(self, tokenizer: "ModelTokenizer") -> "Weights":
        from tokenmill_worker.llama import aborts
        from tokenmill_worker.run.weights import map_weights

        if self.weights is None or self.weights.file.changed():
            # Lest both take room on a GPU.
            self.weights = None
            aborts.listen(self._report_abort if self._channel else None)
            self.weights = map_weights(tokenizer, self._gpu_layers, self._count_run)
        self.weights.threads = self.threads
        self.admit(self.weights.identity)
        return self.weights

    def _report_abort(self, reason: str) -> None:
        assert self._channel is not None
        self._channel.send(Heartbeat(0, self.counts, reason))

    def _count_run(self, tokens: int) -> None:
        self.tokens_run += tokens
        self.mark_progress()

    def mark_progress(self) -> None:
        self._stalled = 0

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Work that must show progress, as bytes that move to or from storage do."""
        with self._turn, storage.reporting(self.mark_progress):
            self.mark_progress()
            try:
                yield
            finally:
                self.mark_progress()
                self._turn.notify()

    @contextmanager
    def cutting_in(self) -> Iterator[None]:
        """As `busy`, but ahead of the rest of a running task."""
        self._small_jobs_wait = True
        with self.busy():
            self._small_jobs_wait = False
            yield

    def run_small(
        self, payloads: Sequence[bytes | TokenmillError], pause: Callable[[], bool] = lambda: False
    ) -> list[bytes | TokenmillError]:
        """Each job's result or error. One job's fault does not touch the others. Call it while `cutting_in`.

        `pause` runs one batch of other jobs, and returns whether any waited. It raises `JobCancelledError` if nobody
        wants these jobs any more.
        """
        from tokenmill_worker.run.small import SmallJobs

        resumed = time.monotonic()

        def tick(counts: Counts) -> None:
            nonlocal resumed
            paused = time.monotonic()
            if (ran := paused - resumed) >= PAUSE_INTERVAL:
                # The others get as much time as these jobs had, so that neither side starves.
                while pause() and time.monotonic() < paused + ran:
                    pass
                resumed = time.monotonic()

        small = SmallJobs(Context(lambda: self.tokenizer, tick, load_weights=self.load_weights))
        specs = [_small_spec(payload) if isinstance(payload, bytes) else payload for payload in payloads]
        results = iter(small.run([spec for spec in specs if not isinstance(spec, TokenmillError)]))
        return [spec if isinstance(spec, TokenmillError) else next(results) for spec in specs]

    def run_task(
        self, task: Task, stop: Callable[[], bool], expect: Callable[[int], None] = lambda tasks: None
    ) -> Outcome | TokenmillError:
        """The task's outcome or error. Once `stop` says so, that is `JobCancelledError`."""

        def tick(counts: Counts) -> None:
            if task.index != ADVANCE and counts != Counts():
                self.counts = counts
            self.mark_progress()
            if stop():
                raise _Stopped
            if self._small_jobs_wait:
                self._turn.wait()

        try:
            with self.busy():
                return task.run(Context(lambda: self.tokenizer, tick, expect, self.load_weights))
        except _Stopped:
            return JobCancelledError("The task was stopped.")
        except Exception as error:
            return as_job_error(error)
        finally:
            self.counts = Counts()

    def send_heartbeats(self, channel: Channel) -> None:
        """Until the other end hangs up."""
        self._channel = channel
        with suppress(OSError):
            while True:
                channel.send(Heartbeat(self._stalled, self.counts))
                time.sleep(BEAT)
                if self._lock.locked():
                    self._stalled += BEAT


def _small_spec(payload: bytes) -> jobs.SmallSpec | TokenmillError:
    try:
        spec = jobs.decode(payload)
    except TokenmillError as error:
        return error
    if isinstance(spec, jobs.SmallSpec):
        return spec
    return UsageError(f"A {spec.kind} job is not a small job. Use tokenmill's client to queue work.")


def start_thread(main: Callable[[], object]) -> None:
    """A thread that its process cannot do without. If `main` raises, the process ends."""

    def run() -> None:
        try:
            main()
        except Exception as error:
            import logging

            logging.getLogger(__name__).error("%s", error, exc_info=not isinstance(error, TokenmillError))
            os._exit(1)

    threading.Thread(target=run, daemon=True).start()
