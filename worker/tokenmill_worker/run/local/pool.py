"""Gives local jobs' tasks to worker processes, which it starts as they are needed and replaces when they die."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from tokenmill import storage
from tokenmill.errors import JobError, TokenmillError
from tokenmill.jobs import LONG_JOBS
from tokenmill_worker.cpus import usable_cores, usable_memory
from tokenmill_worker.run import phases
from tokenmill_worker.run.channel import Heartbeat
from tokenmill_worker.run.local.batches import holds_a_full_batch, take_ahead, take_batch
from tokenmill_worker.run.local.forkserver import ForkServer, Spawn
from tokenmill_worker.run.local.job import LocalJob, ModelKey, Ticket
from tokenmill_worker.run.local.messages import Answers, Expect, Failed, Paused, Reply, Resume, Run, SmallBatch, Stop
from tokenmill_worker.run.local.process import WorkerProcess
from tokenmill_worker.run.placement import Placement
from tokenmill_worker.run.policy import Policy, WorkerLostError, share_blame
from tokenmill_worker.steps import Counts

POLICY = Policy()
# Even a pool of one keeps a few processes, so that a script that goes back and forth between models loads each once.
MIN_PROCESSES = 4


class Pool:
    """Callers hold `lock`. At most `size` tasks run at once, and a model has at most `size` workers.

    Its weights have workers besides: one for each of `gpus`, or without any as many of `size` as fit in memory.
    """

    def __init__(
        self, size: int, gpus: Sequence[Placement], lock: threading.Condition, may_fork: Callable[[], bool]
    ) -> None:
        self.workers: list[WorkerProcess] = []
        self.small: dict[ModelKey, deque[Ticket]] = {}
        self.server: ForkServer | None = None
        self._long: list[LocalJob] = []
        self._size = max(size, len(gpus))
        self._gpus = gpus
        self._cores = usable_cores()
        self._fitting: dict[ModelKey, int] = {}
        self._lock = lock
        self._may_fork = may_fork

    def add(self, job: LocalJob) -> None:
        if job.is_long:
            self._long.insert(0, job)
        else:
            self.small.setdefault(job.key, deque()).append(Ticket(job))

    def schedule(self) -> None:
        """Call after every change to a job."""
        self._long = [job for job in self._long if not job.ended]
        for worker in self.workers:
            if worker.ticket and not worker.ticket.is_wanted:
                worker.send(Stop())
        try:
            for key, queue in list(self.small.items()):
                self._schedule_small(key, queue)
            while sum(worker.ticket is not None for worker in self.workers) < self._size and self._schedule_task():
                pass
        except OSError as error:
            for job in [*self._long, *(ticket.job for queue in self.small.values() for ticket in queue)]:
                job.finish(JobError(f"A local worker cannot be started: {error}."))

    def _schedule_small(self, key: ModelKey, queue: deque[Ticket]) -> None:
        while queue:
            if queue[0].job.ended:
                queue.popleft()
                continue
            worker = self._worker_for_small(key, queue)
            if worker is None:
                return
            self._send_batch(worker, take_batch(queue, key))
        del self.small[key]

    def _send_batch(self, worker: WorkerProcess, batch: list[Ticket]) -> None:
        for ticket in batch:
            ticket.job.start()
        worker.batches.append(batch)
        worker.send(SmallBatch([ticket.job.payload for ticket in batch], self._threads(worker.key)))

    def _on_pause(self, worker: WorkerProcess) -> None:
        wanted = [ticket for ticket in worker.batches[-1] if ticket.is_wanted]
        if wanted and (batch := take_ahead(self.small.get(worker.key, deque()), wanted)):
            self._send_batch(worker, batch)
        else:
            worker.send(Resume(cancelled=not wanted))

    def _worker_for_small(self, key: ModelKey, queue: deque[Ticket]) -> WorkerProcess | None:
        peers = self._workers_of(key)
        # A job that was on a worker when it died runs alone from then on, so that only the guilty one fails.
        free = [worker for worker in peers if worker.idle or not (worker.batches or queue[0].attempts)]
        if free:
            return min(free, key=lambda worker: not worker.idle)
        if not peers or (len(peers) < self._most(key) and holds_a_full_batch(queue, key)):
            return self._start(key, "tokenmill_worker.run.small")
        return None

    def _schedule_task(self) -> bool:
        for job in self._long:
            if (task := job.next_task()) is None:
                continue
            peers = self._workers_of(key := job.key_for(task))
            able = peers
            if task.needs == "nothing" or not key.location:
                able = peers + [worker for worker in self.workers if not worker.placement.gpu_layers]
            worker = next((worker for worker in able if worker.idle), None)
            if worker is None and len(peers) >= self._most(key):
                continue
            worker = worker or self._start(key, LONG_JOBS[job.kind].module)
            worker.ticket = job.take()
            assert worker.ticket.task
            worker.send(Run(worker.ticket.task, self._threads(key)))
            job.start()
            # To the back of the line, so that jobs take turns.
            self._long.remove(job)
            self._long.append(job)
            return True
        return False

    def _workers_of(self, key: ModelKey) -> list[WorkerProcess]:
        return [worker for worker in self.workers if worker.key == key]

    def _most(self, key: ModelKey) -> int:
        """How many workers there may be for it."""
        if not key.weights:
            return self._size
        if not self._gpus and key not in self._fitting:
            from tokenmill_worker.llama.weights_file import WeightsFile
            from tokenmill_worker.run.weights import workers_that_fit

            # A file that cannot be run gets one worker, which says why.
            self._fitting[key] = 1
            with suppress(TokenmillError):
                self._fitting[key] = workers_that_fit(WeightsFile(str(key.location)), self._size, usable_memory()) or 1
        return len(self._gpus) or self._fitting[key]

    def _threads(self, key: ModelKey) -> int:
        """The cores, shared out among as many workers as there is work for."""
        if not key.weights:
            return 1
        waiting = sum(job.tasks_left for job in self._long) + sum(map(len, self.small.values()))
        batches = sum(bool(worker.batches) for worker in self.workers)
        return max(self._cores // min(waiting + batches, self._most(key)), 1)

    def _start(self, key: ModelKey, module: str, *, warm: bool = False) -> WorkerProcess:
        alike = [worker for worker in self.workers if worker.key.weights == key.weights]
        spare = next((worker for worker in alike if worker.idle and worker.key != key), None)
        if spare and len(alike) >= max(self._size, MIN_PROCESSES):
            self.workers.remove(spare)
            spare.retire()
        if self.server and not self.server.is_alive():
            self.server.close()
            self.server = None
        server = self.server = self.server or ForkServer(fork=self._may_fork())
        taken = [worker.placement for worker in self._workers_of(key)]
        placement = next((gpu for gpu in self._gpus if key.weights and gpu not in taken), Placement())
        worker = WorkerProcess(key, placement)
        spawn = Spawn(key.location, module, warm, storage.current_roots(), placement)
        self.workers.append(worker)
        threading.Thread(
            target=lambda: self._on_exit(worker, worker.run(server, spawn, POLICY, self._on_reply)), daemon=True
        ).start()
        return worker

    def _on_reply(self, worker: WorkerProcess, reply: Reply) -> None:
        with self._lock:
            ticket = worker.ticket
            if isinstance(reply, Answers):
                for small, outcome in zip(worker.batches.pop(), reply.outcomes, strict=True):
                    if isinstance(outcome, Failed):
                        self._try_again(small, outcome.error)
                    else:
                        small.job.finish(outcome)
            elif isinstance(reply, Paused):
                self._on_pause(worker)
            elif ticket is None or ticket.task is None:
                return
            elif isinstance(reply, Heartbeat):
                ticket.progress = reply.counts
            elif isinstance(reply, Expect):
                job = ticket.job
                while ticket.is_wanted and len(self._workers_of(job.key)) < min(reply.tasks, self._most(job.key)):
                    self._start(job.key, LONG_JOBS[job.kind].module, warm=True)
            else:
                worker.ticket = None
                if isinstance(reply, Failed):
                    self._try_again(ticket, reply.error)
                elif ticket.is_wanted:
                    ticket.job.taken.remove(ticket)
                    ticket.job.say_why(None)
                    phases.record(ticket.job, ticket.task, reply.outcome)
            self.schedule()

    def _on_exit(self, worker: WorkerProcess, fate: str) -> None:
        with self._lock:
            if worker not in self.workers:
                return
            self.workers.remove(worker)
            tasks = [worker.ticket] if worker.ticket else []
            small = [ticket for batch in worker.batches for ticket in batch]
            for ticket, is_blamed in share_blame(tasks, small):
                if is_blamed:
                    self._try_again(ticket, WorkerLostError(fate))
                else:
                    self._requeue(ticket)
            self.schedule()

    def _try_again(self, ticket: Ticket, error: TokenmillError) -> None:
        if not ticket.is_wanted:
            return
        ticket.attempts += 1
        verdict = POLICY.judge(str(ticket), ticket.attempts, error)
        if isinstance(verdict, TokenmillError):
            ticket.job.finish(verdict)
        elif verdict:
            ticket.job.say_why(f"trying again after: {error.message}")
            timer = threading.Timer(verdict, self._after_delay, [ticket])
            timer.daemon = True
            timer.start()
        else:
            self._requeue(ticket)

    def _after_delay(self, ticket: Ticket) -> None:
        with self._lock:
            self._requeue(ticket)
            self.schedule()

    def _requeue(self, ticket: Ticket) -> None:
        if ticket.is_wanted:
            ticket.progress = Counts()
            (ticket.job.returned if ticket.task else self.small.setdefault(ticket.job.key, deque())).appendleft(ticket)
