"""The daemon: it keeps a worker in every role, reconciles, and stops in time."""

import logging
import os
import secrets
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

import anyio
import msgspec
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from tokenmill.errors import ModelError
from tokenmill_worker.run.fleet.monitor import Monitor
from tokenmill_worker.run.fleet.reconciler import Reconciler
from tokenmill_worker.run.fleet.settings import HAND_BACK_TIME, Orders, Report, Role, Settings

log = logging.getLogger(__name__)

# A worker that sends no report for this long, or for a lease if that is longer, is frozen.
SILENCE = 20.0
# A role whose workers die this many times in a row before they are ready ends the daemon.
FAILED_STARTS = 3
_LONGEST_REPORT = 1_000_000


class _Child:
    """One worker process, as the daemon sees it."""

    def __init__(self, name: str, process: Process) -> None:
        self.name = name
        self.process = process
        self.report = Report()
        self.killed_for: str | None = None

    def send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            self.process.send_signal(number)

    def kill(self, reason: str) -> None:
        self.killed_for = reason
        self.send(signal.SIGKILL)

    def cause_of_death(self) -> str:
        code = self.process.returncode or 0
        if self.killed_for or code >= 0:
            return self.killed_for or f"exited with status {code}"
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        return f"was ended by signal {-code} ({signal.strsignal(-code)}){hint}"


class Daemon:
    def __init__(self, settings: Settings, roles: Sequence[Role], reconciler: Reconciler, monitor: Monitor) -> None:
        self._settings = settings
        self._roles = roles
        self._reconciler = reconciler
        self._monitor = monitor
        self._children: set[_Child] = set()
        self._stopping = anyio.Event()
        self._hurried = anyio.Event()
        self._error: ModelError | None = None

    async def run(self) -> None:
        async with anyio.create_task_group() as background:
            background.start_soon(self._obey_signals)
            background.start_soon(self._keep_reconciling)
            background.start_soon(self._stop_workers)
            async with anyio.create_task_group() as roles:
                for role in self._roles:
                    roles.start_soon(self._keep_filled, role)
            background.cancel_scope.cancel()
        if self._error:
            raise self._error
        log.info("Stopped.")

    async def _obey_signals(self) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async for number in signals:
                if number == signal.SIGINT or self._stopping.is_set():
                    self._hurried.set()
                self._stopping.set()

    async def _keep_reconciling(self) -> None:
        while True:
            await anyio.to_thread.run_sync(self._reconciler.reconcile, abandon_on_cancel=True)
            self._monitor.reconciled(self._reconciler.backlogs, redis_is_up=self._reconciler.redis_is_up)
            await anyio.sleep(self._settings.reconcile)

    async def _stop_workers(self) -> None:
        await self._stopping.wait()
        self._monitor.stopping = True
        log.info("Stopping. Running tasks are finished or handed back.")
        for child in self._children:
            child.send(signal.SIGTERM)
        with anyio.move_on_after(self._settings.grace):
            await self._hurried.wait()
        for child in self._children:
            child.send(signal.SIGINT)
        await anyio.sleep(HAND_BACK_TIME)
        for child in self._children:
            child.kill("did not stop in time")

    async def _keep_filled(self, role: Role) -> None:
        failed_starts = 0
        while not self._stopping.is_set():
            child = await self._run_worker(role)
            if self._stopping.is_set():
                return await self._bury(role, child, None)
            cause = child.cause_of_death()
            failed_starts = 0 if child.report.ready else failed_starts + 1
            if child.report.error or failed_starts == FAILED_STARTS:
                why = child.report.error or f"{FAILED_STARTS} workers in a row failed to load it; the last {cause}."
                self._error = ModelError(f'Model "{role.model}" cannot be served: {why}')
                return self._stopping.set()
            log.warning("The worker %s. Starting another.", cause, extra={"model": role.model, "worker": child.name})
            self._monitor.restarted(role.model)
            await self._bury(role, child, cause)
            with anyio.move_on_after(failed_starts * self._settings.backoff):
                await self._stopping.wait()

    async def _bury(self, role: Role, child: _Child, cause: str | None) -> None:
        if child.process.returncode:
            await anyio.to_thread.run_sync(self._reconciler.bury, role.model, child.name, cause)

    async def _run_worker(self, role: Role) -> _Child:
        gpu = {"CUDA_VISIBLE_DEVICES": role.placement.gpu} if role.placement.gpu else {}
        async with await anyio.open_process(
            # -P: the working folder is a root that jobs write to, so nothing may be imported from it.
            [sys.executable, "-P", "-m", "tokenmill_worker.run.fleet.child"],
            stderr=None,
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ, **gpu},
            start_new_session=True,
        ) as process:
            child = _Child(secrets.token_hex(4), process)
            self._children.add(child)
            if self._stopping.is_set():
                child.send(signal.SIGTERM)
            with suppress(anyio.IncompleteRead, anyio.BrokenResourceError, ConnectionError):
                await self._follow(role, child)
            await process.wait()
            self._children.remove(child)
            self._monitor.reported(role.model, child.report, Report(tally=child.report.tally))
        return child

    async def _follow(self, role: Role, child: _Child) -> None:
        """Give a worker its orders, then read its reports until it ends or has to be ended."""
        settings, process = self._settings, child.process
        assert process.stdin and process.stdout
        await process.stdin.send(msgspec.json.encode(Orders(worker=child.name, role=role, settings=settings)) + b"\n")
        reports = BufferedByteReceiveStream(process.stdout)
        while True:
            silence = max(SILENCE, settings.lease) if child.report.ready else max(SILENCE, settings.stall)
            with anyio.move_on_after(silence) as waiting:
                line = await reports.receive_until(b"\n", _LONGEST_REPORT)
            if waiting.cancelled_caught:
                return child.kill(f"was silent for {silence:g} s")
            report = msgspec.json.decode(line, type=Report)
            self._monitor.reported(role.model, child.report, report)
            child.report = report
            if report.error:
                return
            if report.since_progress > (settings.stall if report.ready else silence):
                return child.kill(f"made no progress for {settings.stall:g} s")
