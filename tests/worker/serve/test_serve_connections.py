"""Silent connections are dropped, and slow ones are not. The server runs in the test's loop, with a short timeout."""

import asyncio
import time
from collections.abc import AsyncIterator

import pytest
import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from tokenmill_worker.serve import connection
from tokenmill_worker.serve.access import Token
from tokenmill_worker.serve.server import listen

SILENCE = 0.2


async def app(scope, receive, send) -> None:
    if scope["path"] == "/slow":
        await asyncio.sleep(4 * SILENCE)
    try:
        body = b"" if scope["path"] == "/early" else await Request(scope, receive).body()
    except ClientDisconnect:
        return
    await Response(bytes(64 << 20) if scope["path"] == "/large" else b"got " + body)(scope, receive, send)


class Link:
    def __init__(self, server: uvicorn.Server, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self._state = server.server_state

    async def until(self, *, connected: bool, sending: bytes = b"") -> None:
        async with asyncio.timeout(60):
            while bool(self._state.connections) != connected:
                self.writer.write(sending)
                await asyncio.sleep(0.01)


class SteadyClock:
    """Leaves out the time for which this process stood still, which the server would take for its client's silence."""

    def __init__(self) -> None:
        self._now = self._last_read = time.monotonic()

    def __call__(self) -> float:
        before, self._last_read = self._last_read, time.monotonic()
        self._now += min(self._last_read - before, SILENCE / 5)
        return self._now


@pytest.fixture
async def link(monkeypatch: pytest.MonkeyPatch) -> AsyncIterator[Link]:
    monkeypatch.setattr(connection, "SILENCE_SECONDS", SILENCE)
    monkeypatch.setattr(asyncio.get_running_loop(), "time", SteadyClock())
    server = uvicorn.Server(uvicorn.Config(app, http=connection.Connection, lifespan="off", log_config=None))
    listener = listen("127.0.0.1", 0, token=Token.make())
    serving = asyncio.create_task(server.serve([listener]))
    link = Link(server, *await asyncio.open_connection(*listener.getsockname()))
    await link.until(connected=True)
    yield link
    link.writer.close()
    server.should_exit = True
    await serving


def post(path: str, length: int) -> bytes:
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


@pytest.mark.slow
@pytest.mark.parametrize(
    "sent",
    [b"", b"POST / HTTP/1.1\r\nHo", post("/", 10) + b"half", post("/large", 0)],
    ids=["nothing", "half a head", "half a body", "a request whose reply it does not read"],
)
async def test_a_client_that_falls_silent_is_dropped(link: Link, sent: bytes) -> None:
    link.writer.write(sent)
    await link.until(connected=False)


async def test_a_head_that_never_ends_is_dropped_also_after_a_reply(link: Link) -> None:
    link.writer.write(post("/", 0))
    await link.reader.readuntil(b"got ")
    link.writer.write(b"POST / HTTP/1.1\r\nName: ")
    await link.until(connected=False, sending=b"a")


async def test_the_rest_of_an_answered_request_does_not_keep_the_connection(link: Link) -> None:
    link.writer.write(post("/early", 1_000_000))
    await link.reader.readuntil(b"got ")
    await link.until(connected=False, sending=b"a")


@pytest.mark.slow
async def test_a_client_may_wait_for_a_slow_answer(link: Link) -> None:
    link.writer.write(post("/slow", 2) + b"hi")
    assert (await link.reader.readuntil(b"got hi")).startswith(b"HTTP/1.1 200")


async def test_a_slow_body_arrives(link: Link) -> None:
    link.writer.write(post("/", 60))
    for _ in range(60):
        link.writer.write(b"a")
        await asyncio.sleep(SILENCE / 20)
    assert (await link.reader.readuntil(b"got " + b"a" * 60)).startswith(b"HTTP/1.1 200")
