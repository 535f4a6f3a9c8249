"""What a local dispatcher and its workers say to each other."""

import socket
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Struct

from tokenmill import errors
from tokenmill_worker.steps import Counts, Phase


class _Message(Struct, frozen=True, tag=True):
    pass


class SmallBatch(_Message, frozen=True):
    payloads: list[bytes]


class Step(_Message, frozen=True):
    payload: bytes
    stage: Literal["begin", "shard", "finish"]
    state: dict[str, Any] = {}
    index: int = 0


class Stop(_Message, frozen=True):
    """Give up the running step, if there still is one."""


class Failure(_Message, frozen=True):
    name: str
    message: str

    @classmethod
    def of(cls, error: errors.TokenmillError) -> "Failure":
        public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        return cls(public.__name__, str(error).encode(errors="backslashreplace").decode())


class Answers(_Message, frozen=True):
    outcomes: list[bytes | Failure]


class Progress(_Message, frozen=True):
    counts: Counts


class Expect(_Message, frozen=True):
    shards: int


class Planned(_Message, frozen=True):
    work: Phase


class ShardDone(_Message, frozen=True):
    counts: Counts


class Finished(_Message, frozen=True):
    result: bytes


Request = SmallBatch | Step | Stop
StepOutcome = Planned | ShardDone | Finished | Failure
Reply = Answers | Progress | Expect | StepOutcome
Incoming = TypeVar("Incoming")


class Channel(Generic[Incoming]):
    """Whole messages over a socket. It reads no further than one message, so `select` tells if another waits."""

    def __init__(self, connection: socket.socket, decoder: "msgspec.msgpack.Decoder[Incoming]") -> None:
        self.connection = connection
        self._decoder = decoder

    def send(self, message: Struct) -> None:
        body = msgspec.msgpack.encode(message)
        self.connection.sendall(len(body).to_bytes(8) + body)

    def receive(self) -> Incoming:
        return self._decoder.decode(self._read(int.from_bytes(self._read(8))))

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            count = self.connection.recv_into(rest)
            if not count:
                raise ConnectionResetError
            rest = rest[count:]
        return data
