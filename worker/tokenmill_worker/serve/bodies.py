"""From a request to the value that an endpoint takes, within the limits."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request

from tokenmill import limits
from tokenmill.errors import LimitError, UsageError
from tokenmill_worker.serve.replies import Refusal

MAX_SIZE = 16_000_000
MAX_SIZE_IN_ALL = 128_000_000
MAX_DEPTH = 64


class Bodies:
    """Counts the bytes of the requests that wait for an answer, so that many at once cannot use up the memory."""

    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def read(self, request: Request, kind: type) -> AsyncIterator[Any]:
        """The body is JSON whatever its content type says, since `curl -d` calls it a form."""
        _check_size(int(request.headers.get("content-length", 0)))
        data, size = bytearray(), 0
        try:
            async for chunk in request.stream():
                data += chunk
                size += len(chunk)
                self._held += len(chunk)
                _check_size(size)
                if self._held > MAX_SIZE_IN_ALL:
                    raise Refusal(503, f"The open requests hold over {MAX_SIZE_IN_ALL:,} bytes. Send this one again.")
            body = _convert(_parse(data), kind, "body", strict=True)
            # This frame lives until the answer is ready.
            del data
            yield body
        except ClientDisconnect:
            raise UsageError("The connection closed before the body ended.") from None
        finally:
            self._held -= size


def read_query(request: Request, kind: type) -> Any:
    """The query's parameters, and those of the path."""
    return _convert({**request.query_params, **request.path_params}, kind, "query", strict=False)


def _check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise LimitError(f"The body is over the limit of {MAX_SIZE:,} bytes. {limits.USE_A_DATASET}")


def _parse(data: bytearray) -> object:
    try:
        value = json.loads(data)
    except ValueError as error:
        raise UsageError(f"The body is not JSON in UTF-8 ({error}).") from None
    except RecursionError:
        raise _too_deep() from None
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        items = (item for parent in level for item in (parent.values() if isinstance(parent, dict) else parent))
        level = [item for item in items if type(item) in (dict, list)]
    if level:
        raise _too_deep()
    return value


def _too_deep() -> LimitError:
    return LimitError(f"The body nests arrays and objects past the limit of {MAX_DEPTH} levels.")


def _convert(value: object, kind: type, place: str, *, strict: bool) -> Any:
    try:
        return msgspec.convert(value, kind, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"The {place} is not valid: {error}. See /docs for its fields.") from None
