"""Brings a worker its work from Redis: tasks through RQ's loop, small jobs and heartbeats on a thread each."""

import logging
import math
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import msgspec

from tokenmill import limits
from tokenmill.errors import IncompatibleWorkerError, JobCancelledError, TokenmillError, TransientError, flatten
from tokenmill.queue import upkeep
from tokenmill.queue.connection import Connection, UnreachableError
from tokenmill.queue.long import HeldTask
from tokenmill.queue.small import Batch, HeldJob, SmallQueue
from tokenmill.queue.worker import QueueWorker
from tokenmill.status import WorkerInfo
from tokenmill_worker.run import phases
from tokenmill_worker.run.fleet import ledger
from tokenmill_worker.run.fleet.latency import SmallJobTotals
from tokenmill_worker.run.fleet.settings import Settings, WorkerReport
from tokenmill_worker.run.gpus import read_memory
from tokenmill_worker.run.worker import Worker, start_thread
from tokenmill_worker.steps import Counts, Phase

log = logging.getLogger(__name__)

# Heartbeats also carry progress and bring back cancellations, so they come more often than a lease needs.
_LONGEST_BEAT = 1.0
_RECONNECT_PAUSE = 0.25
_SPEED_SECONDS = 30


class Feed:
    def __init__(
        self, worker: Worker, info: WorkerInfo, settings: Settings, report: Callable[[WorkerReport], None]
    ) -> None:
        self._worker = worker
        self._policy = settings.policy
        self._lease = settings.lease
        self._beat = min(_LONGEST_BEAT, settings.lease / 4)
        self._report = report
        self._connection = Connection(settings.redis, self._wait_for_redis)
        self._rq = QueueWorker(self._connection, info, lease=settings.lease, run=self._run_task, failed=self._failed)
        self._small = deque(SmallQueue(self._connection, model, info.id) for model in self._rq.takes_small)
        # (time, tokens that the weights had run by then)
        self._samples: deque[tuple[float, int]] = deque(maxlen=math.ceil(_SPEED_SECONDS / self._beat))
        worker.admit = self._admit
        self._tally: Counter[str] = Counter()
        self._small_totals = {queue.model: SmallJobTotals() for queue in self._small}
        self._task: HeldTask | None = None
        self._lost: HeldTask | None = None
        self._stopping = self._handing_back = self._standby = False
        self._renewing = threading.Lock()
        self._last_outage = -float("inf")

    def run(self, on_ready: Callable[[], None]) -> NoReturn:
        """Serve until `stop` is called, and end the process."""
        self._renew()
        on_ready()
        start_thread(self._keep_renewing)
        start_thread(self._keep_serving_small)
        self._rq.serve()
        self._stopping = True
        # Both are kept to the end, so that the threads take no job and write no record after `leave`.
        with self._worker.cutting_in(), self._renewing:
            self._send_report()
            self._rq.leave()
            os._exit(0)

    def stop(self, *, hand_back: bool) -> None:
        self._stopping, self._handing_back = True, self._handing_back or hand_back
        self._rq.stop()

    def _wait_for_redis(self, error: UnreachableError) -> None:
        if self._handing_back or (self._stopping and not self._task):
            os._exit(0)
        if time.monotonic() - self._last_outage > 30:
            log.warning("%s", error)
        self._last_outage = time.monotonic()
        self._worker.mark_progress()
        time.sleep(_RECONNECT_PAUSE)

    def _keep_renewing(self) -> None:
        while True:
            time.sleep(self._beat)
            self._renew()

    def _renew(self) -> None:
        with self._renewing:
            task = self._task
            self._describe_weights()
            self._rq.renew(task.id if task else None)
            if task and not task.report(self._worker.counts):
                self._lost = task
            if (other := self._rq.standing_by_for) and not self._standby:
                log.warning(
                    "Standing by, since live workers serve another tokenizer under this name: their fingerprint is %s "
                    "and this one's is %s. It takes over when they are gone. To serve both, give each a name.",
                    *(other, self._rq.info.fingerprint),
                )
            elif self._standby and not other:
                log.info("The other tokenizer's workers are gone, so this one takes over.")
            self._standby = bool(other)
            self._send_report()

    def _send_report(self) -> None:
        info = self._rq.info
        tally = {**self._tally, "weights_tokens": self._worker.tokens_run}
        weights = info.tokens_per_second, info.gpu, info.gpu_memory
        self._report(WorkerReport(self._standby, tally, self._small_totals, *weights))

    def _describe_weights(self) -> None:
        if (weights := self._worker.weights) is None:
            return
        self._samples.append((time.monotonic(), self._worker.tokens_run))
        (then, before), (now, after), info = self._samples[0], self._samples[-1], self._rq.info
        self._rq.info = msgspec.structs.replace(
            info,
            weights=weights.identity,
            tokens_per_second=round((after - before) / max(now - then, self._beat)),
            gpu_memory=read_memory(info.gpu) if info.gpu and info.gpu_layers else None,
        )

    def _admit(self, identity: str) -> None:
        """The first weights that are mapped under a name hold it, for as long as their workers live."""
        if identity != self._rq.info.weights:
            self._renew()
        if other := self._rq.other_weights:
            raise IncompatibleWorkerError(
                f'Live workers hold other weights as "{self._rq.model}": {other}, and these are {identity}. '
                "To serve both, give each a name."
            )

    def _keep_serving_small(self) -> None:
        while True:
            if not (queues := self._open_queues()):
                time.sleep(self._beat)
            elif queue := queues[0].wait(5, *queues[1:]):
                if self._task:
                    # An idle worker may get to the jobs before this one's task makes way.
                    queue.pass_on()
                with self._worker.cutting_in():
                    if not self._stopping and (batch := queue.take()):
                        self._run_small(queue, batch)

    def _open_queues(self) -> list[SmallQueue]:
        """In another order each time, since the first is preferred."""
        self._small.rotate()
        return [] if self._stopping else [queue for queue in self._small if self._rq.open_to(queue.model)]

    def _run_small(self, queue: SmallQueue, batch: Batch) -> None:
        began, totals = time.monotonic(), self._small_totals[queue.model]
        results = self._worker.run_small(list(batch.values()), partial(self._pause, queue, batch, began))
        done = {}
        for job_id, result in zip(batch, results, strict=True):
            if isinstance(result, bytes):
                done[job_id] = result
            else:
                totals.outcomes[self._small_job_failed(HeldJob(queue, job_id), result)] += 1
        queue.finish(done)
        ran = time.monotonic() - began
        totals.observe(batch.waits[job_id] + ran for job_id in done)
        totals.outcomes["done"] += len(done)
        self._tally["done"] += len(done)
        self._rq.small_jobs += len(done)

    def _pause(self, paused: SmallQueue, batch: Batch, began: float) -> bool:
        """As `Worker.run_small` asks. Every job that needs no weights is quick enough to cut in."""
        if not paused.holds_any(batch):
            raise JobCancelledError("The job was stopped.")
        if time.monotonic() - began > self._lease:
            self._pass_task_on()
        largest = max(len(payload) for payload in batch.values() if isinstance(payload, bytes))
        for queue in self._open_queues():
            if others := queue.take_ahead(largest / limits.WEIGHTS_CUT_IN_RATIO if queue.needs_weights else math.inf):
                self._run_small(queue, others)
                return True
        return False

    def _pass_task_on(self) -> None:
        """A task that waits here for a slow small job would hold up its whole job, so another worker gets it."""
        task = self._task
        if task and task is not self._lost and sum(upkeep.leases(self._connection, task.model).values()) > 1:
            # The next heartbeat finds that it has moved. `task` itself belongs to the main thread.
            ledger.hand_back(self._connection, HeldTask(self._connection, task.model, task.id, task.worker))

    def _small_job_failed(self, held: HeldJob, error: TokenmillError) -> str:
        """Returns the outcome, as the metrics name it."""
        if isinstance(error, JobCancelledError):
            log.info("It was cancelled or moved, so the job was left.", extra={"task": held.id})
            held.finish(error)
            return "cancelled"
        if isinstance(error, IncompatibleWorkerError):
            # A job of another release may yet find its worker, while a rolling update goes on.
            error = TransientError(error.message)
        return self._try_again(held, error)

    def _run_task(self, held: HeldTask) -> None:
        if not held.start():
            return
        self._task = held
        try:
            task = ledger.read_task(self._connection, held.job_id, held.turn, held.index)
            outcome = self._worker.run_task(task, lambda: self._handing_back or self._lost is held)
            if self._lost is held:
                return log.info("It was cancelled or moved, so the task was left.", extra={"task": held.id})
            if isinstance(outcome, TokenmillError):
                raise outcome
            phases.record(ledger.RedisLedger(held), task, outcome)
        finally:
            self._task = None
        self._tally["done"] += 1
        if isinstance(outcome, Phase):
            done = (outcome.name, len(outcome.done), outcome.tasks)
            log.info('Planned "%s". Tasks done: %d of %d.', *done, extra={"task": held.id})
        elif not isinstance(outcome, Counts):
            log.info("Finished the job.", extra={"task": held.id})
        elif task.needs == "vocabulary":
            self._tally.update(msgspec.structs.asdict(outcome))

    def _failed(self, held: HeldTask, error: TokenmillError) -> None:
        if isinstance(error, JobCancelledError):
            log.info("The worker is stopping, so the task was handed back.", extra={"task": held.id})
            ledger.hand_back(self._connection, held)
        elif isinstance(error, IncompatibleWorkerError):
            log.warning("Handed back: %s", error, extra={"task": held.id})
            ledger.hand_back(self._connection, held, self._beat, flatten(error)[1])
        else:
            self._try_again(held, error)

    def _try_again(self, held: HeldJob | HeldTask, error: TokenmillError) -> str:
        again = ledger.try_again(self._connection, self._policy, held, error)
        log.warning("%s: %s", "A transient error" if again else "Failed", error, extra={"task": held.id})
        outcome = "retried" if again else "failed"
        self._tally[outcome] += 1
        return outcome
