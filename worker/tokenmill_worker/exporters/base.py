"""What an output format is given, and what it says about itself.

Several tasks each `write` a piece of a part. Then one task has the format `join` them.
"""

import glob
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.layout import Json
from tokenmill_worker.documents import Documents

if TYPE_CHECKING:
    import pyarrow

# The column in which packed rows have the lengths of their sequences.
SEQ_LENGTHS = "seq_lengths"
LOCAL_ONLY = "# These read from a disk only: copy the files there, and change the paths."
ID_COLUMNS = ("input_ids", "attention_mask", "labels", SEQ_LENGTHS)


class Sink(Protocol):
    def write(self, data: Any, /) -> object: ...


class Piece(NamedTuple):
    # This piece's stretch of the file with a suffix, given the size of its header and of its item for each token.
    place: Callable[[str, int, int], Sink]
    # A scratch file, which `join` reads by the same name.
    save: Callable[[str], Sink]
    # As in `export.json`.
    record: Json


class PiecedPart(NamedTuple):
    # What each piece saved under a name, in order.
    saved: Callable[[str], Iterator[Any]]
    # A new file with a suffix.
    create: Callable[[str], Sink]
    # Gives the header of a file that the pieces filled.
    start: Callable[[str, bytes], None]
    rows: int
    tokens: int
    dtype: np.dtype[Any]
    manifest: Json
    record: Json

    def lengths(self) -> Iterator[NDArray[np.int32]]:
        """The rows' lengths, as `write_flat` saved them."""
        return (np.frombuffer(data, "<i4") for data in self.saved("lengths"))

    def ends(self) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int32]]]:
        """Where each row ends among the part's tokens, and its length."""
        before = 0
        for lengths in self.lengths():
            ends = lengths.cumsum(dtype="<i8") + before
            before = int(ends[-1])
            yield ends, lengths


class Written(NamedTuple):
    """A finished export."""

    # As in `export.json`.
    record: Json
    # For each split, its parts' locations without a suffix, and their tokens.
    parts: dict[str, dict[str, int]]
    # For each split, what all its parts' locations start with.
    stems: dict[str, str]
    manifest: Json
    # Where the export has the chat template, if that is not the model's own.
    template: str | None

    @property
    def is_remote(self) -> bool:
        return storage.is_remote(self.stems["train"])

    def template_note(self) -> Iterator[str]:
        if self.template:
            yield f"# Give the trainer the chat template in {self.template!r}, which is not the model's own."

    def pattern(self, split: str, suffix: str) -> str:
        """A glob for a split's parts that leaves out a user's files beside them, such as `train-old`."""
        return glob.escape(self.stems[split]) + "-[0-9][0-9][0-9][0-9][0-9]" * (len(self.parts[split]) > 1) + suffix

    def assignment(self, name: str, split: str, suffix: str, call: str) -> str:
        """Python that opens a split with `call`, which has `{}` for a path. It makes lists if a split has parts."""
        paths = [prefix + suffix for prefix in self.parts[split]]
        if all(len(parts) == 1 for parts in self.parts.values()):
            return f"{name} = {call.format(repr(paths[0]))}"
        return f"{name} = [{call.format('path')} for path in {paths!r}]"


def stored_dtype(manifest: Json) -> str:
    return str(manifest["dtype"])


@dataclass(frozen=True, slots=True, kw_only=True)
class Exporter:
    # Takes batches of rows, which are documents or packs of them.
    write: Callable[[Piece, Iterable[Documents]], None]
    join: Callable[[PiecedPart], None] = lambda part: None
    # Lines that tell the user how to give the export to its trainer.
    settings: Callable[[Written], Iterator[str]]
    # Every suffix that it may write.
    suffixes: tuple[str, ...]
    # That of a file which `settings` writes for a split of several parts.
    list_suffix: str | None = None
    dtype: Callable[[Json], str] = stored_dtype
    # Where a token must part documents, because the trainer joins them. Such a format has no masks or packs.
    delimiter: Literal["before", "after"] | None = None
    has_ids: bool = True
    # What to make of the rows' `texts`, which they have only if they are to be written. See `TextReader`.
    escape: "Callable[[pyarrow.Array], pyarrow.Array] | None" = None
    keeps_columns: bool = False
    # In bytes of ids. Without one, a split is one part.
    part_size: int | None = None
    max_part_tokens: int = 2**63 - 1
    # For a reader that takes a whole folder as one split.
    folder_per_split: bool = False


def write_flat(piece: Piece, batches: Iterable[Documents], *, suffix: str, header_size: int = 0) -> None:
    """Put the ids end to end, and save the rows' lengths for an index."""
    ids, lengths = piece.place(suffix, header_size, np.dtype(piece.record["dtype"]).itemsize), piece.save("lengths")
    for rows in batches:
        ids.write(rows.ids)
        lengths.write(rows.lengths.astype("<i4"))


def commented_yaml(**settings: Any) -> Iterator[str]:
    """As comments, since the lines around them are Python."""
    return (f"#   {name}: {json.dumps(value, ensure_ascii=False)}" for name, value in settings.items())
