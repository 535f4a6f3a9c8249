"""The same client for asyncio and trio. Calls that may block run in threads; waiting for a job holds none."""

import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial, wraps
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar

import anyio
from anyio.lowlevel import RunVar, checkpoint

from tokenmill.client import Client, Job
from tokenmill.deadline import GRACE_SECONDS, Deadline, seconds_left
from tokenmill.errors import JobTimeoutError, QueueError, TokenmillError
from tokenmill.jobs import SMALL_KINDS, Spec
from tokenmill.methods import CountCall, method
from tokenmill.watcher import Watcher
from tokenmill.wording import Spelling

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

THREADS = 8
_CLOCK_SKEW = 1.0
# Apart from anyio's own limiter, so that the application's threads and ours never wait for each other.
_limiter = RunVar[anyio.CapacityLimiter]("tokenmill_limiter")


async def _in_thread(call: Callable[[], Result]) -> Result:
    limiter = _limiter.get(None)
    if limiter is None:
        _limiter.set(limiter := anyio.CapacityLimiter(THREADS))
    return await anyio.to_thread.run_sync(call, limiter=limiter, abandon_on_cancel=True)


@contextmanager
def _until(deadline: Deadline) -> Iterator[None]:
    """A call in a thread keeps the deadline by itself, but may have to wait for a thread that an outage holds."""
    with deadline, anyio.move_on_after(seconds_left() + 2 * GRACE_SECONDS) as scope:
        yield
    if scope.cancelled_caught:
        raise JobTimeoutError("The time ran out before the request was answered.")


async def _in_memory(call: Callable[[], Result]) -> Result:
    """For a local client, whose jobs are in memory. The way to a thread and back takes longer than such a call."""
    await checkpoint()
    return call()


