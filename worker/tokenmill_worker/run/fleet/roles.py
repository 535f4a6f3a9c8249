"""Decides how many workers a daemon runs, and where."""

from collections.abc import Mapping, Sequence
from itertools import cycle

from tokenmill.queue.records import NO_MODEL
from tokenmill_worker.run.fleet.settings import Placement, Role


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
