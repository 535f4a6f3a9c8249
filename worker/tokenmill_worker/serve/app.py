"""The ASGI application: routes for the endpoints and pages, behind the guard."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack
from importlib.resources import files
from pathlib import PurePath

import anyio
import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from tokenmill.errors import TokenmillError
from tokenmill_worker.serve import batch, llama_server, long_jobs, monitor, openapi
from tokenmill_worker.serve.bodies import Bodies, read_query
from tokenmill_worker.serve.endpoint import Endpoint
from tokenmill_worker.serve.guard import Guard
from tokenmill_worker.serve.replies import JSON, Refusal, failure, reply
from tokenmill_worker.serve.service import Service

log = logging.getLogger(__name__)

GROUPS = {
    "llama-server": llama_server.ENDPOINTS,
    "Batches and metadata": batch.ENDPOINTS,
    "Jobs": long_jobs.ENDPOINTS,
    "Monitoring": monitor.ENDPOINTS,
}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_PAGE_PATHS = {"index.html": "/", "docs.html": "/docs"}


def create_app(service: Service, *, token: bytes | None, timeout: float) -> ASGIApp:
    probes = [endpoint.path for endpoint in monitor.PROBES]
    pages = [_page("/openapi.json", msgspec.json.encode(openapi.describe(GROUPS, public=probes)), JSON)]
    for file in (files(__package__) / "static").iterdir():
        if media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix):
            pages.append(_page(_PAGE_PATHS.get(file.name, f"/static/{file.name}"), file.read_bytes(), media_type))
    bodies = Bodies()
    routes = [_route(endpoint, service, bodies, timeout) for endpoints in GROUPS.values() for endpoint in endpoints]
    app = Starlette(routes=[*routes, *pages], exception_handlers={404: _unknown_path, 405: _wrong_method})
    return Guard(app, token=token, pages={page.path for page in pages}, probes=probes)


def _page(path: str, content: bytes, media_type: str) -> Route:
    async def handle(request: Request) -> Response:
        return Response(content, media_type=media_type)

    return Route(path, handle)


def _route(endpoint: Endpoint, service: Service, bodies: Bodies, timeout: float) -> Route:
    async def handle(request: Request) -> Response:
        began = time.monotonic()
        try:
            with anyio.fail_after(timeout):
                response = await _answer(endpoint, service, bodies, request)
        except TokenmillError as error:
            response = failure(error)
        except TimeoutError:
            message = f"There was no answer in {timeout:g} s. /api/status shows whether a worker serves this model."
            response = failure(Refusal(504, message))
        except asyncio.CancelledError:
            # uvicorn cancels a request only once the grace has run out, and would log a traceback for it.
            response = failure(Refusal(503, "The server is stopping. Send the request again."))
        except Exception:
            log.exception("%s %s failed.", endpoint.method, endpoint.path)
            response = failure(Refusal(500, "The server met a fault of its own. Its log has the details."))
        monitor.REQUESTS.labels(endpoint.path, response.status_code).observe(time.monotonic() - began)
        return response

    return Route(endpoint.path, handle, methods=[endpoint.method])


async def _answer(endpoint: Endpoint, service: Service, bodies: Bodies, request: Request) -> Response:
    arguments = {}
    async with AsyncExitStack() as stack:
        if kind := endpoint.types.get("body"):
            arguments["body"] = await stack.enter_async_context(bodies.read(request, kind))
        if kind := endpoint.types.get("query"):
            arguments["query"] = read_query(request, kind)
        value = await endpoint.function(service, **arguments)
    return value if isinstance(value, Response) else reply(value, endpoint.status)


async def _unknown_path(request: Request, error: Exception) -> Response:
    return failure(Refusal(404, f"There is nothing at {request.scope['path']}. /docs lists the endpoints."))


async def _wrong_method(request: Request, error: Exception) -> Response:
    response = failure(
        Refusal(405, f"{request.scope['path']} does not take {request.method}. /docs lists the methods.")
    )
    response.headers.update(getattr(error, "headers", {}))
    return response
