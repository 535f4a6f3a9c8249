"""The process that local workers are forked from.

A client's process may hold threads, a GPU or a script without a `__main__` guard, so it is neither forked nor
imported again. The fork server has one thread, imports what workers need once, and kills them when the client goes.
"""

import gc
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from tokenmill import storage
from tokenmill_worker.run.channel import BEAT, Channel, Message
from tokenmill_worker.run.local.child import LocalWorker
from tokenmill_worker.run.placement import Placement
from tokenmill_worker.run.supervision import WORKER_ENVIRONMENT, python_command


class Spawn(Message, frozen=True):
    model: str | None
    # The module of the worker's first task.
    module: str
    warm: bool
    # A client that confines itself, such as `tokenmill serve`, confines its workers too.
    roots: Sequence[str] | None
    placement: Placement


class Reap(Message, frozen=True):
    pid: int


class ForkServer:
    """The client's end. `fork` spares an interpreter's start, and is for a process that runs only tokenmill's code."""

    def __init__(self, *, fork: bool) -> None:
        self._connection, theirs = socket.socketpair()
        self._connection.setblocking(True)
        self._lock = threading.Lock()
        parent = os.getpid()
        with theirs:
            if fork:
                sys.stdout.flush()
                self._pid = os.fork()
                if not self._pid:
                    self._connection.close()
                    _run_and_exit(lambda: serve(theirs, parent))
            else:
                self._pid = os.posix_spawn(
                    sys.executable,
                    python_command("tokenmill_worker.run.local", str(parent)),
                    os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                    file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)],
                    setsigmask=[signal.SIGINT],
                )

    def is_alive(self) -> bool:
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        return not any(events & select.POLLHUP for _, events in poller.poll(0))

    def spawn(self, request: Spawn) -> tuple[int, socket.socket]:
        """A new worker's process id, and the socket to it."""
        pid, (descriptor,) = self._ask(request)
        os.set_inheritable(descriptor, False)
        connection = socket.socket(fileno=descriptor)
        connection.setblocking(True)
        return pid, connection

    def reap(self, pid: int) -> int:
        """End a worker if it still runs. Return its exit code, or minus the signal that killed it."""
        return self._ask(Reap(pid))[0]

    def close(self) -> None:
        """Return once the fork server and all its workers are gone."""
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)
        with self._lock:
            self._connection.close()

    def _ask(self, request: Spawn | Reap) -> tuple[int, list[int]]:
        with self._lock:
            if self._connection.fileno() < 0:
                raise ConnectionResetError("the client is closed")
            Channel(self._connection, None).send(request)
            answer, descriptors, _, _ = socket.recv_fds(self._connection, 8, 1)
        if not answer:
            raise ConnectionResetError("the process that starts workers has ended")
        return int.from_bytes(answer, signed=True), descriptors


def serve(connection: socket.socket, parent: int) -> None:
    """The fork server's end."""
    _detach()
    os.environ.update(WORKER_ENVIRONMENT)
    gc.disable()
    channel, workers = Channel(connection, Spawn | Reap), set[int]()
    try:
        # A fork of the client may keep the socket open after the client has died.
        while os.getppid() == parent:
            if not channel.wait(BEAT):
                continue
            request = channel.receive()
            if isinstance(request, Reap):
                workers.remove(request.pid)
                connection.sendall(_reap([request.pid]).to_bytes(8, signed=True))
            else:
                pid, to_worker = _fork_worker(request, connection)
                workers.add(pid)
                with to_worker:
                    socket.send_fds(connection, [pid.to_bytes(8)], [to_worker.fileno()])
    except ConnectionError:
        pass
    finally:
        _reap(list(workers))


def _reap(pids: list[int]) -> int:
    """Kill those that still run, and return the last one's exit code."""
    status = 0
    for pid in pids:
        # macOS refuses a signal for a process that has ended.
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
    for pid in pids:
        status = os.waitpid(pid, 0)[1]
    return os.waitstatus_to_exitcode(status)


def _detach() -> None:
    """Ctrl-C, stdin and stdout belong to the client, and how it treats its children is not our way."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(os.devnull, "r+b") as null:
        os.dup2(null.fileno(), 0)
        os.dup2(null.fileno(), 1)


def _fork_worker(request: Spawn, to_client: socket.socket) -> tuple[int, socket.socket]:
    import_module(request.module)
    if request.model:
        import_module("tokenmill_worker.tokenizer")
    # Collections would touch, and so copy, every page that the worker shares with the fork server.
    gc.freeze()
    ours, theirs = socket.socketpair()
    with theirs:
        pid = os.fork()
        if not pid:
            ours.close()
            to_client.close()
            gc.enable()
            _run_and_exit(lambda: _work(request, theirs))
    return pid, ours


def _work(request: Spawn, connection: socket.socket) -> None:
    storage.confine(request.roots)
    request.placement.enter()
    LocalWorker(connection, request.model, request.placement.gpu_layers).run(warm=request.warm)


def _run_and_exit(main: Callable[[], None]) -> NoReturn:
    """A forked process must never return into its parent's code."""
    try:
        main()
        os._exit(0)
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)
