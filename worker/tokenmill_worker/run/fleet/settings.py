"""What the daemon and its workers tell each other. It travels through a socket, so no secret is on a command line."""

from typing import Literal

from msgspec import Struct

from tokenmill_worker.run.channel import Message
from tokenmill_worker.run.fleet.latency import SmallJobTotals
from tokenmill_worker.run.placement import Placement
from tokenmill_worker.run.policy import Policy

# How long a worker has to hand its task back before it is killed.
HAND_BACK_TIME = 3.0


class Settings(Struct, frozen=True, kw_only=True):
    """The flags of `tokenmill worker`. Times are in seconds."""

    redis: str
    roots: list[str]
    lease: float
    reconcile: float
    policy: Policy
    grace: float
    log_format: Literal["text", "json"]


class Role(Struct, frozen=True, kw_only=True):
    """One place in a daemon, filled by one worker after another."""

    model: str
    location: str | None = None
    overrides: dict[str, str] = {}
    placement: Placement = Placement()
    # For the weights. With none, the worker takes no work that needs them.
    threads: int = 0


class Orders(Struct, frozen=True, kw_only=True):
    worker: str
    role: Role
    settings: Settings


class WorkerReport(Message, frozen=True):
    """A worker sends one whenever it has renewed its lease. The first says that it is ready."""

    standby: bool
    # Totals since the worker started, by the name of the metric.
    tally: dict[str, int]
    # Likewise, by the name of the queue's model.
    small_jobs: dict[str, SmallJobTotals]
    # As in `WorkerInfo`.
    tokens_per_second: int = 0
    gpu: str | None = None
    gpu_memory: tuple[int, int] | None = None


class Unservable(Message, frozen=True):
    error: str
