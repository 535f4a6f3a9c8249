"""Reads a stored part as a batch, and checks each file against its checksum on the way."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.dataset import Dataset, Part
from tokenmill.layout import Json
from tokenmill_worker import _core
from tokenmill_worker.documents import Documents, record_keys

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
    return _completed(documents, part, start, stop, schema, sources)


def read_unchecked(part: Part, places: NDArray[np.intp], schema: "pyarrow.Schema | None") -> Documents:
    """A copy of the documents at these sorted places, with their sources, for a step that has checked the part before.

    A checksum covers a whole file, and this reads only the ids from the first document to the last.
    """
    start, stop = int(places[0]), int(places[-1]) + 1
    if storage.is_remote(part.stored.folder):
        offsets = part.offsets[start : stop + 1]
        span = int(offsets[0]), int(offsets[-1])
        documents = Documents(part.token_range(*span), offsets - offsets[0], mask=part.mask_range(*span))
    else:
        documents = Documents(part.tokens, part.offsets, mask=part.mask).slice(start, stop)
    return _completed(documents, part, start, stop, schema, sources=True).take(places - start)


def _completed(
    documents: Documents, part: Part, start: int, stop: int, schema: "pyarrow.Schema | None", sources: bool
) -> Documents:
    """With all that the part has of them besides their ids and masks."""
    documents = replace(documents, texts=part.stored_texts(np.arange(start, stop)))
    if part.split_keys is not None:
        documents = replace(documents, split_keys=part.split_keys[start:stop])
    if schema is not None:
        documents = replace(documents, columns=part.read_columns(schema, start, stop).combine_chunks())
    if sources:
        documents = replace(documents, sources=part.sources(np.arange(start, stop)), files=part.files)
    return documents


def with_split_keys(documents: Documents, dataset: Dataset) -> Documents:
    """The same documents with their keys at hand, so that they can be cut, changed, or joined with some that were."""
    added = len(dataset.manifest["prefix"]), len(dataset.manifest["suffix"])
    return replace(documents, split_keys=record_keys(documents, *added))


def was_split(steps: Iterable[Json]) -> bool:
    """Whether one of these steps cut documents into chunks."""
    return any(step["options"].get("overlong") == "split" for step in steps)


def keyless_cut(dataset: Dataset) -> str | None:
    """The step, if any, that cut the dataset's documents into chunks in a release that stored no split keys."""
    for step in dataset.steps:
        if was_split([step]) and not step["options"].get("split_keys"):
            return str(step["step"])
    return None


def _escaped_pieces(
    data: bytes, edges: NDArray[np.uint32], escape: "Callable[[pyarrow.Array], pyarrow.Array]"
) -> tuple[bytes, NDArray[np.uint32]]:
    import pyarrow as pa

    # A piece need not be whole characters, and `escape` does not mind that.
    pieces = pa.LargeStringArray.from_buffers(len(edges) - 1, pa.py_buffer(edges.astype(np.int64)), pa.py_buffer(data))
    _, offsets, escaped = escape(pieces).buffers()
    return escaped.to_pybytes(), np.frombuffer(offsets, np.int64).astype(np.uint32)


class TextReader:
    """Gives the text of a dataset's documents in bulk, as `Dataset.text` does for one. It needs no model.

    A step that looks at `words_only` may go on with what an older dataset's ids spell. Any other is refused there.
    `escape` changes large strings byte by byte. Texts then come escaped at no cost, since it is applied to the pieces.
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        words_only: bool = False,
        escape: "Callable[[pyarrow.Array], pyarrow.Array] | None" = None,
    ) -> None:
        if not words_only:
            dataset.require_text()
        self._added = len(dataset.manifest["prefix"]), len(dataset.manifest["suffix"])
        self._escape = escape
        data, edges = dataset.vocabulary.data, np.asarray(dataset.vocabulary.edges)
        if escape:
            data, edges = _escaped_pieces(data, edges, escape)
        self._decoder = _core.Decoder(data, edges, dataset.adds_space, [])

    def texts(self, documents: Documents) -> "pyarrow.Array":
        """As large_string. Where `documents.texts` has none, a text is what the ids spell."""
        stored = documents.texts
        if stored is not None and self._escape:
            stored = self._escape(stored)
        if stored is not None and not stored.null_count:
            return stored
        spelled = self.spell(documents.ids, documents.bodies(*self._added))
        return spelled if stored is None or stored.null_count == len(stored) else stored.fill_null(spelled)

    def spell(self, ids: NDArray[Any], ranges: NDArray[np.uint64]) -> "pyarrow.Array":
        """What the ids spell in each row of (start, stop)."""
        import pyarrow as pa

        data, offsets = self._decoder.join_ranges(ids.astype(np.uint32, copy=False), ranges)
        rows = pa.Array.from_buffers(pa.large_binary(), len(ranges), [None, *map(pa.py_buffer, (offsets, data))])
        try:
            return rows.cast(pa.large_string())
        except pa.ArrowInvalid:
            # Ids that were cut inside a character.
            return pa.array([row.decode(errors="replace") for row in rows.to_pylist()], pa.large_string())
