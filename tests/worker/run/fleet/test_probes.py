"""The daemon's HTTP server, with clients that misbehave."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
import pytest

from tokenmill_worker.run.fleet import probes
from tokenmill_worker.run.fleet.monitor import Monitor

HEALTH = b"GET /healthz?full=1 HTTP/1.1\r\nHost: here\r\n\r\n"


@asynccontextmanager
async def serving() -> AsyncIterator[int]:
    listener = probes.listen("127.0.0.1", 0)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(probes.serve, listener, Monitor([], reconcile=2))
        yield listener.getsockname()[1]
        tasks.cancel_scope.cancel()


async def ask(port: int, *pieces: bytes) -> bytes:
    reply = b""
    with suppress(anyio.BrokenResourceError):
        async with await anyio.connect_tcp("127.0.0.1", port) as stream:
            for piece in pieces:
                await stream.send(piece)
                await anyio.sleep(0.001)
            async for data in stream:
                reply += data
    return reply


@pytest.mark.parametrize(
    ("pieces", "start"),
    [
        ([HEALTH[:9], HEALTH[9:]], b"HTTP/1.1 200"),
        ([b"GET /metrics HTTP/1.0\r\n\r\n"], b"HTTP/1.1 200"),
        ([b"GET /other HTTP/1.0\r\n\r\n"], b"HTTP/1.1 404"),
        ([b"HEAD /healthz HTTP/1.0\r\n\r\n"], b"HTTP/1.1 501"),
        ([b"POST /healthz HTTP/1.1\r\nHost: here\r\nContent-Length: 2\r\n\r\nhi"], b"HTTP/1.1 501"),
        ([b"\x16\x03\x01 not HTTP\r\n\r\n"], b""),
        ([b"GET / HTTP/1.1\r\nLong: ", b"x" * 2_000_000], b""),
    ],
)
async def test_any_request_leaves_the_server_running(pieces, start, monkeypatch):
    monkeypatch.setattr(probes, "TIMEOUT", 3600)
    async with serving() as port:
        assert (await ask(port, *pieces))[:12] == start
        assert (await ask(port, HEALTH)).endswith(b"\r\n\r\nok\n")


async def test_a_silent_client_is_dropped_and_makes_room(monkeypatch):
    monkeypatch.setattr(probes, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(probes, "TIMEOUT", 0.05)
    async with serving() as port:
        assert await ask(port, b"GET /hea") == b""
        monkeypatch.setattr(probes, "TIMEOUT", 3600)
        await (await anyio.connect_tcp("127.0.0.1", port)).aclose()
        assert (await ask(port, HEALTH)).endswith(b"ok\n")
