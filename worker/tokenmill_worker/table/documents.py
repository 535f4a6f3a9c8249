"""The names that SQL sees, and their values. Each is worked out only if it is asked for."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill import layout, storage
from tokenmill.dataset import Dataset, Part
from tokenmill.dataset.sequences import locate
from tokenmill.errors import UsageError
from tokenmill_worker.documents import Documents
from tokenmill_worker.store.reading import TextReader, read_part
from tokenmill_worker.table.values import for_sql
from tokenmill_worker.text import signals

BATCH_TOKENS = 1 << 20
BATCH_DOCUMENTS = 1 << 16

_DOCUMENT = {"length": pa.int64(), "text": pa.large_string()}
_SOURCE = {"_file": pa.large_string(), "_line": pa.int64(), "_dataset": pa.large_string()}
# What every dataset has, whatever it kept.
BUILT_IN = _DOCUMENT | _SOURCE | signals.TYPES


class DocumentTable:
    """A row for each document."""

    def __init__(self, dataset: Dataset, tick: Callable[[], None] = lambda: None) -> None:
        self.dataset, self._tick = dataset, tick
        # The stored name of each kept column, by the name that SQL sees.
        self.kept = layout.column_names(dataset.manifest)
        # What `*` stands for.
        self.plain_names = [*_DOCUMENT, *self.kept]
        hidden = {name.lower() for name in self.plain_names}
        self.names = [*self.plain_names, *(name for name in BUILT_IN if name not in hidden)]
        self._last_read: tuple[int, _PartSource] | None = None

    def find(self, spellings: Iterable[str]) -> list[str]:
        """The columns that these names in SQL mean. A name that means none is left out."""
        found = set()
        for spelling in spellings:
            alike = [name for name in self.names if name.lower() == spelling.lower()]
            found.update([spelling] if spelling in alike else alike)
        columns = [name for name in self.names if name in found]
        if len({name.lower() for name in columns}) < len(columns):
            raise UsageError(
                f"SQL ignores case, and so cannot tell apart the columns among {', '.join(columns)} that differ only "
                "in it. Name just one of them, in its own case."
            )
        return columns

    def schema(self, names: Collection[str]) -> pa.Schema:
        """It raises at once if one of them needs a text that the dataset has lost."""
        if any(name == "text" or (name in signals.TYPES and name not in self.kept) for name in names):
            self.dataset.require_text()
        return pa.schema({name: self._type(name) for name in names})

    def listing(self) -> str:
        """For a message about a wrong name."""
        shown = [*self.plain_names, *_SOURCE, "_language"]
        names = ", ".join(name if name.isidentifier() else f'"{name}"' for name in dict.fromkeys(shown))
        return f"The columns are {names}, and signals such as _words. A string goes in single quotes."

    def batches(self, part: Part) -> "Iterator[Rows]":
        return self._batches(_PartSource(self, part), 0)

    def batches_from(self, document: int) -> "Iterator[tuple[int, Rows]]":
        """The rest of the table. Each batch comes with the number of the first document of its part."""
        parts = self.dataset.parts
        for number in range(locate(parts.document_ends, document)[0], len(parts)):
            # A caller may stop inside a part, and go on later. The part is then not fetched and checked again.
            if self._last_read is None or self._last_read[0] != number:
                self._last_read = number, _PartSource(self, parts[number])
            first = parts.first_document(number)
            for rows in self._batches(self._last_read[1], max(0, document - first)):
                yield first, rows

    def _batches(self, source: "_PartSource", first: int) -> "Iterator[Rows]":
        part = source.part
        part.checked = True
        by_tokens = part.offsets.searchsorted(np.arange(0, part.token_count, BATCH_TOKENS))
        edges = np.unique([first, *by_tokens, *range(0, part.documents, BATCH_DOCUMENTS), part.documents])
        for start, stop in pairwise(edges[edges >= first].tolist()):
            self._tick()
            yield Rows(source, np.arange(start, stop), {})

    @cached_property
    def text_reader(self) -> TextReader:
        return TextReader(self.dataset)

    def _type(self, name: str) -> pa.DataType:
        if name not in self.kept:
            return BUILT_IN[name]
        return for_sql(pa.nulls(0, self.dataset.schema.field(self.kept[name]).type)).type


class _PartSource:
    """What the batches of one part share, so that each of its files is read once."""

    def __init__(self, table: DocumentTable, part: Part) -> None:
        self.table, self.part = table, part
        self._columns: dict[str, pa.Array] = {}

    @cached_property
    def documents(self) -> Documents:
        return read_part(self.part)

    def kept_columns(self, names: Collection[str]) -> dict[str, pa.Array]:
        if unread := [name for name in names if name not in self._columns]:
            schema = pa.schema(self.table.dataset.schema.field(self.table.kept[name]) for name in unread)
            read = self.part.read_columns(schema).columns
            self._columns |= {name: column.combine_chunks() for name, column in zip(unread, read, strict=True)}
        return {name: self._columns[name] for name in names}


class Rows:
    """Some documents of one part, at least one. `places` has their places in it, in order."""

    def __init__(self, source: _PartSource, places: NDArray[np.int64], known: dict[str, pa.Array]) -> None:
        self._source, self.places = source, places
        # The built-in columns that were worked out so far.
        self._known = known

    def only(self, chosen: NDArray[np.bool_]) -> "Rows":
        if chosen.all():
            return self
        known = {name: column.filter(chosen) for name, column in self._known.items()}
        return Rows(self._source, self.places[chosen], known)

    def columns(self, names: Collection[str]) -> pa.RecordBatch:
        """As a user's SQL sees them, where a kept column hides the built-in one of its name."""
        kept = self._source.kept_columns([name for name in names if name in self._source.table.kept])
        found = {name: for_sql(column.take(self.places)) for name, column in kept.items()}
        found |= self.built_in([name for name in names if name not in kept])
        return pa.record_batch({name: found[name] for name in names})

    def built_in(self, names: Collection[str]) -> dict[str, pa.Array]:
        """As a rule sees them, whatever columns were kept."""
        if unmeasured := [name for name in names if name in signals.TYPES and name not in self._known]:
            self._known |= signals.measure(self.built_in(["text"])["text"], unmeasured)
        for name in names:
            if name not in self._known:
                self._known[name] = self._work_out(name)
        return {name: self._known[name] for name in names}

    def _work_out(self, name: str) -> pa.Array:
        part, places = self._source.part, self.places
        match name:
            case "length":
                return pa.array(part.offsets[places + 1] - part.offsets[places], BUILT_IN[name])
            case "text":
                documents = self._source.documents
                is_run = places[-1] - places[0] < len(places)
                chosen = documents.slice(places[0], places[-1] + 1) if is_run else documents.take(places)
                return self._source.table.text_reader.texts(chosen)
            case "_file":
                return pa.array(part.files, BUILT_IN[name]).take(part.sources(places)[:, 0])
            case "_line":
                return pa.array(part.sources(places)[:, 1], BUILT_IN[name])
            case "_dataset":
                return pa.repeat(pa.scalar(storage.redact(part.stored.folder), BUILT_IN[name]), len(places))
        raise KeyError(name)
