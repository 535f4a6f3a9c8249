"""From a Redis URL to a pool of connections. Nothing here repeats a URL in a message, since it may hold a password."""

import os
from functools import cache
from typing import Any
from urllib.parse import SplitResult, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import SentinelConnectionPool

from tokenmill import deadline
from tokenmill.errors import UsageError

# Longer than any blocking command that we send, and short enough to notice a server that vanished.
SOCKET_TIMEOUT = 10.0
CONNECT_TIMEOUT = 3.0
SENTINEL_PORT = 26379
_SENTINEL = "+sentinel"


def open_pool(url: str) -> tuple[redis.ConnectionPool, str]:
    """A pool that connects on first use, and the server's address as messages may show it."""
    try:
        parts = urlsplit(url)
        # An unescaped / ? or # in a password pushes the rest of it past the host.
        if "@" in parts.path + parts.query + parts.fragment:
            raise ValueError
        hosts = parts.netloc.rpartition("@")[2]
        pool = _through_sentinels(parts, hosts) if parts.scheme.endswith(_SENTINEL) else _direct(url)
        pool.connection_class(**pool.connection_kwargs)  # refuses unknown options
    except (ValueError, TypeError, redis.RedisError):
        raise UsageError(
            "The Redis URL cannot be read. Write it as redis://HOST:6379/0, rediss://... for TLS, or "
            "redis+sentinel://HOST:26379,HOST:26379/SERVICE, and percent-encode a password or put it in "
            "TOKENMILL_REDIS_PASSWORD."
        ) from None
    _obey_deadlines(pool)
    return pool, f"{parts.scheme}://{hosts}{parts.path}"


def _options(url: str) -> dict[str, Any]:
    return {
        "password": os.environ.get("TOKENMILL_REDIS_PASSWORD") or None,
        "socket_timeout": SOCKET_TIMEOUT,
        "socket_connect_timeout": CONNECT_TIMEOUT,
        "protocol": 2,
        "redis_connect_func": _log_in,
        # One repeat covers a pooled connection that went stale. Callers decide how long to wait in an outage.
        "retry": Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,)),
        **parse_url(url),  # type: ignore[no-untyped-call]
    }


def _log_in(connection: Any) -> None:
    """Only a short command is told that a password is missing. For a long one, Redis just ends the connection."""
    connection.on_connect()
    connection.send_command("PING")
    connection.read_response()


def _direct(url: str) -> redis.ConnectionPool:
    # Each waiting thread needs a connection of its own, so the pool has no practical bound.
    return redis.ConnectionPool(**{"max_connections": 2**31, **_options(url)})


def _through_sentinels(parts: SplitResult, hosts: str) -> redis.ConnectionPool:
    service, _, database = parts.path.strip("/").partition("/")
    if not service:
        raise ValueError
    scheme = parts.scheme.removesuffix(_SENTINEL)
    user = parts.netloc.removesuffix(hosts)
    options = _options(parts._replace(scheme=scheme, netloc=f"{user}master", path=f"/{database}").geturl())
    for name in ("host", "connection_class"):
        options.pop(name, None)
    if scheme == "rediss":
        options["ssl"] = True

    # Sentinels have accounts of their own, and no databases.
    for_sentinels = {name: value for name, value in options.items() if name not in ("db", "username")}
    for_sentinels["password"] = os.environ.get("TOKENMILL_SENTINEL_PASSWORD") or None
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    sentinels = [(address.hostname or "", address.port or SENTINEL_PORT) for address in addresses]
    sentinel = redis.Sentinel(sentinels, sentinel_kwargs=for_sentinels)
    for client in sentinel.sentinels:
        _obey_deadlines(client.connection_pool)
    return SentinelConnectionPool(service, sentinel, max_connections=2**31, **options)  # type: ignore[no-untyped-call]


def _obey_deadlines(pool: redis.ConnectionPool) -> None:
    pool.connection_class = _with_deadline(pool.connection_class)


@cache
def _with_deadline(base: Any) -> Any:
    """A class of connection that waits for a silent server no longer than its caller's deadline."""

    def shortened(timeout: float | None) -> float:
        return min(timeout or SOCKET_TIMEOUT, deadline.seconds_left() + deadline.GRACE_SECONDS)

    class WithDeadline(base):  # type: ignore[misc]
        socket_timeout = base.socket_timeout.getter(lambda self: shortened(base.socket_timeout.fget(self)))
        socket_connect_timeout = base.socket_connect_timeout.getter(
            lambda self: shortened(base.socket_connect_timeout.fget(self))
        )

        def send_packed_command(self, *arguments: Any, **options: Any) -> None:
            self.update_current_socket_timeout(self.socket_timeout)
            super().send_packed_command(*arguments, **options)

    return WithDeadline
