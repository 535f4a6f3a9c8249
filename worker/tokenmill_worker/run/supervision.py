"""How a worker process is started and watched, by a client's pool and by a daemon alike.

Nothing here waits. The pool does that on a thread and the daemon in its event loop, each in this manner:

    while watch.step(has_data=wait_for_the_socket(watch.timeout)):
        pass
    fate = watch.fate(end_the_process())

`policy.py` then says what becomes of the work that the process held.
"""

import signal
import sys
from collections.abc import Callable
from typing import Any

from tokenmill_worker.cpus import memory_kills, total_memory
from tokenmill_worker.run.channel import Channel, Heartbeat
from tokenmill_worker.run.policy import Policy

# Workers multiply no matrices in NumPy, and OpenBLAS would start a thread for each core as it is imported.
WORKER_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}
# Silence is counted in waits and not by the clock, which runs on while Ctrl-Z or a paused container holds both sides.
# Such a pause then counts as one wait, however long it is.
_SILENT_WAITS = 8
# poll(2) takes its milliseconds as 32 bits.
_LONGEST_WAIT = 1_000_000.0


def python_command(module: str, *arguments: str) -> list[str]:
    # -P: jobs may write to the working folder, so nothing may be imported from it.
    return [sys.executable, "-P", "-m", module, *arguments]


def failed_start(error: Exception) -> str:
    """The fate of a worker that never ran."""
    return f"could not be started: {error}"


class Watch:
    """Passes on one worker's messages, until it hangs up, falls silent or stalls."""

    def __init__(self, channel: Channel, policy: Policy, on_message: Callable[[Any], None]) -> None:
        # Why the worker has to be killed, if it has.
        self.fault: str | None = None
        self._channel = channel
        self._policy = policy
        self._on_message = on_message
        # A new process has its imports to do before its first heartbeat.
        self._silence = max(policy.silence, policy.stall)
        self._silent_waits = 0
        self._earlier_kills = memory_kills()

    @property
    def timeout(self) -> float:
        """How long to wait for the socket before the next step."""
        return min(self._silence / _SILENT_WAITS, _LONGEST_WAIT)

    def step(self, *, has_data: bool) -> bool:
        """Take in what a wait brought. Returns whether to go on watching."""
        if not has_data:
            self._silent_waits += 1
            if self._silent_waits == _SILENT_WAITS:
                self.fault = f"was silent for {self._silence:g} s"
            return self.fault is None
        self._silent_waits = 0
        try:
            message = self._channel.read_some()
        except OSError:
            return False
        if isinstance(message, Heartbeat) and message.stalled > self._policy.stall:
            self.fault = f"made no progress for {self._policy.stall:g} s"
        elif isinstance(message, Heartbeat) and message.abort:
            self.fault = f"was aborted by llama.cpp ({message.abort})"
        elif message is not None:
            self._silence = self._policy.silence
            self._on_message(message)
        return self.fault is None

    def fate(self, exit_code: int | None) -> str:
        """What became of the worker, to follow the words "The worker". A code below 0 is a signal's number."""
        if self.fault or exit_code is None:
            return self.fault or "ended"
        if exit_code >= 0:
            return f"exited with status {exit_code}"
        if exit_code == -signal.SIGKILL and memory_kills() > self._earlier_kills:
            return (
                f"ran out of memory, under a limit of {total_memory() / 1e9:.1f} GB for all workers together. "
                "Raise the limit, or run fewer workers"
            )
        hint = ", as happens when memory runs out" if exit_code == -signal.SIGKILL else ""
        return f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)}){hint}"
