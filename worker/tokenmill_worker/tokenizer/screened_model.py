"""What the models share whose library is not llama.cpp. The core runs them behind a screen."""

from msgspec import Struct

from tokenmill import storage
from tokenmill_worker.tokenizer.engines.base import Engine, Reference
from tokenmill_worker.tokenizer.engines.native import Screen, UnsupportedError
from tokenmill_worker.tokenizer.engines.screened import ScreenedEngine
from tokenmill_worker.tokenizer.made_keys import MadeKeys
from tokenmill_worker.tokenizer.model import Model
from tokenmill_worker.tokenizer.vocabulary import Vocabulary


class Resolved(Struct, frozen=True):
    """What is slow to learn about such a model, and so is cached."""

    vocabulary: Vocabulary
    fingerprint: str
    keys: MadeKeys
    # Or why the core cannot take this model.
    screen: Screen | str


class ScreenedModel(Model):
    def __init__(self, location: str, resolved: Resolved, reference: Reference, chat_templates: dict[str, str]) -> None:
        super().__init__(location, resolved.keys.for_users(chat_templates))
        self._resolved = resolved
        self._reference = reference

    @property
    def vocabulary(self) -> Vocabulary:
        return self._resolved.vocabulary

    @property
    def fingerprint(self) -> str:
        return self._resolved.fingerprint

    @property
    def reference(self) -> Reference:
        return self._reference

    def native(self) -> ScreenedEngine:
        keys, screen = self._resolved.keys, self._resolved.screen
        if isinstance(screen, str):
            raise UnsupportedError(screen)
        return ScreenedEngine(
            keys.for_core(storage.redact(self.location)), self.vocabulary, screen, self._for_refused()
        )

    def _for_refused(self) -> Engine:
        """The engine for the documents that the screen keeps from the core."""
        return self.reference
