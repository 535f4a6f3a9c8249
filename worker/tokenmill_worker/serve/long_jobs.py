"""Long jobs, which go on after the request that starts them."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, starmap
from typing import Annotated, Any, Literal, get_args, get_origin

import anyio
import msgspec
from msgspec import NODEFAULT, Meta
from msgspec.structs import FieldInfo, asdict, fields, replace

from tokenmill import jobs, layout, storage
from tokenmill.async_client import AsyncJob
from tokenmill.client import _LOCATION_FIELDS, _LOCATION_LIST_FIELDS
from tokenmill.errors import DatasetError, JobError, QueueError
from tokenmill.jobs import SMALL_KINDS, LongSpec
from tokenmill.status import JobStatus
from tokenmill_worker.serve.endpoint import Endpoint, Fields
from tokenmill_worker.serve.flags import with_fields
from tokenmill_worker.serve.replies import Refusal
from tokenmill_worker.serve.service import Service, check_inside_roots

MAX_REJECTED_PAGE = 1000

# A kind of long job is one row: its path, its spec and what it does. The request's fields are the spec's.
KINDS: list[tuple[str, type[LongSpec], str]] = [
    ("/api/datasets", jobs.DatasetSpec, "Tokenize files into a dataset."),
    ("/api/exports", jobs.ExportSpec, "Convert a finished dataset to the format that a trainer reads."),
    ("/api/filter", jobs.FilterSpec, "Keep the documents that meet a condition."),
    ("/api/mix", jobs.MixSpec, "Mix datasets by weight."),
    ("/api/dedup", jobs.DedupSpec, "Remove copies and near copies."),
    ("/api/decontaminate", jobs.DecontaminateSpec, "Remove the documents that overlap a test set."),
    ("/api/score-datasets", jobs.ScoreDatasetSpec, "Add each document's loss to datasets or files."),
    ("/api/embed-datasets", jobs.EmbedDatasetSpec, "Add each document's embedding to datasets or files."),
    ("/api/metadata-folders", jobs.MetadataFolderSpec, "Write a JSON file for each model in some folders."),
]
_DESCRIPTION = "The fields are those of the Python API. Sizes are in bytes. The same request resumes the job."


class JobQuery(Fields, frozen=True):
    id: str


class RejectedQuery(JobQuery, frozen=True):
    offset: Annotated[int, Meta(ge=0, le=2**53)] = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_REJECTED_PAGE)] = 100


class RejectedRecord(msgspec.Struct, frozen=True):
    file: str
    line: int
    reason: str


class Rejected(Fields, frozen=True):
    total: int
    records: list[RejectedRecord]


async def status(service: Service, query: JobQuery) -> JobStatus:
    """Get a job's state and progress."""
    return await _status(service, await _find(service, query.id))


async def result(service: Service, query: JobQuery) -> dict[str, Any]:
    """Get a dataset's manifest, or what an export wrote.

    The status is 409 unless the job is done.
    """
    job = await _find(service, query.id)
    _require_done(await job.status())
    found: dict[str, Any] = await job.result()
    return found


async def rejected(service: Service, query: RejectedQuery) -> Rejected:
    """List the records that a dataset left out, in input order.

    Until the job is done, the list ends at the first unfinished shard, so it may be shorter than `total`.
    """
    job = await (await _find(service, query.id)).status()
    if job.kind != "dataset" or job.out is None:
        raise Refusal(409, f"Job {job.id} stored no dataset, so it has no list of rejected records.")
    if not job.rejected:
        return Rejected(0, [])
    check_inside_roots(job.out)
    records = await anyio.to_thread.run_sync(_read_page, job, query, abandon_on_cancel=True)
    return Rejected(job.rejected, [replace(record, reason=with_fields(record.reason)) for record in records])


async def cancel(service: Service, query: JobQuery) -> JobStatus:
    """Stop a job.

    A dataset keeps the parts that are done.
    """
    job = await _find(service, query.id)
    await job.cancel()
    return await _status(service, job)


async def retry(service: Service, query: JobQuery) -> JobStatus:
    """Run a failed or cancelled job again.

    A dataset resumes.
    """
    job = await _find(service, query.id)
    if (state := (await job.status()).state) not in ("failed", "cancelled"):
        raise Refusal(409, f"Job {job.id} is {state}. Only a failed or cancelled job can be retried.")
    await job.retry()
    return await _status(service, job)


