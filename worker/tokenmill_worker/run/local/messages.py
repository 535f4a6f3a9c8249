"""What a local dispatcher and its workers say to each other."""

from tokenmill import errors
from tokenmill_worker.run.channel import Heartbeat, Message
from tokenmill_worker.run.phases import Task
from tokenmill_worker.steps import Counts, Phase


class SmallBatch(Message, frozen=True):
    payloads: list[bytes]
    # For the weights.
    threads: int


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


Request = SmallBatch | Run | Stop
Reply = Heartbeat | Answers | Expect | TaskDone | Advanced | Failed
