"""The dispatcher's handle on one worker process."""

import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

import msgspec

from tokenmill_worker.run.local.job import ModelKey, Task
from tokenmill_worker.run.local.messages import Channel, Reply, Request
from tokenmill_worker.run.local.nursery import Nursery, Spawn


class WorkerProcess:
    """One thread reads from the worker and one writes to it, so that `send` never blocks and neither side stalls."""

    def __init__(
        self,
        key: ModelKey,
        nursery: Nursery,
        spawn: Spawn,
        on_reply: Callable[["WorkerProcess", Reply], None],
        on_exit: Callable[["WorkerProcess", str], None],
    ) -> None:
        self.key = key
        self.pid = 0
        self.step: Task | None = None
        self.batch: list[Task] = []
        self._outbox: SimpleQueue[Request | None] = SimpleQueue()
        threading.Thread(target=self._read, args=(nursery, spawn, on_reply, on_exit), daemon=True).start()

    @property
    def idle(self) -> bool:
        return self.step is None and not self.batch

    def send(self, request: Request) -> None:
        self._outbox.put(request)

    def retire(self) -> None:
        self._outbox.put(None)

    def _read(
        self,
        nursery: Nursery,
        spawn: Spawn,
        on_reply: Callable[["WorkerProcess", Reply], None],
        on_exit: Callable[["WorkerProcess", str], None],
    ) -> None:
        try:
            self.pid, connection = nursery.spawn(spawn)
        except (OSError, ValueError) as error:
            return on_exit(self, f"could not be started: {error}")
        channel = Channel[Reply](connection, msgspec.msgpack.Decoder(Reply))
        writer = threading.Thread(target=self._write, args=(channel,), daemon=True)
        with connection:
            writer.start()
            with suppress(OSError):
                while True:
                    on_reply(self, channel.receive())
            self.retire()
            writer.join()
        try:
            fate = _describe(nursery.reap(self.pid))
        except OSError:
            fate = "ended"
        on_exit(self, fate)

    def _write(self, channel: Channel[Reply]) -> None:
        with suppress(OSError):
            for request in iter(self._outbox.get, None):
                channel.send(request)
            channel.connection.shutdown(socket.SHUT_RDWR)


def _describe(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return "was killed by SIGKILL, as happens when memory runs out"
    if exit_code < 0:
        return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with code {exit_code}"
