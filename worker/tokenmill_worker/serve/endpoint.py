"""An endpoint is a function whose annotations both check its requests and describe it in OpenAPI."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_type_hints

from msgspec import Struct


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

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.function)
