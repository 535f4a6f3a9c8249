"""From a request to the value that an endpoint takes, within the limits."""

import json
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request

from tokenmill import limits
from tokenmill.errors import LimitError, UsageError

MAX_SIZE = 16_000_000
MAX_DEPTH = 64


async def read_body(request: Request, kind: type) -> Any:
    """The body is JSON whatever its content type says, since `curl -d` calls it a form."""
    _check_size(int(request.headers.get("content-length", 0)))
    data = bytearray()
    try:
        async for chunk in request.stream():
            data += chunk
            _check_size(len(data))
    except ClientDisconnect:
        raise UsageError("The connection closed before the body ended.") from None
    return _convert(_parse(data), kind, "body", strict=True)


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
