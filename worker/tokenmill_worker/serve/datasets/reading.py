"""What a dataset stores: its totals, its documents, and what was rejected or removed."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from tokenmill import layout, storage
from tokenmill.cli.dataset_text import column_text, summary_rows
from tokenmill.cli.query import printable_values
from tokenmill.dataset import Dataset, Removed
from tokenmill.dataset.sequences import locate
from tokenmill.errors import DatasetError, UsageError
from tokenmill.wording import as_json, spell
from tokenmill_worker.serve.batch import Piece, shown_piece
from tokenmill_worker.serve.datasets.history import StepHistory, step_history
from tokenmill_worker.serve.replies import Refusal

if TYPE_CHECKING:
    import pyarrow

MAX_RECORDS = 1000
MAX_TOKENS = 10_000
MAX_VALUE_LENGTH = 1000

Offset = Annotated[int, Meta(ge=0, le=2**53)]
RecordLimit = Annotated[int, Meta(ge=1, le=MAX_RECORDS)]
TokenLimit = Annotated[int, Meta(ge=1, le=MAX_TOKENS)]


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


class StoredDataset(Struct, frozen=True, kw_only=True):
    folder: str
    # It changes whenever the documents do.
    plan: str
    model: str
    documents: int
    tokens: int
    # None for plain text.
    learned: int | None
    # By the last step.
    removed: int
    # By the job that wrote this folder.
    rejected: int
    lengths: dict[str, Any]
    has_text: bool
    numeric_columns: int
    # The rows that `show` prints.
    summary: list[tuple[str, str]]
    steps: list[dict[str, Any]]
    history: list[StepHistory]


class StoredDocument(Struct, frozen=True):
    length: int
    tokens: list[int]
    pieces: list[Piece]
    mask: list[int] | None
    source: Place
    columns: dict[str, str | None]


def totals(dataset: Dataset) -> StoredDataset:
    from tokenmill_worker.table.histograms import is_numeric

    manifest, steps = dataset.manifest, dataset.steps
    return StoredDataset(
        folder=dataset.name,
        plan=dataset.id,
        model=manifest["model"],
        documents=len(dataset),
        tokens=manifest["tokens"],
        learned=manifest["learned"] if manifest["mask"] else None,
        removed=manifest.get("removed", {}).get("documents", 0),
        rejected=manifest["rejected"],
        lengths=manifest["lengths"],
        has_text=dataset.has_text,
        numeric_columns=sum(is_numeric(column.type) for column in dataset.schema),
        summary=[("model", manifest["model"]), *summary_rows(manifest, dataset.name)],
        steps=steps,
        history=list(map(step_history, steps)),
    )


def document(dataset: Dataset, index: int, offset: int, limit: int) -> StoredDocument:
    check_index(dataset, index)
    ids, mask, page = dataset[index], dataset.mask(index), slice(offset, offset + limit)
    tokens = ids[page].tolist()
    return StoredDocument(
        length=len(ids),
        tokens=tokens,
        pieces=[shown_piece(dataset.vocabulary[token]) for token in tokens],
        mask=None if mask is None else mask[page].tolist(),
        source=Place(*dataset.source(index)),
        columns=_columns(dataset, index),
    )


def check_index(dataset: Dataset, index: int) -> None:
    if index >= len(dataset):
        raise Refusal(404, f"There is no document {index}: the dataset has {len(dataset):,}, counted from 0.")


def _columns(dataset: Dataset, index: int) -> dict[str, str | None]:
    """Unlike `dataset.kept`, this never holds all of a part's rows, which may be embeddings."""
    if not dataset.manifest["kept"]:
        return {}
    part, within = locate(dataset.parts.document_ends, index)
    row = dataset.open_part(part).read_columns(dataset.schema, within, within + 1)
    return {name: _value(row[name]) if name in row.column_names else None for name in dataset.manifest["kept"]}


def _value(column: "pyarrow.ChunkedArray") -> str | None:
    try:
        (value,) = printable_values(column)
    except UsageError:
        value = f"(a {column.type}, which cannot be shown)"
    text = column_text(value)
    return None if value is None else text[:MAX_VALUE_LENGTH] + "…" * (len(text) > MAX_VALUE_LENGTH)


def removed(dataset: Dataset, offset: int, limit: int, *, examples: bool) -> RemovedDocuments:
    gone = dataset.removed()
    listed = gone.examples(limit) if examples else gone[offset : offset + limit]
    return RemovedDocuments(len(gone), list(map(removed_document, listed)))


def removed_document(gone: Removed) -> RemovedDocument:
    places: dict[str, Any] = {"source": Place(*gone.source), "match": gone.match and Place(*gone.match)}
    return RemovedDocument(**gone._asdict() | places)


def rejected(folder: str, offset: int, limit: int) -> list[RejectedRecord]:
    location = storage.join(folder, layout.REJECTED)
    with storage.open_read(location) as file:
        try:
            return [msgspec.json.decode(line, type=RejectedRecord) for line in islice(file, offset, offset + limit)]
        except (msgspec.DecodeError, UnicodeError) as error:
            raise DatasetError(f"{location} is damaged ({error}). Submit the job again to rewrite it.") from None


def rejected_so_far(folder: str, offset: int, limit: int) -> list[RejectedRecord]:
    from tokenmill_worker.steps.tokenize import stored_rejects

    rows = (RejectedRecord(**row) for row in islice(stored_rejects(folder), offset, offset + limit))
    return [replace(record, reason=spell(record.reason, as_json)) for record in rows]
