"""The one task runner, behind both dispatchers."""

from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from msgspec import convert, to_builtins
from msgspec.structs import replace

from tokenmill.errors import TokenmillError
from tokenmill.jobs import LongSpec, SmallSpec
from tokenmill_worker.steps import STEPS, Context, Counts, Phase, Step

if TYPE_CHECKING:
    from tokenmill_worker.run.small import SmallJobs
    from tokenmill_worker.tokenizer import Tokenizer

Tick = Callable[[Counts], None]


class Runner:
    """Holds one model, or none, and runs tasks with it. A step's `tick` may call `run_small`."""

    def __init__(
        self, model_location: str | None, *, overrides: dict[str, Any] | None = None, gpu_layers: int = 0
    ) -> None:
        self._overrides = overrides
        self._location = model_location
        self._gpu_layers = gpu_layers

    @cached_property
    def tokenizer(self) -> "Tokenizer | None":
        if self._location is None:
            return None
        from tokenmill_worker.tokenizer import Tokenizer
        from tokenmill_worker.tokenizer.opening import open_model

        # Not loaded yet, since a job's own overrides may mend a vocabulary that llama.cpp refuses.
        return Tokenizer(open_model(self._location, overrides=self._overrides, gpu_layers=self._gpu_layers))

    @cached_property
    def _small(self) -> "SmallJobs":
        from tokenmill_worker.run.small import SmallJobs

        return SmallJobs(Context(lambda: self.tokenizer))

    def run_small(self, specs: Sequence[SmallSpec]) -> list[bytes | TokenmillError]:
        """Each job's result or error. One job's fault does not touch the others."""
        return self._small.run(specs)

    def begin(self, spec: LongSpec, tick: Tick, expect: Callable[[int], None] = lambda shards: None) -> Phase:
        phase = _stages(spec).advance(spec, None, Context(lambda: self.tokenizer, tick, expect))
        assert isinstance(phase, Phase)
        return replace(phase, state={"phase": to_builtins(replace(phase, done=[]))})

    def run_shard(self, spec: LongSpec, state: dict[str, Any], index: int, tick: Tick) -> Counts:
        return _stages(spec).run(spec, convert(state["phase"], Phase), index, Context(lambda: self.tokenizer, tick))

    def finish(self, spec: LongSpec, state: dict[str, Any], tick: Tick) -> dict[str, Any]:
        step, context = _stages(spec), Context(lambda: self.tokenizer, tick)
        outcome = step.advance(spec, convert(state["phase"], Phase), context)
        while isinstance(outcome, Phase):
            for index in sorted(set(range(outcome.tasks)) - set(outcome.done)):
                step.run(spec, outcome, index, context)
            outcome = step.advance(spec, outcome, context)
        return outcome


def _stages(spec: LongSpec) -> Step:
    return import_module(STEPS[spec.kind])
