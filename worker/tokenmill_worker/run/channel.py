"""The socket between a worker and the process that watches it: a client's pool, or a daemon."""

import select
import socket
import threading
from collections.abc import Callable
from typing import Any

import msgspec

from tokenmill_worker.run.policy import Policy
from tokenmill_worker.steps import Counts

# Waits are counted in steps of this many seconds and not by the clock, which runs on while Ctrl-Z holds everybody.
BEAT = 0.25


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Heartbeat(Message, frozen=True):
    # Seconds of work since the last sign of progress.
    stalled: float
    # The running task's, so far.
    counts: Counts


class Channel:
    """Whole messages of the types in `incoming`. Any thread may send. A closed socket raises `ConnectionError`."""

    def __init__(self, connection: socket.socket, incoming: Any) -> None:
        self.connection = connection
        self._decoder = msgspec.msgpack.Decoder(incoming)
        self._sending = threading.Lock()
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)

    def send(self, message: msgspec.Struct) -> None:
        body = msgspec.msgpack.encode(message)
        with self._sending:
            self.connection.sendall(len(body).to_bytes(8) + body)

    def receive(self, timeout: float | None = None) -> Any:
        return self._decoder.decode(self._read(int.from_bytes(self._read(8, timeout)), timeout))

    def watch(self, policy: Policy, on_message: Callable[[Any], None]) -> str | None:
        """Pass on a worker's messages until it hangs up, or return why it has to be killed."""
        # A new process has its imports to do before its first heartbeat.
        silence = max(policy.silence, policy.stall)
        while True:
            try:
                message = self.receive(silence)
            except TimeoutError:
                return f"was silent for {silence:g} s"
            except OSError:
                return None
            if isinstance(message, Heartbeat) and message.stalled > policy.stall:
                return f"made no progress for {policy.stall:g} s"
            silence = policy.silence
            on_message(message)

    def _read(self, size: int, timeout: float | None) -> bytearray:
        data = bytearray(size)
        rest, waited = memoryview(data), 0.0
        while rest:
            if timeout is None or self._poller.poll(BEAT * 1000):
                if not (count := self.connection.recv_into(rest)):
                    raise ConnectionResetError
                rest, waited = rest[count:], 0
            elif (waited := waited + BEAT) > timeout:
                raise TimeoutError
        return data
