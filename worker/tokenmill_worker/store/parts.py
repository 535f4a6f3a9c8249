"""Writes one part, as its documents come."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from tokenmill import layout, storage
from tokenmill.errors import AuditError, DatasetError
from tokenmill.layout import Json, Marker
from tokenmill_worker.documents import Documents
from tokenmill_worker.store.dataset import DatasetFolder
from tokenmill_worker.store.lengths import Lengths
from tokenmill_worker.store.streams import ArrayStream, Stream

if TYPE_CHECKING:
    import pyarrow

    from tokenmill.dataset import Part


class PartWriter:
    """Nothing appears in the folder before `commit`. With `arrays` off, only the marker and rejects are written."""

    def __init__(self, folder: DatasetFolder, shard: int, number: int, *, arrays: bool = True) -> None:
        self._folder = folder
        self._shard, self._number = shard, number
        self._name = layout.part_name(folder.plan, shard, number)
        self._with_arrays = arrays
        self._stack = ExitStack()
        self._streams: dict[str, Stream] = {}
        # For each batch, its columns, or its number of documents if it has none.
        self._kept: list[pyarrow.Table | int] = []
        self._lengths = Lengths()
        # Each input file's number, for documents that bring their files along.
        self._files: dict[str, int] = {}
        self._linked: dict[str, Json] = {}
        self._removed: dict[str, Json] = {}
        self._schema: str | None = None
        self._integer_bits: dict[str, int] = {}
        self._first_source = self._next_source = (0, 0)
        self._text_size = 0
        self._counts = dict.fromkeys(layout.COUNTS, 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def add(self, documents: Documents, rejects: Sequence[object] = ()) -> None:
        if len(documents):
            self._lengths.add(documents.offsets[1:] - documents.offsets[:-1])
            if self._with_arrays:
                self._write_arrays(documents)
                assert documents.sources is not None
                self._write_sources(documents.sources, documents.files)
        if rejects:
            lines = (orjson.dumps(reject, option=orjson.OPT_APPEND_NEWLINE) for reject in rejects)
            self._stream(layout.REJECTS).write(b"".join(lines))
        learned = 0 if documents.mask is None else int(np.count_nonzero(documents.mask))
        own = {"documents": len(documents), "tokens": len(documents.ids), "learned": learned, "rejected": len(rejects)}
        for name, count in {**documents.counts, **own}.items():
            self._counts[name] += count

    def link(self, part: "Part", columns: "pyarrow.Table | None" = None) -> None:
        """Take over all of another dataset's part, whose files are shared and not copied. `columns` replace its own."""
        marker = part.marker
        shared = (*layout.DOCUMENT_FILES, *([layout.KEPT] if columns is None else []))
        self._linked = {suffix: marker.files[suffix] for suffix in shared if suffix in marker.files}
        for suffix in self._linked:
            storage.link(part.location(suffix), self._folder.part(self._name, suffix))
        self._write_sources(part.sources(np.arange(part.documents)), part.files)
        self._lengths.merge(marker.lengths)
        self._counts |= {name: getattr(marker, name) for name in ("documents", "tokens", "learned", "column_bytes")}
        self._kept, self._schema = [] if columns is None else [columns], marker.schema
        self._integer_bits = marker.integer_bits

    def remove(self, batches: "Iterable[pyarrow.Table]") -> None:
        """Record the documents that a step leaves out of this part."""
        import pyarrow.compute as pc
        import pyarrow.parquet

        with pyarrow.parquet.ParquetWriter(
            self._stream(layout.REMOVED), pyarrow.schema(layout.REMOVED_COLUMNS)
        ) as file:
            for rows in batches:
                for reason in pc.unique(rows["reason"]).to_pylist():
                    tokens = rows["tokens"].filter(pc.equal(rows["reason"], reason))
                    gone = self._removed.setdefault(reason, {"documents": 0, "tokens": 0})
                    gone["documents"] += len(tokens)
                    gone["tokens"] += pc.sum(tokens).as_py()
                file.write_table(rows)

    def commit(self, *, engine: str, fallback_reason: str | None = None, last: bool = True, lines: int = 0) -> Marker:
        if not all(isinstance(batch, int) for batch in self._kept):
            import pyarrow.parquet

            from tokenmill.dataset.columns import concat, schema_text
            from tokenmill.dataset.integers import integer_bits

            self._kept = [table := concat(self._kept).combine_chunks()]
            self._schema, self._counts["column_bytes"] = schema_text(table.schema), table.nbytes
            self._integer_bits = integer_bits(table)
            pyarrow.parquet.write_table(table, self._stream(layout.KEPT))
        if self._files:
            self._stream(layout.FILES).write(orjson.dumps(list(self._files)))
        marker = Marker(
            plan=self._folder.plan,
            shard=self._shard,
            number=self._number,
            last=last,
            engine=engine,
            fallback_reason=fallback_reason,
            first_source=self._first_source,
            lines=lines,
            lengths=self._lengths.to_json(),
            files=self._linked | {suffix: stream.finish() for suffix, stream in self._streams.items()},
            schema=self._schema,
            integer_bits=self._integer_bits,
            removed=self._removed,
            **self._counts,
        )
        self._check(engine)
        self._stack.close()
        storage.write(self._folder.part(self._name, layout.MARKER), layout.dump(marker))
        # This worker may have been frozen since it checked, for long enough that the job went on without it.
        try:
            self._check(engine)
        except AuditError:
            self._folder.reopen()
            self._folder.remove_part(marker)
            raise
        except DatasetError:
            self._folder.remove_part(marker)
            raise
        return marker

    def _check(self, engine: str) -> None:
        self._folder.check_owner()
        self._folder.check_engine(engine)

    def _write_arrays(self, documents: Documents) -> None:
        # A batch's offsets start where the last batch's ended.
        offsets = (
            documents.offsets[1:] + np.uint64(self._counts["tokens"])
            if self._counts["documents"]
            else documents.offsets
        )
        self._stream(layout.TOKENS).write(documents.ids)
        self._stream(layout.OFFSETS).write(offsets)
        if documents.mask is not None:
            self._stream(layout.MASK).write(documents.mask)
        self._kept.append(len(documents) if documents.columns is None else documents.columns)
        if documents.split_keys is not None:
            self._stream(layout.SPLIT_KEYS).write(np.ascontiguousarray(documents.split_keys))
        if documents.texts is not None and documents.texts.null_count < len(documents):
            self._write_texts(documents.texts)

    def _write_texts(self, texts: "pyarrow.Array") -> None:
        stored = texts.drop_null()
        _, edge_buffer, data = stored.buffers()
        edges = np.frombuffer(edge_buffer, np.uint64, len(stored) + 1, 8 * stored.offset)
        self._stream(layout.TEXTS).write(np.frombuffer(data, np.uint8)[edges[0] : edges[-1]])
        documents = np.flatnonzero(texts.is_valid()) + self._counts["documents"]
        ends = edges[1:] - edges[0] + np.uint64(self._text_size)
        self._stream(layout.TEXT_ENDS).write(np.stack([documents.astype(np.uint64), ends], axis=1))
        self._text_size = int(ends[-1])

    def _write_sources(self, sources: NDArray[np.uint64], files: Sequence[str]) -> None:
        """Note each document that is not on the line after the one before it."""
        slices, lines = sources.T
        if files:
            used, places = np.unique(slices, return_inverse=True)
            slices = np.array([self._files.setdefault(files[each], len(self._files)) for each in used.tolist()])[places]
        first = int(slices[0]), int(lines[0])
        if not self._counts["documents"]:
            self._first_source = self._next_source = first
        jumped: NDArray[np.bool_] = np.empty(len(lines), np.bool_)
        jumped[0] = first != self._next_source
        jumped[1:] = (lines[1:] != lines[:-1] + 1) | (slices[1:] != slices[:-1])
        self._next_source = int(slices[-1]), int(lines[-1]) + 1
        if len(jumps := jumped.nonzero()[0]):
            columns = jumps + self._counts["documents"], slices[jumps], lines[jumps]
            self._stream(layout.SOURCES).write(np.stack(columns, axis=1, dtype=np.uint64, casting="unsafe"))

    def _stream(self, suffix: str) -> Stream:
        if suffix not in self._streams:
            kind = ArrayStream if suffix.endswith(".npy") else Stream
            self._streams[suffix] = kind(self._stack, self._folder.part(self._name, suffix))
        return self._streams[suffix]
