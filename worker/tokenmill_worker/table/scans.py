"""Passes over a whole table that can stop after any batch, and go on in another process.

A scan is a small value: the next document to read, and what was found before it. `advance` reads for a while and
updates it. So whoever drives a scan sees its progress, and stops it by not asking again.
"""

import time
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from tokenmill_worker.table.condition import Condition
from tokenmill_worker.table.database import check_text, connect
from tokenmill_worker.table.documents import DocumentTable, Rows
from tokenmill_worker.table.histograms import Histogram, is_numeric

MAX_HISTOGRAMS = 100
# A search counts every hit, and lists this many.
MAX_HITS = 10_000


class Scan(Struct, kw_only=True):
    next: Annotated[int, Meta(ge=0, le=2**53)] = 0

    def share_done(self, table: DocumentTable) -> float:
        """From 0 to 1, and 1 only at the end."""
        return self.next / len(table.dataset) if self.next < len(table.dataset) else 1.0

    def _read(self, table: DocumentTable, seconds: float, take: Callable[[Rows, int], None]) -> None:
        """At least one batch. `take` also gets the number of the first document of the batch's part."""
        end = time.monotonic() + seconds
        for first, rows in table.batches_from(self.next):
            take(rows, first)
            self.next = first + int(rows.places[-1]) + 1
            if time.monotonic() >= end:
                break


class Search(Scan):
    found: int = 0

    def advance(self, table: DocumentTable, seconds: float, where: str) -> list[int]:
        """Returns the documents that it found this time, as far as they are among the first MAX_HITS."""
        condition, hits = _checked(table, where), list[int]()

        def take(rows: Rows, first: int) -> None:
            places = rows.places[np.asarray(condition.evaluate(rows).fill_null(False))]
            hits.extend((first + places[: max(0, MAX_HITS - self.found)]).tolist())
            self.found += len(places)

        self._read(table, seconds, take)
        return hits


def phrase_condition(phrase: str) -> str:
    """SQL that finds a phrase in any case."""
    check_text(phrase, "phrase")
    quoted = phrase.replace("'", "''")
    return f"contains(lower(text), lower('{quoted}'))"


@lru_cache(1)
def _checked(table: DocumentTable, where: str) -> Condition:
    condition = Condition(connect(), table, where)
    condition.check()
    return condition


class LanguageCount(Scan):
    documents: dict[str, int] = {}

    def advance(self, table: DocumentTable, seconds: float) -> None:
        counts = Counter(self.documents)
        self._read(table, seconds, lambda rows, _: counts.update(rows.built_in(["_language"])["_language"].to_pylist()))
        self.documents = dict(counts.most_common())


class Histograms(Scan):
    """Two passes: the first finds each column's range, and the second fills its bins."""

    columns: dict[str, Histogram] = {}
    has_ranges: bool = False

    def advance(self, table: DocumentTable, seconds: float) -> None:
        names = numeric_columns(table)[:MAX_HISTOGRAMS]
        self.columns = {name: self.columns.get(name, Histogram()) for name in names}

        def take(rows: Rows, _: int) -> None:
            for histogram, values in zip(self.columns.values(), rows.columns(names).columns, strict=True):
                (histogram.count if self.has_ranges else histogram.widen)(values)

        if not names:
            self.next, self.has_ranges = len(table.dataset), True
        self._read(table, seconds, take)
        if not self.has_ranges and self.next == len(table.dataset):
            self.next, self.has_ranges = 0, True

    def share_done(self, table: DocumentTable) -> float:
        return (self.has_ranges + super().share_done(table)) / 2


def numeric_columns(table: DocumentTable) -> list[str]:
    return [column.name for column in table.schema(table.kept) if is_numeric(column.type)]
