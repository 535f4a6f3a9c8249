"""Reads a stored part as a batch, and checks each file against its checksum on the way."""

from dataclasses import replace
from typing import TYPE_CHECKING

from tokenmill.dataset import Part
from tokenmill_worker.documents import Documents

if TYPE_CHECKING:
    import pyarrow


def read_part(part: Part, start: int = 0, stop: int | None = None, schema: "pyarrow.Schema | None" = None) -> Documents:
    """The documents from `start` to `stop`. With a `schema`, their columns too, in its types."""
    part.checked = True
    stop = part.documents if stop is None else stop
    documents = Documents(part.tokens, part.offsets, mask=part.mask).slice(start, stop)
    if schema is None:
        return documents
    import pyarrow

    from tokenmill_worker.readers.kept import conform

    columns = pyarrow.Table.from_batches(part.kept_batches(start, stop))
    return replace(documents, columns=conform(columns, schema).combine_chunks())
