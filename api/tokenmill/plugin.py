"""Finds the worker package, which this package never imports, through its entry point."""

from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Protocol, cast

from tokenmill.errors import UsageError

if TYPE_CHECKING:
    from tokenmill.dispatch.base import Dispatcher


class WorkerPlugin(Protocol):
    def command(self, name: str) -> ModuleType: ...

    def local_dispatcher(self, workers: int | None) -> "Dispatcher": ...


def worker_plugin(purpose: str) -> WorkerPlugin:
    plugin = find_plugin()
    if plugin is None:
        raise UsageError(
            f"{purpose} needs tokenmill's workers, and only its api package is installed. Install the full package "
            "in its place (`pip install .` at the top of the repository), or use a fleet through its Redis URL."
        )
    return plugin


@cache
def find_plugin() -> WorkerPlugin | None:
    from importlib.metadata import entry_points

    found = entry_points(group="tokenmill", name="worker")
    return cast(WorkerPlugin, next(iter(found)).load()) if found else None
