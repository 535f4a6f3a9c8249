"""What a job stored, read from its folder: the dataset, its documents, and what was rejected or removed."""

from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import anyio
import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

import tokenmill
from tokenmill import layout, storage
from tokenmill.errors import DatasetError
from tokenmill.status import JobStatus
from tokenmill.wording import as_json, spell
from tokenmill_worker.serve.batch import Piece, shown_piece
from tokenmill_worker.serve.endpoint import Endpoint
from tokenmill_worker.serve.long_jobs import JobQuery, find, require_done
from tokenmill_worker.serve.replies import Refusal
from tokenmill_worker.serve.service import Service, check_inside_roots

if TYPE_CHECKING:
    from tokenmill.dataset import Dataset, Removed

Result = TypeVar("Result")
Offset = Annotated[int, Meta(ge=0, le=2**53)]

MAX_RECORDS = 1000
MAX_TOKENS = 10_000
MAX_VALUE_LENGTH = 1000


class PageQuery(JobQuery, frozen=True):
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_RECORDS)] = 100


class RemovedQuery(PageQuery, frozen=True):
    examples: bool = False


class DocumentQuery(JobQuery, frozen=True):
    index: Offset
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_TOKENS)] = MAX_TOKENS


class Place(Struct, frozen=True):
    file: str
    line: int


class RejectedRecord(Place, frozen=True):
    reason: str


class Rejected(Struct, frozen=True):
    total: int
    records: list[RejectedRecord]


class RemovedDocument(Struct, frozen=True):
    source: Place
    reason: str
    match: Place | None
    similarity: float | None
    tokens: int
    text: str | None
    match_text: str | None


class RemovedDocuments(Struct, frozen=True):
    total: int
    records: list[RemovedDocument]


class StoredDataset(Struct, frozen=True):
    folder: str
    documents: int
    tokens: int
    # None for plain text.
    learned: int | None
    removed: int
    lengths: dict[str, Any]
    steps: list[dict[str, Any]]


class StoredDocument(Struct, frozen=True):
    length: int
    tokens: list[int]
    pieces: list[Piece]
    mask: list[int] | None
    source: Place
    columns: dict[str, str | None]


async def dataset(service: Service, query: JobQuery) -> StoredDataset:
    """Get the totals and lengths of a finished job's dataset, and the steps that made it."""

    def read(found: "Dataset") -> StoredDataset:
        manifest = found.manifest
        learned = manifest["learned"] if manifest["mask"] else None
        totals = len(found), manifest["tokens"], learned, len(found.removed())
        return StoredDataset(found.name, *totals, manifest["lengths"], found.steps)

    return await _read_dataset(service, query, read)


async def document(service: Service, query: DocumentQuery) -> StoredDocument:
    """Get a document of a finished job's dataset.

    `index` counts documents from 0, and `offset` and `limit` choose among its tokens. A column's value comes as text.
    """

    def read(found: "Dataset") -> StoredDocument:
        if query.index >= len(found):
            raise Refusal(404, f"There is no document {query.index}: the dataset has {len(found):,}, counted from 0.")
        ids, mask, page = found[query.index], found.mask(query.index), slice(query.offset, query.offset + query.limit)
        tokens, kept = ids[page].tolist(), found.kept(query.index)
        return StoredDocument(
            length=len(ids),
            tokens=tokens,
            pieces=[shown_piece(found.vocabulary[token]) for token in tokens],
            mask=None if mask is None else mask[page].tolist(),
            source=Place(*found.source(query.index)),
            columns={name: None if value is None else _start(str(value)) for name, value in kept.items()},
        )

    return await _read_dataset(service, query, read)


async def removed(service: Service, query: RemovedQuery) -> RemovedDocuments:
    """List the documents that a finished step left out.

    Only some have their texts stored. `examples` gives such ones, from all over the dataset, and ignores `offset`.
    """

    def read(found: "Dataset") -> RemovedDocuments:
        gone = found.removed()
        listed = gone.examples(query.limit) if query.examples else gone[query.offset : query.offset + query.limit]
        return RemovedDocuments(len(gone), list(map(_removed_document, listed)))

    return await _read_dataset(service, query, read)


async def rejected(service: Service, query: PageQuery) -> Rejected:
    """List the records that a job could not use, in input order.

    Until the job is done, the list ends at the first unfinished shard, so it may be shorter than `total`.
    """
    job = await (await find(service, query.id)).status()
    if not job.rejected:
        return Rejected(0, [])
    read = _read_rejected if job.state == "done" else _read_rejected_so_far
    records = await _read_folder(job, lambda out: read(out, query))
    return Rejected(job.rejected, [replace(record, reason=spell(record.reason, as_json)) for record in records])


async def _read_dataset(service: Service, query: JobQuery, read: "Callable[[Dataset], Result]") -> Result:
    job = await (await find(service, query.id)).status()
    require_done(job)
    return await _read_folder(job, lambda out: read(tokenmill.open_dataset(out)))


async def _read_folder(job: JobStatus, read: Callable[[str], Result]) -> Result:
    """Never gives what a later job put in this job's folder."""
    if (out := job.out) is None:
        raise Refusal(409, f"Job {job.id} stored no dataset.")

    def read_and_check() -> Result:
        try:
            return read(out)
        finally:
            # Checked last, since another job may take the folder while it is read.
            plan = layout.read_plan(out)
            if plan is None or plan.id != job.plan:
                raise Refusal(409, f"{out} holds no dataset of job {job.id}. If it did, it was overwritten or removed.")

    check_inside_roots(out)
    return await anyio.to_thread.run_sync(read_and_check, abandon_on_cancel=True)


def _read_rejected(out: str, query: PageQuery) -> list[RejectedRecord]:
    location = storage.join(out, layout.REJECTED)
    with storage.open_read(location) as file:
        lines = islice(file, query.offset, query.offset + query.limit)
        try:
            return [msgspec.json.decode(line, type=RejectedRecord) for line in lines]
        except (msgspec.DecodeError, UnicodeError) as error:
            raise DatasetError(f"{location} is damaged ({error}). Submit the job again to rewrite it.") from None


def _read_rejected_so_far(out: str, query: PageQuery) -> list[RejectedRecord]:
    from tokenmill_worker.steps.tokenize import stored_rejects

    return [RejectedRecord(**row) for row in islice(stored_rejects(out), query.offset, query.offset + query.limit)]


def _removed_document(gone: "Removed") -> RemovedDocument:
    places: dict[str, Any] = {"source": Place(*gone.source), "match": gone.match and Place(*gone.match)}
    return RemovedDocument(**gone._asdict() | places)


def _start(text: str) -> str:
    return text[:MAX_VALUE_LENGTH] + "…" * (len(text) > MAX_VALUE_LENGTH)


ENDPOINTS = [
    Endpoint("GET", "/api/jobs/{id}/dataset", dataset),
    Endpoint("GET", "/api/jobs/{id}/documents/{index}", document),
    Endpoint("GET", "/api/jobs/{id}/removed", removed),
    Endpoint("GET", "/api/jobs/{id}/rejected", rejected),
]
