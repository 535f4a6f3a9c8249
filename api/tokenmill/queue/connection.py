"""A connection to Redis that runs our script and speaks in our errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import orjson
import redis
from redis.sentinel import MasterNotFoundError

from tokenmill.errors import QueueError, UsageError
from tokenmill.queue import records
from tokenmill.queue.address import open_client

# What a server answers while it is busy or changes role in a failover.
_PASSING_REPLIES = ("READONLY", "UNBLOCKED", "BUSY ")


class UnreachableError(QueueError):
    """Redis does not answer just now, so the same request may work later."""


class Connection:
    """Safe in threads and after a fork, as redis-py's pool is."""

    def __init__(self, url: str) -> None:
        self._client, self.address = open_client(url)
        self._script = self._client.register_script(records.script())

    @contextmanager
    def client(self) -> Iterator[Any]:
        try:
            yield self._client
        except redis.RedisError as error:
            raise self._explain(error) from None

    def run(self, operation: str, blobs: Sequence[bytes] = (), /, **arguments: object) -> Any:
        """Run an operation of `lua/`. Blobs travel beside the JSON arguments, from ARGV[2] on."""
        given = {name: value for name, value in arguments.items() if value is not None}
        try:
            request = orjson.dumps({"operation": operation, "stamp": records.stamp(), **given})
        except orjson.JSONEncodeError as error:
            raise UsageError(f"A job's id or name cannot be sent to Redis: {error}.") from None
        with self.client():
            return self._script(args=[request, *blobs])

    def close(self) -> None:
        self._client.close()

    def _explain(self, error: redis.RedisError) -> QueueError:
        where, reason = f"Redis at {self.address}", str(error).rstrip(". ")
        if isinstance(error, redis.AuthenticationError):
            return QueueError(f"{where} refused the user name or password. Check TOKENMILL_REDIS_PASSWORD and the URL.")
        if isinstance(error, redis.exceptions.OutOfMemoryError):
            return QueueError(f"{where} is out of memory. Raise its maxmemory, or send large inputs as a dataset job.")
        if isinstance(error, MasterNotFoundError):
            # redis-py's own text lists each sentinel's connection settings.
            reason = "no sentinel names a master for this service"
        elif isinstance(error, redis.ReadOnlyError) or any(reply in reason for reply in _PASSING_REPLIES):
            self._client.connection_pool.disconnect(inuse_connections=False)
        elif not isinstance(error, redis.ConnectionError | redis.TimeoutError):
            return QueueError(f"{where} refused a request ({reason}). It must be 6.2 or later, and not a cluster.")
        return UnreachableError(f"{where} cannot be reached ({reason}). Start it, or check the URL.")
