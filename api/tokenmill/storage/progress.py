"""Tells whoever listens that a transfer is moving, so that a slow one is not taken for a stalled one."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_callbacks: list[Callable[[], object]] = []


@contextmanager
def reporting(callback: Callable[[], object]) -> Iterator[None]:
    """Until the block ends, every transfer and listing of this process calls `callback`, often and from any thread."""
    _callbacks.append(callback)
    try:
        yield
    finally:
        _callbacks.remove(callback)


def report() -> None:
    for callback in tuple(_callbacks):
        callback()


def pause(seconds: float) -> None:
    """Wait before another try. The wait has an end, so it counts as progress."""
    while _callbacks and seconds > 1:
        report()
        time.sleep(1)
        seconds -= 1
    time.sleep(seconds)
