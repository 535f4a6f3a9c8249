"""Decides how many workers a daemon runs, where, and which of them run weights."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle

from msgspec.structs import replace

from tokenmill.errors import ModelError, TokenmillError
from tokenmill.queue.records import NO_MODEL
from tokenmill_worker.llama.weights_file import WeightsFile
from tokenmill_worker.run.fleet.settings import Role
from tokenmill_worker.run.placement import Placement
from tokenmill_worker.run.weights import workers_that_fit

log = logging.getLogger(__name__)


def find_weights(models: Mapping[str, str], *, required: bool) -> dict[str, WeightsFile]:
    """Those of the models that have some."""
    found, causes = {}, []
    for name, location in models.items():
        try:
            found[name] = WeightsFile(location)
        except TokenmillError as error:
            causes.append(error)
            log.info("It gives no losses or embeddings: %s", error, extra={"model": name})
    if required and not found:
        raise ModelError(f"{causes[0].message} Or leave out --gpu-layers.")
    return found


def assign_roles(
    models: Mapping[str, str],
    weights: Mapping[str, WeightsFile],
    gpus: Sequence[Placement],
    *,
    workers: int | None,
    cores: int,
    memory: int,
) -> Iterator[Role]:
    """`workers` for each model, dealt to the GPUs in turn, and one without a model.

    Weights get one more worker on each GPU that takes layers. Without those, the others run them, as many as fit.
    """
    share, with_layers = max(cores // len(models), 1), [gpu for gpu in gpus if gpu.gpu_layers]
    placements = cycle([replace(gpu, gpu_layers=0) for gpu in gpus] or [Placement()])
    for name, location in models.items():
        role, on_gpus = Role(model=name, location=location), with_layers if name in weights else []
        count = workers or (max(share - len(on_gpus), 1) if on_gpus else max(share, len(gpus)))
        running = 0
        if name in weights and not on_gpus:
            running = workers_that_fit(weights[name], count, memory // len(weights))
            if not running:
                log.warning(
                    "It gives no losses or embeddings: its weights do not fit in memory.", extra={"model": name}
                )
        for number, placement in zip(range(count), placements, strict=False):
            yield replace(
                role, placement=placement, threads=_threads(share, running, placement) if number < running else 0
            )
        yield from (replace(role, placement=gpu, threads=_threads(share, len(on_gpus), gpu)) for gpu in on_gpus)
    yield Role(model=NO_MODEL)


def _threads(cores: int, workers: int, placement: Placement) -> int:
    return max(min(cores // workers, len(placement.cores) or cores), 1)
