"""Reads a stored part as a batch, and checks each file against its checksum on the way."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenmill.dataset import Dataset, Part
from tokenmill_worker.documents import Documents

if TYPE_CHECKING:
    import pyarrow


def read_part(
    part: Part,
    start: int = 0,
    stop: int | None = None,
    schema: "pyarrow.Schema | None" = None,
    *,
    sources: bool = False,
) -> Documents:
    """The documents from `start` to `stop`. With a `schema`, their columns too, in its types."""
    part.checked = True
    stop = part.documents if stop is None else stop
    documents = Documents(part.tokens, part.offsets, mask=part.mask).slice(start, stop)
    if schema is not None:
        documents = replace(documents, columns=part.read_columns(schema, start, stop).combine_chunks())
    if sources:
        documents = replace(documents, sources=part.sources(np.arange(start, stop)), files=part.files)
    return documents


class TextReader:
    """Turns a dataset's documents back into text by its stored pieces, so it needs no model."""

    def __init__(self, dataset: Dataset) -> None:
        import pyarrow

        manifest = dataset.manifest
        self._added = len(manifest["prefix"]), len(manifest["suffix"])
        edges = np.frombuffer(dataset.vocabulary.stored, "<u4", len(dataset.vocabulary) + 1)
        buffers = [None, edges.astype(np.int64), memoryview(dataset.vocabulary.stored)[edges.nbytes :]]
        self._pieces = _array(pyarrow.large_binary(), len(edges) - 1, buffers)
        self._adds_space = manifest["vocabulary"].get("adds_space")
        if self._adds_space is None:
            # Release 0.1.0 did not record it, and it shows in every document.
            part = dataset.parts[0]
            starts = filter(None, self.texts(read_part(part, 0, min(part.documents, 100))).to_pylist())
            self._adds_space = all(text.startswith(" ") for text in starts)

    def texts(self, documents: Documents) -> "pyarrow.Array":
        """Without the added BOS and EOS, and the space that the tokenizer put in front. Broken UTF-8 is U+FFFD."""
        import pyarrow

        _, edges, data = self._pieces.take(documents.ids).buffers()
        places, offsets = np.frombuffer(edges, np.int64, len(documents.ids) + 1), documents.offsets.view(np.int64)
        starts, stops = places[offsets[:-1] + self._added[0]], places[offsets[1:] - self._added[1]]
        if self._adds_space and len(data):
            starts += (starts < stops) & (np.frombuffer(data, np.uint8).take(starts, mode="clip") == ord(" "))
        # Every second row is what lies between two texts.
        both = np.stack([starts, stops], axis=1).ravel()
        rows = _array(pyarrow.large_binary(), len(both) - 1, [None, both, data]).take(np.arange(0, len(both), 2))
        try:
            return rows.cast(pyarrow.large_string())
        except pyarrow.ArrowInvalid:
            return pyarrow.array([row.decode(errors="replace") for row in rows.to_pylist()], pyarrow.large_string())


def _array(kind: "pyarrow.DataType", count: int, buffers: list[Any]) -> "pyarrow.Array":
    import pyarrow

    return pyarrow.Array.from_buffers(
        kind, count, [None if each is None else pyarrow.py_buffer(each) for each in buffers]
    )
