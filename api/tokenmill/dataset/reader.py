"""`open_dataset`: the documents of an output folder, as a sequence of arrays."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from operator import index as as_index
from operator import itemgetter
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from tokenmill import layout, storage
from tokenmill.dataset.parts import Part, Source
from tokenmill.dataset.pieces import Pieces
from tokenmill.errors import DatasetError

# Each mapped file holds a descriptor, and macOS allows a process 256 by default.
OPEN_PARTS = 32

_COLUMNS = ("shard", "number", "documents", "tokens", "lines_before")


def open_dataset(out: str | os.PathLike[str]) -> "Dataset":
    """Open the finished dataset in a folder or under a URL.

    >>> open_dataset("out")[7]
    array([128000,   9906,   1917], dtype=uint32)
    """
    folder = storage.absolute(os.fspath(out))
    shown = storage.redact(folder)
    plan = layout.read_plan(folder)
    if plan is None:
        raise DatasetError(
            f"{shown} is not a dataset: it has no {layout.PLAN}. Name the --out of `tokenmill tokenize`."
        )
    manifest = layout.read_manifest(folder)
    if (manifest is None or manifest["engine"] != "llama.cpp") and layout.read_audit_failure(folder, plan.id):
        raise DatasetError(f"{shown} is unfinished: its audit failed. Run its command again with --engine llama.cpp.")
    if manifest is None or manifest["plan"] != plan.id:
        raise DatasetError(f"{shown} is unfinished. Wait for its job, or run the same command again to resume.")
    return Dataset(folder, plan, manifest)


class Parts(Sequence[Part]):
    """The parts that hold documents, in order. Each access makes a new `Part`, whose files close when it is dropped."""

    def __init__(self, folder: str, plan: layout.Plan, manifest: layout.Json) -> None:
        self._dataset = folder, plan, manifest
        rows = map(itemgetter(*_COLUMNS), layout.read_rows(folder, manifest["parts"]))
        self._rows = np.fromiter(rows, np.dtype((np.int64, len(_COLUMNS))), layout.count_rows(manifest["parts"]))
        self._ends = self._rows[:, _COLUMNS.index("documents")].cumsum()

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Part: ...
    @overload
    def __getitem__(self, index: slice) -> list[Part]: ...
    def __getitem__(self, index: int | slice) -> Part | list[Part]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        return Part(*self._dataset, **dict(zip(_COLUMNS, self._rows[index].tolist(), strict=True)))

    def locate(self, document: int) -> tuple[int, int]:
        """The part that holds a document, and the document's index in it."""
        part = int(self._ends.searchsorted(document, side="right"))
        return part, document - self.first_document(part)

    def first_document(self, part: int) -> int:
        return int(self._ends[part - 1]) if part else 0


class Dataset:
    """Token arrays by document. It can be pickled and forked, so it serves as a PyTorch dataset."""

    def __init__(self, folder: str, plan: layout.Plan, manifest: layout.Json) -> None:
        self.folder = folder
        self.manifest = manifest
        self.parts = Parts(folder, plan, manifest)
        self.plan = plan
        self._open_part = lru_cache(OPEN_PARTS)(self.parts.__getitem__)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.folder, self.plan, self.manifest)

    def __repr__(self) -> str:
        return f"<Dataset {storage.redact(self.folder)}: {len(self):,} documents, {self.manifest['tokens']:,} tokens>"

    def __len__(self) -> int:
        return int(self.manifest["documents"])

    @overload
    def __getitem__(self, index: int) -> NDArray[Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[NDArray[Any]]: ...
    def __getitem__(self, index: int | slice) -> NDArray[Any] | list[NDArray[Any]]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        part, within = self._find(index)
        return part.document(within)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for part in self.parts:
            for start, stop in zip(part.offsets[:-1], part.offsets[1:], strict=True):
                yield part.tokens[start:stop].copy()

    def mask(self, index: int) -> NDArray[np.uint8] | None:
        """For a chat, 1 at each token to learn from and 0 at the others. Plain text has no mask."""
        part, within = self._find(index)
        return part.document_mask(within)

    def pieces(self, index: int) -> list[bytes]:
        """The bytes of each of a document's tokens, which need not be whole characters."""
        return [self.vocabulary[token] for token in self[index].tolist()]

    @cached_property
    def vocabulary(self) -> Pieces:
        return Pieces(self.folder, self.manifest)

    def source(self, index: int) -> Source:
        """The input file and the line in it, counted from 1."""
        part, within = self._find(index)
        return part.source(within)

    def kept(self, index: int) -> dict[str, Any]:
        """The document's values of the columns named by `--keep`."""
        part, within = self._find(index)
        return {} if part.kept is None else dict(part.kept.slice(within, 1).to_pylist()[0])

    def _find(self, index: int) -> tuple[Part, int]:
        index = as_index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"document {index} is out of range: the dataset has {len(self):,}")
        part, within = self.parts.locate(index % len(self))
        opened: Any = self._open_part(part)
        return opened, within
