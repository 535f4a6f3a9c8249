"""The columns of an export's rows: those that the dataset has, and the text, file and line that the export adds."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from tokenmill import layout
from tokenmill.dataset import Dataset, Part
from tokenmill.jobs import ExportSpec
from tokenmill_worker.documents import Documents
from tokenmill_worker.exporters import ID_COLUMNS, Exporter
from tokenmill_worker.store.reading import TextReader, read_part

if TYPE_CHECKING:
    import pyarrow

# The bytes of offsets, keys and indices that a row of text takes on its way, which are most of a very short one's.
_TEXT_OVERHEAD = 64


class Columns:
    def __init__(self, dataset: Dataset, exporter: Exporter, spec: ExportSpec) -> None:
        self._dataset, self._exporter = dataset, exporter
        self.has_kept = exporter.keeps_columns and bool(dataset.manifest["kept"])
        self.has_sources = spec.text
        # A chat's columns hold it as it came. Its rendered text beside them would be taken for the thing to learn.
        self.has_text = spec.text or not (exporter.has_ids or dataset.manifest["mask"])

    def read(self, part: Part, start: int, stop: int) -> Documents:
        """With all columns but the text, which is cheaper to carry as ids until it is written."""
        schema = self._schema if self.has_kept else None
        documents = read_part(part, start, stop, schema, sources=self.has_sources)
        columns = None if documents.columns is None else documents.columns.rename_columns(self._kept_names)
        texts = documents.texts if self.has_text else None
        plain = Documents(documents.ids, documents.offsets, mask=documents.mask, columns=columns, texts=texts)
        if documents.sources is None:
            return plain
        import pyarrow as pa

        files, lines = documents.sources.T
        sources = {"_file": pa.array(documents.files, pa.string()).take(files), "_line": pa.array(lines, pa.int64())}
        return plain.with_columns(sources)

    def with_text(self, documents: Documents) -> Documents:
        """With all of their `texts`, as the exporter writes them, if it is to write them."""
        return replace(documents, texts=self._text_reader.texts(documents) if self.has_text else None)

    def size(self, part: Part, tick: Callable[[], None]) -> int:
        """About how many bytes a part's documents bring along besides their ids."""
        size = 0
        for batch in part.kept_batches() if self.has_kept else ():
            tick()
            size += batch.nbytes
        if self.has_sources:
            size += part.documents * (max(map(len, part.files)) + 12)
        if self.has_text:
            size += part.documents * _TEXT_OVERHEAD + part.marker.files.get(layout.TEXTS, {}).get("size", 0)
        return size

    @cached_property
    def _schema(self) -> "pyarrow.Schema":
        """Only a file of JSON can give out as JSON what came as that."""
        return self._dataset.schema if self._exporter.has_ids else self._dataset.stored_schema

    @cached_property
    def _kept_names(self) -> list[str]:
        """A trainer would take a kept column called `labels` for ours, so such a name gets `kept_` in front."""
        ours = {*(ID_COLUMNS if self._exporter.has_ids else ())}
        ours |= {*(["text"] if self.has_text else []), *(["_file", "_line"] if self.has_sources else [])}
        names = list(self._schema.names)
        for index, name in enumerate(names):
            if name in ours:
                while name in names:
                    name = f"kept_{name}"
                names[index] = name
        return names

    @cached_property
    def _text_reader(self) -> TextReader:
        return TextReader(self._dataset, escape=self._exporter.escape)
