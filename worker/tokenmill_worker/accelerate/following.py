"""Keeps our core in step with a `tokenizers.Tokenizer`, which its owner may change at any time."""

import logging
import os
import threading
from collections.abc import Callable
from functools import cache
from types import GetSetDescriptorType
from typing import Any

import tokenizers

from tokenmill.errors import ModelError
from tokenmill.lazy import lazy
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.huggingface.snapshot import Snapshot

# Certifying a changed tokenizer takes seconds, so the library goes on until this many characters have come. A program
# that adds a token between any two calls then loses little.
_WORTH_OPENING = 500_000
# The library tokenizes a character in about the time that it takes to write this many bytes of its state.
_BYTES_FOR_A_CHARACTER = 200
# These change the tokens, and comparing all tokens at each call would take longer than the call.
_CHANGING_CALLS = ("add_tokens", "add_special_tokens", "train", "train_from_iterator", "__setstate__")

log = logging.getLogger(__name__)


class Core:
    """Our tokenizer for one state of the library's."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._tokenizer = ModelTokenizer(snapshot)
        self._tokenizer.shortcut()
        self._locks: dict[int, threading.Lock] = {}
        self.is_native = self._tokenizer.fallback_reason is None

    def encode(self, texts: list[str]) -> list[list[int]] | None:
        """Each text's ids, with nothing added. None if one is for the library to refuse."""
        return self._tokenizer.quick_lists(texts, parse_special=True)

    def spell(self, ids: list[int], backend: Any) -> list[str] | None:
        """None if there is an added or unknown token, which the library spells as the text that it matched."""
        return list(map(backend.id_to_token, ids)) if self._matched_tokens.isdisjoint(ids) else None

    def encodings(self, inputs: list[Any], add_special: bool, settings: tuple[Any, Any, Any]) -> list[Any]:
        """The library's own answer to an earlier call, whatever has happened to the tokenizer since."""
        backend, (post_processor, truncation, padding) = self._backend, settings
        # A lock for each process, since another thread may hold it at a fork.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            backend.no_truncation()
            backend.no_padding()
            backend.post_processor = post_processor
            if truncation:
                backend.enable_truncation(**truncation)
            if padding:
                backend.enable_padding(**padding)
            return list(backend.encode_batch(inputs, add_special_tokens=add_special))

    @lazy
    def _backend(self) -> Any:
        return tokenizers.Tokenizer.from_str(self._snapshot.tokenizer.decode())

    @lazy
    def _matched_tokens(self) -> frozenset[int | None]:
        vocabulary = self._tokenizer.vocabulary
        return frozenset([*vocabulary.specials.values(), vocabulary.unknown])


class Follower:
    """It lives on the library's tokenizer, whose pickles and copies leave it out."""

    def __init__(self, backend: Any) -> None:
        self._state: object = None
        self._state_size = 0
        self._core: Core | None = None
        self._waited: int | None = 0
        _notice_new_models()
        for name in _CHANGING_CALLS:
            setattr(backend, name, self._noticing(getattr(backend, name)))

    @classmethod
    def of(cls, backend: Any) -> "Follower":
        follower: Follower = vars(backend).get("_tokenmill") or vars(backend).setdefault("_tokenmill", cls(backend))
        return follower

    def core(self, tokenizer: Any, characters: int = _WORTH_OPENING) -> Core | None:
        """The core for a call with so many characters, or None if the library should take that call."""
        # SentencePiece's normalizer is large.
        if characters * _BYTES_FOR_A_CHARACTER < self._state_size - 2000:
            return None
        backend = tokenizer.backend_tokenizer
        stages = [stage and stage.__getstate__() for stage in (backend.normalizer, backend.pre_tokenizer)]
        state = stages, _settings_of(backend.model), _sample_of_tokens(backend)
        if state != self._state:
            self._state, self._state_size = state, len(stages[0] or b"")
            self._core, self._waited = None, 0
        if self._waited is not None:
            self._waited += characters
            if self._waited >= _WORTH_OPENING:
                self._waited = None
                self._core = _open(tokenizer)
        return self._core

    def forget(self) -> None:
        self._state = None

    def _noticing(self, change: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            self.forget()
            return change(*arguments, **options)

        return call


@cache
def _notice_new_models() -> None:
    """Makes `backend.model = other` tell the follower. Only the class can, as it has no subclasses.

    Nothing else tells two models apart but their whole state, which takes a tenth of a second to write.
    """
    kind: Any = tokenizers.Tokenizer
    model = kind.model

    def replace(backend: Any, other: Any) -> None:
        model.__set__(backend, other)
        if follower := vars(backend).get("_tokenmill"):
            follower.forget()

    kind.model = property(model.__get__, replace, doc=model.__doc__)


def _settings_of(model: Any) -> object:
    """What can be set on a model in place, such as BPE's dropout."""
    kind: type = type(model)
    return kind, [getattr(model, name) for name in _settable(kind)]


def _sample_of_tokens(backend: Any) -> object:
    """Tells that a model was trained through another tokenizer that shares it, of which no call gives notice."""
    size = backend.get_vocab_size(with_added_tokens=False)
    return size, backend.id_to_token(size // 2), backend.id_to_token(max(size - 1, 0))


@cache
def _settable(kind: type) -> list[str]:
    return [name for name, member in vars(kind).items() if isinstance(member, GetSetDescriptorType)]


def _open(tokenizer: Any) -> Core | None:
    try:
        core = Core(Snapshot.of(tokenizer))
    except ModelError as error:
        log.warning("The tokenizer keeps its own speed: %s", error)
        return None
    return core if core.is_native else None
