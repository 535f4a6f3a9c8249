"""An endpoint is a function whose annotations both check its requests and describe it in OpenAPI."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, get_type_hints

from msgspec import Struct
from starlette.responses import Response

from tokenmill_worker.serve.bodies import parse_body, parse_query
from tokenmill_worker.serve.replies import reply

# Kept apart from the endpoint, which is pickled for a side process. A body made from a spec cannot be.
_hints = cache(get_type_hints)


class Fields(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A request or a reply. A misspelled option is refused, since it would change the ids unseen."""


@dataclass(frozen=True)
class Endpoint:
    """`function` takes the service, and then `body` or `query` if it needs one. `query` holds the path's fields too."""

    method: Literal["GET", "POST"]
    path: str
    function: Callable[..., Awaitable[Any]]
    status: int = 200
    example: object = None
    # Whether it runs small jobs and nothing else, so that any process with the model can answer.
    small: bool = False
    # Whether its work is stopped if the client leaves.
    ends_with_client: bool = False
    # Where to look if there is no answer in time.
    if_late: str = "Ask again, or start the server with a longer --timeout."

    @property
    def types(self) -> dict[str, Any]:
        return _hints(self.function)

    def read(self, data: bytes, query: Mapping[str, str]) -> Any:
        """The function's second argument, or None if it has none."""
        if kind := self.types.get("body"):
            return parse_body(data, kind)
        return (kind := self.types.get("query")) and parse_query(query, kind)

    async def call(self, service: object, request: Any) -> Response:
        value = await (self.function(service) if request is None else self.function(service, request))
        return value if isinstance(value, Response) else reply(value, self.status)
