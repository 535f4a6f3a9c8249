"""What Redis knows of a fleet: its models, workers, queues and jobs."""

from collections.abc import Sequence
from typing import Any

import msgspec
import orjson

from tokenmill.queue import records
from tokenmill.queue.connection import Connection
from tokenmill.queue.records import NO_MODEL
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
_COUNTS = ("shards_done", "shards_total", "size_total", "size_resumed", "documents", "tokens", "rejected")


def models(connection: Connection) -> list[str]:
    with connection.client() as client:
        return sorted(name.decode() for name in client.smembers(_MODELS))


def declare(connection: Connection, names: Sequence[str]) -> None:
    connection.run("declare", models=names)


def undeclare(connection: Connection, names: Sequence[str]) -> None:
    with connection.client() as client:
        client.srem(_MODELS, *names)


def job_status(connection: Connection, job_id: str) -> JobStatus | None:
    reply = connection.run("status", id=job_id)
    return _read_status(reply) if reply else None


def backlogs(connection: Connection, names: Sequence[str]) -> dict[str, int]:
    return {name: counts[2] for name, counts in zip(names, connection.run("queues", models=names), strict=True)}


def fleet_status(connection: Connection) -> FleetStatus:
    declared = models(connection)
    names = [*declared, NO_MODEL]
    counts = connection.run("queues", models=names)
    return FleetStatus(
        models=declared,
        workers=_workers(connection),
        queues=[
            QueueInfo(model=_model(name), small=small, tasks=tasks)
            for name, (small, tasks, _) in zip(names, counts, strict=True)
        ],
        jobs=[_read_status(job) for job in connection.run("staged_jobs", models=names, ended=ENDED_JOBS_SHOWN)],
    )


def _workers(connection: Connection) -> list[WorkerInfo]:
    with connection.client() as client, client.pipeline(transaction=False) as pipeline:
        for key in client.smembers(records.KEYS["workers"]):
            pipeline.hget(key, "tokenmill")
        # Other RQ workers may share this Redis, and have no such field.
        workers = [msgspec.json.decode(info, type=WorkerInfo) for info in pipeline.execute() if info]
    return sorted(workers, key=lambda worker: (worker.model is None, worker.model, worker.host, worker.pid))


def _model(name: str) -> str | None:
    return None if name == NO_MODEL else name


def _read_status(reply: bytes) -> JobStatus:
    job: dict[str, Any] = orjson.loads(reply)
    model, state = _model(job["model"]), _STATES.get(job["status"], "failed")
    waiting = job.get("waiting") if state in ("queued", "running") else None
    if state in ("queued", "running") and not job["workers"]:
        waiting = f'waiting for a worker that serves "{model}"' if model else "waiting for a daemon"
    counts: dict[str, Any] = {name: int(job.get(name, 0)) for name in _COUNTS}
    return JobStatus(
        id=job["id"],
        kind=job.get("kind", "small"),
        model=model,
        state=state,
        out=job.get("out"),
        phase="tokenize" if counts["shards_total"] else None,
        size_done=int(job.get("size", 0)),
        started=records.read_stamp(job.get("started_at")),
        finished=records.read_stamp(job.get("ended_at")),
        waiting=waiting,
        error=job.get("exc_info") or None,
        **counts,
    )
