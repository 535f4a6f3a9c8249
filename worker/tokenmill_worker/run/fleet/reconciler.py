"""Repairs the queues of a daemon's models. Every daemon does it, and doing it twice is harmless."""

import logging
import time
from collections.abc import Collection, Sequence

from tokenmill.errors import QueueError
from tokenmill.queue import overview
from tokenmill.queue.connection import Connection
from tokenmill.queue.consumer import Consumer, Lease
from tokenmill_worker.run.fleet.settings import Settings

log = logging.getLogger(__name__)


class Reconciler:
    """Its methods block, and none raises when Redis is away."""

    def __init__(self, settings: Settings, models: Sequence[str]) -> None:
        self._connection = Connection(settings.redis)
        self._lease = settings.lease
        self._consumers = {model: settings.consumer(self._connection, model) for model in models}
        # A wrong URL or password ends the daemon here, before any worker starts.
        overview.declare(self._connection, models)
        self._up_since: float | None = time.monotonic()
        self.backlogs: dict[str, int] = {}

    @property
    def redis_is_up(self) -> bool:
        return self._up_since is not None

    def reconcile(self) -> None:
        try:
            overview.declare(self._connection, list(self._consumers))
            if self._up_since is None:
                log.info("Redis answers again.")
                self._up_since = time.monotonic()
            # After an outage every lease looks lapsed, until the workers have had time to renew it.
            settled = time.monotonic() - self._up_since > self._lease / 2
            for model, consumer in self._consumers.items():
                if consumer.reconcile() and settled:
                    _recover_lapsed(model, consumer)
            self.backlogs = overview.backlogs(self._connection, list(self._consumers))
        except QueueError as error:
            if self._up_since is not None:
                log.warning("%s", error)
            self._up_since = None

    def bury(self, model: str, worker: str, reason: str | None) -> None:
        """Requeue a dead worker's tasks now. Without a `reason` they are not at fault."""
        consumer = self._consumers[model]
        try:
            held = [lease for lease in consumer.leases() if lease.worker == worker]
            suspects = _suspects(held) if reason else []
            consumer.hand_back([lease for lease in held if lease not in suspects])
            consumer.blame(suspects, f"its worker {reason}")
            consumer.dismiss(worker)
        except QueueError as error:
            log.warning("The tasks move once their leases lapse: %s", error, extra={"model": model, "worker": worker})


def _suspects(held: Collection[Lease]) -> list[Lease]:
    """A worker that holds small jobs beside a step was running those, between two of the step's batches."""
    return [lease for lease in held if lease.lane == "small"] or list(held)


def _recover_lapsed(model: str, consumer: Consumer) -> None:
    leases = consumer.leases()
    for worker in {lease.worker for lease, lapsed in leases.items() if lapsed}:
        held = [lease for lease in leases if lease.worker == worker]
        lapsed = [lease for lease in held if leases[lease]]
        suspects = _suspects(held)
        log.warning("The worker let its leases lapse, so its tasks move.", extra={"model": model, "worker": worker})
        consumer.hand_back([lease for lease in lapsed if lease not in suspects])
        consumer.blame([lease for lease in lapsed if lease in suspects], "its worker stopped answering")
