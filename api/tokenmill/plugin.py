"""Finds the worker package, which this package does not depend on."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import pyarrow

    from tokenmill.dispatch.base import Dispatcher

_NOT_INSTALLED = (
    "{} needs tokenmill's workers, and only its api package is installed. Install the full package "
    "in its place (`pip install .` at the top of the repository), or use a fleet through its Redis URL."
)


class WorkerPlugin(Protocol):
    def command(self, name: str) -> ModuleType: ...

    def local_dispatcher(self, workers: int | None, gpus: str | None, gpu_layers: int | str | None) -> "Dispatcher": ...

    def query(self, dataset: Any, sql: str) -> "pyarrow.Table": ...


_plugin: WorkerPlugin | None = None


def register(plugin: WorkerPlugin) -> None:
    """Spare the search of entry points, which costs a tenth of a short job."""
    global _plugin
    _plugin = plugin


def find_plugin() -> WorkerPlugin | None:
    if _plugin is None:
        from importlib.metadata import entry_points

        for entry in entry_points(group="tokenmill", name="worker"):
            register(entry.load())
    return _plugin


def worker_plugin(purpose: str) -> WorkerPlugin:
    plugin = find_plugin()
    if plugin is None:
        # Not at the top, since the `tokenmill` script imports this module even for `--help`.
        from tokenmill.errors import UsageError

        raise UsageError(_NOT_INSTALLED.format(purpose))
    return plugin


def worker_module(name: str, purpose: str) -> ModuleType:
    """Imported by name, since a search of entry points takes as long as opening a model."""
    try:
        return import_module(f"tokenmill_worker.{name}")
    except ModuleNotFoundError as error:
        if error.name != "tokenmill_worker":
            raise
        raise ImportError(_NOT_INSTALLED.format(purpose)) from None
