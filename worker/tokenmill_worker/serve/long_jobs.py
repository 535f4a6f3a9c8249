"""Long jobs, which go on after the request that starts them."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import starmap
from typing import Any, Literal, get_args, get_origin

import msgspec
from msgspec import NODEFAULT
from msgspec.structs import FieldInfo, asdict, fields

from tokenmill import jobs
from tokenmill.async_client import AsyncJob
from tokenmill.client import LOCATION_FIELDS, LOCATION_LIST_FIELDS
from tokenmill.errors import JobError, QueueError
from tokenmill.jobs import SMALL_KINDS, LongSpec
from tokenmill.status import JobStatus
from tokenmill_worker.serve.endpoint import Endpoint, Fields
from tokenmill_worker.serve.replies import Refusal
from tokenmill_worker.serve.service import Service, check_inside_roots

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


async def status(service: Service, query: JobQuery) -> JobStatus:
    """Get a job's state and progress."""
    return await _status(service, await find(service, query.id))


async def result(service: Service, query: JobQuery) -> dict[str, Any]:
    """Get a dataset's manifest, or what an export wrote.

    The status is 409 unless the job is done.
    """
    job = await find(service, query.id)
    require_done(await job.status())
    found: dict[str, Any] = await job.result()
    return found


async def cancel(service: Service, query: JobQuery) -> JobStatus:
    """Stop a job.

    A dataset keeps the parts that are done.
    """
    job = await find(service, query.id)
    await job.cancel()
    return await _status(service, job)


async def retry(service: Service, query: JobQuery) -> JobStatus:
    """Run a failed or cancelled job again.

    A dataset resumes.
    """
    job = await find(service, query.id)
    try:
        (await job.status()).check_retry()
    except JobError as error:
        raise Refusal(409, str(error)) from None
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
    return [blank] if field.name in LOCATION_LIST_FIELDS else blank


def _locations(spec: LongSpec) -> Iterator[str]:
    for name, value in asdict(spec).items():
        if value and name in LOCATION_FIELDS | LOCATION_LIST_FIELDS:
            yield from [value] if isinstance(value, str) else value


async def find(service: Service, job_id: str) -> AsyncJob[Any]:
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


def require_done(job: JobStatus) -> None:
    if job.state == "failed":
        raise Refusal(409, f"Job {job.id} failed: {job.error}")
    if job.state != "done":
        step = "Retry it to go on" if job.ended else "Ask again when it is done"
        raise Refusal(409, f"Job {job.id} is {job.state}. {step}.")


ENDPOINTS = [
    *starmap(_starter, KINDS),
    Endpoint("GET", "/api/jobs/{id}", status),
    Endpoint("GET", "/api/jobs/{id}/result", result),
    Endpoint("POST", "/api/jobs/{id}/cancel", cancel),
    Endpoint("POST", "/api/jobs/{id}/retry", retry),
]
