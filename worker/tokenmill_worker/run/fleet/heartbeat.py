"""Renews a worker's leases from a thread, so that a long task is never taken for dead."""

import os
import socket
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

import tokenmill
from tokenmill.errors import QueueError
from tokenmill.queue.consumer import Consumer, Lease
from tokenmill.status import WorkerInfo
from tokenmill_worker.run.fleet.settings import Orders
from tokenmill_worker.run.runner import Runner
from tokenmill_worker.steps import Counts

# Beats also carry progress and bring back cancellations, so they come more often than a lease needs.
_LONGEST_INTERVAL = 1.0


def describe_worker(orders: Orders, runner: Runner) -> WorkerInfo:
    model = runner.tokenizer
    return WorkerInfo(
        id=orders.worker,
        host=socket.gethostname(),
        pid=os.getpid(),
        version=tokenmill.__version__,
        model=orders.role.model if model else None,
        engine=model.engine("auto").name if model else None,
        fingerprint=model.fingerprint if model else None,
        gpu=orders.role.placement.gpu,
        cores=tuple(sorted(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else (),
        note=model.fallback_reason if model else None,
    )


class Heartbeat:
    def __init__(self, consumer: Consumer, info: WorkerInfo, tally: Counter[str], *, lease: float) -> None:
        self._consumer = consumer
        self._info = info
        self._tally = tally
        self._interval = min(_LONGEST_INTERVAL, lease / 4)
        self._held: dict[Lease, Counts | None] = {}
        self._lost: set[Lease] = set()
        self._stopped = threading.Event()

    @contextmanager
    def running(self) -> Iterator[None]:
        self._beat()
        threading.Thread(target=self._keep_beating, daemon=True).start()
        try:
            yield
        finally:
            self._stopped.set()

    @contextmanager
    def holding(self, leases: Collection[Lease]) -> Iterator[None]:
        self._held.update(dict.fromkeys(leases))
        try:
            yield
        finally:
            for lease in leases:
                del self._held[lease]

    def record(self, lease: Lease, progress: Counts) -> None:
        self._held[lease] = progress

    def has_lost(self, lease: Lease) -> bool:
        """Whether the task was cancelled, or given to another worker."""
        return lease in self._lost

    def _keep_beating(self) -> None:
        while not self._stopped.wait(self._interval):
            self._beat()

    def _beat(self) -> None:
        held = self._held.copy()
        info = replace(self._info, task=next((lease.task for lease in held), None))
        with suppress(QueueError):  # The main loop logs outages.
            self._lost = self._consumer.heartbeat(held, info, done=self._tally["done"], failed=self._tally["failed"])
