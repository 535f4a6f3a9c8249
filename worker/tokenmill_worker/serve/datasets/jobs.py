"""A dataset by the job that wrote it."""

from collections.abc import Callable
from typing import TypeVar

from tokenmill.dataset import Dataset, open_dataset
from tokenmill.status import JobStatus
from tokenmill_worker.serve.datasets import reading
from tokenmill_worker.serve.datasets.folders import read_folder
from tokenmill_worker.serve.datasets.reading import Offset, RecordLimit, TokenLimit
from tokenmill_worker.serve.endpoint import Endpoint
from tokenmill_worker.serve.long_jobs import JobQuery, find, require_done
from tokenmill_worker.serve.replies import Refusal
from tokenmill_worker.serve.service import Service

Result = TypeVar("Result")


class PageQuery(JobQuery, frozen=True):
    offset: Offset = 0
    limit: RecordLimit = 100


class RemovedQuery(PageQuery, frozen=True):
    examples: bool = False


class DocumentQuery(JobQuery, frozen=True):
    index: Offset
    offset: Offset = 0
    limit: TokenLimit = reading.MAX_TOKENS


async def dataset(service: Service, query: JobQuery) -> reading.StoredDataset:
    """Get the totals and lengths of a finished job's dataset, and the steps that made it."""
    return await _read_dataset(service, query, reading.totals)


async def document(service: Service, query: DocumentQuery) -> reading.StoredDocument:
    """Get a document of a finished job's dataset.

    `index` counts documents from 0, and `offset` and `limit` choose among its tokens. A column's value comes as text.
    """
    return await _read_dataset(
        service, query, lambda found: reading.document(found, query.index, query.offset, query.limit)
    )


async def removed(service: Service, query: RemovedQuery) -> reading.RemovedDocuments:
    """List the documents that a finished step left out.

    Only some have their texts stored. `examples` gives such ones, from all over the dataset, and ignores `offset`.
    """
    return await _read_dataset(
        service, query, lambda found: reading.removed(found, query.offset, query.limit, examples=query.examples)
    )


async def rejected(service: Service, query: PageQuery) -> reading.Rejected:
    """List the records that a job could not use, in input order.

    Until the job is done, the list ends at the first unfinished shard, so it may be shorter than `total`.
    """
    job = await (await find(service, query.id)).status()
    if not job.rejected:
        return reading.Rejected(0, [])
    read = reading.rejected if job.state == "done" else reading.rejected_so_far
    return reading.Rejected(job.rejected, await _read_out(job, lambda out: read(out, query.offset, query.limit)))


async def _read_dataset(service: Service, query: JobQuery, read: Callable[[Dataset], Result]) -> Result:
    job = await (await find(service, query.id)).status()
    require_done(job)
    return await _read_out(job, lambda out: read(open_dataset(out)))


async def _read_out(job: JobStatus, read: Callable[[str], Result]) -> Result:
    if job.out is None or job.plan is None or job.kind in ("export", "metadata-folder"):
        raise Refusal(409, f"Job {job.id} stored no dataset.")
    return await read_folder(job.out, job.plan, read)


ENDPOINTS = [
    Endpoint("GET", "/api/jobs/{id}/dataset", dataset),
    Endpoint("GET", "/api/jobs/{id}/documents/{index}", document),
    Endpoint("GET", "/api/jobs/{id}/removed", removed),
    Endpoint("GET", "/api/jobs/{id}/rejected", rejected),
]
