"""Requests that read many documents: searches, histograms and languages.

Each request does a stretch of the work in a side process. Its reply has `resume`, which the next request sends back.
So the server remembers nothing, and the work stops when the client stops asking.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

import msgspec
from msgspec import Meta, Struct
from starlette.responses import Response

from tokenmill import layout
from tokenmill.dataset import open_dataset
from tokenmill.dataset.sequences import locate
from tokenmill.errors import UsageError
from tokenmill_worker.serve.datasets.folders import FolderQuery, read_as_planned
from tokenmill_worker.serve.datasets.reading import Offset, Place, check_index
from tokenmill_worker.serve.endpoint import Endpoint
from tokenmill_worker.serve.replies import reply
from tokenmill_worker.serve.service import Service

if TYPE_CHECKING:
    from tokenmill_worker.table.documents import DocumentTable
    from tokenmill_worker.table.scans import Scan

AnyScan = TypeVar("AnyScan", bound="Scan")
Reply = TypeVar("Reply", bound=Struct)

STRETCH_SECONDS = 0.4
MAX_EXCERPTS = 100
EXCERPT_LENGTH = 300
# How much of it comes before a phrase.
_LEAD = 80


class ScanRequest(FolderQuery, frozen=True, kw_only=True):
    resume: Annotated[str | None, Meta(description="from the last reply, with the other fields as they were")] = None


class SearchRequest(ScanRequest, frozen=True, kw_only=True):
    phrase: Annotated[str, Meta(description="found in any case")] = ""
    where: Annotated[str, Meta(description="an SQL condition, as for a filter")] = ""


class ExcerptsRequest(FolderQuery, frozen=True, kw_only=True):
    documents: Annotated[list[Offset], Meta(max_length=MAX_EXCERPTS)]
    phrase: Annotated[str, Meta(description="an excerpt is taken from around it")] = ""


class Stretch(Struct, frozen=True):
    # From 0 to 1.
    progress: float
    # None at the end.
    resume: str | None


class Hits(Stretch, frozen=True):
    where: str
    # So far.
    found: int
    # Those of this stretch.
    documents: list[int]


class Bar(Struct, frozen=True):
    label: str
    documents: int
    where: str


class Languages(Stretch, frozen=True):
    languages: list[Bar]


class ColumnHistogram(Struct, frozen=True):
    name: str
    # As text, since a browser rounds large integers.
    min: str | None
    max: str | None
    missing: int
    bins: list[Bar]


class ColumnHistograms(Stretch, frozen=True):
    columns: list[ColumnHistogram]
    # Numeric columns past the limit.
    left_out: int


class Excerpt(Struct, frozen=True):
    index: int
    length: int
    source: Place
    before: str
    match: str
    after: str


class Excerpts(Struct, frozen=True):
    excerpts: list[Excerpt]


async def search(service: Service, body: SearchRequest) -> Hits:
    """Find the documents that have a `phrase`, or meet the condition `where`.

    Send the request again with the reply's `resume` until that is null. `found` counts all so far, and the replies'
    `documents` together list the first 10,000.
    """
    if bool(body.phrase) == bool(body.where):
        raise UsageError('Give either "phrase" or "where".')
    return await _aside(service, _search, body)


async def languages(service: Service, body: ScanRequest) -> Languages:
    """Count the documents of each language.

    Send the request again with the reply's `resume` until that is null.
    """
    return await _aside(service, _languages, body)


async def histograms(service: Service, body: ScanRequest) -> ColumnHistograms:
    """Make a histogram of each numeric column.

    Send the request again with the reply's `resume` until that is null. `missing` counts nulls, NaNs and infinities.
    """
    return await _aside(service, _histograms, body)


async def excerpts(service: Service, body: ExcerptsRequest) -> Excerpts:
    """Get a few lines of the text of each of some documents."""
    return await _aside(service, _excerpts, body)


async def _aside(service: Service, function: "Callable[[DocumentTable, Any], Reply]", body: FolderQuery) -> Reply:
    """The reply comes back written already, and is sent as it is."""
    return cast(Reply, await service.scanners.answer(_answer, function, body))


def _answer(function: "Callable[[DocumentTable, Any], Struct]", body: FolderQuery) -> Response:
    def read(folder: str) -> Struct:
        plan = layout.read_plan(folder)
        return function(_table(folder, plan and (plan.id, plan.run)), body)

    return reply(read_as_planned(body.folder, body.plan, read))


@lru_cache(1)
def _table(folder: str, version: object) -> "DocumentTable":
    """It is kept for the next stretch, with the part that it has read."""
    from tokenmill_worker.table.documents import DocumentTable

    return DocumentTable(open_dataset(folder))


def _search(table: "DocumentTable", body: SearchRequest) -> Hits:
    from tokenmill_worker.table.scans import Search, phrase_condition

    scan, where = _resumed(table, body, Search), body.where or phrase_condition(body.phrase)
    documents = scan.advance(table, STRETCH_SECONDS, where)
    return Hits(*_stretch(table, scan), where, scan.found, documents)


def _languages(table: "DocumentTable", body: ScanRequest) -> Languages:
    from tokenmill_worker.table.scans import LanguageCount

    scan = _resumed(table, body, LanguageCount)
    scan.advance(table, STRETCH_SECONDS)
    bars = [Bar(code, count, f"_language = '{code}'") for code, count in scan.documents.items()]
    return Languages(*_stretch(table, scan), bars)


def _histograms(table: "DocumentTable", body: ScanRequest) -> ColumnHistograms:
    from tokenmill_worker.table.histograms import readable
    from tokenmill_worker.table.scans import Histograms, numeric_columns

    scan = _resumed(table, body, Histograms)
    scan.advance(table, STRETCH_SECONDS)
    columns = []
    for name, each in scan.columns.items():
        low, high = (None if end is None else readable(end) for end in (each.low, each.high))
        columns.append(ColumnHistogram(name, low, high, each.missing, [Bar(*one) for one in each.bins(name)]))
    return ColumnHistograms(*_stretch(table, scan), columns, len(numeric_columns(table)) - len(columns))


def _resumed(table: "DocumentTable", body: ScanRequest, kind: type[AnyScan]) -> AnyScan:
    if body.resume is None:
        return kind()
    plan, _, state = body.resume.partition(" ")
    try:
        if plan == table.dataset.id:
            return msgspec.json.decode(state, type=kind)
    except (msgspec.DecodeError, UnicodeError):
        pass
    raise UsageError('"resume" is not from this request and this dataset. Leave it out to start again.')


def _stretch(table: "DocumentTable", scan: "Scan") -> tuple[float, str | None]:
    progress = scan.share_done(table)
    return progress, None if progress == 1 else f"{table.dataset.id} {msgspec.json.encode(scan).decode()}"


def _excerpts(table: "DocumentTable", body: ExcerptsRequest) -> Excerpts:
    dataset, found = table.dataset, []
    phrase = re.compile(re.escape(body.phrase), re.IGNORECASE)
    for index in body.documents:
        check_index(dataset, index)
        part, within = locate(dataset.parts.document_ends, index)
        length = int(dataset.open_part(part).lengths[within])
        text = dataset.readable_text(index)
        start, stop = match.span() if (match := phrase.search(text)) else (0, 0)
        first = max(0, start - _LEAD)
        last = first + EXCERPT_LENGTH
        before, after = "…" * bool(first) + text[first:start], text[stop:last] + "…" * (len(text) > last)
        found.append(
            Excerpt(index, length, Place(*dataset.source(index)), before, text[start : min(stop, last)], after)
        )
    return Excerpts(found)


def _endpoint(name: str, function: Callable[..., Any], **example: object) -> Endpoint:
    example = {"folder": "<a dataset folder>", **example}
    return Endpoint("POST", f"/api/dataset/{name}", function, example=example, ends_with_client=True)


ENDPOINTS = [
    _endpoint("search", search, where="length > 100"),
    _endpoint("excerpts", excerpts, documents=[0]),
    _endpoint("histograms", histograms),
    _endpoint("languages", languages),
]
