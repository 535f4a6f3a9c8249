"""The one object that turns documents into ids and back, for workers and for users' programs."""

import os
import threading
import time
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from tokenmill import storage
from tokenmill.documents import Chat, check_documents, check_ids, mend
from tokenmill.errors import InputError, ModelError, UsageError
from tokenmill.gguf import Metadata
from tokenmill.gguf.overrides import Overrides
from tokenmill.jobs import CountSpec, TokenizeSpec
from tokenmill.results import Texts, Tokens
from tokenmill_worker import _core
from tokenmill_worker.documents import Documents
from tokenmill_worker.tokenizer import answers, engines
from tokenmill_worker.tokenizer.engines.base import Engine, Reference
from tokenmill_worker.tokenizer.engines.certify import certify
from tokenmill_worker.tokenizer.engines.native import UnsupportedError
from tokenmill_worker.tokenizer.model import Model
from tokenmill_worker.tokenizer.model_cache import cached
from tokenmill_worker.tokenizer.opening import open_model
from tokenmill_worker.tokenizer.vocabulary import Vocabulary

if TYPE_CHECKING:
    from tokenmill_worker.tokenizer.chat import ChatEncoder

_KEPT_OVERRIDDEN = 2


class Tokenizer:
    """A model's tokenizer, in this process.

    >>> Tokenizer("llama3.gguf").encode("Hello world")
    [128000, 9906, 1917]
    """

    def __init__(
        self, model: str | os.PathLike[str] | Model, *, overrides: Overrides | None = None, gpu_layers: int = 0
    ) -> None:
        """`overrides` changes keys of a GGUF, as `--set` does. A `Model` is not loaded until it is first used."""
        if isinstance(model, Model):
            self.model = model
        else:
            self.model = open_model(os.fspath(model), overrides=overrides, gpu_layers=gpu_layers)
            self.model.vocabulary  # noqa: B018 - raises if it cannot be used
        self.location = self.model.location
        self.chat_templates = self.model.chat_templates
        self._overridden = lru_cache(_KEPT_OVERRIDDEN)(lambda pairs: Tokenizer(self.model.overridden(dict(pairs))))
        self._chat_encoder = lru_cache(8)(self._make_chat_encoder)
        self._chat_lock = threading.Lock()
        self._has_warned = False

    def encode(self, document: Any, **options: Any) -> list[int]:
        """The ids of one document, under the options of `Client.tokenize`."""
        return self.encode_batch([document], pieces=False, **options).ids(0)

    def encode_batch(self, documents: Iterable[Any], **options: Any) -> Tokens:
        spec = TokenizeSpec(model=self.location, documents=mend(check_documents(documents)), **options)
        return Tokens(answers.pack(spec, answers.check(self.tokenize(spec)), self.vocabulary, self.flaw))

    def count(self, document: Any, **options: Any) -> int:
        return self.count_batch([document], **options)[0]

    def count_batch(self, documents: Iterable[Any], **options: Any) -> list[int]:
        spec = CountSpec(model=self.location, documents=mend(check_documents(documents)), **options)
        lengths: list[int] = answers.check(self.tokenize(spec)).lengths.tolist()
        return lengths

    def decode(self, ids: Iterable[int]) -> str:
        """The text, with control tokens spelled out, and U+FFFD where the ids do not make whole characters."""
        return self.decode_batch([ids])[0]

    def decode_batch(self, documents: Iterable[Iterable[int]]) -> Texts:
        raw = []
        for index, ids in enumerate(check_ids(documents)):
            try:
                raw.append(self.vocabulary.decode(ids))
            except InputError as error:
                raise InputError(f"Document {index}: {error}") from None
        return Texts(raw)

    @cached_property
    def metadata(self) -> Metadata:
        vocabulary = self.vocabulary
        self.model.metadata.tokenizer = {
            "bos_token_id": vocabulary.bos,
            "eos_token_id": vocabulary.eos,
            "add_bos_token": bool(vocabulary.prefix),
            "add_eos_token": vocabulary.suffix == [vocabulary.eos],
            "prefix": vocabulary.prefix,
            "suffix": vocabulary.suffix,
            "fingerprint": self.fingerprint,
        }
        return self.model.metadata

    # What follows is for workers and commands, and is no part of the documented interface.

    @property
    def vocabulary(self) -> Vocabulary:
        return self.model.vocabulary

    @property
    def fingerprint(self) -> str:
        return self.model.fingerprint

    def overridden(self, overrides: Overrides) -> "Tokenizer":
        """The tokenizer for a job's `overrides`. It is made from the header in memory, so no file is read again."""
        return self._overridden(tuple(overrides.items())) if overrides else self

    @cached_property
    def flaw(self) -> str | None:
        """What is wrong with the vocabulary as published, and how to mend it."""
        if (flaw := self.model.flaw()) is None:
            return None
        return (
            f"{storage.redact(self.location)} {flaw.cause}. The likely mend is --set {flaw.key}={flaw.likely} "
            f"(`overrides` in Python and HTTP). The value {flaw.current} keeps the ids that llama.cpp gives."
        )

    def tokenize(self, spec: TokenizeSpec) -> Documents:
        """A small job's documents, with the reason for each that was refused."""
        engine = self.engine(spec.engine)
        self._warn_once(spec.engine)
        chats = {index: item for index, item in enumerate(spec.documents) if isinstance(item, Chat)}
        # An empty text holds each chat's place, so that an error counts documents as the caller does.
        batch = engines.pack(["" if isinstance(item, Chat) else item for item in spec.documents], self.vocabulary)
        texts = engine.encode(batch, add_special=spec.add_special, parse_special=spec.parse_special)
        if not chats:
            return texts
        with self._chat_lock:
            variables = msgspec.json.encode(spec.template_vars)
            encoded = self._chat_encoder(spec.chat_template, variables, time.strftime("%Y-%m-%d")).encode(
                engine,
                list(chats.values()),
                training=False,
                add_special=spec.add_special,
                masks=not isinstance(spec, CountSpec),
            )
        return answers.interleave(texts, encoded.tokens, list(chats))

    def engine(self, choice: str = "auto") -> Engine:
        if choice == "auto":
            return self.reference if isinstance(self._native, str) else self._native
        reference = self.reference
        if choice == reference.name:
            return reference
        if choice != "native":
            raise UsageError(f"There is no engine {choice!r} for this model. Choose auto, native or {reference.name}.")
        if isinstance(self._native, str):
            name = storage.redact(self.location)
            raise ModelError(f"{name} cannot use the native engine: {self._native}. Use --engine {reference.name}.")
        return self._native

    def audited(self, choice: str = "auto", fraction: float | None = None) -> engines.Audited:
        """The engine for one shard of a dataset, which is never made from a flawed vocabulary."""
        if self.flaw:
            raise ModelError(self.flaw)
        return engines.Audited(self.reference, self.engine(choice), fraction)

    @property
    def reference(self) -> Reference:
        return self.model.reference

    @property
    def fallback_reason(self) -> str | None:
        """Why `auto` is the reference engine for this model, or None if it is the native one."""
        return self._native if isinstance(self._native, str) else None

    def chat_encoder(self, **options: Any) -> "ChatEncoder":
        from tokenmill_worker.tokenizer.chat import ChatEncoder

        return ChatEncoder(self.model, **options)

    def added(self, *, add_special: bool, chat: bool) -> tuple[list[int], list[int]]:
        """The ids that go before and after each document. A chat's template ends it."""
        vocabulary = self.vocabulary
        return vocabulary.prefix if add_special else [], vocabulary.suffix if add_special and not chat else []

    def end_token(self, text: str | None) -> int:
        """The token that `--eos-token` names, or without one the model's EOS."""
        token = self.vocabulary.eos if text is None else self.vocabulary.token_id(text)
        if token is not None:
            return token
        if text is None:
            raise ModelError("The model has no EOS token to append. Name a token with --eos-token TEXT.")
        raise UsageError(f"--eos-token {text!r} is not one token of this model. Check its spelling.")

    @cached_property
    def _native(self) -> Engine | str:
        try:
            engine = self.model.native()
        except UnsupportedError as error:
            return str(error)
        # Another processor that shares the cache runs other code, so it reaches its own verdict.
        name = f"{self.fingerprint}.{_core.instruction_sets()[0]}.verdict"
        return cached(name, str, lambda: certify(engine, self.reference, self.vocabulary) or "") or engine

    def _warn_once(self, choice: str) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        reason = choice == "auto" and self.fallback_reason
        for warning in filter(None, (self.flaw, reason and f"Using the {self.reference.name} engine: {reason}.")):
            import logging

            logging.getLogger(__name__).warning("%s", warning)

    def _make_chat_encoder(self, template: str | None, variables: bytes, date: str) -> "ChatEncoder":
        return self.chat_encoder(template=template, variables=msgspec.json.decode(variables), date=date)
