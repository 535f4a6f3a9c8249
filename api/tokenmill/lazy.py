"""Loading on first use, in a program that has threads and may fork.

A fork copies every lock as it stands, but only the thread that forks. So a child would wait for ever on a lock that
another thread held while it loaded something: the lock of a value, of a module that is being imported, or of a native
library's one-time set-up. Here a fork first lets such work finish, and the child gets its result.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")

# After this a fork goes ahead, and its child loads the value again.
MAX_FORK_WAIT = 10.0
_PACKAGES = ("tokenmill", "tokenmill_worker")

# For each value that is being loaded, by its object's id and its name.
_locks: dict[tuple[int, str], threading.RLock] = {}


class lazy(Generic[T]):
    """A property that is worked out once, however many threads ask at the same time.

    Use it in place of `functools.cached_property`, which has one lock for all objects of a class in Python 3.11, and
    from 3.12 on lets each thread load a copy.
    """

    def __init__(self, load: Callable[[Any], T]) -> None:
        self._load = load
        self.__doc__ = load.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> Self | T:
        if instance is None:
            return self
        # Once the value is among the object's own attributes, Python finds it there and no longer comes here.
        values: dict[str, T] = instance.__dict__
        key = id(instance), self._name
        try:
            with _locks.setdefault(key, threading.RLock()):
                if self._name not in values:
                    values[self._name] = self._load(instance)
                return values[self._name]
        finally:
            _locks.pop(key, None)


def _is_loading(frame: FrameType | None) -> bool:
    """Whether a thread is inside a `lazy`, or inside an import that tokenmill's code began."""
    is_importing = False
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code is lazy.__get__.__code__ or (is_importing and module.partition(".")[0] in _PACKAGES):
            return True
        is_importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        frame = frame.f_back
    return False


def _wait_for_loads() -> None:
    deadline = time.monotonic() + MAX_FORK_WAIT
    while threading.active_count() > 1 and time.monotonic() < deadline:
        # Sleeping first gives this thread a whole turn with the GIL, in which to look and then fork.
        time.sleep(0.001)
        others = (frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident())
        if not any(map(_is_loading, others)):
            return


os.register_at_fork(before=_wait_for_loads, after_in_child=_locks.clear)
