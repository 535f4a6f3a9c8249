"""A fleet of two daemons, and what can happen to it."""

import random
import shutil
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from redis import Redis, RedisError

from tests.chaos.proxy import Proxy
from tests.support import bad_disk
from tests.support.fleet import Daemon, site_environment
from tests.support.redis import RedisServer, eventually
from tokenmill import Client
from tokenmill.errors import QueueError

LEASE = 2.0
# Far more faults hit one task here than the default allows for.
_FLAGS = (f"--lease={LEASE}", "--backoff=0.02", "--attempts=30", "--grace=0.1")


def _is_busy(redis: Redis, worker: str) -> bool:
    return redis.hget(f"rq:worker:{worker}", "state") == b"busy"


class Victim:
    """The seed fixes the faults and their order. Which task each one hits is up to the scheduler."""

    def __init__(self, folder: Path, model: Path, seed: int, cleanup: ExitStack) -> None:
        self._folder = folder
        self._model = model
        self._chance = random.Random(seed)
        self._cleanup = cleanup
        # A slow disk keeps tasks running for the faults to hit, at no cost in CPU.
        self._env = site_environment(folder / "site", bad_disk.__name__) | bad_disk.prepare(folder)
        self._env["BAD_DISK_DELAY"] = "0.05"
        self.redis = cleanup.enter_context(RedisServer(folder / "redis", persistent=True))
        self.proxy = Proxy(self.redis.port)
        cleanup.callback(self.proxy.close)
        self._observer = cleanup.enter_context(Client(self.redis.url))
        self.all_daemons: list[Daemon] = []
        self._daemons = [self._start(), self._start()]
        for daemon in self._daemons:
            daemon.await_ready()

    def _start(self) -> Daemon:
        daemon = Daemon(
            self.proxy.url, {"m": self._model}, *_FLAGS, root=self._folder / "data", workers=2, env=self._env
        )
        self._cleanup.callback(daemon.kill)
        self.all_daemons.append(daemon)
        return daemon

    def revive(self) -> None:
        """Do what systemd or Kubernetes would."""
        self._daemons = [daemon if daemon.process.poll() is None else self._start() for daemon in self._daemons]

    def _busy(self) -> tuple[Daemon, psutil.Process]:
        """A worker that runs a task just now, and its daemon."""

        def find() -> list[tuple[Daemon, psutil.Process]]:
            self.revive()
            with suppress(QueueError, RedisError, psutil.NoSuchProcess), self.redis.client() as redis:
                pids = {worker.pid for worker in self._observer.fleet().workers if _is_busy(redis, worker.id)}
                children = [(daemon, child) for daemon in self._daemons for child in daemon.children()]
                return [pair for pair in children if pair[1].pid in pids and pair[1].status() != psutil.STATUS_STOPPED]
            return []

        found = eventually(find, "a busy worker")
        return found[int(self._chance.random() * len(found))]

    def _freeze(self, *processes: psutil.Process) -> None:
        def send(number: int) -> None:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)

        send(signal.SIGSTOP)
        threading.Timer(self._chance.uniform(0.2, 2.5) * LEASE, send, [signal.SIGCONT]).start()

    def kill_worker(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._busy()[1].kill()

    def kill_daemon(self) -> None:
        self._busy()[0].process.kill()

    def kill_machine(self) -> None:
        self._busy()[0].kill()

    def terminate_daemon(self) -> None:
        self._busy()[0].process.terminate()

    def freeze_worker(self) -> None:
        self._freeze(self._busy()[1])

    def freeze_machine(self) -> None:
        daemon = self._busy()[0]
        with suppress(psutil.NoSuchProcess):
            self._freeze(psutil.Process(daemon.process.pid), *daemon.children())

    def restart_redis(self, *, wipe: bool = False) -> None:
        self._busy()
        self.redis.kill()
        if wipe:
            for data in (self._folder / "redis").glob("appendonly*"):
                shutil.rmtree(data) if data.is_dir() else data.unlink()
        time.sleep(self._chance.uniform(0, 1))
        self.redis.start()

    def drop_connections(self) -> None:
        self._busy()
        self.proxy.drop_all()

    def lose_replies(self) -> None:
        self._busy()
        self.proxy.lose_replies(self._chance.randint(1, 6))

    def fail_storage(self) -> None:
        bad_disk.fail_once(self._folder, self._chance.choice(["EIO", "ESTALE", "ETIMEDOUT"]))
        eventually(lambda: self.revive() or not any((self._folder / "faults").iterdir()), "the storage error")


# Each fault, with its share of a run.
FAULTS: dict[str, tuple[Callable[[Victim], None], int]] = {
    "SIGKILL of a worker": (Victim.kill_worker, 4),
    "SIGKILL of a daemon": (Victim.kill_daemon, 1),
    "SIGKILL of a daemon and its workers": (Victim.kill_machine, 1),
    "SIGTERM of a daemon": (Victim.terminate_daemon, 1),
    "SIGSTOP and SIGCONT of a worker": (Victim.freeze_worker, 3),
    "SIGSTOP and SIGCONT of a daemon and its workers": (Victim.freeze_machine, 1),
    "Redis killed and restarted": (Victim.restart_redis, 2),
    "Redis killed and restarted empty": (lambda victim: victim.restart_redis(wipe=True), 1),
    "all connections dropped": (Victim.drop_connections, 2),
    "replies lost": (Victim.lose_replies, 2),
    "storage error": (Victim.fail_storage, 4),
}