def _awaited(
    blocking: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Result]]:
    @wraps(blocking)
    async def call(self: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        result: Result = await self._call(partial(blocking, self._sync, *args, **kwargs))
        return result

    return call


def _awaited_job(
    blocking: Callable[Concatenate[Client, Arguments], Job[Result]], *, quick: bool = False
) -> "Callable[Concatenate[AsyncClient, Arguments], Coroutine[Any, Any, AsyncJob[Result]]]":
    """A `quick` method reads nothing but its documents, which can block only if they are not a list yet."""

    @wraps(blocking)
    async def call(self: "AsyncClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> "AsyncJob[Result]":
        submit = _way_to_submit(self, args[0] if args else kwargs.get("documents")) if quick else _submit
        (job,) = await submit(lambda: [blocking(self._sync, *args, **kwargs)])
        return AsyncJob(self, job)

    return call


def _as_coroutine(
    start: Callable[Arguments, Coroutine[Any, Any, Result]],
) -> Callable[Arguments, Coroutine[Any, Any, Result]]:
    """Frameworks ask `iscoroutinefunction` whether to await a call."""

    @wraps(start)
    async def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return await start(*args, **kwargs)

    return call


def _way_to_submit(
    client: "AsyncClient", documents: object
) -> Callable[[Callable[[], list[Job[Any]]]], Coroutine[Any, Any, list[Job[Any]]]]:
    return _in_memory if client.is_local and type(documents) is list else _submit


async def _submit(call: Callable[[], list[Job[Any]]]) -> list[Job[Any]]:
    """A thread cannot be stopped. If the caller is cancelled, the jobs are taken back once they are queued."""
    began, queued = time.time(), Future[list[Job[Any]]]()
    try:
        await _in_thread(lambda: queued.set_result(call()))
    except anyio.get_cancelled_exc_class():
        queued.add_done_callback(lambda _: _take_back(queued.result(), began))
        raise
    return queued.result()


def _take_back(jobs: list[Job[Any]], began: float) -> None:
    def run() -> None:
        for job in jobs:
            with suppress(TokenmillError):
                if job.kind in SMALL_KINDS:
                    job.forget()
                # On a fleet, a request may have joined a job that an earlier one started.
                elif (job.status().submitted or began) >= began - _CLOCK_SKEW:
                    job.cancel()

    threading.Thread(target=run).start()


class AsyncJob(Generic[Result]):
    def __init__(self, client: "AsyncClient", job: Job[Result]) -> None:
        self.id = job.id
        self.kind = job.kind
        self._client = client
        self._sync = job
        self._call = _in_memory if client.is_local else _in_thread

    def __repr__(self) -> str:
        return f"<AsyncJob {self.id}: {self.kind}>"

    status = _awaited(Job.status)
    cancel = _awaited(Job.cancel)
    retry = _awaited(Job.retry)
    spec = _awaited(Job.spec)
    forget = _awaited(Job.forget)

    async def result(self, timeout: float | None = None) -> Result:
        """Wait for the result, or raise the job's error. Neither a timeout nor a cancelled wait stops the job."""
        if self._sync._result is not None:
            return await _in_memory(self._sync.result)
        deadline = Deadline(timeout)
        with anyio.move_on_after(timeout):
            await Watcher.of(self._client._sync.dispatcher).until_ended(self.id)
        if self._client.is_local:
            return await _in_memory(partial(self._sync.result, 0))
        with _until(deadline):
            return await _in_thread(self._sync.result)


class AsyncClient:
    """`Client`, with each method awaited.

    >>> async with AsyncClient() as client:
    ...     await client.count(["Hello world"], model="llama3.gguf")
    [3]
    """

    _call = staticmethod(_in_thread)

    def __init__(
        self,
        redis_url: str | None = None,
        *,
        workers: int | None = None,
        gpus: str | None = None,
        gpu_layers: int | Literal["all"] | None = None,
    ) -> None:
        self._sync = Client(redis_url, workers=workers, gpus=gpus, gpu_layers=gpu_layers)
        self.is_local = self._sync.is_local

    def spell_options(self, spelling: Spelling) -> None:
        self._sync.spelling = spelling

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.close()

    tokenize = _awaited_job(Client.tokenize, quick=True)
    submit_count = _awaited_job(Client.submit_count, quick=True)
    decode = _awaited_job(Client.decode, quick=True)
    score = _awaited_job(Client.score)
    embed = _awaited_job(Client.embed)
    metadata = _awaited_job(Client.metadata)
    metadata_folder = _awaited_job(Client.metadata_folder)
    tokenize_dataset = _awaited_job(Client.tokenize_dataset)
    export = _awaited_job(Client.export)
    filter = _awaited_job(Client.filter)
    mix = _awaited_job(Client.mix)
    strip = _awaited_job(Client.strip)
    dedup = _awaited_job(Client.dedup)
    decontaminate = _awaited_job(Client.decontaminate)
    score_dataset = _awaited_job(Client.score_dataset)
    embed_dataset = _awaited_job(Client.embed_dataset)
    submit = _awaited_job(Client.submit)
    fleet = _awaited(Client.fleet)
    models = _awaited(Client.models)

    async def close(self) -> None:
        """Stop the local workers, and their jobs with them. Jobs on a fleet go on."""
        # Not in one of our threads: in an outage they may all be waiting, and closing is what ends their wait.
        await anyio.to_thread.run_sync(self._sync.close, abandon_on_cancel=True)

    aclose = close

    async def job(self, job_id: str) -> AsyncJob[Any]:
        """Find a job again. On a fleet, any process can."""
        return AsyncJob(self, await _in_thread(partial(self._sync.job, job_id)))

    async def submit_many(self, specs: Iterable[Spec]) -> list[AsyncJob[Any]]:
        return [AsyncJob(self, job) for job in await _submit(partial(self._sync.submit_many, specs))]

    async def _count(self, call: CountCall) -> list[int]:
        spec, deadline = call.spec, Deadline(call.timeout)
        with _until(deadline):
            (submitted,) = await _way_to_submit(self, spec.documents)(lambda: [self._sync.submit(spec)])
        job: AsyncJob[list[int]] = AsyncJob(self, submitted)
        try:
            return await job.result(deadline.left())
        finally:
            with anyio.CancelScope(shield=True), suppress(QueueError, JobTimeoutError), _until(deadline):
                await job.forget()

    count = _as_coroutine(method(CountCall, _count))
