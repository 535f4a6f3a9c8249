"""What a `Tokenizer` needs of a model, whatever kind of file it came from."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.gguf import Metadata
from tokenmill.gguf.overrides import Overrides
from tokenmill_worker.tokenizer.engines.base import Engine, Reference
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

_TEMPLATE = "tokenizer.chat_template"


class Flaw(NamedTuple):
    """What is wrong with a vocabulary as published, and the key that mends it."""

    cause: str
    key: str
    likely: str | int
    # The value that keeps the ids which the file gives now.
    current: str | int


class Model(ABC):
    """A new kind of model is a subclass and a line in `opening.open_model`.

    Everything comes from one reading of the files, so what happens to them afterwards changes no id.
    """

    # The Hugging Face repository that a tokenizer.json came from, with its commit.
    hub: str | None = None

    # Whether offsets leave out the space before a word, though the engines' spans have it.
    drops_spaces = False

    def __init__(self, location: str, metadata: Metadata) -> None:
        self.location = location
        self.metadata = metadata

    @property
    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of everything that decides the ids. Datasets store it."""

    @property
    @abstractmethod
    def reference(self) -> Reference:
        """The model's own library, which defines its ids."""

    @abstractmethod
    def native(self) -> Engine:
        """The engine over our core, not yet certified. Raises `UnsupportedError` if the core lacks something."""

    def overridden(self, overrides: Overrides) -> "Model":
        """The same model with some of its keys changed."""
        raise UsageError(
            f"--set changes the keys of a GGUF, and {storage.redact(self.location)} is none. Leave it out."
        )

    def flaw(self) -> Flaw | None:
        return None

    @cached_property
    def chat_templates(self) -> dict[str, str]:
        """By name, such as "default" and "tool_use"."""
        return {
            key.removeprefix(_TEMPLATE).removeprefix(".") or "default": text
            for key in self.metadata
            if (key == _TEMPLATE or key.startswith(f"{_TEMPLATE}.")) and isinstance(text := self.metadata[key], str)
        }
