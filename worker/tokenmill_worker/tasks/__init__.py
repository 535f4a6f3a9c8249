"""The work itself. Every long job is staged: a module with the three functions of `Stages`.

Dispatchers know only that shape. They retry a `PassingError` with backoff, hand a task back on an
`IncompatibleWorkerError`, and fail the job on any other `TokenmillError`. Once the rejected records pass the spec's
`max_rejects` they call `finish` early, and it raises the error that names one.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from tokenmill.errors import JobError, TokenmillError, UsageError

if TYPE_CHECKING:
    from tokenmill_worker.model import Model

# A new kind of long job is a module and a row here.
STAGED = {
    "dataset": "tokenmill_worker.tasks.dataset",
    "export": "tokenmill_worker.tasks.export",
    "metadata-folder": "tokenmill_worker.tasks.metadata",
}


class Counts(Struct, frozen=True):
    """`size` is in bytes of input."""

    size: int = 0
    documents: int = 0
    tokens: int = 0
    rejected: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.size + other.size,
            self.documents + other.documents,
            self.tokens + other.tokens,
            self.rejected + other.rejected,
        )


class Work(Struct, frozen=True, kw_only=True):
    """A planned job. `totals` covers the shards in `done`, and `state` is small JSON for the later steps."""

    key: str
    shards: int
    done: list[int] = []
    size: int = 0
    totals: Counts = Counts()
    state: dict[str, Any] = {}


class Context:
    """What a step may use of the worker that runs it."""

    def __init__(
        self,
        load_model: "Callable[[], Model | None]" = lambda: None,
        tick: Callable[[Counts], None] = lambda counts: None,
        expect: Callable[[int], None] = lambda shards: None,
    ) -> None:
        self._load_model = load_model
        self._tick = tick
        self._expect = expect

    @property
    def model(self) -> "Model":
        """The worker's model, loaded on first use."""
        model = self._load_model()
        if model is None:
            raise UsageError("This job needs a model, and was given to a worker that holds none.")
        return model

    def tick(self, counts: Counts | None = None) -> None:
        """Call with the step's counts so far, between batches and in every long loop.

        It marks progress, serves waiting small jobs, and raises to cancel the step or hand it back.
        """
        self._tick(counts or Counts())

    def expect(self, shards: int) -> None:
        """Guess at the number of shards while planning, so that local workers load the model meanwhile."""
        self._expect(shards)


class Stages(Protocol):
    def begin(self, spec: Any, context: Context) -> Work:
        """Plan the job, or find how far an earlier run came."""

    def run_shard(self, spec: Any, state: dict[str, Any], index: int, context: Context) -> Counts:
        """Do one shard. It may run again, or twice at once."""

    def finish(self, spec: Any, state: dict[str, Any], context: Context) -> dict[str, Any]:
        """Return the job's result."""


def as_job_error(error: Exception) -> TokenmillError:
    """What a client is told of a task's exception. One that no user can cause is logged with its traceback."""
    if isinstance(error, TokenmillError):
        return error
    if isinstance(error, MemoryError):
        return JobError("A worker ran out of memory. Run fewer workers, or give them more.")
    import logging

    logging.getLogger(__name__).error("A task failed unexpectedly.", exc_info=error)
    return JobError(f"A worker failed with {type(error).__name__}: {error}. This is a fault in tokenmill.")
