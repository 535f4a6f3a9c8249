"""The moment at which a caller's `timeout` ends. It limits every wait for Redis below the call, also on a socket."""

import math
import time
from contextvars import ContextVar

# How long a request may go unanswered past the deadline, so that a timeout of 0 still fetches a result that is ready.
GRACE_SECONDS = 1.0

_end = ContextVar("tokenmill_deadline", default=math.inf)


class Deadline:
    """Holds within a `with` block. `None` sets no limit, and an outer deadline that is earlier stays."""

    def __init__(self, timeout: float | None) -> None:
        self._end = math.inf if timeout is None else time.monotonic() + timeout

    def __enter__(self) -> None:
        self._token = _end.set(min(_end.get(), self._end))

    def __exit__(self, *exception: object) -> None:
        _end.reset(self._token)

    def left(self) -> float | None:
        """What remains of the timeout, to be passed on as one."""
        return None if self._end == math.inf else max(0, self._end - time.monotonic())


def seconds_left() -> float:
    """Of the deadline that holds. Infinite without one."""
    return max(0, _end.get() - time.monotonic())
