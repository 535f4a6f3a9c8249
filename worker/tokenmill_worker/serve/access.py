"""Which requests need the token.

A token that the user gives guards all but the pages and the health checks. One that the server makes keeps the
machine's other users from its files and jobs, and leaves the model's own work open. So a new endpoint needs either
token until it is listed here.
"""

import secrets
from collections.abc import Collection, Sequence
from typing import NamedTuple

from starlette.datastructures import QueryParams
from starlette.routing import Match, Route
from starlette.types import Scope

# None of these may take a field that names a file, or show a job.
OPEN = frozenset(
    [
        ("POST", "/tokenize"),
        ("POST", "/detokenize"),
        ("POST", "/api/tokenize"),
        ("POST", "/api/count"),
        ("POST", "/api/decode"),
        ("POST", "/api/score"),
        ("POST", "/v1/embeddings"),
        ("GET", "/v1/models"),
        ("GET", "/metrics"),
    ]
)
# Open for a served model, but not for a `location`.
_METADATA = ("GET", "/api/metadata")


class Token(NamedTuple):
    text: str
    # False if the server made it.
    is_given: bool

    @classmethod
    def make(cls) -> "Token":
        return cls(secrets.token_hex(24), is_given=False)


class Access:
    """`routes` are the endpoints. `pages` hold no data, and `probes` need only be reachable."""

    def __init__(self, token: Token, routes: Sequence[Route], *, pages: Collection[str], probes: Collection[str]):
        self.token = token
        self.pages = pages
        self._routes = routes
        self._public = {*pages, *probes}

    def needs_token(self, scope: Scope) -> bool:
        if scope["path"] in self._public:
            return False
        if self.token.is_given:
            return True
        request = "GET" if scope["method"] == "HEAD" else scope["method"], scope["path"]
        if request in OPEN:
            return False
        if request == _METADATA:
            return not set(QueryParams(scope["query_string"])) <= {"model"}
        # A request that reaches no endpoint gets its 404 or 405.
        return any(route.matches(scope)[0] is Match.FULL for route in self._routes)
