"""What this package adds to `tokenmill`, which finds it through an entry point."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenmill.dispatch.base import Dispatcher


def command(name: str) -> ModuleType:
    return import_module(f"tokenmill_worker.commands.{name}")


def local_dispatcher(workers: int | None) -> "Dispatcher":
    from tokenmill_worker.local.dispatcher import LocalDispatcher

    return LocalDispatcher(workers)
