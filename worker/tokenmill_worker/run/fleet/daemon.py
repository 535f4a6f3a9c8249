"""The daemon: it keeps a worker in every role, reconciles, and stops in time."""

import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from tokenmill.errors import ModelError
from tokenmill_worker.run.channel import Channel, Heartbeat
from tokenmill_worker.run.fleet.monitor import Monitor
from tokenmill_worker.run.fleet.reconciler import Reconciler
from tokenmill_worker.run.fleet.settings import HAND_BACK_TIME, Orders, Role, Settings, Unservable, WorkerReport
from tokenmill_worker.run.policy import describe_exit
from tokenmill_worker.run.worker import start_thread

log = logging.getLogger(__name__)

# A role whose workers die this many times in a row before they are ready ends the daemon.
FAILED_STARTS = 3
_POLL = 0.05


class Daemon:
    def __init__(self, settings: Settings, roles: Sequence[Role], reconciler: Reconciler, monitor: Monitor) -> None:
        self._settings = settings
        self._roles = list(roles)
        self._reconciler = reconciler
        self._monitor = monitor
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._signals: list[int] = []
        self._stopping = threading.Event()
        # Set once a worker serves a model. Until then, a daemon that stands by takes no job at all.
        self._serving = threading.Event()
        self._error: ModelError | None = None

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, frame: self._signals.append(number))
        start_thread(self._keep_reconciling)
        for role in list(self._roles):
            start_thread(partial(self._keep_filled, role))
        self._wait(float("inf"), lambda: bool(self._signals or self._error))

        self._monitor.stopping = True
        self._stopping.set()
        self._serving.set()
        log.info("Stopping. Running tasks are finished or handed back.")
        self._send(signal.SIGTERM)
        self._wait(self._settings.grace, lambda: signal.SIGINT in self._signals or len(self._signals) > 1)
        for number in (signal.SIGINT, signal.SIGKILL):
            self._send(number)
            self._wait(HAND_BACK_TIME, lambda: False)
        if self._error:
            raise self._error
        log.info("Stopped.")

    def _wait(self, seconds: float, enough: Callable[[], bool]) -> None:
        """It polls, since a signal handler must take no lock."""
        deadline = time.monotonic() + seconds
        while self._roles and not enough() and time.monotonic() < deadline:
            time.sleep(_POLL)

    def _send(self, number: int) -> None:
        for process in list(self._processes):
            process.send_signal(number)

    def _keep_reconciling(self) -> None:
        while True:
            self._monitor.reconciled(self._reconciler.backlogs, redis_is_up=self._reconciler.redis_is_up)
            time.sleep(self._settings.reconcile)
            self._reconciler.reconcile()

    def _keep_filled(self, role: Role) -> None:
        failed_starts = 0
        while not self._error and not self._stopping.wait(failed_starts * self._settings.policy.backoff):
            name = secrets.token_hex(4)
            fate, was_ready = self._run_worker(Orders(worker=name, role=role, settings=self._settings))
            stopping = self._stopping.is_set() or self._error is not None
            if was_ready:
                self._reconciler.release(role.model, name, None if stopping else fate)
            failed_starts = 0 if was_ready else failed_starts + 1
            if failed_starts == FAILED_STARTS:
                self._give_up(role, f"{FAILED_STARTS} workers in a row failed to load it; the last {fate}.")
            elif not stopping:
                log.warning("The worker %s. Starting another.", fate, extra={"model": role.model, "worker": name})
                self._monitor.restarted(role.model)
        self._roles.remove(role)

    def _give_up(self, role: Role, why: str) -> None:
        self._error = self._error or ModelError(f'Model "{role.model}" cannot be served: {why}')

    def _run_worker(self, orders: Orders) -> tuple[str, bool]:
        """What became of the worker, and whether it was ever ready."""
        role, last = orders.role, None

        def on_message(message: Heartbeat | WorkerReport | Unservable) -> None:
            nonlocal last
            if isinstance(message, Unservable):
                self._give_up(role, message.error)
            elif isinstance(message, WorkerReport):
                self._monitor.reported(role.model, last, message)
                last = message
                if not message.standby:
                    self._serving.set()

        gpu = {"CUDA_VISIBLE_DEVICES": role.placement.gpu} if role.placement.gpu else {}
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                # -P: the working folder is a root that jobs write to, so nothing may be imported from it.
                [sys.executable, "-P", "-m", "tokenmill_worker.run.fleet.child"],
                stdin=theirs.fileno(),
                stdout=sys.stderr,
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ, **gpu},
                start_new_session=True,
            )
        self._processes.add(process)
        with ours:
            channel, fault = Channel(ours, Heartbeat | WorkerReport | Unservable), None
            if role.location is None:
                self._serving.wait()
            if not self._stopping.is_set():
                with suppress(OSError):
                    channel.send(orders)
                fault = channel.watch(self._settings.policy, on_message)
            if fault or self._stopping.is_set():
                process.kill()
        code = process.wait()
        self._processes.remove(process)
        self._monitor.reported(role.model, last, None)
        return fault or describe_exit(code), last is not None
