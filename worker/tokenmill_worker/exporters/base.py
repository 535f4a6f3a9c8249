"""What an output format is given, and what it says about itself."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.layout import Json

if TYPE_CHECKING:
    import pyarrow


@dataclass(frozen=True, slots=True, kw_only=True)
class Rows:
    """Documents, or packs of them: row `i` is `ids[offsets[i]:offsets[i + 1]]`, and `offsets[0]` is 0."""

    ids: NDArray[Any]
    offsets: NDArray[np.int64]
    mask: NDArray[np.uint8] | None = None
    # For packed rows, the lengths of the sequences in each.
    seq_lengths: "pyarrow.ListArray | None" = None
    # A row for each row. Packed rows hold lists, with a value for each sequence.
    kept: "pyarrow.Table | None" = None

    def __len__(self) -> int:
        return len(self.offsets) - 1


class Target(NamedTuple):
    """One part of an export, which a format may write as several files."""

    # Creates the part's file with this suffix.
    open: Callable[[str], BinaryIO]
    # That of the ids in each `Rows`.
    dtype: np.dtype[Any]
    manifest: Json


class Written(NamedTuple):
    """A finished export."""

    # As in `export.json`.
    record: Json
    # For each split, its parts' locations without a suffix, and their tokens.
    parts: dict[str, dict[str, int]]
    # For each split, what all its parts' locations start with.
    stems: dict[str, str]
    manifest: Json


def stored_dtype(manifest: Json) -> str:
    return str(manifest["dtype"])


@dataclass(frozen=True, slots=True, kw_only=True)
class Exporter:
    write: Callable[[Target, Iterable[Rows]], None]
    # Lines that tell the user how to give the export to its trainer.
    settings: Callable[[Written], Iterator[str]]
    # Every suffix that it may write. `--overwrite` removes no other file.
    suffixes: tuple[str, ...]
    dtype: Callable[[Json], str] = stored_dtype
    # Where a token must part documents, because the trainer joins them. Such a format has no masks or packs.
    delimiter: Literal["before", "after"] | None = None
    keeps_columns: bool = False
    # In bytes of ids. Without one, a split is one part.
    part_size: int | None = None
    max_part_tokens: int = 2**63 - 1
    # For a reader that takes a whole folder as one split.
    folder_per_split: bool = False
