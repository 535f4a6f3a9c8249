"""What the pool and the daemon both make of a worker's messages and silences."""

import socket

import msgspec
import pytest

from tokenmill_worker.run import supervision
from tokenmill_worker.run.channel import Channel, Heartbeat
from tokenmill_worker.run.policy import Policy
from tokenmill_worker.run.supervision import Watch
from tokenmill_worker.steps import Counts


@pytest.fixture
def watched():
    """A watch, the worker's end of its socket, and the messages that it has passed on."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        messages = []
        yield Watch(Channel(ours, Heartbeat), Policy(silence=20, stall=600), messages.append), theirs, messages


def send_bytewise(watch: Watch, worker: socket.socket, message: Heartbeat) -> bool:
    body = msgspec.msgpack.encode(message)
    for byte in len(body).to_bytes(8) + body:
        worker.send(bytes([byte]))
        goes_on = watch.step(has_data=True)
    return goes_on


def wait_in_vain(watch: Watch) -> float:
    waited = watch.timeout
    while watch.step(has_data=False):
        waited += watch.timeout
    return waited


def test_a_new_worker_may_be_silent_for_longer(watched):
    watch, _, _ = watched
    assert (wait_in_vain(watch), watch.fate(-9)) == (600, "was silent for 600 s")


def test_a_message_ends_a_silence(watched):
    watch, worker, messages = watched
    heartbeat = Heartbeat(600, Counts(size=1))
    assert watch.step(has_data=False) and send_bytewise(watch, worker, heartbeat)
    assert (messages, wait_in_vain(watch), watch.fate(-9)) == ([heartbeat], 20, "was silent for 20 s")


def test_a_worker_that_stalls_is_at_fault(watched):
    watch, worker, _ = watched
    assert not send_bytewise(watch, worker, Heartbeat(601, Counts()))
    assert watch.fate(-9) == "made no progress for 600 s"


def test_the_exit_code_tells_of_a_worker_that_hangs_up(watched):
    watch, worker, _ = watched
    worker.close()
    assert not watch.step(has_data=True)
    assert (watch.fault, watch.fate(3)) == (None, "exited with status 3")
    assert watch.fate(-9).endswith("as happens when memory runs out")


def test_a_kill_that_the_kernel_counted_names_the_memory_limit(watched, monkeypatch):
    watch, _, _ = watched
    kills = supervision.memory_kills()
    monkeypatch.setattr(supervision, "memory_kills", lambda: kills + 1)
    monkeypatch.setattr(supervision, "total_memory", lambda: 8 << 30)
    assert watch.fate(-9).startswith("ran out of memory, under a limit of 8.6 GB")
    assert watch.fate(-11).startswith("was ended by signal 11")
