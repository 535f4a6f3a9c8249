"""Who may ask: the holder of the token, this machine for what `access` leaves open, and never another origin's page."""

import hmac
from collections.abc import Awaitable
from functools import lru_cache
from ipaddress import ip_address

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokenmill_worker.serve.access import Access
from tokenmill_worker.serve.replies import Refusal, failure

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_RAW_HEADERS = [(name.lower().encode(), value.encode()) for name, value in HEADERS.items()]

Headers = dict[bytes, bytes]


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access
        self._token = access.token.text.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        def send_with_headers(message: Message) -> Awaitable[None]:
            if "headers" in message:
                message["headers"] = message["headers"] + _RAW_HEADERS
            return send(message)

        refusal = self._refusal(scope, dict(reversed(scope["headers"])))
        await (failure(refusal) if refusal else self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope, headers: Headers) -> Refusal | None:
        # A site that points its own name at 127.0.0.1 is "same origin" to a browser, but it has no token.
        is_given = self._access.token.is_given
        if not is_given and not _names_loopback(headers.get(b"host", b"")):
            return Refusal(403, "This server answers only to localhost. For other names, set TOKENMILL_SERVE_TOKEN.")
        # Any site may link to a page.
        if scope["path"] in self._access.pages:
            return None
        if _is_cross_origin(headers):
            return Refusal(403, "A page from another origin may not use this server. Call it from a program.")
        if not self._access.needs_token(scope) or hmac.compare_digest(_given_token(headers), self._token):
            return None
        where = "" if is_given else " The server printed it when it started."
        return Refusal(401, f"The token is missing or wrong.{where} Send it as `Authorization: Bearer TOKEN`.")


@lru_cache(16)
def _names_loopback(header: bytes) -> bool:
    host = header.decode("latin-1")
    return is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])


def _is_cross_origin(headers: Headers) -> bool:
    # Sec-Fetch-Site comes first, since it stays true behind a proxy that changes Host.
    if b"sec-fetch-site" in headers:
        return headers[b"sec-fetch-site"] not in (b"same-origin", b"none")
    return b"origin" in headers and headers[b"origin"].partition(b"://")[2] != headers.get(b"host")


def _given_token(headers: Headers) -> bytes:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    # llama-server takes its key in either header.
    return (token if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")).strip()
