"""A value that is loaded on first use, beside threads and forks."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tokenmill import lazy as lazy_module
from tokenmill.lazy import lazy

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


class Slow:
    def __init__(self, seconds=0.1):
        self.seconds, self.loads = seconds, 0
        self.started, self.may_end = threading.Event(), threading.Event()

    @lazy
    def value(self):
        self.loads += 1
        if self.loads == 1:
            self.started.set()
            self.may_end.wait(self.seconds)
        return self.loads


def in_child(work):
    """What `work` returns in a forked child."""
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(work()))
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode


def start_loading(slow):
    thread = threading.Thread(target=lambda: slow.value)
    thread.start()
    slow.started.wait()
    return thread


def test_threads_load_once():
    slow = Slow()
    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(lambda _: slow.value, range(12))) == [1] * 12


def test_one_object_does_not_wait_for_another():
    thread = start_loading(stuck := Slow(60))
    assert Slow(0).value == 1 and thread.is_alive()
    stuck.may_end.set()


def test_a_load_that_fails_is_tried_again():
    slow = Slow("no number")
    with pytest.raises(TypeError):
        assert slow.value
    assert slow.value == 2


def test_a_child_gets_what_another_thread_was_loading():
    start_loading(slow := Slow())
    assert in_child(lambda: slow.value) == 1


def test_a_child_loads_for_itself_what_takes_too_long(monkeypatch):
    monkeypatch.setattr(lazy_module, "MAX_FORK_WAIT", 0.01)
    start_loading(slow := Slow(60))
    assert in_child(lambda: slow.value) == 2
    slow.may_end.set()


def test_a_fork_while_a_client_imports_its_workers():
    script = """if True:
        import os, signal, sys, threading, time
        from tokenmill import Client

        importing = threading.Event()

        def pause(event, arguments):
            if event == "import" and arguments[0] == "tokenmill_worker.run.local.pool":
                importing.set()
                time.sleep(0.3)

        sys.addaudithook(pause)
        threading.Thread(target=lambda: Client().close()).start()
        importing.wait()
        if not (child := os.fork()):
            signal.alarm(30)
            Client().close()
            os._exit(0)
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0
