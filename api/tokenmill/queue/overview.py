"""What Redis knows of a fleet: its models, workers, queues and jobs."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import msgspec
import orjson

from tokenmill.queue import records
from tokenmill.queue.connection import Connection
from tokenmill.queue.long import COUNTS
from tokenmill.queue.records import ENDED, KEYS, LANES, NO_MODEL, WEIGHTS, key
from tokenmill.status import FleetStatus, JobStatus, QueueInfo, State, WorkerInfo

ENDED_JOBS_SHOWN = 50

_MODELS = "tokenmill:models"
_STATES: dict[str, State] = {
    "queued": "queued",
    "scheduled": "queued",
    "started": "running",
    "finished": "done",
    "canceled": "cancelled",
}
_NUMBERS = ("shards_done", "shards_total", "size_total", "size_resumed", *COUNTS)
_TIMES = {"submitted": "created_at", "started": "started_at", "finished": "ended_at"}
_TEXTS = ("status", "kind", "origin", "model", "served_by", "out", "overwrite", "plan", "phase", "waiting", "exc_info")
_FIELDS = (*_TEXTS, *_TIMES.values(), *_NUMBERS)


def models(connection: Connection) -> list[str]:
    return sorted(name.decode() for name in connection.smembers(_MODELS))


def declare(connection: Connection, names: Sequence[str]) -> None:
    change = connection.pipeline()
    for name in names:
        change.sadd(KEYS["queues"], *(KEYS["queue"] + records.queue_name(name, lane) for lane in LANES))
        if name != NO_MODEL and not name.endswith(WEIGHTS):
            change.sadd(_MODELS, name)
    change.execute()


def undeclare(connection: Connection, names: Sequence[str]) -> None:
    connection.srem(_MODELS, *names)


def job_status(connection: Connection, job_id: str) -> JobStatus | None:
    return next(iter(_statuses(connection, [job_id])), None) if records.is_job_id(job_id) else None


def fleet_status(connection: Connection) -> FleetStatus:
    declared, queues, job_ids = models(connection), [], []
    for name in (*declared, NO_MODEL):
        small, active = records.queue_name(name, "small"), key("active", name)
        reading = connection.reading().llen(KEYS["queue"] + small).zcard(KEYS["scheduled"] + small)
        reading.hkeys(active).hvals(active).llen(key("backlog", name + WEIGHTS))
        waiting, delayed, jobs, tasks, weights = reading.execute()
        queues.append(
            QueueInfo(model=_model(name), small=waiting + delayed, tasks=sum(map(int, tasks)), weights=weights)
        )
        job_ids += jobs
    ended, workers = connection.reading().zrevrange(ENDED, 0, ENDED_JOBS_SHOWN - 1).smembers(KEYS["workers"]).execute()
    jobs = _statuses(connection, [job.decode() for job in dict.fromkeys(job_ids + ended)])
    return FleetStatus(models=declared, workers=_workers(connection, workers), queues=queues, jobs=jobs)


def _workers(connection: Connection, keys: list[bytes]) -> list[WorkerInfo]:
    reading = connection.reading()
    for name in keys:
        reading.hget(name, "tokenmill")
    # Other RQ workers may share this Redis, and have no such field.
    workers = [msgspec.json.decode(info, type=WorkerInfo) for info in reading.execute() if info]
    return sorted(workers, key=lambda worker: (worker.model is None, worker.model, worker.host, worker.pid))


def _model(name: str) -> str | None:
    return None if name == NO_MODEL else name.removesuffix(WEIGHTS)


def _statuses(connection: Connection, job_ids: Sequence[str]) -> list[JobStatus]:
    """Of those that Redis knows."""
    reading = connection.reading().time()
    for job_id in job_ids:
        record = key("job", job_id)
        reading.hmget(record, _FIELDS).hmget(KEYS["job"] + job_id, _FIELDS).hvals(f"{record}:progress")
    (now, _), *replies = reading.execute()
    served = cache(lambda model: connection.zcount(key("workers", model), now, "+inf"))
    found = []
    for job_id, long, small, progress in zip(job_ids, replies[::3], replies[1::3], replies[2::3], strict=True):
        values = long if long[0] else small
        job = {name: value.decode(errors="replace") for name, value in zip(_FIELDS, values, strict=True) if value}
        if "model" not in job and job.get("origin", "").endswith(".small"):
            job["model"] = records.model_of(job["origin"])
        if "model" in job:
            found.append(_read_status(job_id, job, [orjson.loads(one) for one in progress], served))
    return found


def _read_status(
    job_id: str, job: dict[str, str], progress: list[dict[str, int]], served: Callable[[str], Any]
) -> JobStatus:
    state, waiting = _STATES.get(job["status"], "failed"), None
    if state in ("queued", "running"):
        needed = job.get("served_by", job["model"])
        unserved = f'waiting for a worker that serves "{needed}"' if _model(needed) else "waiting for a daemon"
        if needed.endswith(WEIGHTS):
            unserved = f'waiting for a worker that has the weights of "{_model(needed)}", as a whole GGUF on its disk'
        waiting = job.get("waiting") if served(needed) else unserved
    facts: dict[str, Any] = {
        name: int(job.get(name, 0)) + sum(one.get(name, 0) for one in progress) for name in _NUMBERS
    }
    facts |= {name: records.read_stamp(job.get(field)) for name, field in _TIMES.items()}
    facts |= {name: job.get(name) for name in ("out", "plan", "phase")}
    return JobStatus(
        id=job_id,
        kind=job.get("kind", "small"),
        model=_model(job["model"]),
        state=state,
        overwrite="overwrite" in job,
        size_done=facts.pop("size"),
        waiting=waiting,
        error=job.get("exc_info"),
        **facts,
    )
