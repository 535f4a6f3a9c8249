"""What a `ModelTokenizer` needs of a model, whatever kind of file it came from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.gguf import Metadata
from tokenmill.gguf.overrides import Overrides
from tokenmill.lazy import lazy
from tokenmill.wording import option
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

    # Changes whenever the model's library does, unless the cache's own seal covers that library.
    library_build = ""

    # Whether offsets leave out the space before a word, though the engines' spans have it.
    drops_spaces = False

    # Whether the library makes one space of "\r\n", which stands at the "\r", though the core's stands at the "\n".
    joins_line_ends = False

    # Whether a rare document must load nothing in this process while it has other threads, as in a user's program.
    spares_threads = False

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

    def preload(self) -> None:  # noqa: B027
        """Load now what a rare document would need, as a server does before it takes requests."""

    def overridden(self, overrides: Overrides) -> "Model":
        """The same model with some of its keys changed."""
        name = storage.redact(self.location)
        raise UsageError(f"{option('overrides')} changes the keys of a GGUF, and {name} is none. Leave it out.")

    @property
    def library_decoder(self) -> Callable[[list[int]], str] | None:
        """The library's own decoding, if joining the vocabulary's pieces gives other text."""
        return None

    def named_tokens(self) -> dict[str, str]:
        """The variables that a chat template gets from the model, such as `eos_token`."""
        vocabulary = self.vocabulary
        roles = {"bos_token": vocabulary.bos, "eos_token": vocabulary.eos}
        return {name: "" if token is None else vocabulary.written(token) for name, token in roles.items()}

    def flaw(self) -> Flaw | None:
        return None

    @lazy
    def chat_templates(self) -> dict[str, str]:
        """By name, such as "default" and "tool_use"."""
        return {
            key.removeprefix(_TEMPLATE).removeprefix(".") or "default": text
            for key in self.metadata
            if (key == _TEMPLATE or key.startswith(f"{_TEMPLATE}.")) and isinstance(text := self.metadata[key], str)
        }


class Source(ABC):
    """A model that a program gave as an object. It stands in for a location, so it can be pickled and hashed."""

    @abstractmethod
    def open(self) -> Model: ...
