"""`open_dataset`: the documents of output folders, as a sequence of arrays."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from tokenmill import layout, storage
from tokenmill.dataset.joining import join_manifests, join_schemas
from tokenmill.dataset.parts import Part, Parts, Source, Stored
from tokenmill.dataset.pieces import StoredPieces
from tokenmill.dataset.sequences import Lazy, locate
from tokenmill.dataset.views import Removals, Windows
from tokenmill.errors import TO_RESUME, DatasetError, UsageError
from tokenmill.lazy import lazy
from tokenmill.plugin import worker_plugin

if TYPE_CHECKING:
    import pyarrow

    from tokenmill.dataset.batching.batches import Batches

Location = str | os.PathLike[str]


def open_dataset(out: Location | Iterable[Location], *more: Location) -> "Dataset":
    """Open the finished dataset in a folder or under a URL. Several are read as one, in order.

    >>> open_dataset("out")[7]
    array([128000,   9906,   1917], dtype=uint32)
    """
    folders = [*([out] if isinstance(out, str | os.PathLike) else out), *more]
    if not folders:
        raise UsageError("There is no dataset. Name the folder that a job wrote.")
    return Dataset([_open(storage.absolute(os.fspath(folder))) for folder in folders])


def _open(folder: str) -> Stored:
    shown = storage.redact(folder)
    plan = layout.read_plan(folder)
    if plan is None:
        raise DatasetError(f"{shown} is not a dataset: it has no {layout.PLAN}. Name the folder that a job wrote.")
    manifest = layout.read_manifest(folder)
    is_exact = manifest is not None and manifest["engine"] in layout.REFERENCE_ENGINES
    if not is_exact and layout.read_audit_failure(folder, plan.id):
        raise DatasetError(f"{shown} is unfinished: its audit failed. {layout.USE_REFERENCE}")
    if manifest is None or manifest["plan"] != plan.id:
        raise DatasetError(f"{shown} is unfinished. Its job may still be running. {TO_RESUME}")
    return Stored(folder, plan, manifest)


class Dataset(Lazy[NDArray[Any]]):
    """Token arrays by document. It can be pickled and forked, so it serves as a PyTorch dataset."""

    NOUN = "document"

    def __init__(self, stored: Sequence[Stored]) -> None:
        self.stored = stored
        self.manifest = stored[0].manifest if len(stored) == 1 else join_manifests(stored)
        # It changes whenever the documents do.
        self.id = stored[0].plan.id
        if len(stored) > 1:
            self.id = xxh3_64_hexdigest("".join(each.plan.id for each in stored).encode())
        if sum(bool(each.manifest["kept"]) for each in stored) > 1:
            self.stored_schema = join_schemas(stored)
        self.parts = Parts(stored)
        self.open_part = self.parts.keeping_open()

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.stored,)

    def __copy__(self) -> "Dataset":
        """It reads nothing, and shares no open part with this one."""
        twin = object.__new__(Dataset)
        vars(twin).update(vars(self), open_part=self.parts.keeping_open())
        return twin

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self):,} documents, {self.manifest['tokens']:,} tokens>"

    def __len__(self) -> int:
        return int(self.manifest["documents"])

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for part in self.parts:
            for start, stop in zip(part.offsets[:-1], part.offsets[1:], strict=True):
                yield part.tokens[start:stop].copy()

    @property
    def name(self) -> str:
        """Its folders, for a message."""
        return ", ".join(storage.redact(each.folder) for each in self.stored)

    @property
    def steps(self) -> list[layout.Json]:
        """What made it, in order."""
        return self.stored[0].steps if len(self.stored) == 1 else list(self.manifest["steps"])

    @lazy
    def vocabulary(self) -> StoredPieces:
        return StoredPieces.read(self.stored[0].folder, self.stored[0].manifest)

    @lazy
    def schema(self) -> "pyarrow.Schema":
        """The names and types of the kept columns, and of those that steps added."""
        from tokenmill.dataset.columns import shown_schema

        return shown_schema(self.stored_schema)

    @lazy
    def stored_schema(self) -> "pyarrow.Schema":
        """The same, with Arrow's JSON type where values came as JSON. A step that carries columns on reads by this."""
        return join_schemas(self.stored)

    def mask(self, index: int) -> NDArray[np.uint8] | None:
        """For a chat, 1 at each token to learn from and 0 at the others. Plain text has no mask."""
        part, within = self._find(index)
        return part.document_mask(within)

    def pieces(self, index: int) -> list[bytes]:
        """The bytes of each of a document's tokens, which need not be whole characters."""
        return [self.vocabulary[token] for token in self[index].tolist()]

    def text(self, index: int) -> str:
        """Exactly the text that was tokenized, without an added BOS or EOS."""
        self.require_text()
        return self.readable_text(index)

    def readable_text(self, index: int) -> str:
        """`text`, or for an older dataset that has lost it, what the ids spell."""
        part, within = self._find(index)
        stored = part.stored_text(within)
        return self.spell(part.document(within)) if stored is None else stored

    def spell(self, ids: NDArray[Any]) -> str:
        """A document's pieces end to end, less what the tokenizer added: BOS, EOS and a space in front."""
        data = self._join_body(ids)
        return (data.removeprefix(b" ") if self.adds_space else data).decode(errors="replace")

    @lazy
    def has_text(self) -> bool:
        """Whether `text` is known. Releases before 0.3.0 stored only the ids, which may have lost case or spacing."""
        is_stored = all(each.manifest.get("has_text") for each in self.stored)
        return is_stored or self.vocabulary.keeps_case_and_spacing()

    def require_text(self) -> None:
        if not self.has_text:
            raise DatasetError(
                f"{self.name} does not hold its exact text: an older release made it, with a vocabulary that loses "
                "case or spacing. Tokenize its files again."
            )

    @lazy
    def adds_space(self) -> bool:
        """Whether the tokenizer put a space in front of each text."""
        if (recorded := self.manifest["vocabulary"].get("adds_space")) is not None:
            return bool(recorded)
        # Release 0.1.0 did not record it, and it shows in every document.
        bodies = (self._join_body(self[index]) for index in range(min(len(self), 100)))
        return all(body.startswith(b" ") for body in bodies if body)

    def source(self, index: int) -> Source:
        """The input file and the line in it, counted from 1."""
        part, within = self._find(index)
        return part.source(within)

    def kept(self, index: int) -> dict[str, Any]:
        """The document's values of the columns named by `--keep`, and of those that steps added."""
        part, within = self._find(index)
        row = {} if part.kept is None else part.kept.slice(within, 1).to_pylist()[0]
        return {name: row.get(name) for name in self.manifest["kept"]}

    def column(self, name: str) -> NDArray[Any]:
        """A value for each document: its `length` in tokens, a kept column, or one that a step added."""
        if name == "length":
            return np.concatenate([np.empty(0, np.int64), *(part.lengths for part in self.parts)])
        stored = layout.column_names(self.manifest)
        if name not in stored:
            raise UsageError(f'{self.name} has no column "{name}". It has {", ".join(["length", *stored])}.')
        import pyarrow

        from tokenmill.dataset.columns import to_numpy

        schema = pyarrow.schema([self.schema.field(stored[name])])
        chunks = [chunk for part in self.parts for chunk in part.read_columns(schema)[0].chunks]
        return to_numpy(pyarrow.chunked_array(chunks, schema[0].type))

    def query(self, sql: str) -> "pyarrow.Table":
        """Answer one SQL SELECT over the table `documents`, in this process.

        >>> dataset.query("SELECT _language, sum(length) AS tokens FROM documents GROUP BY 1").to_pylist()
        [{'_language': 'en', 'tokens': 5120}]
        """
        return worker_plugin("A query").query(self, sql)

    def windows(self, length: int) -> Windows:
        """Arrays of this length, cut from the documents end to end. The tokens after the last whole one are left."""
        if not isinstance(length, int | np.integer) or length < 1:
            raise UsageError(f"A window's length must be 1 or more, not {length!r}.")
        if self.manifest["mask"]:
            raise UsageError(
                f"{self.name} holds chats, and a window has no mask, so a model would learn the users' turns too. "
                "Use `batches`, or `tokenmill export --pack`."
            )
        return Windows(self.parts, int(length))

    def batches(
        self,
        length: int,
        *,
        batch_size: int = 1,
        seed: int | None = 0,
        rank: int | None = None,
        world_size: int | None = None,
        start: int = 0,
        epochs: int = 1,
        fields: Iterable[str] = ("input_ids", "labels", "position_ids"),
    ) -> "Batches":
        """One rank's shuffled batches for a training loop. To resume, give their `position` as `start`."""
        from tokenmill.dataset.batching.batches import Batches

        return Batches(
            self.parts,
            self.manifest,
            length,
            batch_size=batch_size,
            seed=seed,
            rank=rank,
            world_size=world_size,
            start=start,
            epochs=epochs,
            fields=fields,
        )

    def removed(self) -> Removals:
        """The documents that the last step left out."""
        return Removals(self.stored)

    def _join_body(self, ids: NDArray[Any]) -> bytes:
        body = ids[len(self.manifest["prefix"]) : len(ids) - len(self.manifest["suffix"])]
        return self.vocabulary.join(body.tolist())

    def _item(self, index: int) -> NDArray[Any]:
        part, within = self._find(index)
        return part.document(within)

    def _find(self, index: int) -> tuple[Part, int]:
        part, within = locate(self.parts.document_ends, self._position(index))
        return self.open_part(part), within
