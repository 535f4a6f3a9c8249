"""What the daemon and its workers tell each other. It travels through pipes, so no secret is on a command line."""

from typing import Literal

from msgspec import Struct

from tokenmill.queue.connection import Connection
from tokenmill.queue.consumer import Consumer

# How long a worker has to hand its task back before it is killed.
HAND_BACK_TIME = 3.0


class Settings(Struct, frozen=True, kw_only=True):
    """The flags of `tokenmill worker`. Times are in seconds."""

    redis: str
    roots: list[str]
    lease: float
    reconcile: float
    stall: float
    attempts: int
    backoff: float
    grace: float
    log_format: Literal["text", "json"]

    def consumer(self, connection: Connection, model: str, worker: str = "") -> Consumer:
        return Consumer(connection, model, lease=self.lease, attempts=self.attempts, worker=worker)


class Placement(Struct, frozen=True):
    """A worker's `CUDA_VISIBLE_DEVICES` and cores. Without them it inherits the daemon's."""

    gpu: str | None = None
    cores: tuple[int, ...] = ()


class Role(Struct, frozen=True, kw_only=True):
    """One place in a daemon, filled by one worker after another."""

    model: str
    location: str | None = None
    overrides: dict[str, str] = {}
    gpu_layers: int = 0
    placement: Placement = Placement()


class Orders(Struct, frozen=True, kw_only=True):
    worker: str
    role: Role
    settings: Settings


class Report(Struct, frozen=True, kw_only=True):
    """A worker sends one every second, and one when its model has loaded or failed to."""

    ready: bool = False
    since_progress: float = 0
    # Totals since the worker started, by the name of the metric.
    tally: dict[str, int] = {}
    error: str | None = None
