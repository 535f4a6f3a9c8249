"""A worker's loop: a batch of small jobs, then a step of a staged job, which serves small jobs as it goes."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import msgspec

from tokenmill import jobs
from tokenmill.errors import IncompatibleWorkerError, PassingError, QueueError, TokenmillError
from tokenmill.queue.connection import UnreachableError
from tokenmill.queue.consumer import Consumer, Lease, SmallTask, Step
from tokenmill.queue.records import foreign_task
from tokenmill_worker.run.fleet.heartbeat import Heartbeat
from tokenmill_worker.run.runner import Runner
from tokenmill_worker.steps import Counts, as_job_error

log = logging.getLogger(__name__)

# An idle worker looks at the queues this often unasked, for jobs that a plain RQ producer added.
_IDLE_WAIT = 1.0
_RECONNECT_PAUSE = 0.25
# How long a worker leaves alone a job that it cannot run. The job may then have been planned anew.
_AVOID_FOR = 30.0


class _Interrupted(BaseException):
    """Raised through a step's `tick`. No task catches it, as none catches KeyboardInterrupt."""


class Pulse:
    """What a worker shares with the thread that reports to its daemon, and with its signal handlers."""

    def __init__(self) -> None:
        self.ready = False
        self.progress_at = time.monotonic()
        self.tally: Counter[str] = Counter()
        self.idle = False
        self.take_no_more = False
        self.hand_back = False

    def mark_progress(self) -> None:
        self.progress_at = time.monotonic()


class Worker:
    def __init__(
        self, consumer: Consumer, runner: Runner, heartbeat: Heartbeat, pulse: Pulse, *, backoff: float
    ) -> None:
        self._consumer = consumer
        self._runner = runner
        self._heartbeat = heartbeat
        self._pulse = pulse
        self._backoff = backoff
        self._avoid: dict[str, float] = {}
        self._watch_small = threading.Event()
        self._read_job = lru_cache(maxsize=8)(self._fetch_job)

    def run(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()
        outage = False
        while not self._pulse.take_no_more:
            self._pulse.mark_progress()
            try:
                # Both, so that neither kind of work can starve the other.
                if not (self._serve_small() | self._serve_step()):
                    self._rest()
                outage = False
            except QueueError as error:
                if not outage:
                    log.warning("%s", error)
                outage = True
                time.sleep(_RECONNECT_PAUSE)

    def _rest(self) -> None:
        self._pulse.idle = True
        try:
            if not self._pulse.take_no_more:
                self._consumer.await_work(_IDLE_WAIT)
        finally:
            self._pulse.idle = False

    def _watch(self) -> None:
        """Clear the event when a small job waits, so that a busy worker need not ask Redis after every batch."""
        while self._watch_small.wait():
            try:
                if self._consumer.await_small(5 * _IDLE_WAIT):
                    self._watch_small.clear()
            except QueueError:
                time.sleep(_RECONNECT_PAUSE)

    def _serve_small(self) -> bool:
        tasks = self._consumer.take_small()
        if tasks:
            with self._heartbeat.holding([task.lease for task in tasks]):
                self._settle(self._run_small(tasks))
        return bool(tasks)

    def _run_small(self, tasks: list[SmallTask]) -> dict[Lease, bytes | TokenmillError]:
        results: dict[Lease, bytes | TokenmillError] = {}
        specs: dict[Lease, jobs.SmallSpec] = {}
        for task in tasks:
            try:
                spec = jobs.decode(task.payload())
                if not isinstance(spec, jobs.SmallSpec):
                    raise foreign_task()
                specs[task.lease] = spec
            except TokenmillError as error:
                results[task.lease] = error
        return results | dict(zip(specs, self._runner.run_small(list(specs.values())), strict=True))

    def _serve_step(self) -> bool:
        self._avoid = {job: until for job, until in self._avoid.items() if until > time.monotonic()}
        step = None if self._pulse.take_no_more else self._consumer.take_step(self._avoid)
        if step is None:
            return False
        lease = step.lease
        self._watch_small.set()
        with self._heartbeat.holding([lease]):
            try:
                self._run_step(step)
            except _Interrupted:
                why = "It was cancelled or moved" if self._heartbeat.has_lost(lease) else "The worker is stopping"
                log.info("%s, so the task was left.", why, extra={"task": lease.task})
                self._insist(self._consumer.hand_back, [lease])
            except IncompatibleWorkerError as error:
                log.warning("Handed back: %s", error, extra={"task": lease.task})
                self._avoid[step.job] = time.monotonic() + _AVOID_FOR
                self._insist(self._consumer.hand_back, [lease], because=error)
            except QueueError:
                raise
            except Exception as error:
                self._settle({lease: as_job_error(error)})
        return True

    def _run_step(self, step: Step) -> None:
        spec, state = self._insist(self._read_job, step.job, step.revision)
        lease, tick = step.lease, partial(self._tick, step)
        if step.stage == "begin":
            work = self._runner.begin(spec, tick)
            self._insist(self._consumer.complete_plan, lease, work)
            log.info("Planned. Shards done: %d of %d.", len(work.done), work.tasks, extra={"task": lease.task})
        elif step.stage == "finish":
            self._insist(self._consumer.complete, {lease: msgspec.json.encode(self._runner.finish(spec, state, tick))})
            log.info("Finished the job.", extra={"task": lease.task})
        else:
            counts = self._runner.run_shard(spec, state, int(step.stage), tick)
            self._insist(self._consumer.complete_shard, lease, counts)
            self._pulse.tally.update(msgspec.structs.asdict(counts))
        self._pulse.tally["done"] += 1

    def _fetch_job(self, job: str, revision: str) -> tuple[jobs.LongSpec, dict[str, Any]]:
        payload, handover = self._consumer.read_job(job)
        spec = jobs.decode(payload)
        if not isinstance(spec, jobs.LongSpec):
            raise foreign_task()
        return spec, msgspec.json.decode(handover)

    def _tick(self, step: Step, counts: Counts) -> None:
        self._pulse.mark_progress()
        if self._pulse.hand_back or self._heartbeat.has_lost(step.lease):
            raise _Interrupted
        if step.stage.isdecimal():
            self._heartbeat.record(step.lease, counts)
        if not self._watch_small.is_set() and not self._pulse.take_no_more:
            with suppress(QueueError):  # The step does not need Redis until it ends.
                self._serve_small()
            self._watch_small.set()

    def _settle(self, results: Mapping[Lease, bytes | TokenmillError]) -> None:
        ended = {}
        for lease, result in results.items():
            # A small job of another release may find its worker while a rolling update goes on.
            if isinstance(result, PassingError | IncompatibleWorkerError):
                log.warning("A passing error: %s", result, extra={"task": lease.task})
                self._pulse.tally["retried"] += 1
                self._insist(self._consumer.retry_later, [lease], result, backoff=self._backoff)
                continue
            if isinstance(result, TokenmillError):
                log.warning("Failed: %s", result, extra={"task": lease.task})
            self._pulse.tally["failed" if isinstance(result, TokenmillError) else "done"] += 1
            ended[lease] = result
        if ended:
            self._insist(self._consumer.complete, ended)

    def _insist(self, request: Callable[..., Any], *arguments: object, **options: object) -> Any:
        """Outwait an outage rather than drop finished work."""
        while True:
            try:
                return request(*arguments, **options)
            except UnreachableError:
                if self._pulse.hand_back:
                    raise
                self._pulse.mark_progress()
                time.sleep(_RECONNECT_PAUSE)
