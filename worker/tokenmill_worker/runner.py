"""The one task runner, behind both dispatchers."""

from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tokenmill.errors import TokenmillError
from tokenmill.jobs import SmallSpec, StagedSpec
from tokenmill_worker.tasks import STAGED, Context, Counts, Stages, Work

if TYPE_CHECKING:
    from tokenmill_worker.model import Model
    from tokenmill_worker.tasks.small import SmallJobs

Tick = Callable[[Counts], None]


class Runner:
    """Holds one model, or none, and runs tasks with it. A step's `tick` may call `run_small`."""

    def __init__(self, model_location: str | None, *, gpu_layers: int = 0) -> None:
        self._location = model_location
        self._gpu_layers = gpu_layers

    @cached_property
    def model(self) -> "Model | None":
        if self._location is None:
            return None
        from tokenmill_worker.model import Model

        return Model.open(self._location, gpu_layers=self._gpu_layers)

    @cached_property
    def _small(self) -> "SmallJobs":
        from tokenmill_worker.tasks.small import SmallJobs

        return SmallJobs(Context(lambda: self.model))

    def run_small(self, specs: Sequence[SmallSpec]) -> list[bytes | TokenmillError]:
        """Each job's result or error. One job's fault does not touch the others."""
        return self._small.run(specs)

    def begin(self, spec: StagedSpec, tick: Tick, expect: Callable[[int], None] = lambda shards: None) -> Work:
        return _stages(spec).begin(spec, Context(lambda: self.model, tick, expect))

    def run_shard(self, spec: StagedSpec, state: dict[str, Any], index: int, tick: Tick) -> Counts:
        return _stages(spec).run_shard(spec, state, index, Context(lambda: self.model, tick))

    def finish(self, spec: StagedSpec, state: dict[str, Any], tick: Tick) -> dict[str, Any]:
        return _stages(spec).finish(spec, state, Context(lambda: self.model, tick))


def _stages(spec: StagedSpec) -> Stages:
    return import_module(STAGED[spec.kind])
