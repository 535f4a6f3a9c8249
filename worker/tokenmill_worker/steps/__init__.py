"""The long jobs. Each kind is a subclass of `base.Step`. Here is what steps and dispatchers pass to each other."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from tokenmill.errors import JobError, TokenmillError, UsageError

if TYPE_CHECKING:
    from tokenmill_worker.llama.weights import Weights
    from tokenmill_worker.tokenizer import ModelTokenizer

# What a worker must hold of a job's model.
Needs = Literal["nothing", "vocabulary", "weights"]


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


class Phase(Struct, frozen=True, kw_only=True):
    """A number of tasks that may run at once."""

    # What progress calls it, such as "tokenize" or "shuffle". No two phases of a job have one name.
    name: str
    # The id of the plan that it belongs to.
    key: str
    tasks: int
    # What a worker must hold to run one of its tasks.
    needs: Needs = "nothing"
    # Small JSON for its tasks and the next `advance`.
    state: dict[str, Any] = {}
    # The bytes that all of its tasks read, which is what `Counts.size` runs up to.
    size: int = 0
    # Past this many rejected records the phase ends early, and `advance` raises the error that names one.
    max_rejects: int | None = None
    # The tasks that an earlier run finished, and their counts. `done` is empty when a step gets its phase back.
    done: list[int] = []
    totals: Counts = Counts()


class Context:
    """What a step may use of the worker that runs it."""

    def __init__(
        self,
        load_tokenizer: "Callable[[], ModelTokenizer | None]" = lambda: None,
        tick: Callable[[Counts], None] = lambda counts: None,
        expect: Callable[[int], None] = lambda shards: None,
        load_weights: "Callable[[ModelTokenizer], Weights] | None" = None,
    ) -> None:
        self._load_tokenizer = load_tokenizer
        self._load_weights = load_weights
        self._tick = tick
        self._expect = expect

    def for_needs(self, needs: Needs) -> "Context":
        """Work that needs nothing may run on any worker, so the model that this one holds is not the job's."""
        return Context(tick=self._tick, expect=self._expect) if needs == "nothing" else self

    @property
    def tokenizer(self) -> "ModelTokenizer":
        """The worker's tokenizer, loaded on first use."""
        tokenizer = self._load_tokenizer()
        if tokenizer is None:
            raise UsageError("This job needs a model, and was given to a worker that holds none.")
        return tokenizer

    @property
    def weights(self) -> "Weights":
        """Mapped on first use, and again if their file has changed. So ask once for each piece of work."""
        if self._load_weights is None:
            raise UsageError("This job needs a model's weights, and was given to a worker that runs none.")
        return self._load_weights(self.tokenizer)

    def tick(self, counts: Counts | None = None) -> None:
        """Call with the step's counts so far, between batches and in every long loop.

        It marks progress, serves waiting small jobs, and raises to cancel the step or hand it back.
        """
        self._tick(counts or Counts())

    def expect(self, shards: int) -> None:
        """Guess at the number of shards while planning, so that local workers load the model meanwhile."""
        self._expect(shards)


def as_job_error(error: Exception) -> TokenmillError:
    """What a client is told of a task's exception. One that no user can cause is logged with its traceback."""
    if isinstance(error, TokenmillError):
        return error
    if isinstance(error, MemoryError):
        return JobError("A worker ran out of memory. Run fewer workers, or give them more.")
    import logging

    logging.getLogger(__name__).error("A task failed unexpectedly.", exc_info=error)
    return JobError(f"A worker failed with {type(error).__name__}: {error}. This is a fault in tokenmill.")
