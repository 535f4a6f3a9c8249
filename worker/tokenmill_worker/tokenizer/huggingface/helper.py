"""Runs the library in a helper process, for a program that has other threads.

`tokenizers` holds the GIL while it loads a file, which takes up to seconds. A thread that waits on a pipe does not, so
only the documents that need the library wait for it.
"""

import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tokenmill_worker.documents import Documents, TextBatch
from tokenmill_worker.tokenizer.engines.base import Engine
from tokenmill_worker.tokenizer.model import Model

_MAIN = f"from {__name__} import serve; serve()"


class Helper:
    """One process, which starts at the first call. It ends with this object, or when its pipe closes."""

    def __init__(self, open_model: Callable[[], Model]) -> None:
        """`open_model` is pickled, and called in the helper."""
        self._open_model = open_model
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        # A frozen program's `sys.executable` is that program, and no Python.
        self._can_run = bool(sys.executable) and not hasattr(sys, "frozen")

    def encode(self, batch: TextBatch, options: dict[str, Any]) -> Documents | None:
        """None if the helper cannot start or has died."""
        with self._lock:
            if not self._can_run:
                return None
            try:
                if self._process is None:
                    self._start()
                documents: Documents = self._ask((batch, options))
                return documents
            except Exception:
                self._can_run = False
                self._stop()
                return None
            except BaseException:
                # After an interrupt, the next caller would read this one's answer.
                self._stop()
                raise

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _MAIN],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
            # Ctrl-C is for the program, which may go on after it.
            process_group=0,
        )
        self._end = weakref.finalize(self, _end, self._process, os.getpid())
        self._ask(self._open_model)

    def _ask(self, message: object) -> Any:
        assert self._process and self._process.stdin and self._process.stdout
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def _stop(self) -> None:
        if self._process is not None:
            self._process = None
            self._end()


class HelpedEngine:
    """Gives the answers of `reference`, but from a helper whenever `needs_helper` says so."""

    def __init__(self, reference: Engine, open_model: Callable[[], Model], needs_helper: Callable[[], bool]) -> None:
        self.name = reference.name
        self._reference = reference
        self._open_model = open_model
        self._needs_helper = needs_helper
        # By process, since a forked child must not talk to its parent's.
        self._helpers: dict[int, Helper] = {}

    def encode(self, batch: TextBatch, **options: Any) -> Documents:
        documents = None
        if self._needs_helper():
            documents = self._helpers.setdefault(os.getpid(), Helper(self._open_model)).encode(batch, options)
        return self._reference.encode(batch, **options) if documents is None else documents


def has_other_threads() -> bool:
    """Those that share out a batch do not count: they work for one of the program's threads."""
    return sum(not thread.name.startswith("tokenmill_") for thread in threading.enumerate()) > 1


def serve() -> None:
    """The helper's side. Any error ends it, and the program then meets that error itself."""
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    reference, answer = pickle.load(requests)().reference, None
    while True:
        pickle.dump(answer, answers)
        answers.flush()
        batch, options = pickle.load(requests)
        answer = reference.encode(batch, **options)


def _end(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        # Leaving the block closes the pipes, which may be broken, and waits for the process.
        with suppress(OSError), process:
            process.kill()
