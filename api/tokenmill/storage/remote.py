"""What the remote backends share: retries, listings, and a seekable file made of ranged requests."""

import io
import random
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

from tokenmill.errors import TransientError
from tokenmill.storage import progress
from tokenmill.storage.locations import Entry, Skip, redact

ATTEMPTS = 6
FIRST_DELAY = 0.25
# The longest pause that a server may ask for. The Hugging Face Hub's rate limits renew every five minutes.
MAX_PAUSE = 330
TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504}
CHUNK_SIZE = 1 << 18
_MAX_WINDOW = 64 << 20
# A reader that has come this far in sequence will most likely go on.
_READ_AHEAD_AFTER = 2 << 20

_Result = TypeVar("_Result")
Chunks = Generator[bytes, None, None]


class BusyError(TransientError):
    """The server said how long to wait."""

    def __init__(self, message: str, pause: float) -> None:
        super().__init__(message)
        self.pause = pause


def pause_of(retry_after: str) -> float:
    """The seconds that a Retry-After header asks for, as a number or a date."""
    from email.utils import mktime_tz, parsedate_tz

    if retry_after.strip().isdecimal():
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return max(0, mktime_tz(date) - time.time()) if date else 0


def retry(action: Callable[[], _Result]) -> _Result:
    for attempt in range(ATTEMPTS - 1):
        progress.report()
        try:
            return action()
        except TransientError as error:
            pause = error.pause if isinstance(error, BusyError) else 0
            if pause > MAX_PAUSE:
                raise TransientError(error.message) from None
            progress.pause(pause + FIRST_DELAY * 2**attempt * random.uniform(0.5, 1))
    try:
        return action()
    except BusyError as error:
        raise TransientError(error.message) from None


class Pruner:
    """Applies a `Skip` to a flat, sorted listing, and asks about each folder once."""

    def __init__(self, folder: str, skip: Skip) -> None:
        self.skipped_folder = ""
        self._skip = skip
        self._start = len(folder) + 1
        self._entered = ""

    def prune(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        return (entry for entry in entries if self._admits(entry.location))

    def is_skipped(self, location: str) -> bool:
        return bool(self.skipped_folder) and location.startswith(self.skipped_folder)

    def _admits(self, location: str) -> bool:
        if self.is_skipped(location):
            return False
        end = self._start
        while end := location.find("/", end) + 1:
            if not self._entered.startswith(location[:end]):
                if self._skip(location[: end - 1], True):
                    self.skipped_folder = location[:end]
                    return False
                self._entered = location[:end]
        return not self._skip(location, False)


class RemoteFile(io.RawIOBase):
    """Asks for no more than is read, until a long sequential read earns larger requests. Resumes after a drop.

    `fetch(entry, start, stop)` yields the bytes from `start`, and may go on past `stop`.
    """

    def __init__(self, entry: Entry, fetch: Callable[[Entry, int, int], Chunks], until: int) -> None:
        self._entry = entry
        self._until = until
        self._fetch = fetch
        self._position = self._run_start = 0
        self._chunks: Chunks | None = None
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._entry.size)[whence]
        if position != self._position:
            self._hang_up()
            self._position = self._run_start = position
        return position

    def readall(self) -> bytes:
        data = bytearray(max(0, self._entry.size - self._position))
        self.readinto(data)
        return bytes(data)

    def readinto(self, buffer: Any) -> int:
        # Always filled, so that batches do not depend on how the network cut the bytes.
        wanted = max(0, min(len(buffer), self._entry.size - self._position))
        filled = 0
        while filled < wanted:
            part = self._take(wanted - filled)
            buffer[filled : filled + len(part)] = part
            filled += len(part)
        return filled

    def _take(self, wanted: int) -> memoryview:
        rest = self._rest or memoryview(retry(lambda: self._next_chunk(wanted)))
        part, self._rest = rest[:wanted], rest[wanted:]
        self._position += len(part)
        return part

    def _next_chunk(self, wanted: int) -> bytes:
        # A generator that has raised gives nothing more, so the next try makes a new request.
        if self._chunks and (chunk := next(self._chunks, b"")):
            return chunk
        run = self._position - self._run_start
        window = max(
            wanted, self._until - self._position, min(run // 2, _MAX_WINDOW) if run >= _READ_AHEAD_AFTER else 0
        )
        self._chunks = self._fetch(self._entry, self._position, min(self._position + window, self._entry.size))
        if chunk := next(self._chunks, b""):
            return chunk
        raise TransientError(f"Cannot read {redact(self._entry.location)}: the server sent too little. Try again.")

    def _hang_up(self) -> None:
        if self._chunks:
            self._chunks.close()
        self._chunks, self._rest = None, memoryview(b"")

    def close(self) -> None:
        self._hang_up()
        super().close()
