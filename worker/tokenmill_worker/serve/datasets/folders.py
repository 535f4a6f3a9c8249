"""A dataset by its folder."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import anyio
from msgspec import Meta, Struct

from tokenmill import layout, storage
from tokenmill.dataset import Dataset, Removed, open_dataset
from tokenmill.dataset.examples import step_examples
from tokenmill_worker.serve.datasets import reading
from tokenmill_worker.serve.datasets.reading import Offset, RecordLimit, TokenLimit
from tokenmill_worker.serve.endpoint import Endpoint, Fields
from tokenmill_worker.serve.replies import Refusal
from tokenmill_worker.serve.service import Service, check_inside_roots

Result = TypeVar("Result")


class FolderQuery(Fields, frozen=True, kw_only=True):
    folder: Annotated[str, Meta(min_length=1)]
    plan: Annotated[str | None, Meta(description="if given, the status is 409 once the folder holds another")] = None


class DocumentOfFolder(FolderQuery, frozen=True, kw_only=True):
    index: Offset
    offset: Offset = 0
    limit: TokenLimit = reading.MAX_TOKENS


class PageOfFolder(FolderQuery, frozen=True, kw_only=True):
    offset: Offset = 0
    limit: RecordLimit = 100


class StepQuery(FolderQuery, frozen=True, kw_only=True):
    step: Offset


class Examples(Struct, frozen=True):
    # By reason. None if an older release did not carry them along.
    examples: dict[str, list[reading.RemovedDocument]] | None


async def dataset(service: Service, query: FolderQuery) -> reading.StoredDataset:
    """Get a dataset's totals and lengths, and the steps that made it."""
    return await _read(query, reading.totals)


async def document(service: Service, query: DocumentOfFolder) -> reading.StoredDocument:
    """Get a document.

    `index` counts documents from 0, and `offset` and `limit` choose among its tokens. A column's value comes as text.
    """
    return await _read(query, lambda found: reading.document(found, query.index, query.offset, query.limit))


async def examples(service: Service, query: StepQuery) -> Examples:
    """Get examples of what a step left out, for each of its reasons.

    `step` counts the dataset's `steps` from 0.
    """

    def read(found: Dataset) -> Examples:
        if query.step >= len(steps := found.steps):
            raise Refusal(404, f"There is no step {query.step}: the dataset has {len(steps):,}, counted from 0.")
        if (stored := step_examples(found.stored[0], steps[query.step])) is None:
            return Examples(None)
        return Examples({reason: list(map(_example, rows)) for reason, rows in stored.items()})

    return await _read(query, read)


def _example(row: layout.Json) -> reading.RemovedDocument:
    return reading.removed_document(Removed.of_row(row))


async def removed(service: Service, query: PageOfFolder) -> reading.RemovedDocuments:
    """List all the documents that the last step left out."""
    return await _read(query, lambda found: reading.removed(found, query.offset, query.limit, examples=False))


async def rejected(service: Service, query: PageOfFolder) -> reading.Rejected:
    """List the records that the job which wrote this folder could not use, in input order."""

    def read(found: Dataset) -> reading.Rejected:
        total = found.manifest["rejected"]
        records = reading.rejected(found.stored[0].folder, query.offset, query.limit) if total else []
        return reading.Rejected(total, records)

    return await _read(query, read)


async def _read(query: FolderQuery, read: Callable[[Dataset], Result]) -> Result:
    return await read_folder(query.folder, query.plan, lambda folder: read(open_dataset(folder)))


async def read_folder(folder: str, plan: str | None, read: Callable[[str], Result]) -> Result:
    return await anyio.to_thread.run_sync(read_as_planned, folder, plan, read, abandon_on_cancel=True)


def read_as_planned(folder: str, plan: str | None, read: Callable[[str], Result]) -> Result:
    """Given a `plan`, it never gives what a later job put in the folder."""
    check_inside_roots(folder)
    folder = storage.absolute(folder)
    try:
        return read(folder)
    finally:
        # Checked last, since another job may take the folder while it is read.
        if plan is not None and getattr(layout.read_plan(folder), "id", None) != plan:
            raise Refusal(409, f"The dataset that was in {storage.redact(folder)} was overwritten or removed.")


ENDPOINTS = [
    Endpoint("GET", "/api/dataset", dataset),
    Endpoint("GET", "/api/dataset/documents/{index}", document),
    Endpoint("GET", "/api/dataset/examples", examples),
    Endpoint("GET", "/api/dataset/removed", removed),
    Endpoint("GET", "/api/dataset/rejected", rejected),
]
