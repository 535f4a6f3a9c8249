"""A worker process. It reads its orders from stdin, reports on stdout, and ends when the daemon's pipe closes.

SIGTERM lets it finish its task. SIGINT makes it hand the task back after the current batch.
"""

import logging
import os
import select
import signal
import sys
import threading
import time
from contextlib import suppress
from types import FrameType

import msgspec

from tokenmill import storage
from tokenmill.errors import ModelError, PassingError, QueueError, TokenmillError
from tokenmill.queue.connection import Connection
from tokenmill.status import WorkerInfo
from tokenmill_worker.run.fleet import logs
from tokenmill_worker.run.fleet.heartbeat import Heartbeat, describe_worker
from tokenmill_worker.run.fleet.settings import HAND_BACK_TIME, Orders, Report, Role
from tokenmill_worker.run.fleet.worker import Pulse, Worker
from tokenmill_worker.run.runner import Runner

log = logging.getLogger("tokenmill_worker.run.fleet.child")

_REPORT_INTERVAL = 1.0


class _Link:
    """The pipes to the daemon."""

    def __init__(self, pulse: Pulse) -> None:
        self._pulse = pulse
        self._reports = os.dup(sys.stdout.fileno())
        # Whatever a library prints must not pass for a report.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def report(self, error: str | None = None) -> None:
        pulse = self._pulse
        since = time.monotonic() - pulse.progress_at
        report = Report(ready=pulse.ready, since_progress=since, tally=dict(pulse.tally), error=error)
        with suppress(BrokenPipeError):
            os.write(self._reports, msgspec.json.encode(report) + b"\n")

    def keep_reporting(self) -> None:
        while not select.select([sys.stdin], [], [], _REPORT_INTERVAL)[0]:
            self.report()
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(HAND_BACK_TIME)
        os._exit(1)


def _obey_signals(pulse: Pulse) -> None:
    def stop(number: int, frame: FrameType | None) -> None:
        first = not pulse.take_no_more
        pulse.take_no_more = True
        pulse.hand_back |= number == signal.SIGINT
        if first and (pulse.idle or not pulse.ready):
            raise SystemExit

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)


def _load(runner: Runner, role: Role) -> None:
    """Load now what a first job would wait for, and find out now what cannot be loaded."""
    if role.gpu_layers and role.placement.gpu:
        from tokenmill_worker.llama import can_offload

        if not can_offload():
            raise ModelError(
                "this llama.cpp was built without CUDA, or finds no GPU. Reinstall llama-cpp-python with "
                'CMAKE_ARGS="-DGGML_CUDA=on", or leave out --gpu-layers.'
            )
    if runner.tokenizer:
        runner.tokenizer.reference.load()


def _engine_remark(info: WorkerInfo) -> str:
    because = f", because {info.note}" if info.note else ""
    return f", on the {info.engine} engine{because}" if info.engine else ""


def main() -> int:
    orders = msgspec.json.decode(sys.stdin.buffer.readline(), type=Orders)
    role, settings = orders.role, orders.settings
    if role.placement.cores:
        os.sched_setaffinity(0, role.placement.cores)
    logs.configure(settings.log_format, model=role.model, worker=orders.worker)
    pulse = Pulse()
    _obey_signals(pulse)
    link = _Link(pulse)
    threading.Thread(target=link.keep_reporting, daemon=True).start()

    runner = Runner(role.location, overrides=role.overrides, gpu_layers=role.gpu_layers)
    try:
        _load(runner, role)
        info = describe_worker(orders, runner)
    except PassingError as error:
        log.warning("%s", error)
        return 1
    except TokenmillError as error:
        link.report(str(error))
        return 1
    storage.confine(settings.roots)

    consumer = settings.consumer(Connection(settings.redis), role.model, orders.worker)
    heartbeat = Heartbeat(consumer, info, pulse.tally, lease=settings.lease)
    try:
        with heartbeat.running():
            log.info("Ready%s.", _engine_remark(info))
            pulse.ready = True
            link.report()
            Worker(consumer, runner, heartbeat, pulse, backoff=settings.backoff).run()
    finally:
        link.report()
        with suppress(QueueError):
            consumer.dismiss(orders.worker)
    return 0


if __name__ == "__main__":
    sys.exit(main())
