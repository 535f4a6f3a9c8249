"""What a `Tokenizer` needs of a model, whatever kind of file it came from."""

from abc import ABC, abstractmethod
from functools import cached_property

from tokenmill.gguf import Metadata
from tokenmill_worker.tokenizer.engines.base import Engine, Reference
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

_TEMPLATE = "tokenizer.chat_template"


class Model(ABC):
    """A new kind of model is a subclass and a line in `opening.open_model`.

    Everything comes from one reading of the files, so what happens to them afterwards changes no id.
    """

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

    @cached_property
    def chat_templates(self) -> dict[str, str]:
        """By name, such as "default" and "tool_use"."""
        return {
            key.removeprefix(_TEMPLATE).removeprefix(".") or "default": text
            for key in self.metadata
            if (key == _TEMPLATE or key.startswith(f"{_TEMPLATE}.")) and isinstance(text := self.metadata[key], str)
        }
