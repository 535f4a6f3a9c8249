"""Gives local jobs' tasks to worker processes, which it starts as they are needed and replaces when they die."""

import threading
from collections import deque
from collections.abc import Callable

from tokenmill import limits, storage
from tokenmill.errors import JobError, PassingError, TokenmillError, revive
from tokenmill.status import State
from tokenmill_worker.run.local.job import LocalJob, ModelKey, Task
from tokenmill_worker.run.local.messages import (
    Answers,
    Expect,
    Failure,
    Finished,
    Progress,
    Reply,
    SmallBatch,
    Stop,
)
from tokenmill_worker.run.local.nursery import Nursery, Spawn
from tokenmill_worker.run.local.process import WorkerProcess
from tokenmill_worker.steps import STEPS, Counts

MAX_DEATHS = 3
RETRY_DELAYS = (0.5, 1, 2, 4, 8, 16)
# Even a pool of one keeps a few processes, so that a script that goes back and forth between models loads each once.
MIN_PROCESSES = 4


class Pool:
    """Callers hold `lock`. At most `size` steps run at once, and a model has at most `size` workers."""

    def __init__(
        self, size: int, lock: threading.Condition, on_end: Callable[[LocalJob], None], may_fork: Callable[[], bool]
    ) -> None:
        self.workers: list[WorkerProcess] = []
        self.small: dict[ModelKey, deque[Task]] = {}
        self.staged: list[LocalJob] = []
        self.nursery: Nursery | None = None
        self._size = size
        self._lock = lock
        self._on_end = on_end
        self._may_fork = may_fork

    def add(self, job: LocalJob) -> None:
        if job.staged:
            self.staged.insert(0, job)
        else:
            self.small.setdefault(job.key, deque()).append(Task(job))

    def end(self, job: LocalJob, state: State, outcome: bytes | TokenmillError) -> None:
        if job.ended:
            return
        job.end(state, outcome)
        if job.staged:
            self.staged.remove(job)
            for worker in self.workers:
                if worker.step and worker.step.job is job:
                    worker.send(Stop())
        self._on_end(job)

    def schedule(self) -> None:
        try:
            self._schedule()
        except OSError as error:
            for job in [*self.staged, *(task.job for queue in self.small.values() for task in queue)]:
                self.end(job, "failed", JobError(f"A local worker cannot be started: {error}."))

    def _schedule(self) -> None:
        for key, queue in list(self.small.items()):
            self._schedule_small(key, queue)
            if not queue:
                del self.small[key]
        while sum(worker.step is not None for worker in self.workers) < self._size and self._schedule_step():
            pass

    def _schedule_small(self, key: ModelKey, queue: deque[Task]) -> None:
        while queue:
            if queue[0].job.ended:
                queue.popleft()
                continue
            worker = self._worker_for_small(key, queue)
            if worker is None:
                return
            worker.batch = _take_batch(queue)
            worker.send(SmallBatch([task.job.payload for task in worker.batch]))

    def _worker_for_small(self, key: ModelKey, queue: deque[Task]) -> WorkerProcess | None:
        peers = self._workers_of(key)
        # A task that was on a worker when it died runs alone from then on, so that only the guilty one fails.
        free = [
            worker
            for worker in peers
            if worker.idle or (worker.step and not (worker.batch or worker.step.deaths or queue[0].deaths))
        ]
        if free:
            return min(free, key=lambda worker: not worker.idle)
        if not peers or (len(peers) < self._size and _holds_a_full_batch(queue)):
            return self._start(key, "tokenmill_worker.run.small")
        return None

    def _schedule_step(self) -> bool:
        for job in self.staged:
            if not job.has_step():
                continue
            peers = self._workers_of(job.key)
            worker = next((worker for worker in peers if worker.idle), None)
            if worker is None and len(peers) >= self._size:
                continue
            worker = worker or self._start(job.key, STEPS[job.kind])
            worker.step = task = job.take_step()
            assert task.step
            worker.send(task.step)
            job.start()
            # To the back of the line, so that jobs take turns.
            self.staged.remove(job)
            self.staged.append(job)
            return True
        return False

    def _workers_of(self, key: ModelKey) -> list[WorkerProcess]:
        return [worker for worker in self.workers if worker.key == key]

    def _start(self, key: ModelKey, module: str, *, warm: bool = False) -> WorkerProcess:
        spare = next((worker for worker in self.workers if worker.idle and worker.key != key), None)
        if spare and len(self.workers) >= max(self._size, MIN_PROCESSES):
            self.workers.remove(spare)
            spare.retire()
        if self.nursery and not self.nursery.is_alive():
            self.nursery.close()
            self.nursery = None
        self.nursery = self.nursery or Nursery(fork=self._may_fork())
        spawn = Spawn(key[0], module, warm, storage.current_roots())
        worker = WorkerProcess(key, self.nursery, spawn, self._on_reply, self._on_exit)
        self.workers.append(worker)
        return worker

    def _on_reply(self, worker: WorkerProcess, reply: Reply) -> None:
        with self._lock:
            if isinstance(reply, Answers):
                batch, worker.batch = worker.batch, []
                for task, outcome in zip(batch, reply.outcomes, strict=True):
                    if isinstance(outcome, Failure):
                        self._on_failure(task, outcome)
                    else:
                        self.end(task.job, "done", outcome)
            elif worker.step:
                self._on_step_reply(worker, worker.step, reply)
            self.schedule()

    def _on_step_reply(self, worker: WorkerProcess, task: Task, reply: Reply) -> None:
        job = task.job
        if isinstance(reply, Progress):
            task.progress = reply.counts
        elif isinstance(reply, Expect):
            while not job.ended and len(self._workers_of(job.key)) < min(reply.shards, self._size):
                self._start(job.key, STEPS[job.kind], warm=True)
        else:
            worker.step = None
            if isinstance(reply, Failure):
                self._on_failure(task, reply)
            elif isinstance(reply, Finished):
                self.end(job, "done", reply.result)
            elif not job.ended and not isinstance(reply, Answers):
                job.advance(reply)

    def _on_failure(self, task: Task, failure: Failure) -> None:
        error = revive(failure.name, failure.message)
        if not isinstance(error, PassingError) or task.passing_errors == len(RETRY_DELAYS):
            return self.end(task.job, "failed", error)
        timer = threading.Timer(RETRY_DELAYS[task.passing_errors], self._after_delay, [task])
        task.passing_errors += 1
        timer.daemon = True
        timer.start()

    def _after_delay(self, task: Task) -> None:
        with self._lock:
            self._requeue(task)
            self.schedule()

    def _on_exit(self, worker: WorkerProcess, fate: str) -> None:
        with self._lock:
            if worker not in self.workers:
                return
            self.workers.remove(worker)
            for task in reversed([worker.step, *worker.batch] if worker.step else worker.batch):
                task.deaths += 1
                if task.deaths < MAX_DEATHS:
                    self._requeue(task)
                else:
                    message = f"{MAX_DEATHS} workers died while running {task}. The last one {fate}."
                    self.end(task.job, "failed", JobError(message))
            self.schedule()

    def _requeue(self, task: Task) -> None:
        if not task.job.ended:
            task.progress = Counts()
            (task.job.ready if task.step else self.small.setdefault(task.job.key, deque())).appendleft(task)


def _take_batch(queue: deque[Task]) -> list[Task]:
    batch = [queue.popleft()]
    size = len(batch[0].job.payload)
    while queue and len(batch) < limits.BATCH_JOBS and size < limits.BATCH_SIZE:
        if batch[0].deaths or queue[0].deaths:
            break
        task = queue.popleft()
        if not task.job.ended:
            batch.append(task)
            size += len(task.job.payload)
    for task in batch:
        task.job.start()
    return batch


def _holds_a_full_batch(queue: deque[Task]) -> bool:
    if len(queue) >= limits.BATCH_JOBS:
        return True
    return sum(len(task.job.payload) for task in queue) >= limits.BATCH_SIZE
