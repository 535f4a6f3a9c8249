"""A client's requests: queue jobs, wait for them, collect, cancel and retry them."""

import hashlib
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from tokenmill import jobs, limits
from tokenmill.errors import JobCancelledError, JobError, LimitError, TokenmillError, UnknownModelError, revive
from tokenmill.queue import overview, records, small
from tokenmill.queue.connection import Connection
from tokenmill.queue.long import LongJob
from tokenmill.queue.small import SmallQueue
from tokenmill.status import JobStatus

MAX_LONG_JOBS = 1_000

_PENDING = (b"queued", b"started", b"scheduled")
# What a long job's record keeps through a retry.
_SUBMITTED = ("spec", "kind", "out", "overwrite", "submission")


@dataclass(frozen=True, slots=True)
class Submission:
    """A job as it is sent. Sending the same one again changes nothing, unless Redis has lost it."""

    id: str
    kind: str
    model: str
    payload: bytes
    # Tells a long job's new run from a request that is repeated after a lost reply. None for a small job.
    token: str | None = None
    out: str | None = None
    overwrite: bool = False

    @classmethod
    def of(cls, spec: jobs.Spec) -> Self:
        model, payload = jobs.model_of(spec) or records.NO_MODEL, jobs.encode(spec)
        if isinstance(spec, jobs.SmallSpec):
            return cls(secrets.token_hex(12), spec.kind, model, payload)
        shown = JobStatus.queued(_long_id(spec), spec)
        return cls(shown.id, spec.kind, model, payload, secrets.token_hex(8), shown.out, shown.overwrite)


def _long_id(spec: jobs.LongSpec) -> str:
    """The same command gives the same id, so that running it again attaches to the job."""
    options = msgspec.to_builtins(spec)
    options.pop("run", None)
    if not options.get("files_from"):
        options.pop("cwd", None)
    return hashlib.sha256(msgspec.json.encode(options, order="sorted")).hexdigest()[:16]


def submit(connection: Connection, batch: Sequence[Submission], *, accepted_before: bool) -> None:
    """Queue small jobs of one kind and model, or one long job."""
    first = batch[0]
    if first.token is None:
        payloads = {job.id: job.payload for job in batch}
        refusal = _small_queue(connection, first).submit(first.kind, payloads, accepted_before=accepted_before)
        full = f"{limits.MAX_QUEUED_JOBS:,} small jobs or {small.MAX_QUEUED_SIZE:,} bytes. {limits.USE_A_DATASET}"
    else:
        refusal = connection.run("admit", model=first.model, accepted_before=accepted_before)
        refusal = refusal or _submit_long(connection, first)
        full = f"{MAX_LONG_JOBS:,} unfinished long jobs. Wait for some, or give one dataset job many inputs."
    if refusal == b"full":
        raise LimitError(f'The queue of "{first.model}" would pass its limit of {full}')
    if refusal == b"unknown":
        known = ", ".join(overview.models(connection)) or "none yet"
        raise UnknownModelError(
            f'No model named "{first.model}" is declared at {connection.address} (known: {known}). '
            "Use a known name, or start `tokenmill worker --model NAME=PATH`."
        )


def _submit_long(connection: Connection, new: Submission) -> bytes | None:
    job = LongJob(connection, new.id)
    status, turn, submission = job.read("status", "turn", "submission")
    if turn or submission.decode() == new.token:
        return None
    if connection.hlen(records.key("active", new.model)) >= MAX_LONG_JOBS:
        return b"full"
    values = (new.payload, new.kind, new.out or "", "1" * new.overwrite, new.token)
    job.during("status", status.decode()).begin(new.model, new.kind, dict(zip(_SUBMITTED, values, strict=True)))
    return None


def find_ended(connection: Connection, job_ids: Collection[str]) -> tuple[set[str], set[str]]:
    """The jobs that have ended, and those that Redis does not know."""
    ids = list(filter(records.is_job_id, job_ids))
    known = {job_id: state for job_id, state in zip(ids, connection.run("states", ids=ids), strict=True) if state}
    return {job_id for job_id, state in known.items() if state not in _PENDING}, set(job_ids) - known.keys()


def await_any(connection: Connection, job_ids: Collection[str], timeout: float) -> None:
    streams: Any = {records.KEYS["results"] + job_id: 0 for job_id in job_ids}
    connection.xread(streams, block=max(1, round(timeout * 1000)))


def collect(connection: Connection, job_id: str) -> bytes | TokenmillError | None:
    """A job's result or error, or None if it has neither."""
    if not records.is_job_id(job_id):
        return None
    status, result, kind, message, _ = (field or b"" for field in connection.run("collect", id=job_id))
    if not status or status in _PENDING:
        return None
    if status == b"finished":
        return result
    if status == b"canceled":
        return _cancelled(job_id)
    return revive(kind.decode(), message.decode(errors="replace") or f"Job {job_id} failed.")


def cancel(connection: Connection, job_id: str) -> None:
    # A long job may start another turn at any moment, and the change is then not made.
    while not (status := _find(connection, job_id)).ended:
        job = LongJob(connection, job_id)
        state, turn = job.read("status", "turn")
        if state in _PENDING:
            job.during("turn", turn.decode()).finish(_cancelled(job_id))
        elif not state:
            _small_queue(connection, status).finish({job_id: _cancelled(job_id)})


def retry(connection: Connection, job_id: str) -> None:
    status, job = _find(connection, job_id), LongJob(connection, job_id)
    status.check_retry()
    model, (ended, *values) = status.model or records.NO_MODEL, job.read("ended_at", *_SUBMITTED)
    if ended:
        job.during("ended_at", ended.decode()).begin(model, status.kind, dict(zip(_SUBMITTED, values, strict=True)))
    else:
        _small_queue(connection, status).retry(job_id)


def spec(connection: Connection, job_id: str) -> jobs.Spec:
    _find(connection, job_id).check_spec()
    return jobs.decode(*LongJob(connection, job_id).read("spec"))


def forget(connection: Connection, job_id: str) -> None:
    """A long job is shared by all who ran the same command, so it stays."""
    origin = records.is_job_id(job_id) and connection.hget(records.KEYS["job"] + job_id, "origin")
    if origin and origin.endswith(b".small"):
        SmallQueue(connection, records.model_of(origin.decode())).forget(job_id)


def _small_queue(connection: Connection, job: Submission | JobStatus) -> SmallQueue:
    return SmallQueue(connection, records.first_served_by(job.model or records.NO_MODEL, job.kind))


def _find(connection: Connection, job_id: str) -> JobStatus:
    if (status := overview.job_status(connection, job_id)) is None:
        raise unknown_job(connection, job_id)
    return status


def unknown_job(connection: Connection, job_id: str) -> JobError:
    return JobError(
        f"Redis at {connection.address} knows no job {job_id}: it has expired, or Redis lost its data. "
        "Submit it again; a dataset resumes from its output folder."
    )


def _cancelled(job_id: str) -> JobCancelledError:
    return JobCancelledError(f"Job {job_id} was cancelled. Run `tokenmill retry {job_id}` to go on with it.")
