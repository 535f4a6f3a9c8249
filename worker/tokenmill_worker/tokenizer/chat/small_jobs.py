"""What a small job needs of a model's template: its chats encoded, and its documents with trusted parts checked."""

import time
from contextlib import suppress

import msgspec

from tokenmill.documents import Chat, Segment, Trusted
from tokenmill.errors import InputError, LimitError, UsageError
from tokenmill.jobs import TokenizeSpec
from tokenmill_worker.documents import Documents
from tokenmill_worker.tokenizer.chat.encoder import ChatEncoder
from tokenmill_worker.tokenizer.chat.markers import TurnMarkers, trusted_stretches, whole_text
from tokenmill_worker.tokenizer.chat.spellings import Spellings
from tokenmill_worker.tokenizer.engines import Engine
from tokenmill_worker.tokenizer.model import Model

_KEPT_ENCODERS = 8


class SmallChats:
    """Threads may share one."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._spellings = Spellings(model)
        self._idle_encoders: dict[object, ChatEncoder] = {}

    def encode(self, engine: Engine, spec: TokenizeSpec, chats: list[Chat], *, masks: bool) -> Documents:
        key, encoder = self._take(spec)
        batch = encoder.encode(engine, chats, training=False, add_special=spec.add_special, masks=masks)
        self._idle_encoders[key] = encoder
        return batch.tokens

    def parts(self, spec: TokenizeSpec, chat: Chat, add_special: bool) -> list[str | Trusted] | None:
        key, encoder = self._take(spec)
        parts = encoder.parts(chat, add_special)
        self._idle_encoders[key] = encoder
        return parts

    def render(self, spec: TokenizeSpec, chat: Chat) -> str:
        key, encoder = self._take(spec)
        text = encoder.text(chat)
        self._idle_encoders[key] = encoder
        return text

    def forged_turns(self, spec: TokenizeSpec, documents: dict[int, list[Segment]]) -> dict[int, str]:
        """The reason to refuse each document in which text that is not trusted spells a turn marker."""
        if not self._spellings.defined:
            return {}
        refused = {}
        of_template = self._template_markers(spec)
        for index, document in documents.items():
            trusted = trusted_stretches(document)
            # Without a template, the trusted parts are all that shows how turns are written.
            markers = of_template or TurnMarkers(self._spellings, trusted)
            try:
                markers.check(whole_text(document), trusted, "text that is not trusted")
            except InputError as error:
                refused[index] = f"{error.message}. Take it out, or put it in a trusted part if you wrote it"
        return refused

    def _template_markers(self, spec: TokenizeSpec) -> TurnMarkers | None:
        # A broken template is a good reason to write turns by hand, so it must not fail such a document.
        with suppress(UsageError, LimitError):
            key, encoder = self._take(spec)
            self._idle_encoders[key] = encoder
            return encoder.turn_markers
        return None

    def _take(self, spec: TokenizeSpec) -> tuple[object, ChatEncoder]:
        """An encoder is slow to make, and serves one thread at a time. So it is taken out, and put back under its key.

        A `with` block would add a tenth to a short chat's time.
        """
        variables, date = msgspec.json.encode(spec.template_vars), time.strftime("%Y-%m-%d")
        key, idle = (spec.chat_template, variables, date), self._idle_encoders
        if encoder := idle.pop(key, None):
            return key, encoder
        for old in list(idle)[: 1 - _KEPT_ENCODERS]:
            idle.pop(old, None)
        copied = msgspec.json.decode(variables)
        return key, ChatEncoder(self._model, template=spec.chat_template, variables=copied, date=date)
