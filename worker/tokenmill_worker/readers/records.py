"""What a reader is asked for, and what it gives back."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import UsageError
from tokenmill.wording import option
from tokenmill_worker.documents import TextBatch

if TYPE_CHECKING:
    import pyarrow

BATCH_SIZE = 1 << 20
# A longer record waits on disk until it is known to be within the limit.
HELD_SIZE = 16 << 20
# What a document weighs besides its text, so that a part of empty documents ends too.
DOCUMENT_WEIGHT = 16
# A chat's size is not known before it is rendered, and a resume must find the cuts without rendering.
CHAT_WEIGHT = 2000


class JsonText(str):
    """A list or an object, written as JSON."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadOptions:
    text_field: str = "text"
    keep: Sequence[str] = ()
    # Whether every other field is kept too, but for the text's own.
    keep_all: bool = False
    encoding: str = "utf-8"
    split_text: str | None = None
    input_format: str | None = None
    quoting: str | None = None
    chat: bool = False
    messages_field: str | None = None
    max_record_size: int = 256_000_000

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise UsageError(
                f"{option('encoding', self.encoding)} is unknown. Try utf-8, utf-16, cp1252 or latin-1."
            ) from None

    @property
    def needs_rows(self) -> bool:
        """Whether more is wanted of a record than its text."""
        return bool(self.chat or self.keep or self.keep_all)

    @property
    def keeps_the_rest(self) -> bool:
        """Whether all is kept but the text's own field. A chat has none."""
        return self.keep_all and not self.chat

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    @property
    def too_large(self) -> str:
        return f"a record is larger than {self.max_record_size:,} bytes. Raise {option('max_record_size')} to read it."


@dataclass(frozen=True, slots=True)
class Reject:
    """A record that cannot be used."""

    slice: int
    line: int
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Records:
    """A batch of documents in input order: `texts`, or with `chat` the unparsed `rows`."""

    texts: TextBatch | None = None
    rows: list[dict[str, Any]] | None = None
    # For each document, the index of its slice in the shard, and its line counted from 1 at that slice's start.
    slices: NDArray[np.uint32]
    lines: NDArray[np.uint64]
    kept: "pyarrow.Table | None" = None
    # The bytes that each document has in `kept`, as its file gave them: its batch may store them in a wider type.
    kept_sizes: NDArray[np.int64] | None = None
    # For records that come from a dataset, or were cut: the members of `Documents` with these names.
    sources: NDArray[np.uint64] | None = None
    files: Sequence[str] = ()
    split_keys: NDArray[np.uint64] | None = None
    rejects: list[Reject] = field(default_factory=list)
    # Lone surrogates that became U+FFFD.
    replaced: int = 0
    # For each slice that this batch touches, how many of its lines have been read.
    lines_read: dict[int, int]
    # About how many bytes this batch was made from, after decompressing and with its kept columns.
    size: int
    # How many of the shard's stored bytes have been read.
    progress: int

    def __len__(self) -> int:
        return len(self.lines)

    def weights(self) -> NDArray[np.int64]:
        """About how many bytes each document takes, kept columns included. It is the same in any batch."""
        if self.texts is None:
            weights = np.full(len(self), CHAT_WEIGHT, np.int64)
        else:
            weights = np.diff(self.texts.offsets).astype(np.int64) + DOCUMENT_WEIGHT
        return weights if self.kept_sizes is None else weights + self.kept_sizes


def merge(batches: Sequence[Records]) -> Records:
    """Consecutive batches as one."""
    if len(batches) == 1:
        return batches[0]
    texts = [batch.texts for batch in batches if batch.texts is not None]
    kept = kept_sizes = None
    if any(batch.kept is not None for batch in batches):
        from tokenmill.dataset.columns import concat

        kept = concat([len(batch) if batch.kept is None else batch.kept for batch in batches])
        sizes = [np.zeros(len(batch), np.int64) if batch.kept_sizes is None else batch.kept_sizes for batch in batches]
        kept_sizes = np.concatenate(sizes)
    return Records(
        texts=_join(texts) if texts else None,
        rows=None if texts else [row for batch in batches for row in batch.rows or ()],
        slices=np.concatenate([batch.slices for batch in batches]),
        lines=np.concatenate([batch.lines for batch in batches]),
        kept=kept,
        kept_sizes=kept_sizes,
        rejects=[reject for batch in batches for reject in batch.rejects],
        replaced=sum(batch.replaced for batch in batches),
        lines_read={index: count for batch in batches for index, count in batch.lines_read.items()},
        size=sum(batch.size for batch in batches),
        progress=batches[-1].progress,
    )


def _join(batches: Sequence[TextBatch]) -> TextBatch:
    data = b"".join(cast(bytes, batch.data)[batch.offsets[0] : batch.offsets[-1]] for batch in batches)
    lengths = [batch.offsets[1:] - batch.offsets[:-1] for batch in batches]
    return TextBatch(data, np.concatenate([np.zeros(1, np.uint64), *lengths]).cumsum())
