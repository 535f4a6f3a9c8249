"""The names of what lies in Redis, and RQ's records of jobs and results.

A worker reads a job's call as data, so the function, callbacks and webhooks that a job names are never imported or
reached.
"""

import re
import zlib
from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import orjson
from redis import Redis
from rq import Queue, Worker, registry, suspension, worker_registration
from rq.job import Job
from rq.results import Result
from rq.serializers import JSONSerializer
from rq.utils import now, utcformat, utcparse

from tokenmill.errors import JobCancelledError, JobError, TokenmillError, UsageError, flatten
from tokenmill.jobs import WEIGHTS_KINDS

Lane = Literal["small", "steps"]
LANES: tuple[Lane, ...] = ("small", "steps")

# Jobs that need no model are queued under this name, which no model can have.
NO_MODEL = "_files"
# Work that needs a model's weights is queued under its name with this suffix, which no model can have either.
WEIGHTS = "+weights"
SMALL_FUNCTION = "tokenmill.small_job"
STEP_FUNCTION = "tokenmill.step"
KEEP = 24 * 60 * 60
KEEP_READ = 10 * 60
# A long job keeps this many tasks queued, and one more for every eight that run, so that jobs take turns.
WINDOW = 4
# The worker of a task that waits.
NOBODY = "-"
# The long jobs that have ended.
ENDED = "tokenmill:ended"
# RQ would ask with INFO, which the documented ACL user may not send.
OLDEST_REDIS = (6, 2, 0)

KEYS = {
    "job": Job.key_for(""),
    "results": Result.get_key(""),  # type: ignore[no-untyped-call]
    "queue": Queue.redis_queue_namespace_prefix,
    "queues": Queue.redis_queues_keys,
    "started": registry.StartedJobRegistry.key_template.format(""),
    "scheduled": registry.ScheduledJobRegistry.key_template.format(""),
    "finished": registry.FinishedJobRegistry.key_template.format(""),
    "failed": registry.FailedJobRegistry.key_template.format(""),
    "canceled": registry.CanceledJobRegistry.key_template.format(""),
    "worker": Worker.redis_worker_namespace_prefix,
    "workers": worker_registration.REDIS_WORKER_KEYS,
    "workers_of": worker_registration.WORKERS_BY_QUEUE_KEY % "",
    "suspended": suspension.WORKERS_SUSPENDED,
}


class TaskJob(Job):
    """A task as its worker reads it. Whatever else its record names is left out."""

    run: Callable[[], None]

    def restore(self, raw_data: Any) -> None:
        times = (b"created_at", b"enqueued_at", b"result_ttl")
        kept = {name: raw_data[name] for name in (b"origin", b"description", b"status", *times) if name in raw_data}
        # A task's call is short, and a long one might unpack to any size.
        super().restore(kept | {b"data": raw_data.get(b"data", b"")[:1000], b"timeout": b"-1", b"failure_ttl": KEEP})

    def _execute(self) -> None:
        if self.func_name != STEP_FUNCTION:
            raise foreign_task()
        self.run()


class TaskQueue(Queue):
    def get_redis_server_version(self) -> tuple[int, int, int]:
        return OLDEST_REDIS

    @classmethod
    def lmove(cls, connection: Redis, queue_key: str, timeout: int | None) -> Any:
        """RQ moves a single queue's job to a second list, which a full Redis refuses and nobody would tidy."""
        return cls.lpop([queue_key], timeout, connection)


@cache
def script() -> str:
    constants = {name: globals()[name] for name in ("KEEP", "KEEP_READ", "WINDOW", "NOBODY", "NO_MODEL")}
    header = [f"local {name} = {_lua(value)}" for name, value in {"RQ": KEYS, **constants}.items()]
    return "\n".join([*header, (files(__package__) / "script.lua").read_text()])


def _lua(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {_lua(item)}" for name, item in value.items()) + "}"
    return orjson.dumps(value).decode()


def check_model_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,99}", name):
        raise UsageError(
            f"{name!r} cannot name a model. Use up to 100 letters, digits and . _ : -, starting with a letter or digit."
        )
    return name


def is_job_id(text: str) -> bool:
    """Any other text might spell the key of something else."""
    return re.fullmatch(r"[A-Za-z0-9_-]+", text) is not None


def key(kind: str, name: str) -> str:
    return f"tokenmill:{kind}:{name}"


def first_served_by(model: str, kind: str) -> str:
    """The name whose queue gets a small job, or a long job's planning task."""
    return model + WEIGHTS if kind in WEIGHTS_KINDS else model


def queue_name(model: str, lane: Lane) -> str:
    return f"tokenmill.{model}.{lane}"


def model_of(queue: str) -> str:
    return queue.removeprefix("tokenmill.").rpartition(".")[0]


def queue(connection: Redis, model: str, lane: Lane) -> Any:
    return TaskQueue(queue_name(model, lane), connection, serializer=JSONSerializer)


def stamp() -> str:
    return utcformat(now())


def read_stamp(text: str | None) -> float | None:
    return utcparse(text).timestamp() if text else None


def _words(fields: Mapping[str, object]) -> list[str]:
    return [str(item) for pair in fields.items() for item in pair]


def small_fields(connection: Redis, model: str, kind: str) -> list[str]:
    """RQ's record of a small job, but for its call."""
    times = {"timeout": -1, "result_ttl": KEEP, "failure_ttl": KEEP}
    record = queue(connection, model, "small").create_job(SMALL_FUNCTION, description=kind, **times).to_dict()
    record |= {"kind": kind, "data": None, "status": None}
    return _words({name: value for name, value in record.items() if value})


def write_call(payload: bytes) -> bytes:
    """RQ also reads a call that is not compressed, and zlib would cost more than tokenizing does."""
    return orjson.dumps([SMALL_FUNCTION, None, [payload.decode()], {}])


def read_call(data: bytes, limit: int) -> bytes | JobError:
    """The payload of a small job, whether we or RQ queued it. It unpacks no more than `limit` bytes."""
    try:
        call = orjson.loads(data if data.startswith(b"[") else zlib.decompressobj().decompress(data, limit))
    except (zlib.error, orjson.JSONDecodeError):
        call = None
    match call:
        case [function, None, [str(payload)], _] if function == SMALL_FUNCTION:
            return payload.encode()
    return foreign_task()


def foreign_task() -> JobError:
    return JobError("This is not a task of a tokenmill job, so it was not run. Use tokenmill's client to queue work.")


def outcome(error: TokenmillError | None, worker: str = "") -> dict[str, Any]:
    """How a job ends: its status, the fields of its record, and the entry in RQ's stream of its results."""
    kind, (name, message) = (Result.Type.FAILED, flatten(error)) if error else (Result.Type.SUCCESSFUL, ("", ""))
    status = "canceled" if isinstance(error, JobCancelledError) else "failed" if error else "finished"
    # Formatting a result needs no connection.
    result = Result("", kind, None, exc_string=message or None, worker_name=worker, serializer=JSONSerializer)  # type: ignore[arg-type]
    fields = ["status", status, "error", name, "exc_info", message]
    return {"status": status, "fields": fields, "entry": _words(result.serialize())}
