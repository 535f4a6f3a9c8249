"""The HTTP server for a daemon's health checks and metrics. It answers one request on each connection."""

import socket
from contextlib import suppress
from http import HTTPStatus

import anyio
import zttp
from anyio.abc import SocketListener, SocketStream

from tokenmill.errors import UsageError
from tokenmill_worker.run.fleet.monitor import Monitor

# Seconds for a request and its reply.
TIMEOUT = 10
# Connections must leave the daemon the file descriptors that it starts workers with.
MAX_CONNECTIONS = 200
_CLIENT_FAULTS = (anyio.EndOfStream, anyio.BrokenResourceError, OSError, zttp.ProtocolError)


def listen(host: str, port: int) -> socket.socket:
    # As in Linux's own default, "::" takes IPv4 too.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=family == socket.AF_INET6)
    except (OSError, OverflowError, ValueError) as error:
        raise UsageError(f"Cannot listen on {host} port {port} ({error}). Choose another --metrics-port.") from None


async def serve(bound: socket.socket, monitor: Monitor) -> None:
    """Until it is cancelled. Nothing that a client does ends it."""
    room = anyio.Semaphore(MAX_CONNECTIONS)

    async def answer(stream: SocketStream) -> None:
        async with stream:
            with anyio.move_on_after(TIMEOUT), suppress(*_CLIENT_FAULTS):
                await _answer(stream, monitor)
        room.release()

    async with await SocketListener.from_socket(bound) as listener, anyio.create_task_group() as connections:
        while True:
            await room.acquire()
            try:
                connections.start_soon(answer, await listener.accept())
            except OSError:
                # The client has gone already, or no file descriptor is free just now.
                room.release()
                await anyio.sleep(0.1)


async def _answer(stream: SocketStream, monitor: Monitor) -> None:
    http = zttp.Connection(zttp.SERVER)
    while not isinstance(request := http.next_event(), zttp.Request):
        http.receive_data(await stream.receive())
    if request.method == b"GET":
        status, content_type, body = monitor.answer(request.path.decode(errors="replace"))
    else:
        status, content_type, body = HTTPStatus.NOT_IMPLEMENTED, "text/plain", b""
    headers = {"content-type": content_type, "content-length": str(len(body)), "connection": "close"}
    http.send_response(status, [(name.encode(), value.encode()) for name, value in headers.items()])
    if body:
        http.send_data(body)
    http.end_message()
    await stream.send(http.data_to_send())
