"""Repairs the queues of a daemon's models. One daemon at a time does it for a model, and twice would be harmless."""

import logging
import secrets
import time
from collections.abc import Sequence

from tokenmill.errors import QueueError
from tokenmill.queue import long, overview, upkeep
from tokenmill.queue.connection import Connection
from tokenmill.queue.records import NO_MODEL, NOBODY, WEIGHTS
from tokenmill.queue.small import HeldJob, SmallQueue
from tokenmill_worker.run import phases
from tokenmill_worker.run.fleet import ledger
from tokenmill_worker.run.fleet.settings import Settings
from tokenmill_worker.run.policy import WorkerLostError, share_blame

log = logging.getLogger(__name__)

# Kubernetes may end all of a container's processes at once, and then no daemon is left to tell why.
_LAPSED = "stopped answering, as happens when its machine goes or its whole container runs out of memory"


class Reconciler:
    """Its methods block, and none raises when Redis is away."""

    def __init__(self, settings: Settings, models: Sequence[str]) -> None:
        self._connection = Connection(settings.redis)
        self._settings = settings
        self._name = secrets.token_hex(4)
        # For each model, the tasks that were neither waiting nor running in the last round.
        self._strays = {model: set[str]() for model in models}
        # A wrong URL or password ends the daemon here, before any worker starts.
        overview.models(self._connection)
        self._up_since: float | None = time.monotonic()
        self.backlogs: dict[str, int] = {}
        self.reconcile()

    @property
    def redis_is_up(self) -> bool:
        return self._up_since is not None

    def reconcile(self) -> None:
        try:
            overview.declare(self._connection, list(self._strays))
            if self._up_since is None:
                log.info("Redis answers again.")
                self._up_since = time.monotonic()
            # After an outage every lease looks lapsed, until the workers have had time to renew it.
            settled = time.monotonic() - self._up_since > self._settings.lease / 2
            for model in self._strays:
                if upkeep.claim(self._connection, model, self._name, 3 * self._settings.reconcile):
                    self._repair(model, settled=settled)
                self.backlogs[model] = upkeep.backlog(self._connection, model)
        except QueueError as error:
            if self._up_since is not None:
                log.warning("%s", error)
            self._up_since = None

    def release(self, model: str, worker: str, fate: str | None) -> None:
        """Queue a dead worker's work again now. Without a `fate` the work is not at fault."""
        try:
            self._release(model, worker, fate)
        except QueueError as error:
            log.warning("The tasks move once the lease lapses: %s", error, extra={"model": model, "worker": worker})

    def _release(self, model: str, worker: str, fate: str | None) -> None:
        connection, model = self._connection, model.removesuffix(WEIGHTS)
        models = [NO_MODEL] if model == NO_MODEL else [model, model + WEIGHTS, NO_MODEL]
        jobs = [job for name in models for job in long.active_jobs(connection, name).values()]
        tasks: list[long.HeldTask | HeldJob] = [task for _, held in jobs for task in held if task.worker == worker]
        small = [job for name in models for job in SmallQueue(connection, name, worker).held()]
        for held, is_blamed in share_blame(tasks, small):
            if fate and is_blamed:
                ledger.try_again(connection, self._settings.policy, held, WorkerLostError(fate))
            else:
                ledger.hand_back(connection, held)
        for name in models:
            upkeep.dismiss(connection, name, worker)

    def _repair(self, model: str, *, settled: bool) -> None:
        connection = self._connection
        leases = upkeep.leases(connection, model)
        for worker in (worker for worker, runs in leases.items() if settled and not runs):
            log.warning("The worker let its lease lapse, so its tasks move.", extra={"model": model, "worker": worker})
            self._release(model, worker, _LAPSED)
        for job_id in upkeep.due(connection, model, "small"):
            SmallQueue(connection, model).wake(job_id)

        waiting, due = upkeep.waiting_tasks(connection, model), upkeep.due(connection, model, "steps")
        strays = set()
        for job_id, (turn, tasks) in long.active_jobs(connection, model).items():
            if not (turn and tasks):
                self._go_on(model, job_id, turn)
            for task in tasks:
                if task.id not in waiting if task.worker == NOBODY else task.worker not in leases:
                    strays.add(task.id)
                # Seen once, a stray may be on its way from the queue to a worker.
                if task.id in due or (task.id in strays and task.id in self._strays[model]):
                    ledger.hand_back(connection, task)
        self._strays[model] = strays - self._strays[model]
        upkeep.tidy(connection, model)

    def _go_on(self, model: str, job_id: str, turn: str) -> None:
        """The worker that did a phase's last task died before it said so. Or the job's record was removed by hand."""
        job = long.LongJob(self._connection, job_id).during("turn", turn)
        if not turn:
            job.abandon(model)
        elif (task := ledger.read_task(self._connection, job_id, turn)).phase:
            phases.end_phase(ledger.RedisLedger(job), task)