def _starter(path: str, spec: type[LongSpec], summary: str) -> Endpoint:
    async def start(service: Service, body: Fields) -> JobStatus:
        given = spec(**await service.options(asdict(body)))
        # On a fleet, the daemons' roots decide.
        if service.client.is_local:
            for location in _locations(given):
                check_inside_roots(location)
        job = await service.client.submit(given)
        # The job is queued, so its caller must learn the id, even if no status comes in time.
        with suppress(QueueError, asyncio.CancelledError):
            return await _status(service, job)
        return service.shown(JobStatus(id=job.id, kind=job.kind, model=given.model, state="queued"))

    request = _request_type(spec)
    start.__doc__, start.__annotations__["body"] = f"{summary}\n\n{_DESCRIPTION}", request
    example = {field.name: _example(field) for field in fields(request) if field.required or field.name == "out"}
    return Endpoint("POST", path, start, 202, example)


def _request_type(spec: type[LongSpec]) -> type[msgspec.Struct]:
    members: list[tuple[str, Any, Any]] = [
        (field.name, field.type, field.default if field.default_factory is NODEFAULT else field.default_factory())
        for field in fields(spec)
        if field.name not in ("model", "cwd", "run")
    ]
    if "model" in spec.__struct_fields__:
        members.append(("model", str | None, None))
    name = spec.__name__.replace("Spec", "Request")
    return msgspec.defstruct(name, members, bases=(Fields,), kw_only=True, frozen=True)


def _example(field: FieldInfo) -> object:
    """The API page asks its user to replace what stands in angle brackets."""
    if get_origin(field.type) is Literal:
        return get_args(field.type)[0]
    blank = "<a new folder>" if field.name == "out" else f"<fill in {field.name.replace('_', ' ')}>"
    return [blank] if field.name in _LOCATION_LIST_FIELDS else blank


def _locations(spec: LongSpec) -> Iterator[str]:
    for name, value in asdict(spec).items():
        if value and name in _LOCATION_FIELDS | _LOCATION_LIST_FIELDS:
            yield from [value] if isinstance(value, str) else value


async def _find(service: Service, job_id: str) -> AsyncJob[Any]:
    await service.check_queue()
    try:
        job = await service.client.job(job_id)
    except JobError:
        job = None
    # A small job holds some other caller's documents.
    if job is None or job.kind in SMALL_KINDS:
        raise Refusal(404, f"There is no job {job_id}, or it has expired. /api/status lists the jobs.")
    return job


async def _status(service: Service, job: AsyncJob[Any]) -> JobStatus:
    return service.shown(await job.status())


def _require_done(job: JobStatus) -> None:
    if job.state == "failed":
        raise Refusal(409, f"Job {job.id} failed: {job.error}")
    if job.state != "done":
        step = "Retry it to go on" if job.ended else "Ask again when it is done"
        raise Refusal(409, f"Job {job.id} is {job.state}. {step}.")


def _read_page(job: JobStatus, query: RejectedQuery) -> list[RejectedRecord]:
    out = str(job.out)
    try:
        return (_read_rejected if job.state == "done" else _read_rejected_so_far)(out, query)
    finally:
        # Checked last, since another job may take the folder while it is read.
        plan = layout.read_plan(out)
        if plan is None or job.plan not in (None, plan.id):
            raise Refusal(409, f"The rejected records of job {job.id} are gone: {out} was overwritten or removed.")


def _read_rejected(out: str, query: RejectedQuery) -> list[RejectedRecord]:
    location = storage.join(out, layout.REJECTED)
    with storage.open_read(location) as file:
        lines = islice(file, query.offset, query.offset + query.limit)
        try:
            return [msgspec.json.decode(line, type=RejectedRecord) for line in lines]
        except (msgspec.DecodeError, UnicodeError) as error:
            raise DatasetError(f"{location} is damaged ({error}). Submit the job again to rewrite it.") from None


def _read_rejected_so_far(out: str, query: RejectedQuery) -> list[RejectedRecord]:
    from tokenmill_worker.steps.tokenize import stored_rejects

    return [RejectedRecord(**row) for row in islice(stored_rejects(out), query.offset, query.offset + query.limit)]


ENDPOINTS = [
    *starmap(_starter, KINDS),
    Endpoint("GET", "/api/jobs/{id}", status),
    Endpoint("GET", "/api/jobs/{id}/result", result),
    Endpoint("GET", "/api/jobs/{id}/rejected", rejected),
    Endpoint("POST", "/api/jobs/{id}/cancel", cancel),
    Endpoint("POST", "/api/jobs/{id}/retry", retry),
]
