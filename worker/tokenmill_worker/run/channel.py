"""The socket between a worker and the process that watches it: a client's pool, or a daemon."""

import select
import socket
import threading
from typing import Any

import msgspec

from tokenmill_worker.steps import Counts

# Seconds between two heartbeats.
BEAT = 0.25
# Each message follows its size, which takes this many bytes.
_HEADER_SIZE = 8


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Heartbeat(Message, frozen=True):
    # Seconds of work since the last sign of progress.
    stalled: float
    # The running task's, so far.
    counts: Counts
    # Why llama.cpp is about to end the process, if it is.
    abort: str | None = None


class Channel:
    """Whole messages of the types in `incoming`. Any thread may send. A closed socket raises `ConnectionError`."""

    def __init__(self, connection: socket.socket, incoming: Any) -> None:
        self.connection = connection
        self._decoder = msgspec.msgpack.Decoder(incoming)
        self._sending = threading.Lock()
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)
        # A header or a message as it comes in, and the end of it that is still to come.
        self._buffer = bytearray(_HEADER_SIZE)
        self._unfilled = memoryview(self._buffer)
        self._is_header = True

    def send(self, message: msgspec.Struct) -> None:
        body = msgspec.msgpack.encode(message)
        with self._sending:
            self.connection.sendall(len(body).to_bytes(_HEADER_SIZE) + body)

    def wait(self, timeout: float) -> bool:
        """Whether there is something to read, or the other end has hung up, within this many seconds."""
        return bool(self._poller.poll(timeout * 1000))

    def receive(self) -> Any:
        while (message := self.read_some()) is None:
            pass
        return message

    def read_some(self) -> Any | None:
        """Read from the socket once, and return the message if that completes one."""
        if not (count := self.connection.recv_into(self._unfilled)):
            raise ConnectionResetError
        self._unfilled = self._unfilled[count:]
        if self._unfilled:
            return None
        data = self._buffer
        if self._is_header:
            self._expect(int.from_bytes(data), is_header=False)
            return None
        self._expect(_HEADER_SIZE, is_header=True)
        return self._decoder.decode(data)

    def _expect(self, size: int, *, is_header: bool) -> None:
        self._buffer = bytearray(size)
        self._unfilled = memoryview(self._buffer)
        self._is_header = is_header
