"""The ASGI application: routes for the endpoints and pages, behind the guard."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import PurePath

import anyio
import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenmill.errors import TokenmillError
from tokenmill_worker.serve import batch, llama_server, long_jobs, monitor, openapi, weights
from tokenmill_worker.serve.access import Access, Token
from tokenmill_worker.serve.bodies import Bodies
from tokenmill_worker.serve.datasets import folders, jobs, listing, scans
from tokenmill_worker.serve.endpoint import Endpoint
from tokenmill_worker.serve.guard import Guard
from tokenmill_worker.serve.replies import JSON, Refusal, failure
from tokenmill_worker.serve.service import Service

log = logging.getLogger(__name__)

GROUPS = {
    "llama-server": llama_server.ENDPOINTS,
    "Batches and metadata": batch.ENDPOINTS,
    "Losses and embeddings": weights.ENDPOINTS,
    "Jobs": long_jobs.ENDPOINTS,
    "What a job stored": jobs.ENDPOINTS,
    "Datasets": [*listing.ENDPOINTS, *folders.ENDPOINTS, *scans.ENDPOINTS],
    "Monitoring": monitor.ENDPOINTS,
}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_PAGE_PATHS = {"index.html": "/", "docs.html": "/docs"}
_UNSERVED = "/api/status shows whether Redis answers, and whether a worker serves this model."
# Work that ends this soon after its client left is let be, since its side process would have to start anew.
_ABANDONED_SECONDS = 2


def create_app(service: Service, *, token: Token, timeout: float) -> ASGIApp:
    probes = [endpoint.path for endpoint in monitor.PROBES]
    pages = [_page("/openapi.json", msgspec.json.encode(openapi.describe(GROUPS, public=probes)), JSON)]
    for file in (files(__package__) / "static").iterdir():
        if media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix):
            pages.append(_page(_PAGE_PATHS.get(file.name, f"/static/{file.name}"), file.read_bytes(), media_type))
    bodies = Bodies()
    handlers = [_Handler(endpoint, service, bodies, timeout) for endpoints in GROUPS.values() for endpoint in endpoints]
    routes = [Route(handler.endpoint.path, handler, methods=[handler.endpoint.method]) for handler in handlers]
    router = Starlette(routes=[*routes, *pages], exception_handlers={404: _unknown_path, 405: _wrong_method})
    # Starlette's layers take longer than tokenizing a short text.
    direct = {(one.endpoint.method, one.endpoint.path): one for one in handlers if one.endpoint.small}

    def app(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return direct.get((scope["method"], scope["path"]), router)(scope, receive, send)

    return Guard(app, Access(token, routes, pages={page.path for page in pages}, probes=probes))


def _page(path: str, content: bytes, media_type: str) -> Route:
    async def handle(request: Request) -> Response:
        return Response(content, media_type=media_type)

    return Route(path, handle)


@dataclass(frozen=True)
class _Handler:
    """One endpoint as an ASGI application."""

    endpoint: Endpoint
    service: Service
    bodies: Bodies
    timeout: float

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.monotonic()
        try:
            async with asyncio.timeout(self.timeout):
                response = await self._answer(scope, receive)
        except TokenmillError as error:
            response = failure(error)
        except TimeoutError:
            advice = _UNSERVED if self.endpoint.small and not self.service.client.is_local else self.endpoint.if_late
            response = failure(Refusal(504, f"There was no answer in {self.timeout:g} s. {advice}"))
        except asyncio.CancelledError:
            # uvicorn cancels a request only once the grace has run out, and would log a traceback for it.
            response = failure(Refusal(503, "The server is stopping. Send the request again."))
        except Exception:
            log.exception("%s %s failed.", self.endpoint.method, self.endpoint.path)
            response = failure(Refusal(500, "The server met a fault of its own. Its log has the details."))
        seconds = time.monotonic() - began
        await response(scope, receive, send)
        monitor.requests(self.endpoint.path, response.status_code).observe(seconds)

    async def _answer(self, scope: Scope, receive: Receive) -> Response:
        if "body" not in self.endpoint.types:
            request = Request(scope)
            return await self.service.answer(self.endpoint, b"", {**request.query_params, **request.path_params})
        data = await self.bodies.read(receive, int(dict(scope["headers"]).get(b"content-length", 0)))
        try:
            answer = self.service.answer(self.endpoint, data, {})
            return await (_unless_client_leaves(answer, receive) if self.endpoint.ends_with_client else answer)
        finally:
            self.bodies.release(data)


async def _unless_client_leaves(answer: Awaitable[Response], receive: Receive) -> Response:
    async def watch() -> None:
        # Once the body is read, the only message left is that of a closed connection.
        await receive()
        scope.deadline = anyio.current_time() + _ABANDONED_SECONDS

    with anyio.CancelScope() as scope:
        watcher = asyncio.create_task(watch())
        try:
            return await answer
        finally:
            watcher.cancel()
    raise Refusal(499, "The client left.")


async def _unknown_path(request: Request, error: Exception) -> Response:
    return failure(Refusal(404, f"There is nothing at {request.scope['path']}. /docs lists the endpoints."))


async def _wrong_method(request: Request, error: Exception) -> Response:
    response = failure(
        Refusal(405, f"{request.scope['path']} does not take {request.method}. /docs lists the methods.")
    )
    response.headers.update(getattr(error, "headers", {}))
    return response
