"""A client's requests: queue jobs, wait for them, collect, cancel and retry them."""

import hashlib
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import orjson

from tokenmill import jobs, limits, storage
from tokenmill.errors import JobCancelledError, JobError, LimitError, TokenmillError, UnknownModelError, revive
from tokenmill.queue import overview, records
from tokenmill.queue.connection import Connection

MAX_QUEUED_SIZE = 1_000_000_000
MAX_STAGED_JOBS = 1_000


@dataclass(frozen=True, slots=True)
class Submission:
    """A job as it is sent. Sending the same one again changes nothing, unless Redis has lost it."""

    id: str
    kind: str
    model: str
    payload: bytes
    # Tells a staged job's new run from a request that is repeated after a lost reply. None for a small job.
    token: str | None = None
    max_rejects: int | None = None
    out: str | None = None

    @classmethod
    def of(cls, spec: jobs.Spec) -> Self:
        model, payload = spec.model or records.NO_MODEL, jobs.encode(spec)
        if isinstance(spec, jobs.SmallSpec):
            return cls(secrets.token_hex(12), spec.kind, model, payload)
        max_rejects, out = getattr(spec, "max_rejects", None), spec.out and storage.redact(spec.out)
        return cls(_staged_id(spec), spec.kind, model, payload, secrets.token_hex(8), max_rejects, out)


def _staged_id(spec: jobs.LongSpec) -> str:
    """The same command gives the same id, so that running it again attaches to the job."""
    options = msgspec.to_builtins(spec)
    options.pop("run", None)
    if not options.get("files_from"):
        options.pop("cwd", None)
    return hashlib.sha256(msgspec.json.encode(options, order="sorted")).hexdigest()[:16]


def submit(connection: Connection, batch: Sequence[Submission], *, accepted_before: bool) -> None:
    """Queue small jobs of one kind and model, or one staged job."""
    first = batch[0]
    if first.token is None:
        refusal = connection.run(
            "submit_small",
            [records.write_call(job.payload) for job in batch],
            ids=[job.id for job in batch],
            model=first.model,
            kind=first.kind,
            fields=records.small_fields(first.model, first.kind),
            accepted_before=accepted_before,
            max_jobs=limits.MAX_QUEUED_JOBS,
            max_bytes=MAX_QUEUED_SIZE,
        )
        full = f"{limits.MAX_QUEUED_JOBS:,} small jobs or {MAX_QUEUED_SIZE:,} bytes. {limits.USE_A_DATASET}"
    else:
        refusal = connection.run(
            "submit_staged",
            [first.payload],
            id=first.id,
            model=first.model,
            kind=first.kind,
            fields=orjson.dumps(records.step_fields(first.model, first.id)).decode(),
            accepted_before=accepted_before,
            revision=first.token,
            out=first.out,
            max_rejects=None if first.max_rejects is None else str(first.max_rejects),
            max_jobs=MAX_STAGED_JOBS,
        )
        full = f"{MAX_STAGED_JOBS:,} unfinished long jobs. Wait for some, or give one dataset job many inputs."
    if refusal == b"full":
        raise LimitError(f'The queue of "{first.model}" would pass its limit of {full}')
    if refusal == b"unknown":
        known = ", ".join(overview.models(connection)) or "none yet"
        raise UnknownModelError(
            f'No model named "{first.model}" is declared at {connection.address} (known: {known}). '
            "Use a known name, or start `tokenmill worker --model NAME=PATH`."
        )


def find_ended(connection: Connection, job_ids: Collection[str]) -> tuple[set[str], set[str]]:
    """The jobs that have ended, and those that Redis does not know."""
    ended, unknown = connection.run("ended", ids=list(job_ids))
    return {job_id.decode() for job_id in ended}, {job_id.decode() for job_id in unknown}


def await_any(connection: Connection, job_ids: Collection[str], timeout: float) -> None:
    streams = {records.KEYS["results"] + job_id: 0 for job_id in job_ids}
    with connection.client() as client:
        client.xread(streams, block=max(1, round(timeout * 1000)))


def collect(connection: Connection, job_id: str) -> bytes | TokenmillError | None:
    """A job's result or error, or None if it has neither."""
    reply: list[bytes | None] | None = connection.run("collect", id=job_id)
    if reply is None:
        return None
    status, result, kind, message = (field or b"" for field in reply)
    if status == b"finished":
        return result
    if status == b"canceled":
        return _cancelled(job_id)
    return revive(kind.decode(), message.decode() or f"Job {job_id} failed.")


def cancel(connection: Connection, job_id: str) -> None:
    if connection.run("cancel", id=job_id, outcome=records.failure(_cancelled(job_id))):
        raise unknown_job(connection, job_id)


def retry(connection: Connection, job_id: str) -> None:
    refusal = connection.run("retry", id=job_id, revision=secrets.token_hex(8))
    if refusal == b"unknown":
        raise unknown_job(connection, job_id)
    if refusal:
        raise JobError(f"Job {job_id} is done, so there is nothing to retry.")


def forget(connection: Connection, job_id: str) -> None:
    connection.run("forget", id=job_id)


def unknown_job(connection: Connection, job_id: str) -> JobError:
    return JobError(
        f"Redis at {connection.address} knows no job {job_id}: it has expired, or Redis lost its data. "
        "Submit it again; a dataset resumes from its output folder."
    )


def _cancelled(job_id: str) -> JobCancelledError:
    return JobCancelledError(f"Job {job_id} was cancelled. Run `tokenmill retry {job_id}` to go on with it.")
