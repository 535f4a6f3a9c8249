"""A large fleet on a small machine: real workers and reconcilers, with a dataset step that only sleeps."""

import multiprocessing
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tokenmill import __version__
from tokenmill.jobs import LONG_JOBS, DatasetSpec
from tokenmill.queue.records import NO_MODEL
from tokenmill.status import WorkerInfo
from tokenmill_worker.run.fleet.feed import Feed
from tokenmill_worker.run.fleet.reconciler import Reconciler
from tokenmill_worker.run.fleet.settings import Settings
from tokenmill_worker.run.policy import Policy
from tokenmill_worker.run.worker import Worker
from tokenmill_worker.steps import Context, Counts, Phase

MODEL = "stand-in"
WORKERS_PER_DAEMON = 16


def job(tasks: int, seconds: float) -> DatasetSpec:
    return DatasetSpec(model=MODEL, inputs=("/in",), out="/out", template_vars={"tasks": tasks, "seconds": seconds})


def advance(spec: DatasetSpec, finished: Phase | None, context: Context) -> Phase | dict[str, Any]:
    return {} if finished else Phase(name="tokenize", key="", needs="vocabulary", tasks=spec.template_vars["tasks"])


def run(spec: DatasetSpec, phase: Phase, index: int, context: Context) -> Counts:
    end = time.monotonic() + spec.template_vars["seconds"]
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, 0.5))
        context.tick(Counts(size=1))
    return Counts(size=1, documents=1, tokens=1)


def _work(settings: Settings) -> None:
    LONG_JOBS["dataset"] = LONG_JOBS["dataset"]._replace(step=__name__)
    info = WorkerInfo(id=f"w{os.getpid()}", host="here", pid=os.getpid(), version=__version__, model=MODEL)
    Feed(Worker(None), info, settings, lambda report: None).run(lambda: None)


def _reconcile(settings: Settings) -> None:
    reconciler = Reconciler(settings, [MODEL, NO_MODEL])
    while not threading.Event().wait(settings.reconcile):
        reconciler.reconcile()


@contextmanager
def fleet(url: str, workers: int) -> Iterator[None]:
    """A process for each worker and each daemon, with the daemon's default settings."""
    settings = Settings(redis=url, roots=[], lease=15, reconcile=2, policy=Policy(), grace=0, log_format="text")
    mains = [_reconcile] * -(-workers // WORKERS_PER_DAEMON) + [_work] * workers
    processes = [multiprocessing.get_context("fork").Process(target=main, args=(settings,)) for main in mains]
    try:
        for process in processes:
            process.start()
        yield
    finally:
        for process in (process for process in processes if process.pid):
            process.kill()
            process.join()
