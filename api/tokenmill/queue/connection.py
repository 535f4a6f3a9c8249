"""A connection to Redis that speaks in our errors, and runs every pipeline, RQ's too, as one atomic script."""

from collections.abc import Callable, Sequence
from typing import Any

import orjson
import redis
from redis.client import Pipeline
from redis.exceptions import NoScriptError, OutOfMemoryError
from redis.sentinel import MasterNotFoundError

from tokenmill.errors import QueueError
from tokenmill.queue import records
from tokenmill.queue.address import open_pool

# What a server answers while it is busy or changes role in a failover.
_TRANSIENT_REPLIES = ("READONLY", "UNBLOCKED", "BUSY ")


class UnreachableError(QueueError):
    """Redis does not answer just now, so the same request may work later."""


class NoReplicasError(UnreachableError):
    """Redis answers, and takes no write until its replicas are back."""


class Connection(redis.Redis):
    """Safe in threads and after a fork. With `on_outage`, it calls that during an outage and then tries again."""

    # redis-py's own types allow for replies as text, which are never asked for here.
    hget: Any
    hkeys: Any
    hmget: Any
    lrange: Any
    smembers: Any

    def __init__(self, url: str, on_outage: Callable[[UnreachableError], None] | None = None) -> None:
        pool, self.address = open_pool(url)
        super().__init__(connection_pool=pool)
        self.auto_close_connection_pool = True
        self._on_outage = on_outage
        self._script = self.register_script(records.script())

    def run(self, operation: str, blobs: Sequence[Any] = (), /, **arguments: object) -> Any:
        """Run an operation of `script.lua`. Blobs travel beside the JSON arguments, from ARGV[2] on."""
        given = {name: value for name, value in arguments.items() if value is not None}
        return self._script(args=[orjson.dumps({"operation": operation, "stamp": records.stamp(), **given}), *blobs])

    def pipeline(self, *_: object, **options: Any) -> Any:
        """`only_if` is a hash, a field and the value that it must have. `recount` names the backlogs that change."""
        return _Script(self, {"drains": True, **options})

    def reading(self) -> Any:
        """A pipeline that writes nothing."""
        return _Script(self, {})

    def execute_command(self, *arguments: Any, **options: Any) -> Any:
        while True:
            try:
                return super().execute_command(*arguments, **options)  # type: ignore[no-untyped-call]
            except NoScriptError:
                raise
            except redis.RedisError as error:
                # RQ sends some of its records outside a pipeline, and a full Redis must let workers go on.
                if isinstance(error, OutOfMemoryError) and arguments[0] != "EVALSHA":
                    return self.pipeline().execute_command(*arguments).execute()[0]
                problem = self._explain(error)
            if not (self._on_outage and isinstance(problem, UnreachableError)):
                raise problem
            self._on_outage(problem)

    def _explain(self, error: redis.RedisError) -> QueueError:
        where, reason = f"Redis at {self.address}", str(error).rstrip(". ")
        if isinstance(error, redis.AuthenticationError):
            return QueueError(f"{where} refused the user name or password. Check TOKENMILL_REDIS_PASSWORD and the URL.")
        if isinstance(error, OutOfMemoryError):
            return QueueError(f"{where} is out of memory, and takes no new job. Raise its maxmemory, or let jobs end.")
        if isinstance(error, MasterNotFoundError):
            # redis-py's own text lists each sentinel's connection settings.
            reason = "no sentinel names a master for this service"
        elif "NOREPLICAS" in reason:
            return NoReplicasError(f"{where} has fewer replicas than its min-replicas-to-write. Check the replicas.")
        elif isinstance(error, redis.ReadOnlyError) or any(reply in reason for reply in _TRANSIENT_REPLIES):
            self.connection_pool.disconnect(inuse_connections=False)
        elif not isinstance(error, redis.ConnectionError | redis.TimeoutError):
            return QueueError(f"{where} refused a request ({reason}). It must be 6.2 or later, and not a cluster.")
        return UnreachableError(f"{where} cannot be reached ({reason}). Start it, or check the URL.")


class _Script(Pipeline):
    """`execute` gives the replies as Redis sends them, or None if the pipeline's condition did not hold."""

    def __init__(self, owner: Connection, options: dict[str, Any]) -> None:
        super().__init__(owner.connection_pool, {}, True, None)
        self._owner = owner
        self._options = options

    def watch(self, *names: Any) -> None:
        """RQ watches only for jobs that depend on others, and none of ours does."""
        self.watching = True

    def multi(self) -> None:
        self.explicit_transaction = True

    def immediate_execute_command(self, *arguments: Any, **options: Any) -> Any:
        return self._owner.execute_command(*arguments, **options)

    def execute(self, raise_on_error: bool = True) -> Any:
        commands = [command for command, _ in self.command_stack]
        self.reset()
        words = [word for command in commands for word in command]
        return commands and self._owner.run("pipeline", words, sizes=list(map(len, commands)), **self._options)
