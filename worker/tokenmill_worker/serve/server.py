"""Listen, check the model, and run the application until a signal comes."""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import Mapping, Sequence
from typing import Any

import uvicorn

from tokenmill import storage
from tokenmill.async_client import AsyncClient
from tokenmill.errors import UsageError
from tokenmill_worker.serve.access import Token
from tokenmill_worker.serve.app import create_app
from tokenmill_worker.serve.connection import Connection
from tokenmill_worker.serve.guard import is_loopback
from tokenmill_worker.serve.service import Service

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 1000
GRACE_SECONDS = 5


def listen(host: str, port: int, *, token: Token) -> socket.socket:
    try:
        # IPv4 first, since "localhost" has both and some clients try only that.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if not token.is_given and not is_loopback(str(address[0])):
            raise UsageError(
                f"--host {host} lets other machines in, so it needs a token of your own. "
                "Set TOKENMILL_SERVE_TOKEN, or give --token-file."
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot listen on {host} port {port} ({error}). Choose another --host or --port.") from None
    # Connections inherit this. Without it, each reply's body waits 40 ms for the acknowledgement of its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve(
    listener: socket.socket,
    client: AsyncClient,
    *,
    model: str | None,
    overrides: Mapping[str, Any],
    processes: int | None,
    roots: Sequence[str],
    token: Token,
    timeout: float,
    awaits_weights: bool,
) -> None:
    # Local workers inherit this.
    storage.confine(roots)
    async with client:
        if client.is_local:
            from tokenmill_worker.serve.local import LocalService

            local = LocalService(client, str(model), overrides, processes)
            local.preload()
            service: Service = local
            log.info("Jobs may read and write under %s.", ", ".join(map(storage.redact, roots)))
        else:
            service = Service(client, model, overrides, awaits_weights=awaits_weights)
            await (service.choose(model) if model else service.check_queue())
        config = uvicorn.Config(
            create_app(service, token=token, timeout=timeout),
            log_config=None,
            # A query may hold a signed URL.
            access_log=False,
            lifespan="off",
            # On zttp. httptools is as fast, but has no limit on headers, and drops a body sent with `Upgrade: h2c`.
            http=Connection,
            ws="none",
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has stopped, which would end the process before the client closes.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        _announce(listener, token)
        # A full collection would stop every request while it walked the vocabulary.
        gc.freeze()
        await server.serve([listener])
        # Requests that were cut short still have to take their jobs back.
        if unfinished := set(server.server_state.tasks):
            await asyncio.wait(unfinished, timeout=GRACE_SECONDS)


def _announce(listener: socket.socket, token: Token) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    if not token.is_given:
        log.info("Requests for files and jobs need the header `Authorization: Bearer %s`.", token.text)
        # A browser sends no fragment to any server.
        log.info("The dashboard is at %s/#token=%s", url, token.text)
    log.info("Serving on %s", url)
