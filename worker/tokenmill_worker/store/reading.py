"""Reads a stored part as a batch, and checks each file against its checksum on the way."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tokenmill.dataset import Dataset, Part
from tokenmill_worker import _core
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
        manifest, stored = dataset.manifest, dataset.vocabulary.stored
        self._added = np.uint64(len(manifest["prefix"])), np.uint64(len(manifest["suffix"]))
        edges = np.frombuffer(stored, "<u4", len(dataset.vocabulary) + 1)
        adds_space = manifest["vocabulary"].get("adds_space")
        self._decoder = _core.Decoder(stored[edges.nbytes :], edges, bool(adds_space), [])
        if adds_space is None:
            # Release 0.1.0 did not record it, and it shows in every document.
            part = dataset.parts[0]
            texts = filter(None, self.texts(read_part(part, 0, min(part.documents, 100))).to_pylist())
            self._decoder = _core.Decoder(stored[edges.nbytes :], edges, all(text[0] == " " for text in texts), [])

    def texts(self, documents: Documents) -> "pyarrow.Array":
        """Without the added BOS and EOS, and the space that the tokenizer put in front. Broken UTF-8 is U+FFFD."""
        import pyarrow as pa

        ranges = np.stack([documents.offsets[:-1] + self._added[0], documents.offsets[1:] - self._added[1]], axis=1)
        data, offsets = self._decoder.join_ranges(documents.ids.astype(np.uint32, copy=False), ranges)
        rows = pa.Array.from_buffers(pa.large_binary(), len(ranges), [None, *map(pa.py_buffer, (offsets, data))])
        try:
            return rows.cast(pa.large_string())
        except pa.ArrowInvalid:
            return pa.array([row.decode(errors="replace") for row in rows.to_pylist()], pa.large_string())
