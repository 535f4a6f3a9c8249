"""The daemon: it keeps a worker in every role, reconciles, answers probes, and stops in time.

Each of those is a task in one event loop. Calls to Redis block, so they go to anyio's threads. Workers are new
interpreters and never forks, which would inherit the loop, its signal handlers and the locks that those threads hold.
"""

import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import anyio
from anyio import to_thread
from anyio.abc import Process

from tokenmill.errors import ModelError, TokenmillError
from tokenmill_worker.run.channel import Channel, Heartbeat
from tokenmill_worker.run.fleet import probes
from tokenmill_worker.run.fleet.monitor import Monitor
from tokenmill_worker.run.fleet.reconciler import Reconciler
from tokenmill_worker.run.fleet.settings import HAND_BACK_TIME, Orders, Role, Settings, Unservable, WorkerReport
from tokenmill_worker.run.supervision import WORKER_ENVIRONMENT, Watch, failed_start, python_command

log = logging.getLogger(__name__)

# A role whose workers die this many times in a row before they are ready ends the daemon.
FAILED_STARTS = 3


class Daemon:
    """With a `listener`, it serves health checks and metrics there."""

    def __init__(
        self, settings: Settings, roles: Sequence[Role], reconciler: Reconciler, listener: socket.socket | None
    ) -> None:
        self._settings = settings
        self._roles = roles
        self._reconciler = reconciler
        self._listener = listener
        self._monitor = Monitor(roles, reconcile=settings.reconcile)
        self._processes: set[Process] = set()
        # Set once a worker serves a model. Until then, a daemon that stands by takes no job at all.
        self._serving = anyio.Event()
        self._stopping = anyio.Event()
        self._skip_grace = anyio.Event()
        self._error: ModelError | None = None

    def run(self) -> None:
        """Until a signal comes, or a model cannot be served."""
        try:
            anyio.run(self._supervise)
        except ExceptionGroup:
            log.exception("The daemon failed unexpectedly.")
            raise TokenmillError("The daemon failed, as the log says. This is a fault in tokenmill.") from None
        if self._error:
            raise self._error
        log.info("Stopped.")

    async def _supervise(self) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with anyio.create_task_group() as services:
                services.start_soon(self._follow_signals, signals)
                services.start_soon(self._keep_reconciling)
                if self._listener:
                    services.start_soon(probes.serve, self._listener, self._monitor)
                async with anyio.create_task_group() as workers:
                    for role in self._roles:
                        workers.start_soon(self._keep_filled, role)
                    services.start_soon(self._end_workers, workers.cancel_scope)
                services.cancel_scope.cancel()

    async def _follow_signals(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            if number == signal.SIGINT or self._stopping.is_set():
                self._skip_grace.set()
            self._stop()

    def _stop(self) -> None:
        if not self._stopping.is_set():
            log.info("Stopping. Running tasks are finished or handed back.")
        self._monitor.stopping = True
        self._stopping.set()
        # The worker without a model may still wait for this.
        self._serving.set()

    def _give_up(self, role: Role, why: str) -> None:
        self._error = self._error or ModelError(f'Model "{role.model}" cannot be served: {why}')
        self._stop()

    async def _end_workers(self, workers: anyio.CancelScope) -> None:
        """Ask ever more firmly. This task is cancelled as soon as the last worker is gone."""
        await self._stopping.wait()
        _send_signal(signal.SIGTERM, *self._processes)
        with anyio.move_on_after(self._settings.grace):
            await self._skip_grace.wait()
        for number in (signal.SIGINT, signal.SIGKILL):
            _send_signal(number, *self._processes)
            await anyio.sleep(HAND_BACK_TIME)
        workers.cancel()

    async def _keep_reconciling(self) -> None:
        while True:
            self._monitor.reconciled(self._reconciler.backlogs, redis_is_up=self._reconciler.redis_is_up)
            await anyio.sleep(self._settings.reconcile)
            await to_thread.run_sync(self._reconciler.reconcile, abandon_on_cancel=True)

    async def _keep_filled(self, role: Role) -> None:
        failed_starts = 0
        while not self._stopping.is_set():
            name = secrets.token_hex(4)
            fate, was_ready = await self._run_worker(Orders(worker=name, role=role, settings=self._settings))
            stopping = self._stopping.is_set()
            if was_ready:
                blame = None if stopping else fate
                await to_thread.run_sync(self._reconciler.release, role.model, name, blame, abandon_on_cancel=True)
            failed_starts = 0 if was_ready else failed_starts + 1
            if stopping:
                return
            if failed_starts == FAILED_STARTS:
                return self._give_up(role, f"{FAILED_STARTS} workers in a row failed to load it; the last {fate}.")
            log.warning("The worker %s. Starting another.", fate, extra={"model": role.model, "worker": name})
            self._monitor.restarted(role.model)
            with anyio.move_on_after(failed_starts * self._settings.policy.backoff):
                await self._stopping.wait()

    async def _run_worker(self, orders: Orders) -> tuple[str, bool]:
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

        try:
            process, connection = await _start_process(role)
        except OSError as error:
            return failed_start(error), False
        self._processes.add(process)
        with connection:
            channel = Channel(connection, Heartbeat | WorkerReport | Unservable)
            watch = Watch(channel, self._settings.policy, on_message)
            if role.location is None:
                await self._serving.wait()
            if not self._stopping.is_set():
                # Long overrides may not fit the socket's buffer.
                with suppress(OSError):
                    await to_thread.run_sync(channel.send, orders, abandon_on_cancel=True)
                while watch.step(has_data=await _has_data(connection, watch.timeout)):
                    pass
            if watch.fault or self._stopping.is_set():
                _send_signal(signal.SIGKILL, process)
        exit_code = await process.wait()
        self._processes.remove(process)
        self._monitor.reported(role.model, last, None)
        return watch.fate(exit_code), last is not None


async def _start_process(role: Role) -> tuple[Process, socket.socket]:
    gpu = {"CUDA_VISIBLE_DEVICES": role.placement.gpu} if role.placement.gpu else {}
    ours, theirs = socket.socketpair()
    with theirs:
        process = await anyio.open_process(
            python_command("tokenmill_worker.run.fleet.child"),
            stdin=theirs.fileno(),
            stdout=sys.stderr,
            stderr=None,
            env={**WORKER_ENVIRONMENT, **os.environ, **gpu},
            start_new_session=True,
        )
    return process, ours


async def _has_data(connection: socket.socket, timeout: float) -> bool:
    with anyio.move_on_after(timeout) as wait:
        await anyio.wait_readable(connection)
    return not wait.cancelled_caught


def _send_signal(number: int, *processes: Process) -> None:
    for process in processes:
        # `Process.send_signal` may collect the exit code before the event loop does, which then loses it.
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(process.pid, number)
