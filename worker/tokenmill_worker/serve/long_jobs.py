"""Datasets and exports, which go on after the request that starts them."""

from itertools import islice
from typing import Annotated, Any

import anyio
import msgspec
from msgspec import NODEFAULT, Meta
from msgspec.structs import asdict, fields

from tokenmill import layout, storage
from tokenmill.async_client import AsyncJob
from tokenmill.errors import DatasetError, JobError
from tokenmill.jobs import SMALL_KINDS, DatasetSpec, ExportSpec
from tokenmill.status import JobStatus
from tokenmill_worker.serve.endpoint import Endpoint, Fields
from tokenmill_worker.serve.replies import Refusal
from tokenmill_worker.serve.service import Service, check_inside_roots

MAX_REJECTED_PAGE = 1000


def _open_fields(spec: type[msgspec.Struct]) -> list[tuple[str, Any, Any]]:
    """The fields of a spec that a request may set, so that a new option needs no change here."""
    return [
        (field.name, field.type, field.default if field.default_factory is NODEFAULT else field.default_factory())
        for field in fields(spec)
        if field.name not in ("model", "cwd", "run")
    ]


DatasetRequest: Any = msgspec.defstruct(
    "DatasetRequest",
    [*_open_fields(DatasetSpec), ("model", str | None, None)],
    bases=(Fields,),
    kw_only=True,
    frozen=True,
)
ExportRequest: Any = msgspec.defstruct(
    "ExportRequest", _open_fields(ExportSpec), bases=(Fields,), kw_only=True, frozen=True
)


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


async def submit_dataset(service: Service, body: DatasetRequest) -> JobStatus:
    """Tokenize files into a dataset.

    The fields are the flags of `tokenmill tokenize`. Sizes are in bytes. The same request resumes the dataset.
    """
    spec = DatasetSpec(**await service.options(body))
    return await _submit(service, spec, [*spec.inputs, spec.files_from, spec.out])


async def submit_export(service: Service, body: ExportRequest) -> JobStatus:
    """Convert a finished dataset to the format that a trainer reads.

    The fields are the flags of `tokenmill export`.
    """
    await service.check_queue()
    return await _submit(service, ExportSpec(**asdict(body)), [body.source, body.out])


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
    read = _read_rejected if job.state == "done" else _read_rejected_so_far
    return Rejected(job.rejected, await anyio.to_thread.run_sync(read, job.out, query, abandon_on_cancel=True))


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


async def _submit(service: Service, spec: DatasetSpec | ExportSpec, locations: list[str | None]) -> JobStatus:
    # On a fleet, the daemons' roots decide.
    if service.client.is_local:
        for location in filter(None, locations):
            check_inside_roots(location)
    return await _status(service, await service.client.submit(spec))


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
    Endpoint("POST", "/api/datasets", submit_dataset, 202, example={"inputs": ["corpus/*.jsonl"], "out": "out"}),
    Endpoint("POST", "/api/exports", submit_export, 202, example={"source": "out", "out": "raw", "format": "raw"}),
    Endpoint("GET", "/api/jobs/{id}", status),
    Endpoint("GET", "/api/jobs/{id}/result", result),
    Endpoint("GET", "/api/jobs/{id}/rejected", rejected),
    Endpoint("POST", "/api/jobs/{id}/cancel", cancel),
    Endpoint("POST", "/api/jobs/{id}/retry", retry),
]
