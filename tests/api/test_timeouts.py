"""`timeout=` while Redis is away. Without it, these calls would wait for an hour or raise `QueueError`."""

import signal
from collections.abc import Callable, Iterator

import anyio
import pytest

from tests.support.redis import RedisServer, eventually
from tests.support.tasks import MODEL, Queues
from tokenmill import AsyncClient, Client, async_client, deadline
from tokenmill.errors import JobTimeoutError

Outage = Callable[[], None]


@pytest.fixture
def url(queues: Queues) -> str:
    return f"{queues.url}?socket_timeout=3600"


@pytest.fixture(params=["killed", "frozen"])
def outage(
    request: pytest.FixtureRequest, redis_server: RedisServer, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Outage]:
    def begin() -> None:
        for module in (deadline, async_client):
            monkeypatch.setattr(module, "GRACE_SECONDS", 0.1)
        redis_server.kill() if request.param == "killed" else redis_server.process.send_signal(signal.SIGSTOP)

    yield begin
    redis_server.kill()


@pytest.mark.slow
def test_the_blocking_client(url: str, outage: Outage) -> None:
    with Client(url) as client:
        job = client.tokenize(["a"], model=MODEL)
        outage()
        for timeout in (0, 0.2):
            with pytest.raises(JobTimeoutError, match=r"time ran out\. Redis at .* cannot be reached"):
                job.result(timeout)
            with pytest.raises(JobTimeoutError):
                client.count(["a"], model=MODEL, timeout=timeout)


async def test_the_async_client_also_when_calls_without_a_timeout_hold_its_threads(url: str, outage: Outage) -> None:
    async with AsyncClient(url) as client, anyio.create_task_group() as others:
        job = await client.tokenize(["a"], model=MODEL)
        outage()
        for busy_threads in (0, async_client.THREADS):
            for _ in range(busy_threads):
                others.start_soon(job.status)
            await anyio.wait_all_tasks_blocked()
            with pytest.raises(JobTimeoutError):
                await job.result(0.2)
            with pytest.raises(JobTimeoutError):
                await client.count(["a"], model=MODEL, timeout=0.2)
        others.cancel_scope.cancel()


async def test_an_outage_that_begins_while_count_waits(url: str, outage: Outage, queues: Queues) -> None:
    # On a busy machine, one call's time may be over before the other has begun.
    timed_out: list[object] = []

    def count() -> None:
        with Client(url) as client, pytest.raises(JobTimeoutError):
            client.count(["a"], model=MODEL, timeout=1)
        timed_out.append(count)

    async def count_async() -> None:
        async with AsyncClient(url) as client:
            with pytest.raises(JobTimeoutError):
                await client.count(["a"], model=MODEL, timeout=1)
        timed_out.append(count_async)

    def have_begun() -> bool:
        return queues.redis.llen(f"rq:queue:tokenmill.{MODEL}.small") + len(timed_out) >= 2

    async with anyio.create_task_group() as calls:
        calls.start_soon(anyio.to_thread.run_sync, count)
        calls.start_soon(count_async)
        await anyio.to_thread.run_sync(eventually, have_begun)
        outage()


def test_a_deadline_ends_with_its_call(queues: Queues, redis_server: RedisServer) -> None:
    """The connection that a short timeout used must wait as long as ever for the next caller."""
    with Client(queues.url) as client:
        job = client.tokenize(["a"], model=MODEL)
        with pytest.raises(JobTimeoutError, match="did not end in time"):
            job.result(0)
        queues.redis.client_pause(int(1500 * deadline.GRACE_SECONDS))
        assert client.models() == [MODEL]
