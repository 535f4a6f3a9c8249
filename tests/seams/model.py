"""What the models of the steps take and give: datasets as plain lists."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tests.seams.vocabularies import Vocabulary

Source = tuple[str, int]


class RefusedError(Exception):
    """The model says that the job must fail, with a message that matches this pattern."""


@dataclass(frozen=True)
class Document:
    source: Source
    ids: list[int]
    mask: list[int] | None
    # NaN is None here, and a column that is stored as JSON text holds its value.
    columns: dict[str, Any]
    text: str = field(default="", compare=False)
    # The ids of the whole record, without BOS and EOS, once the document is no longer that record.
    record: list[int] | None = field(default=None, compare=False)
    messages: list[dict[str, str]] | None = field(default=None, compare=False)

    def with_columns(self, **columns: Any) -> "Document":
        return replace(self, columns=self.columns | columns)


class Removed(NamedTuple):
    document: Document
    match: Source | None = None
    similarity: float | None = None


@dataclass(frozen=True)
class Dataset:
    vocabulary: Vocabulary
    prefix: list[int]
    suffix: list[int]
    is_chat: bool
    documents: list[Document]
    columns: list[str]
    # For each column that a step added, the settings behind it.
    origins: dict[str, Any] = field(default_factory=dict)
    # What the last step left out.
    removed: list[Removed] = field(default_factory=list)
    rejected: list[Source] = field(default_factory=list)
    folder: str = ""

    def body(self, document: Document) -> list[int]:
        """Its ids without the added BOS and EOS."""
        return document.ids[len(self.prefix) : len(document.ids) - len(self.suffix)]

    def without(self, removed: dict[int, Removed]) -> "Dataset":
        """What a step leaves that removes the documents at these indices."""
        documents = [document for index, document in enumerate(self.documents) if index not in removed]
        if not documents:
            raise RefusedError("no document")
        return replace(self, documents=documents, removed=list(removed.values()))

    @property
    def tokens(self) -> int:
        return sum(len(document.ids) for document in self.documents)


@dataclass(frozen=True)
class Files:
    """Input files, and the record on each of their lines."""

    folder: str
    records: dict[Source, dict[str, Any]]
    is_chat: bool
    columns: list[str]


@dataclass(frozen=True)
class Job:
    """`options` have the Python API's names. A dataset or a vocabulary among them stands for its folder or its name."""

    command: str
    inputs: Sequence[Dataset | Files]
    options: dict[str, Any]


# Reads the documents that a job wrote. A model asks only where the job is free to choose, and checks the choice.
Written = Callable[[], list[Document]]


def joined(datasets: Sequence[Dataset]) -> Dataset:
    """Several datasets, read as one."""
    first, origins = datasets[0], {}
    for each in datasets:
        if not are_alike(each, first):
            raise RefusedError("cannot")
        for name, origin in each.origins.items():
            if origins.setdefault(name, origin) != origin:
                raise RefusedError("cannot")
    columns = list(dict.fromkeys(name for each in datasets for name in each.columns))
    documents = [
        replace(document, columns={name: document.columns.get(name) for name in columns})
        for each in datasets
        for document in each.documents
    ]
    return Dataset(first.vocabulary, first.prefix, first.suffix, first.is_chat, documents, columns, origins)


def are_alike(one: Dataset, other: Dataset) -> bool:
    return all(getattr(one, name) == getattr(other, name) for name in ("vocabulary", "prefix", "suffix", "is_chat"))
