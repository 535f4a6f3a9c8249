"""What the daemon and its workers tell each other. It travels through a socket, so no secret is on a command line."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Literal

from msgspec import Struct

from tokenmill.queue.records import NO_MODEL
from tokenmill_worker.run.channel import Message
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
    gpu_layers: int = 0
    placement: Placement = Placement()


class Orders(Struct, frozen=True, kw_only=True):
    worker: str
    role: Role
    settings: Settings


class Report(Message, frozen=True):
    """A worker sends one whenever it has renewed its lease. The first says that it is ready."""

    standby: bool
    # Totals since the worker started, by the name of the metric.
    tally: dict[str, int]


class Unservable(Message, frozen=True):
    error: str


def assign_roles(
    models: Mapping[str, str], gpus: Sequence[Placement], *, workers: int | None, gpu_layers: int, cores: int
) -> list[Role]:
    """`workers` for each model, dealt to the GPUs in turn, and one without a model."""
    if workers is None:
        # Each worker would hold its own copy of the layers.
        workers = len(gpus) if gpu_layers else max(cores // len(models), len(gpus))
    placements = cycle(gpus or [Placement()])
    return [
        *(
            Role(model=name, location=location, gpu_layers=gpu_layers, placement=next(placements))
            for name, location in models.items()
            for _ in range(max(workers, 1))
        ),
        Role(model=NO_MODEL),
    ]
