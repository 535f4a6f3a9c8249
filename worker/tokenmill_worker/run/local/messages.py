"""What a local dispatcher and its workers say to each other."""

from tokenmill import errors
from tokenmill_worker.run.channel import Heartbeat, Message
from tokenmill_worker.run.phases import Task
from tokenmill_worker.steps import Counts, Phase


class SmallBatch(Message, frozen=True):
    payloads: list[bytes]
    # For the weights.
    threads: int


class Paused(Message, frozen=True):
    """The worker is between two calls of llama.cpp. It waits for another `SmallBatch`, or for `Resume`."""


class Resume(Message, frozen=True):
    # If every job of the paused batch has been cancelled, the worker gives it up.
    cancelled: bool


class Run(Message, frozen=True):
    task: Task
    threads: int


class Stop(Message, frozen=True):
    """Give up the running task, if there still is one."""


class Failed(Message, frozen=True):
    name: str
    message: str

    @property
    def error(self) -> errors.TokenmillError:
        return errors.revive(self.name, self.message)


class Answers(Message, frozen=True):
    outcomes: list[bytes | Failed]


class Expect(Message, frozen=True):
    tasks: int


class TaskDone(Message, frozen=True):
    outcome: Counts


class Advanced(Message, frozen=True):
    outcome: Phase | bytes


Request = SmallBatch | Resume | Run | Stop
Reply = Heartbeat | Paused | Answers | Expect | TaskDone | Advanced | Failed
