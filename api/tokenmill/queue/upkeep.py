"""What a daemon's reconciler asks of Redis, and the removal of a worker."""

import time

from tokenmill.queue import records
from tokenmill.queue.connection import Connection
from tokenmill.queue.records import ENDED, KEYS, LANES, Lane, key


def claim(connection: Connection, model: str, daemon: str, seconds: float) -> bool:
    """Whether `daemon` is the one that reconciles `model`. It stays so for as long as it asks again in time."""
    name = key("reconciler", model)
    for holder in (daemon, ""):
        change = connection.pipeline(only_if=(name, "daemon", holder)).hset(name, "daemon", daemon)
        if change.pexpire(name, round(seconds * 1000)).execute():
            return True
    return False


def backlog(connection: Connection, model: str) -> int:
    return int(connection.llen(key("backlog", model)))


def leases(connection: Connection, model: str) -> dict[str, bool]:
    """The workers that take from `model`'s queues, and whether each one's lease still runs."""
    reading = connection.reading().time().zrange(key("workers", model), 0, -1, withscores=True)
    (seconds, micro), pairs = reading.execute()
    now = int(seconds) + int(micro) / 1e6
    return {worker.decode(): float(end) > now for worker, end in zip(pairs[::2], pairs[1::2], strict=True)}


def waiting_tasks(connection: Connection, model: str) -> set[str]:
    name = records.queue_name(model, "steps")
    reading = connection.reading().lrange(KEYS["queue"] + name, 0, -1).zrange(KEYS["scheduled"] + name, 0, -1)
    return {task.decode(errors="replace") for tasks in reading.execute() for task in tasks}


def due(connection: Connection, model: str, lane: Lane) -> list[str]:
    """The ids whose wait for another attempt is over."""
    job_ids: list[str] = records.queue(connection, model, lane).scheduled_job_registry.get_jobs_to_schedule()
    return job_ids


def attempts(connection: Connection, job_id: str) -> tuple[int, str]:
    """How often a small job or a task has failed, and a small job's kind."""
    count, kind = connection.hmget(KEYS["job"] + job_id, ["attempts", "kind"])
    return int(count or 0), (kind or b"small").decode()


def tidy(connection: Connection, model: str) -> None:
    """Drop the entries of records that have expired. RQ's own clean-up would run what a job names."""
    change = connection.pipeline(recount=[model]).zremrangebyscore(ENDED, 0, time.time())
    for lane in LANES:
        for registry in ("started", "finished", "failed", "canceled"):
            change.zremrangebyscore(KEYS[registry] + records.queue_name(model, lane), 0, time.time())
    change.execute()


def dismiss(connection: Connection, model: str, worker: str) -> None:
    """Remove a worker from `model`'s queues, and RQ's record of it."""
    record = KEYS["worker"] + worker
    change = connection.pipeline().zrem(key("workers", model), worker)
    for lane in LANES:
        change.srem(KEYS["workers_of"] + records.queue_name(model, lane), record)
    change.delete(record, f"{record}:executions").srem(KEYS["workers"], record).execute()


def free_name(connection: Connection, model: str, fingerprint: str) -> None:
    """After a worker has left for good: if it was the last, a tokenizer that stands by need not wait for its lease."""
    name = key("serving", model)
    if not any(leases(connection, model).values()):
        connection.pipeline(only_if=(name, "fingerprint", fingerprint)).delete(name).execute()
