"""RQ's worker, with the parts replaced that do not fit. docs/architecture.md gives the reason for each."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from rq import SimpleWorker, worker_registration
from rq.exceptions import StopRequested
from rq.serializers import JSONSerializer

from tokenmill.errors import TokenmillError
from tokenmill.queue import records, upkeep
from tokenmill.queue.connection import Connection
from tokenmill.queue.long import HeldTask
from tokenmill.queue.records import NO_MODEL, WEIGHTS
from tokenmill.status import WorkerInfo

# An idle worker looks this often, in seconds, whether it has been suspended.
_IDLE_WAIT = 2


class QueueWorker(SimpleWorker):
    """Takes the tasks under the names in `takes`. `run` does one; `failed` hears of what that raised."""

    dequeue_timeout = _IDLE_WAIT
    should_run_maintenance_tasks = False
    connection: Connection
    redis_server_version: Any
    _ordered_queues: list[Any]

    def __init__(
        self,
        connection: Connection,
        info: WorkerInfo,
        *,
        lease: float,
        run: Callable[[HeldTask], None],
        failed: Callable[[HeldTask, TokenmillError], None],
    ) -> None:
        self.model = info.model or NO_MODEL
        self.takes = [] if info.gpu_layers else list(dict.fromkeys([self.model, NO_MODEL]))
        self.takes += [self.model + WEIGHTS] if info.runs_weights else []
        names = [records.queue_name(model, "steps") for model in self.takes]
        classes: dict[str, Any] = {"queue_class": records.TaskQueue, "job_class": records.TaskJob}
        super().__init__(
            names, info.id, connection=connection, serializer=JSONSerializer, prepare_for_work=False, **classes
        )
        self.hostname, self.pid, self.redis_server_version = info.host, info.pid, records.OLDEST_REDIS
        self.info = info
        # The fingerprint that live workers serve under this worker's model name, where it is not its own.
        self.standing_by_for: str | None = None
        # Likewise the identity of their weights. It then leaves alone only the work that needs those.
        self.other_weights: str | None = None
        # Those that were done since the last heartbeat, which adds them to RQ's count.
        self.small_jobs = 0
        self._lease, self._run, self._failed = lease, run, failed
        self._error: TokenmillError | None = None
        self._is_blocked = False
        self._shown, self._shown_at = info, -math.inf

    def serve(self) -> None:
        """Run RQ's loop until `stop` is called. Another thread must call `renew` meanwhile."""
        self.work(logging_level="ERROR", dequeue_strategy="round_robin")  # type: ignore[arg-type]

    def stop(self) -> None:
        """Take nothing new. A signal handler may call it."""
        first, self._stop_requested = not self._stop_requested, True
        if first and self._is_blocked:
            raise StopRequested

    def renew(self, task: str | None = None) -> None:
        """Renew the lease. RQ's records cost Redis more, so they are written only when they change or age."""
        renew = partial(self.connection.run, "heartbeat", worker=self.name, lease=self._lease, drains=True)
        other = renew(model=self.model, fingerprint=self.info.fingerprint or "", takes=self.takes)
        self.standing_by_for = other and other.decode()
        info = msgspec.structs.replace(self.info, task=task)
        if info.weights and not other:
            theirs = renew(model=self.model + WEIGHTS, fingerprint=info.weights, takes=[])
            self.other_weights = theirs and theirs.decode()
        elif info.runs_weights:
            self.connection.run("wake", model=self.model + WEIGHTS, drains=True)
        if self.other_weights:
            note = f'runs no weights until the workers that hold others as "{self.model}" are gone'
            info = msgspec.structs.replace(info, runs_weights=False, note=note)
        if other:
            note = f'standing by until the workers that serve another tokenizer as "{self.model}" are gone'
            info = msgspec.structs.replace(info, standby=True, note=note)
        if info != self._shown or time.monotonic() - self._shown_at > self._lease / 4:
            self._shown, self._shown_at = info, time.monotonic()
            self._write_records(info)

    def open_to(self, model: str) -> bool:
        """Whether it takes the work under this one of its names now."""
        return not (self.standing_by_for or (self.other_weights and model.endswith(WEIGHTS)))

    @property
    def takes_small(self) -> list[str]:
        """Small jobs without a model are left to the workers that hold none."""
        return [model for model in self.takes if model != NO_MODEL or model == self.model]

    def _write_records(self, info: WorkerInfo) -> None:
        """All of them, since Redis may have lost its data."""
        with self.connection.pipeline() as pipeline:
            self.heartbeat(pipeline=pipeline)
            self.birth_date = self.birth_date or self.last_heartbeat
            record = {**self.serialize(), "state": self.get_state(), "tokenmill": msgspec.json.encode(info)}
            pipeline.hset(self.key, mapping=record).pexpire(self.key, round(self._lease * 1000))
            done, self.small_jobs = self.small_jobs, 0
            pipeline.hincrby(self.key, "successful_job_count", done)
            worker_registration.register(self, pipeline)
            pipeline.execute()
        for execution in list(self.executions.values()):
            self.maintain_heartbeats(execution.job, execution)

    def heartbeat(self, timeout: int | None = None, pipeline: Any = None) -> None:
        """RQ's loop sends several for each job. `renew` makes those that cost a round trip needless."""
        if pipeline is not None:
            super().heartbeat(int(self._lease) + 1, pipeline)

    def get_heartbeat_ttl(self, job: Any, working_time: float = 0) -> int:
        """Long past the lease, so that the reconciler moves a lost task before anybody's clean-up fails it."""
        return int(self._lease) + 60

    def queue_names(self) -> list[str]:
        return [*(records.queue_name(model, "small") for model in self.takes_small), *super().queue_names()]

    def register_birth(self) -> None:
        self.renew()

    def register_death(self) -> None:
        """The caller does it with `leave`, once its other threads are done."""

    def leave(self) -> None:
        for model in self.takes:
            upkeep.dismiss(self.connection, model, self.name)
        upkeep.free_name(self.connection, self.model, self.info.fingerprint or "")
        if self.info.weights:
            upkeep.free_name(self.connection, self.model + WEIGHTS, self.info.weights)

    def subscribe(self) -> None:
        """The documented ACL user has no channels."""

    def _install_signal_handlers(self) -> None:
        """Ours call `stop`. RQ's talk to Redis, which may be away."""

    def dequeue_job_and_maintain_ttl(self, timeout: int | None, max_idle_time: int | None = None) -> Any:
        """RQ would block for minutes, and so not see `rq suspend`."""
        while True:
            try:
                self._is_blocked = True
                if self._stop_requested:
                    return None
                known = dict.fromkeys([*self._ordered_queues, *self.queues])
                self._ordered_queues = [queue for queue in known if self.open_to(records.model_of(queue.name))]
                if not self._ordered_queues:
                    time.sleep(0.25)
                elif taken := super().dequeue_job_and_maintain_ttl(timeout, timeout):
                    return taken
                else:
                    self.check_for_suspension(burst=False)
            except ValueError:
                self.log.error("The queue held something that is not the id of a job.")
            finally:
                self._is_blocked = False

    def execute_job(self, job: Any, queue: Any) -> None:
        task = HeldTask(self.connection, records.model_of(queue.name), job.id, self.name)
        job.run, self._error = lambda: self._run(task), None
        super().execute_job(job, queue)
        if self._error:
            self._failed(task, self._error)

    def handle_exception(self, job: Any, *exc_info: Any) -> None:
        error = exc_info[1]
        self._error = error if isinstance(error, TokenmillError) else records.foreign_task()
