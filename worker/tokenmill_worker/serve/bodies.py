"""From a request to the value that an endpoint takes, within the limits."""

import json
from collections.abc import Mapping, Sized
from typing import Any

import msgspec
from starlette.types import Receive

from tokenmill import limits
from tokenmill.errors import LimitError, UsageError
from tokenmill_worker.serve.replies import Refusal

MAX_SIZE = 16_000_000
MAX_SIZE_IN_ALL = 128_000_000
MAX_DEPTH = 64
# Parsing a longer body on the event loop would hold up other requests.
SHORT_SIZE = 64_000


class Bodies:
    """Counts the bytes of the requests that wait for an answer, so that many at once cannot use up the memory."""

    def __init__(self) -> None:
        self._held = 0

    async def read(self, receive: Receive, announced: int) -> bytes:
        """The body, which counts until it is released."""
        _check_size(announced)
        data = bytearray()
        try:
            while (message := await receive())["type"] == "http.request":
                data += message["body"]
                self._held += len(message["body"])
                _check_size(len(data))
                if self._held > MAX_SIZE_IN_ALL:
                    raise Refusal(503, f"The open requests hold over {MAX_SIZE_IN_ALL:,} bytes. Send this one again.")
                if not message["more_body"]:
                    return bytes(data)
            raise UsageError("The connection closed before the body ended.")
        except BaseException:
            self.release(data)
            raise

    def release(self, data: Sized) -> None:
        self._held -= len(data)


def parse_body(data: bytes, kind: type) -> Any:
    """The body is JSON whatever its content type says, since `curl -d` calls it a form."""
    return _convert(_parse(data), kind, "body", strict=True)


def parse_query(query: Mapping[str, str], kind: type) -> Any:
    return _convert(query, kind, "query", strict=False)


def _check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise LimitError(f"The body is over the limit of {MAX_SIZE:,} bytes. {limits.USE_A_DATASET}")


def _parse(data: bytes) -> object:
    try:
        value = json.loads(data)
    except ValueError as error:
        raise UsageError(f"The body is not JSON in UTF-8 ({error}).") from None
    except RecursionError:
        raise _too_deep() from None
    if data.count(b"[") + data.count(b"{") <= MAX_DEPTH:
        return value
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        parents = [item for item in level if type(item) in (dict, list)]
        if not parents:
            return value
        level = [item for parent in parents for item in (parent.values() if type(parent) is dict else parent)]
    raise _too_deep()


def _too_deep() -> LimitError:
    return LimitError(f"The body nests arrays and objects past the limit of {MAX_DEPTH} levels.")


def _convert(value: object, kind: type, place: str, *, strict: bool) -> Any:
    try:
        return msgspec.convert(value, kind, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"The {place} is not valid: {error}. See /docs for its fields.") from None
