"""Side processes, for work that would hold Python's lock in the server, and with it every other request."""

import os
import signal
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import anyio
from starlette.responses import Response

from tokenmill import storage
from tokenmill.errors import TokenmillError
from tokenmill_worker.serve.replies import JSON, Refusal, failure

_NICENESS = 5


class SideProcesses:
    """Runs at most `count` calls at once. They keep to the server's roots, and one that is cancelled is killed."""

    def __init__(self, count: int) -> None:
        self._limiter = anyio.CapacityLimiter(count)
        # A side process must neither import the Python files in the current folder, nor run the main script again.
        os.environ["PYTHONSAFEPATH"] = "1"
        sys.modules["__main__"].__file__ = __file__

    async def answer(self, function: Callable[..., Response], *arguments: Any) -> Response:
        """Only the reply's bytes come back. `function` is at the top of its module."""
        roots = tuple(storage.current_roots() or ())
        try:
            status, body = await anyio.to_process.run_sync(
                _answer, roots, function, arguments, cancellable=True, limiter=self._limiter
            )
        except anyio.BrokenWorkerProcess:
            raise Refusal(503, "The process that had this request died, perhaps for lack of memory.") from None
        return Response(body, status, media_type=JSON)


def _answer(roots: tuple[str, ...], function: Callable[..., Response], arguments: tuple[Any, ...]) -> tuple[int, bytes]:
    _prepare(roots)
    try:
        response = function(*arguments)
    except TokenmillError as error:
        response = failure(error)
    return response.status_code, bytes(response.body)


@cache
def _prepare(roots: tuple[str, ...]) -> None:
    # Ctrl-C reaches the whole process group, and the server decides when this process ends.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(_NICENESS)
    storage.confine(roots)
