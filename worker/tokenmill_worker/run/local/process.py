"""The pool's handle on one worker process."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from tokenmill_worker.run.channel import Channel
from tokenmill_worker.run.local.forkserver import ForkServer, Spawn
from tokenmill_worker.run.local.job import ModelKey, Ticket
from tokenmill_worker.run.local.messages import Reply, Request
from tokenmill_worker.run.placement import Placement
from tokenmill_worker.run.policy import Policy
from tokenmill_worker.run.supervision import Watch, failed_start


class WorkerProcess:
    """One thread reads from the worker and one writes to it, so that `send` never blocks and neither side stalls."""

    def __init__(self, key: ModelKey, placement: Placement) -> None:
        self.key = key
        self.placement = placement
        self.pid = 0
        self.ticket: Ticket | None = None
        # Of small jobs. Each but the last is paused for the next.
        self.batches: list[list[Ticket]] = []
        self._outbox: SimpleQueue[Request | None] = SimpleQueue()

    @property
    def idle(self) -> bool:
        return self.ticket is None and not self.batches

    def send(self, request: Request) -> None:
        self._outbox.put(request)

    def retire(self) -> None:
        self._outbox.put(None)

    def run(
        self, server: ForkServer, spawn: Spawn, policy: Policy, on_reply: Callable[["WorkerProcess", Reply], None]
    ) -> str:
        """Start the process and pass on its replies. Returns what became of it."""
        try:
            self.pid, connection = server.spawn(spawn)
        except (OSError, ValueError) as error:
            return failed_start(error)
        channel = Channel(connection, Reply)
        watch = Watch(channel, policy, partial(on_reply, self))
        writer = threading.Thread(target=self._write, args=(channel,), daemon=True)
        with connection:
            writer.start()
            while watch.step(has_data=channel.wait(watch.timeout)):
                pass
            exit_code = None
            with suppress(OSError):
                exit_code = server.reap(self.pid)
            self.retire()
            writer.join()
        return watch.fate(exit_code)

    def _write(self, channel: Channel) -> None:
        with suppress(OSError):
            for request in iter(self._outbox.get, None):
                channel.send(request)
            channel.connection.shutdown(socket.SHUT_RDWR)
