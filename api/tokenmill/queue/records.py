"""Everything that depends on RQ: its keys, and its records of jobs, results and workers.

Tasks are ordinary RQ jobs with a JSON serializer, but RQ never runs one. A worker reads a job's call as data, so the
function, callbacks and webhooks that a job names are never imported or reached.
"""

import re
import sys
import zlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import msgspec
import orjson
from redis import Redis
from rq import Queue, Worker, registry, worker_registration
from rq.job import Job, JobStatus
from rq.results import Result
from rq.serializers import JSONSerializer
from rq.utils import now, utcformat, utcparse
from rq.version import VERSION

from tokenmill.errors import JobCancelledError, JobError, TokenmillError, UsageError
from tokenmill.status import WorkerInfo

Lane = Literal["small", "steps"]
LANES: tuple[Lane, ...] = ("small", "steps")

# Jobs that need no model are queued under this name, which no model can have.
NO_MODEL = "_files"
SMALL_FUNCTION = "tokenmill.small_job"
STEP_FUNCTION = "tokenmill.step"
KEEP = 24 * 60 * 60
KEEP_READ = 10 * 60
WINDOW = 4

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
}

# RQ's classes insist on a connection even to format a record. This one is never used.
_UNCONNECTED = Redis(unix_socket_path="/dev/null")


@cache
def script() -> str:
    constants = {
        "RQ": KEYS,
        "KEEP": KEEP,
        "KEEP_READ": KEEP_READ,
        "WINDOW": WINDOW,
        "NO_MODEL": NO_MODEL,
        "EMPTY_CALL": orjson.dumps([SMALL_FUNCTION, None, [], {}]).decode(),
    }
    header = [f"local {name} = {_lua(value)}" for name, value in constants.items()]
    folder = files(__package__) / "lua"
    parts = [(folder / f"{name}.lua").read_text() for name in ("tasks", "staged", "producer", "consumer")]
    return "\n".join(header + parts)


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


def queue_name(model: str, lane: Lane) -> str:
    return f"tokenmill.{model}.{lane}"


def stamp() -> str:
    return utcformat(now())


def read_stamp(text: str | None) -> float | None:
    return utcparse(text).timestamp() if text else None


def _flatten(fields: Mapping[str, object]) -> list[str]:
    return [str(item) for pair in fields.items() for item in pair]


def _job_fields(function: str, queue: str, description: str) -> dict[str, Any]:
    job = Job.create(
        function,
        connection=_UNCONNECTED,
        serializer=JSONSerializer,
        origin=queue,
        description=description,
        timeout=-1,
        result_ttl=KEEP,
        failure_ttl=KEEP,
    )
    return {name: value for name, value in job.to_dict().items() if value and name not in ("data", "status")}


def small_fields(model: str, kind: str) -> list[str]:
    return _flatten(_job_fields(SMALL_FUNCTION, queue_name(model, "small"), kind))


def step_fields(model: str, job: str) -> list[str]:
    call = orjson.dumps([STEP_FUNCTION, None, [job], {}]).decode()
    return _flatten({**_job_fields(STEP_FUNCTION, queue_name(model, "steps"), job), "data": call})


def write_call(payload: bytes) -> bytes:
    """RQ also reads a call that is not compressed, and zlib would cost more than tokenizing does."""
    return orjson.dumps([SMALL_FUNCTION, None, [payload.decode()], {}])


def read_call(data: bytes, limit: int) -> bytes:
    """The payload of a small job, whether we or RQ queued it. It unpacks no more than `limit` bytes."""
    try:
        call = orjson.loads(data if data.startswith(b"[") else zlib.decompressobj().decompress(data, limit))
    except (zlib.error, orjson.JSONDecodeError):
        call = None
    match call:
        case [function, None, [str(payload)], _] if function == SMALL_FUNCTION:
            return payload.encode()
    raise foreign_task()


def foreign_task() -> JobError:
    return JobError("This is not a task of a tokenmill job, so it was not run. Use tokenmill's client to queue work.")


def success(worker: str) -> dict[str, Any]:
    result = Result("", Result.Type.SUCCESSFUL, _UNCONNECTED, worker_name=worker, serializer=JSONSerializer)
    return {"status": JobStatus.FINISHED, "entry": _flatten(result.serialize())}


def describe(error: TokenmillError) -> str:
    """A file name that is not UTF-8 reaches a message as lone surrogates, which JSON cannot carry."""
    return str(error).encode(errors="backslashreplace").decode()


def failure(error: TokenmillError, remark: str = "") -> dict[str, Any]:
    message = describe(error) + remark
    result = Result("", Result.Type.FAILED, _UNCONNECTED, exc_string=message, serializer=JSONSerializer)
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == TokenmillError.__module__)
    return {
        "status": JobStatus.CANCELED if isinstance(error, JobCancelledError) else JobStatus.FAILED,
        "message": message,
        "error": kind.__name__,
        "entry": _flatten(result.serialize()),
    }


def worker_fields(model: str, info: WorkerInfo, *, done: int, failed: int) -> list[str]:
    return _flatten(
        {
            "hostname": info.host,
            "ip_address": "unknown",
            "pid": info.pid,
            "queues": ",".join(queue_name(model, lane) for lane in LANES),
            "state": "busy" if info.task else "idle",
            "last_heartbeat": stamp(),
            "successful_job_count": done,
            "failed_job_count": failed,
            "version": VERSION,
            "python_version": sys.version,
            "tokenmill": msgspec.json.encode(info).decode(),
        }
    )
