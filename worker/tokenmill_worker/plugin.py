"""What this package adds to `tokenmill`, which finds it through an entry point."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow

    from tokenmill.dataset import Dataset
    from tokenmill.dispatch.base import Dispatcher

# Set by the `tokenmill` script, whose process runs no code but ours.
owns_process = False


def command(name: str) -> ModuleType:
    return import_module(f"tokenmill_worker.commands.{name}")


def local_dispatcher(workers: int | None, gpus: str | None, gpu_layers: int | str | None) -> "Dispatcher":
    from tokenmill_worker.run.local.dispatcher import LocalDispatcher
    from tokenmill_worker.run.placement import place

    layers = "all" if gpus is not None and gpu_layers is None else gpu_layers or 0
    return LocalDispatcher(workers, place(gpus, layers), may_fork=_may_fork)


def query(dataset: "Dataset", sql: str) -> "pyarrow.Table":
    from tokenmill_worker.table.documents import DocumentTable
    from tokenmill_worker.table.query import query

    return query(DocumentTable(dataset), sql)


def _may_fork() -> bool:
    import threading

    native_threads = sys.modules.keys() & {"llama_cpp", "pyarrow"}
    return owns_process and threading.active_count() == 1 and not native_threads
