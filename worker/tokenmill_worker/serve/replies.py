"""JSON replies, and errors in the form that llama-server's clients expect."""

import json
from http import HTTPStatus

import msgspec
from msgspec import Struct
from starlette.responses import Response

from tokenmill import errors
from tokenmill.wording import as_json, spell

JSON = "application/json"

# An error takes the status of its nearest class.
_STATUSES: dict[type, int] = {
    errors.UsageError: 400,
    errors.InputError: 400,
    errors.UnknownModelError: 404,
    errors.NotFoundError: 404,
    errors.JobCancelledError: 409,
    errors.LimitError: 413,
    errors.ModelError: 422,
    errors.StorageError: 422,
    errors.DatasetError: 422,
    errors.TransientError: 503,
    errors.QueueError: 503,
}
_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 503: "unavailable_error"}


class Problem(Struct, frozen=True):
    code: int
    message: str
    type: str


class Failure(Struct, frozen=True):
    error: Problem


class Refusal(errors.TokenmillError):
    """An error that has a status of its own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def reply(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type=JSON)


def failure(error: errors.TokenmillError) -> Response:
    known = (_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
    status = error.status if isinstance(error, Refusal) else next(known, 500)
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    headers = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else None
    # A message may quote a lone surrogate, which msgspec cannot write.
    body = json.dumps(msgspec.to_builtins(Failure(Problem(status, spell(error.message, as_json), kind))))
    return Response(body, status, headers, media_type=JSON)
