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
    text: str
    # What chooses its side of a split: the ids of its whole record when that was first tokenized, less BOS and EOS.
    # An older release's chunks have lost them.
    record: list[int] | None = field(default=None, compare=False)
    # A chat's, as far as its ids cover them.
    messages: list[dict[str, str]] | None = field(default=None, compare=False)

    @property
    def stretches(self) -> list[tuple[str, bool]]:
        """Its text less what a template wrote, and whether each stretch is learnt."""
        if self.messages is None:
            return [(self.text, True)]
        return [(message["content"], message["role"] == "assistant") for message in self.messages]

    def with_columns(self, **columns: Any) -> "Document":
        return replace(self, columns=self.columns | columns)


class Removed(NamedTuple):
    document: Document
    match: Source | None = None
    similarity: float | None = None
    # How its reason starts.
    reason: str = ""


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
    # False if an older release stored only ids that lost the text. Each `text` is then what they spell.
    has_text: bool = True
    # False if an older release stored lists and objects as strings like any other.
    knows_json: bool = True

    def body(self, document: Document) -> list[int]:
        """Its ids without the added BOS and EOS."""
        return document.ids[len(self.prefix) : len(document.ids) - len(self.suffix)]

    def without(self, removed: dict[int, Removed]) -> "Dataset":
        """What a step leaves that removes the documents at these indices."""
        documents = [document for index, document in enumerate(self.documents) if index not in removed]
        if not documents:
            raise RefusedError("no document")
        return replace(self, documents=documents, removed=list(removed.values()))

    def require_text(self) -> None:
        if not self.has_text:
            raise RefusedError("[Tt]okenize")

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

    def with_options(self, **options: Any) -> "Job":
        return replace(self, options=self.options | options)


# Reads the documents that a job wrote. A model asks only where the job is free to choose, and checks the choice.
Written = Callable[[], list[Document]]


def joined(datasets: Sequence[Dataset]) -> Dataset:
    """Several datasets, read as one."""
    first = datasets[0]
    if not all(are_alike(each, first) for each in datasets):
        raise RefusedError("cannot")
    columns, documents = end_to_end(datasets)
    has_text = all(each.has_text for each in datasets)
    return Dataset(
        first.vocabulary,
        first.prefix,
        first.suffix,
        first.is_chat,
        documents,
        columns,
        origins_of(datasets),
        has_text=has_text,
    )


def end_to_end(datasets: Sequence[Dataset]) -> tuple[list[str], list[Document]]:
    """All their columns, and their documents with None in those that they lack."""
    columns = list(dict.fromkeys(name for each in datasets for name in each.columns))
    documents = [document for each in datasets for document in each.documents]
    return columns, [replace(each, columns={name: each.columns.get(name) for name in columns}) for each in documents]


def origins_of(datasets: Sequence[Dataset]) -> dict[str, Any]:
    origins: dict[str, Any] = {}
    for name, origin in (pair for each in datasets for pair in each.origins.items()):
        if origins.setdefault(name, origin) != origin:
            raise RefusedError("cannot")
    return origins


def are_alike(one: Dataset, other: Dataset) -> bool:
    return all(getattr(one, name) == getattr(other, name) for name in ("vocabulary", "prefix", "suffix", "is_chat"))
