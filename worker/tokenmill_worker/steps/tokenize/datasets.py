"""Datasets as the input of `tokenize`. Each of their parts is a shard, whose records are its documents' texts."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from tokenmill import layout, storage
from tokenmill.errors import DatasetError, StorageError, UsageError
from tokenmill.jobs import DatasetSpec, FilesSpec
from tokenmill.jobs.base import fields_of
from tokenmill.layout import Json
from tokenmill.wording import option
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.readers import Records, Shard, Slice
from tokenmill_worker.readers.formats import FORMATS, suffix_of

if TYPE_CHECKING:
    from tokenmill.dataset import Dataset

_BATCH_TOKENS = 1 << 18
_FOR_FILES = ("files_from", "text_field", "keep", "encoding", "input_format", "quoting", "split_text", "chat")


def named_datasets(spec: FilesSpec, out: str | None) -> list[str]:
    """The inputs if they are datasets, or nothing if they are files. The output folder is never an input dataset."""
    found = [each for each in spec.inputs if _is_dataset(each) and not (out and storage.same_place(each, out))]
    if found and len(found) < len(spec.inputs):
        other = next(each for each in spec.inputs if each not in found)
        raise UsageError(
            f"{storage.redact(found[0])} is a dataset, and {storage.redact(other)} is not an input dataset. "
            "Tokenize the files first, and then give both datasets."
        )
    return found


def _is_dataset(location: str) -> bool:
    # On S3 each look is a request, and a shell may have named thousands of files.
    if storage.is_web(location) or (storage.is_remote(location) and suffix_of(storage.name(location)) in FORMATS):
        return False
    with suppress(StorageError, DatasetError):
        return layout.read_plan(location) is not None
    return False


class InputDatasets:
    """They may have different vocabularies, since only their text is read."""

    def __init__(self, spec: DatasetSpec, folders: Sequence[str]) -> None:
        from tokenmill.dataset import open_dataset

        for name in _FOR_FILES:
            if getattr(spec, name) != fields_of(DatasetSpec)[name].default and getattr(spec, name) != ("*",):
                raise UsageError(f"{option(name)} is for files. A dataset brings its text and all its columns.")
        self._datasets = list(map(open_dataset, folders))
        self.stored = [dataset.stored[0] for dataset in self._datasets]
        for dataset in self._datasets:
            _check(spec, dataset)

    def shards(self) -> Iterator[Shard]:
        for dataset, stored in zip(self._datasets, self.stored, strict=True):
            width = np.dtype(dataset.manifest["dtype"]).itemsize
            for number, part in enumerate(dataset.parts):
                size = part.token_count * width
                yield Shard((Slice(stored.folder, size, stored.plan.id, 0, size),), part=number)

    def schema(self) -> str | None:
        """That of all their columns together, if they have any."""
        from tokenmill.dataset.columns import schema_text
        from tokenmill.dataset.joining import join_schemas

        return schema_text(join_schemas(self.stored)) if any(each.manifest["kept"] for each in self.stored) else None

    def facts(self, plan: layout.Plan, model: str) -> Json:
        """What the new manifest takes over: the columns, and the steps. The last step still lacks its totals."""
        from tokenmill.dataset.joining import join_columns

        earlier = {step["plan"]: step for stored in self.stored for step in stored.steps}
        step = {
            "step": "tokenize",
            "options": {"model": model, **plan.options},
            "plan": plan.id,
            "inputs": [{"folder": storage.redact(stored.folder), "plan": stored.plan.id} for stored in self.stored],
            "removed": {},
        }
        return join_columns(self.stored) | {"steps": [*earlier.values(), step]}


def _check(spec: DatasetSpec, dataset: "Dataset") -> None:
    if dataset.manifest["mask"]:
        raise DatasetError(
            f"{dataset.name} holds chats, whose template and masks do not carry over to another vocabulary. "
            f"Tokenize the chats' files, with {option('chat', True)}."
        )
    if not len(dataset):
        raise DatasetError(f"{dataset.name} has no documents.")
    dataset.require_text()
    stale = list(dataset.manifest.get("columns", {})) if spec.overlong != "drop" else []
    if spec.overlong == "truncate" and "chunk_end" in dataset.manifest["kept"]:
        stale.append("chunk_end")
    if stale:
        raise DatasetError(
            f'{dataset.name} has the column "{stale[0]}", which {option("overlong", spec.overlong)} would make stale. '
            "Cut the documents before the step that adds it."
        )


def read_records(shard: Shard, schema: str | None) -> Generator[Records, None, None]:
    """`schema` is that of all the inputs' columns. A record's line is its document's number in the dataset."""
    from tokenmill.dataset import open_dataset
    from tokenmill.dataset.columns import read_schema
    from tokenmill_worker.store.reading import TextReader, read_part, with_split_keys
    from tokenmill_worker.text.utf8 import Utf8

    (piece,) = shard.slices
    assert shard.part is not None
    dataset = open_dataset(piece.location)
    if dataset.id != piece.version:
        raise DatasetError(f"{dataset.name} changed while this job ran. Run it again with {option('overwrite', True)}.")
    part, reader = dataset.parts[shard.part], TextReader(dataset)
    whole = read_part(part, schema=read_schema(schema) if schema else None, sources=True)
    # Other ids would give another hash, and a document never changes its side of a split.
    whole = with_split_keys(whole, dataset)
    first_line = dataset.parts.first_document(shard.part) + 1
    starts = whole.offsets[:-1].searchsorted(np.arange(0, part.token_count, _BATCH_TOKENS))
    for start, stop in pairwise(sorted({0, *starts.tolist(), len(whole)})):
        documents = whole.slice(start, stop)
        texts = Utf8.of(reader.texts(documents))
        yield Records(
            texts=TextBatch(texts.data, texts.offsets.astype(np.uint64)),
            slices=np.zeros(len(documents), np.uint32),
            lines=np.arange(first_line + start, first_line + stop, dtype=np.uint64),
            kept=documents.columns,
            sources=documents.sources,
            files=documents.files,
            split_keys=documents.split_keys,
            lines_read={},
            size=len(texts.data),
            progress=int(whole.offsets[stop]) * whole.ids.itemsize,
        )
