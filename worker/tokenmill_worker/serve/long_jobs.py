"""Long jobs, which go on after the request that starts them."""

import asyncio
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict, replace

from tokenmill.async_client import AsyncJob
from tokenmill.errors import JobError, QueueError
from tokenmill.jobs import LONG_JOBS, SMALL_KINDS, model_of
from tokenmill.jobs.base import FolderSpec, locations_of
from tokenmill.jobs.registry import LongJob
from tokenmill.status import JobStatus
from tokenmill_worker.serve.endpoint import Endpoint, Fields
from tokenmill_worker.serve.replies import Refusal
from tokenmill_worker.serve.service import Service, check_inside_roots
from tokenmill_worker.serve.spec_bodies import body_of, example_of, takes

_DESCRIPTION = "The same request resumes the job."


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
    job = await _find_stopped(service, query.id)
    await job.retry()
    return await _status(service, job)


async def restart(service: Service, query: JobQuery) -> JobStatus:
    """Start a failed or cancelled job anew, as a new job with `overwrite`.

    It replaces what tokenmill wrote in the job's folder. Use it once an input has changed, when a retry cannot resume.
    """
    spec = await (await _find_stopped(service, query.id)).spec()
    if not isinstance(spec, FolderSpec):
        raise Refusal(409, f"Job {query.id} keeps no work to replace. Retry it.")
    return await _status(service, await service.client.submit(replace(spec, overwrite=True)))


async def _find_stopped(service: Service, job_id: str) -> AsyncJob[Any]:
    job = await find(service, job_id)
    try:
        (await job.status()).check_retry()
    except JobError as error:
        raise Refusal(409, error.message) from None
    return job


def _starter(kind: LongJob) -> Endpoint:
    @takes(body_of(kind.spec))
    async def start(service: Service, body: Fields) -> JobStatus:
        given = kind.spec(**await service.options(asdict(body)))
        # On a fleet, the daemons' roots decide.
        if service.client.is_local:
            for location in locations_of(given):
                check_inside_roots(location)
        job = await service.client.submit(given)
        # The job is queued, so its caller must learn the id, even if no status comes in time.
        with suppress(QueueError, asyncio.CancelledError):
            return await _status(service, job)
        return service.shown(JobStatus(id=job.id, kind=job.kind, model=model_of(given), state="queued"))

    start.__doc__ = f"{kind.summary}\n\n{_DESCRIPTION}"
    return Endpoint("POST", kind.endpoint, start, 202, example_of(kind.spec))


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
    *map(_starter, LONG_JOBS.values()),
    Endpoint("GET", "/api/jobs/{id}", status),
    Endpoint("GET", "/api/jobs/{id}/result", result),
    Endpoint("POST", "/api/jobs/{id}/cancel", cancel),
    Endpoint("POST", "/api/jobs/{id}/retry", retry),
    Endpoint("POST", "/api/jobs/{id}/restart", restart, 202),
]
