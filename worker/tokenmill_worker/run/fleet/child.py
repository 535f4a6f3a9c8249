"""A daemon's worker process. Its stdin is the socket to the daemon, and it ends when that closes.

SIGTERM lets it finish its task. SIGINT makes it hand the task back after the current batch.
"""

import logging
import os
import signal
import socket
import sys
import time
from contextlib import suppress

import tokenmill
from tokenmill import storage
from tokenmill.errors import TokenmillError, TransientError
from tokenmill.status import WorkerInfo
from tokenmill_worker.run.channel import Channel
from tokenmill_worker.run.fleet import logs
from tokenmill_worker.run.fleet.feed import Feed
from tokenmill_worker.run.fleet.settings import HAND_BACK_TIME, Orders, Unservable, WorkerReport
from tokenmill_worker.run.placement import Placement
from tokenmill_worker.run.worker import Worker, start_thread

log = logging.getLogger("tokenmill_worker.run.fleet.child")


def _load(worker: Worker, orders: Orders) -> WorkerInfo:
    """Load now what a first job would wait for, and find out now what cannot be loaded."""
    role = orders.role
    if tokenizer := worker.tokenizer:
        tokenizer.reference.load()
        tokenizer.model.preload()
        if tokenizer.flaw:
            log.warning("%s", tokenizer.flaw)
        if role.placement.gpu_layers:
            worker.load_weights(tokenizer)
    return WorkerInfo(
        id=orders.worker,
        host=socket.gethostname(),
        pid=os.getpid(),
        version=tokenmill.__version__,
        model=role.model if tokenizer else None,
        engine=tokenizer.engine("auto").name if tokenizer else None,
        fingerprint=tokenizer.fingerprint if tokenizer else None,
        gpu=role.placement.gpu,
        cores=tuple(sorted(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else (),
        note=tokenizer.fallback_reason if tokenizer else None,
        runs_weights=bool(role.threads),
        gpu_layers=role.placement.gpu_layers,
    )


def _usable_layers(placement: Placement) -> int:
    """Only a GPU that was named must be there."""
    if placement.gpu_layers and not placement.gpu:
        from tokenmill_worker.llama import can_offload

        if not can_offload():
            log.warning("llama.cpp finds no GPU, so the weights run on the processor.")
            return 0
    return placement.gpu_layers


def main() -> int:
    channel = Channel(socket.socket(fileno=sys.stdin.fileno()), Orders)
    try:
        orders: Orders = channel.receive()
    except ConnectionError:
        return 1
    role, settings = orders.role, orders.settings
    role.placement.enter()
    logs.configure(settings.log_format, model=role.model, worker=orders.worker)
    worker = Worker(role.location, overrides=role.overrides, gpu_layers=_usable_layers(role.placement))
    worker.threads = role.threads

    def follow_daemon() -> None:
        worker.send_heartbeats(channel)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(HAND_BACK_TIME)
        os._exit(1)

    def report(message: WorkerReport) -> None:
        with suppress(OSError):
            channel.send(message)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    start_thread(follow_daemon)
    try:
        with worker.busy():
            info = _load(worker, orders)
    except TransientError as error:
        log.warning("%s", error)
        return 1
    except TokenmillError as error:
        channel.send(Unservable(error.message))
        return 1
    storage.confine(settings.roots)

    feed = Feed(worker, info, settings, report)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, frame: feed.stop(hand_back=number == signal.SIGINT))
    because = f", because {info.note}" if info.note else ""
    feed.run(lambda: log.info("Ready%s.", f", on the {info.engine} engine{because}" if info.engine else ""))


if __name__ == "__main__":
    sys.exit(main())
